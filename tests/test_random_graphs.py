"""Random graphs with branches, shared tensors and frozen parts test planning and fusion."""

import contextlib
import copy
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._compiler import norm_fusion, passes
from nnacl_py._graph.graph import rewritten
from nnacl_py._model.model import runner_of

from .conftest import EFFORT, one_isa, slow_on_other_isas
from .layer_cases import randomized
from .numpy_reference import ACTIVATIONS
from .support import Scale, assert_close, assert_same_arrays, uses

pytestmark = [
    pytest.mark.usefixtures("isa", "fused_at_any_size"),
    pytest.mark.filterwarnings("ignore:.*(channels|NCHW)"),
]

activations = st.sampled_from([None, None, "relu", "relu", "relu6", *ACTIVATIONS])
widths = st.sampled_from([2, 3, 8, 10, 17])
small = st.integers(1, 3)


def growths(draw, x, other, dropout):
    """Ways to add to a graph. They may refuse the shapes."""
    channels = x.shape[-1]
    window = {"stride": draw(st.sampled_from([1, 1, 2])), "padding": "same"}

    def residual():
        branch = draw(
            st.sampled_from(
                [
                    nn.BatchNorm(),
                    nn.GroupNorm(1),
                    nn.Dense(channels),
                    nn.DepthwiseConv2D(3, padding=1),
                    nn.Conv2D(channels, 3, padding=1),
                ]
            )
        )
        return nn.Activation(draw(activations) or "relu")(
            nn.Add()(draw(st.permutations([x, branch(other)])))
        )

    def normalized_convolution():
        reader = (
            nn.DepthwiseConv2D(3, **window)
            if draw(st.booleans())
            else nn.Conv2D(draw(widths), 1, **window)
        )
        return reader(nn.BatchNorm(eps=0.1, activation=draw(activations))(x))

    def convolution_and_norm():
        layer = (
            nn.DepthwiseConv2D(draw(st.integers(1, 5)), use_bias=False, **window)
            if draw(st.booleans())
            else nn.Conv2D(draw(widths), 1, use_bias=False)
        )
        return nn.BatchNorm(eps=0.1, activation=draw(activations))(layer(x))

    return [
        convolution_and_norm,
        residual,
        normalized_convolution,
        lambda: nn.Conv2D(draw(widths), draw(small), activation=draw(activations), **window)(x),
        lambda: nn.Conv2D(2 * channels, 2, groups=2, dilation=draw(small), **window)(x),
        lambda: nn.DepthwiseConv2D(
            3, depth_multiplier=draw(st.integers(1, 2)), activation=draw(activations), **window
        )(x),
        lambda: nn.Conv2DTranspose(
            draw(widths),
            draw(small),
            use_bias=draw(st.booleans()),
            activation=draw(activations),
            **window,
        )(x),
        lambda: nn.Dense(draw(widths), activation=draw(activations))(x),
        lambda: nn.BatchNorm(eps=0.1, activation=draw(activations))(x),
        lambda: nn.GroupNorm(draw(st.integers(1, 2)), eps=0.1)(x),
        lambda: nn.LayerNorm(eps=0.1)(x),
        lambda: nn.Activation(draw(activations) or "relu")(x),
        lambda: nn.MaxPool2D(draw(small), **window)(
            nn.Conv2D(draw(widths), 1, activation=draw(activations))(x)
        ),
        lambda: nn.AvgPool2D(2, ceil_mode=True)(x),
        lambda: nn.PReLU()(x),
        lambda: nn.Softmax()(x),
        lambda: nn.Dropout(dropout)(x),
        lambda: nn.Pad(((0, 1), (1, 0)))(x),
        lambda: nn.Reshape((x.shape[2], x.shape[1], channels))(nn.Flatten()(x)),
        lambda: nn.Mean(draw(st.integers(1, 2)), keepdims=True)(x),
        lambda: Scale(0.5)(x),
        lambda: nn.Concatenate()([x, other]),
        lambda: draw(st.sampled_from([nn.Add, nn.Subtract, nn.Multiply]))()([x, other]),
        lambda: nn.Multiply()(
            [x, nn.Dense(channels, activation="sigmoid")(nn.GlobalAvgPool2D(keepdims=True)(other))]
        ),
        lambda: nn.Divide()([x, nn.Activation("softplus")(nn.Activation("tanh")(other))]),
    ]


