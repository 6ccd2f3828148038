import contextlib
import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._compiler import plan
from nnacl_py._model.model import network_of

ROOT = Path(__file__).parent.parent
SANITIZED = "ASAN_OPTIONS" in os.environ

needs_plain_build = pytest.mark.skipif(SANITIZED, reason="the sanitizer needs the address space")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork, links, modes or make")
needs_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="it needs /proc, limits or letter case"
)


def slow(*values):
    """Marks one of a test's cases as too slow for `make test`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def native(text):
    """With the system's own separator in its paths."""
    return text.replace("/", os.sep)


def import_peer(name):
    """PyTorch and its companions are optional on a laptop, but not in CI."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def _surely_within(found, expected, bound):
    """Spares most calls NumPy's assertion, which costs more than most of our kernels."""
    errors = np.abs(np.asarray(found, np.float64) - expected)
    return errors.max(initial=0) <= 0.99 * bound < np.inf


def assert_close(found, expected, tolerance=1e-5, floor=0.0, name=""):
    """To float32 rounding, measured against the largest expected value."""
    expected = np.asarray(expected)
    assert np.shape(found) == expected.shape, name
    assert np.isfinite(found).all(), name
    scale = max(np.abs(expected).max(initial=0), floor)
    if not _surely_within(found, expected, tolerance * scale):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_same_arrays(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        assert found[name].tobytes() == expected[name].tobytes(), name


def python(script, *arguments, environment=None, launcher=(), check=True, timeout=120):
    """Runs source text, or with ``script=None`` just the arguments, in a new interpreter."""
    source = [] if script is None else ["-c", textwrap.dedent(script)]
    result = subprocess.run(
        [*launcher, sys.executable, *source, *map(str, arguments)],
        env=os.environ | (environment or {}),
        cwd=ROOT,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        timeout=timeout,
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


class Use(NamedTuple):
    name: str
    layer: nn.TrainableFunction
    inputs: list[int]  # tensors are numbered from the model's input on
    listed: bool
    row_shape: tuple[int, ...]


def uses(model):
    """The calls of a model that has one input, and layers alone."""
    nodes, names = network_of(model).graph.nodes, network_of(model).node_names
    numbers = {tensor: i for i, tensor in enumerate([model.input, *(n.result for n in nodes)])}
    return [
        Use(
            name,
            n.op.layer,
            [*map(numbers.get, n.inputs.values())],
            n.op.listed,
            n.result.shape[1:],
        )
        for name, n in zip(names, nodes)
    ]


@contextlib.contextmanager
def compiled_calls():
    """Gives a list that fills with the calls of each plan that is compiled."""
    calls, original = [], plan.step_of

    def spy(node, graph):
        calls.extend((step := original(node, graph)).calls)
        return step

    with mock.patch.object(plan, "step_of", spy):
        yield calls


def run_bare(layer, inputs, dy=None):
    """One training pass through a bare layer, into arrays full of NaN. Returns y and dx."""
    listed = isinstance(inputs, list)
    xs = [np.array(x, np.float32) for x in (inputs if listed else [inputs])]
    shape = layer.output_shape([x.shape for x in xs] if listed else xs[0].shape)
    y, dxs = np.full(shape, np.nan, np.float32), [np.full_like(x, np.nan) for x in xs]
    dy = np.ones(shape, np.float32) if dy is None else np.array(dy, np.float32)
    x, dx = (xs, dxs) if listed else (xs[0], dxs[0])
    layer.configure(x, y)
    layer.configureBackward(x, dx, dy)
    layer.forward(True)
    layer.backward()
    return y, dx


def small_model(seed=0):
    """Has weights, running statistics and random state."""
    layers = [
        nn.Conv2D(4, 3, padding="same", use_bias=False),
        nn.BatchNorm(activation="relu"),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Dense(3),
    ]
    return nn.Sequential(layers, (6, 6, 2), seed=seed)


def small_data(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return (rng.standard_normal((rows, 6, 6, 2)) + y[:, None, None, None]).astype(np.float32), y


class Scale(nn.TrainableFunction):
    """A user's own layer: ``power * weight * x``."""

    def __init__(self, power=1.0, name=None):
        super().__init__(name=name)
        self.power = power

    def output_shape(self, input_shape):
        return input_shape

    def build(self, input_shape, rng):
        return {"weight": rng.uniform(0.5, 1.5, input_shape[-1])}

    def forward(self, training):
        self.output[...] = self.power * self.params["weight"] * self.input

    def backward(self):
        products = self.power * self.input * self.back_prop_output
        self.grads["weight"][...] = products.reshape(-1, products.shape[-1]).sum(0)
        if self.back_prop_input is not None:
            self.back_prop_input[...] = self.power * self.params["weight"] * self.back_prop_output

    def get_config(self):
        return {"power": self.power}
