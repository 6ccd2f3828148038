"""Seeded lists of steps, from which a model and PyTorch's reference are each built."""

import contextlib
import random
from typing import Any, NamedTuple

import numpy as np

import nnacl_py as nn
from nnacl_py._model.model import network_of

from .function_cases import Ours
from .random_steps import MAKERS
from .torch_functions import Theirs, widened
from .torch_reference import torch

LARGEST_VALUE, MOST_VALUES, MOST_AXES = 100, 150_000, 5
ROUNDING = 3e-7


class Step(NamedTuple):
    maker: str
    function: Any
    operands: list[int]


class NoOperand(Exception):
    pass


@contextlib.contextmanager
def doubles_on_one_thread():
    """Integers and Python's floats give the default type. Threads only slow such small work."""
    threads = torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)


def extended(values, steps, F):
    values = list(values)
    for step in steps:
        values.append(step.function(F, *[values[i] for i in step.operands]))
    return values


class Stretch(nn.Layer):
    """Some of a program's steps, as one layer."""

    def __init__(self, steps, layers):
        super().__init__()
        self.steps, self.parts = [step[1:] for step in steps], layers

    def call(self, values):
        return extended(values, [Step("", *step) for step in self.steps], Ours())[len(values) :]


class Program(random.Random):
    """A step is kept if PyTorch can take it on each of ``batches``."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.F, self.steps, self.layers = Ours(), [], []
        self.inputs, self.batches = self._inputs()
        self.tensors = list(self.inputs.values())
        values = [[*map(widened, batch.values())] for batch in self.batches]
        count = self.choice([2, 4, 8, 12, 16, 24])
        with doubles_on_one_thread(), torch.no_grad():
            while len(self.steps) < count:
                self._grow(self.choice(MAKERS), values)
        read = {i for step in self.steps for i in step.operands}
        self.outputs = [i for i in range(len(self.inputs), len(self.tensors)) if i not in read]
        self.outputs += self.choices(range(len(self.tensors)), k=self.choice([0, 0, 1, 2]))
        self.model = self._model()

    def normal(self, shape):
        return np.asarray(self.arrays.standard_normal(shape), np.float32)

    def _inputs(self):
        """In a batch all axes ``n`` agree. Axes ``m`` agree with them, are 1, or are unrelated."""
        width = self.choice([1, 3, 4, 4, 18])
        n, m = self.choice([("n", "m"), ("n", "m"), ("n", "m"), ("n", 4), (width, width)])
        rows = {
            "a": ((n, width), "float32"),
            "b": ((m, width), "float32"),
            "row": ((width,), "float32"),
            "image": ((n, self.choice([m, 3]), width), "float32"),
            "ids": (self.choice([(n,), (m,), ()]), "int32"),
            "mask": ((n,), "bool"),
        }
        rows = dict(self.sample(list(rows.items()), self.randint(2, 6)))
        rows.setdefault("a", ((n, width), "float32"))
        fewest, unrelated = self.choice([1, 1, 2, 3]), self.random() < 0.2
        batches = []
        for most in self.sample([fewest, 4, 6, 9, self.choice([5, 5, 24])], 4):
            sizes = {"batch": self.randint(fewest, most), "n": self.randint(fewest, most)}
            sizes["m"] = self.randint(1, most) if unrelated else self.choice([1, *[sizes["n"]] * 3])
            draw = {
                "float32": self.normal,
                "int32": lambda shape: self.arrays.integers(-fewest, fewest, shape),
                "bool": lambda shape: self.normal(shape) > 0,
            }
            batches.append(
                {
                    name: draw[dtype]([sizes.get(size, size) for size in ("batch", *shape)])
                    for name, (shape, dtype) in rows.items()
                }
            )
        return {
            name: nn.Input([None if size in ("n", "m") else size for size in shape], dtype)
            for name, (shape, dtype) in rows.items()
        }, batches

    def pick(self, kinds, fewest_axes=0):
        """The step's next operand. Chains, which fuse and reuse memory, come from recent ones."""
        able = [
            i for i, x in enumerate(self.tensors) if x.dtype.kind in kinds and x.ndim >= fewest_axes
        ]
        if not able:
            raise NoOperand
        is_recent = self.random() < (0.2 if self._operands else 0.6)
        self._operands.append(able[-1] if is_recent else self.choice(able))
        return self.tensors[self._operands[-1]]

    def built(self, layer, x, dtype="float32"):
        """Whether the layer takes such rows. If so, it now has weights."""
        try:
            model = nn.Sequential([layer], x.shape[1:], seed=self.randrange(1 << 30), dtype=dtype)
        except ValueError:
            return False
        for array in (*layer.params.values(), *layer.state.values()):
            if np.ptp(array) == 0:
                array += self.arrays.uniform(0.1, 0.6, array.shape)
        for part in network_of(model).weighted:
            part.trainable = self.random() < 0.75
        self._new_layers += [(layer, x)] if layer.params and dtype == "float32" else []
        return True

    def _grow(self, maker, values):
        for _ in range(8):
            self._operands, self._new_layers = [], []
            with contextlib.suppress(NoOperand):
                step = Step(maker.__name__, maker(self), self._operands)
                if step.function and (results := self._tried(step, values)):
                    self.steps.append(step)
                    self.tensors = extended(self.tensors, [step], self.F)
                    self.layers += self._new_layers
                    values[:] = results
                    return

    def _tried(self, step, values):
        is_empty = not all(batch[i].numel() for batch in values for i in step.operands)
        if is_empty and "layer" in step.maker:  # layers refuse rows without values
            return None
        try:
            results = [extended(batch, [step], Theirs()) for batch in values]
        except (RuntimeError, ValueError, IndexError):
            return None
        ys = [batch[-1].double() for batch in results]
        is_tame = all(y.numel() <= MOST_VALUES and (y.abs() <= LARGEST_VALUE).all() for y in ys)
        return is_tame and ys[0].ndim <= MOST_AXES and any(y.numel() for y in ys) and results

    def _model(self):
        start = self.randrange(len(self.steps))
        end = self.randint(start + 1, len(self.steps)) if self.random() < 0.4 else start
        values = extended(self.inputs.values(), self.steps[:start], self.F)
        if end > start:
            stretch = Stretch(self.steps[start:end], [layer for layer, _ in self.layers])
            values += stretch(values)
        values = extended(values, self.steps[end:], self.F)
        return nn.Model(self.inputs, [values[i] for i in self.outputs])

    @doubles_on_one_thread()
    def reference(self, batch, loss, training=True, jitter=0.0):
        """The outputs and, with a ``loss`` of them, its value and all gradients.

        ``jitter`` moves each step's result as rounding might.
        """
        F, noise = Theirs(training), torch.Generator().manual_seed(0)
        xs = {key: widened(x).requires_grad_(x.dtype == np.float32) for key, x in batch.items()}
        values = list(xs.values())
        for step in self.steps:
            *values, y = extended(values, [step], F)
            if jitter and y.is_floating_point():
                y = y * (1 + jitter * torch.randn(y.shape, generator=noise)) * (abs(y) > jitter)
            values.append(y)
        ys = [values[i] for i in self.outputs]
        found = {f"y{i}": y for i, y in enumerate(ys)}
        if loss:
            found["loss"] = loss(F, ys)
            sources = {key: x for key, x in xs.items() if x.requires_grad}
            trained = network_of(self.model).parameters(frozen=False)
            sources |= {key: F.weights[parameter] for key, parameter in trained.items()}
            if found["loss"].requires_grad:
                found["loss"].backward()
            found |= {
                k: torch.zeros_like(x) if x.grad is None else x.grad for k, x in sources.items()
            }
        return {key: value.detach().numpy() for key, value in found.items()}

    def expected(self, batch, loss=None, training=True):
        """By name, an array and its tolerance, which is wide where rounding may cross a kink."""
        exact, *moved = (self.reference(batch, loss, training, j) for j in (0, ROUNDING, -ROUNDING))
        # A gradient that cancels, as before a norm, keeps the rounding of its neighbours.
        weights = exact.keys() & self.model.grads.keys()
        floor = max([1, *(abs(exact[key]).max() / 5 for key in weights)])
        expected = {}
        for key, array in exact.items():
            spread = max(abs(other[key] - array.astype(float)).max(initial=0) for other in moved)
            scale = abs(array * 1.0).max(initial=floor if key in weights else 1)
            expected[key] = array, 1e-4 * scale + 30 * spread
        return expected