@st.composite
def problems(draw, sizes, dropout=0.0):
    tensors = [nn.Input((draw(sizes), draw(sizes), draw(widths)))]
    for _ in range(draw(st.integers(2, 10))):
        x, other = (draw(st.sampled_from(tensors[::-1])) for _ in range(2))
        with contextlib.suppress(ValueError):
            grown = draw(st.sampled_from(growths(draw, x, other, dropout)))()
            tensors += [grown] if np.prod(grown.shape[1:]) < 40_000 else []
    used = {source for tensor in tensors[1:] for source in tensor.node.inputs.values()}
    ends = [nn.Flatten()(tensor) for tensor in tensors if tensor not in used]
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    model = randomized(nn.Model(tensors[0], nn.Concatenate()(ends) if ends[1:] else ends[0]), rng)
    frozen_before = draw(st.integers(0, len(model.layers) // 2))
    for index, layer in enumerate(model.layers):
        layer.trainable = index >= frozen_before and draw(st.integers(0, 4)) < 4
    batch = draw(st.integers(2, 5))
    return model, *(
        rng.standard_normal((batch, *shape), np.float32)
        for shape in (model.input_shape, model.output_shape)
    )


def poisoned_results(model, x, dy):
    """Each way to run the model, with the arena and the scratch full of NaN beforehand."""
    model, results = copy.deepcopy(model), {}
    trainer = nn.Trainer(model, nn.MeanSquaredError(reduction="sum"), nn.SGD(0))

    def poison():
        runner_of(model).arena.memory[...] = np.nan
        _core.scratch(0)[: 1 << 21] = 255
        for grad in model.grads.values():
            grad[...] = np.nan

    state = model.state_dict()
    for _ in range(2):  # the first round sizes the arena
        model.load_state_dict(state)
        poison()
        results["prediction"] = model.forward(x)
        poison()
        results["y"] = model.forward(x, training=True)
        model.backward(dy)
        results |= {f"without dx {key}": grad.copy() for key, grad in model.grads.items()}
        results["x"] = model.backward(dy, input_grad=True)
        results |= {key: grad.copy() for key, grad in model.grads.items()}
        poison()
        trainer.step(x, results["y"] - dy / 2)  # this loss's gradient is dy
        results |= {f"step {key}": grad.copy() for key, grad in model.grads.items()}
    return results


@slow_on_other_isas
@settings(max_examples=60 * EFFORT)
@given(problems(st.integers(1, 7)))
def test_against_torch_in_float64(problem):
    from .torch_reference import Twin, tensor

    model, x, dy = problem
    note(uses(model))
    twin = Twin(model)
    expected = {"prediction": twin(tensor(x), training=False).detach().numpy()}
    expected["y"], gradients = twin.gradients(x, dy)
    assume(twin.nearest_kink > 1e-5)
    # A gradient that cancels to zero keeps the rounding of its terms.
    floor = max(np.abs(gradient).max() for gradient in gradients.values())
    for name, found in poisoned_results(model, x, dy).items():
        key = name.split()[-1]
        assert_close(
            found, (expected | gradients)[key], 1e-4, max(floor * (key in gradients), 1), name
        )


@slow_on_other_isas
@settings(max_examples=25 * EFFORT)
@given(problems(st.integers(8, 24), dropout=0.3))
def test_same_bits_at_any_thread_count(problem):
    nn.set_num_threads(1)
    expected = poisoned_results(*problem)
    assert all(np.isfinite(array).all() for array in expected.values())
    for threads in (2, 3, 8):
        nn.set_num_threads(threads)
        assert_same_arrays(poisoned_results(*problem), expected)


def only_splitting(graph, rules):
    with mock.patch.object(norm_fusion, "_gains_by_joint_backward", lambda conv: False):
        return rewritten(graph, norm_fusion.SPLITS)


@one_isa
@settings(max_examples=30 * EFFORT)
@given(problems(st.integers(1, 9), dropout=0.3))
def test_fused_and_unfused_runs_agree(problem):
    fused = poisoned_results(*problem)
    with mock.patch.object(passes, "rewritten", only_splitting):
        unfused = poisoned_results(*problem)
    floor = max(np.abs(array).max() for array in unfused.values())
    for name, expected in unfused.items():
        assert_close(fused[name], expected, 1e-5, floor, name)
