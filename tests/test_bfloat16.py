"""Products that round their operands, and weights that are held in fewer bits."""

import copy

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py import functional as F
from nnacl_py._compiler import passes
from nnacl_py._compiler.arena import evaluated
from nnacl_py._compiler.precision import in_precision
from nnacl_py._graph.compact_parameter import CompactParameter, bfloat16_bits
from nnacl_py._graph.tensor import Stored
from nnacl_py._model.model import runner_of
from nnacl_py._operations.gathering import LookUp
from nnacl_py._operations.product import Product
from nnacl_py._operations.shaping import permute
from nnacl_py._operations.widening import widened

from .support import assert_close, assert_same_arrays, compiled_calls

ONE = np.ones((1, 1), np.float32)


def rounded(x):
    """By arithmetic, where the kernels use bits."""
    fraction, exponent = np.frexp(np.asarray(x, float))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


@pytest.fixture(params=["rounded", "pairs"])
def way(request, isa, monkeypatch):
    """Has "bfloat16" run in each of its ways, not only in the fastest."""
    if not _core.speed_of(request.param):
        pytest.skip("this CPU lacks the instruction; the portable kernels have its twin")
    ways = {"bfloat16": request.param}
    monkeypatch.setattr(passes, "in_precision", lambda g, p: in_precision(g, ways.get(p, p)))
    return request.param


def multiplied(a, b, precision, flips=(False, False)):
    axes = [(1, 0) if flip else None for flip in flips]
    a, b = (
        Stored(np.array(x.T if flip else x, np.float32, order="C"))
        for x, flip in zip((a, b), flips)
    )
    return evaluated([Product(*axes, precision=precision)(a=a, b=b)])[0]


SHAPES = [(1, 1, 1), (7, 3, 5), (13, 33, 16), (50, 385, 130), (25, 1201, 70), (130, 100, 300)]


@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)])
def test_products_round_their_operands_and_sum_in_floats(flips, way, rng):
    for rows, depth, columns in SHAPES:
        a, b = rng.standard_normal((rows, depth), "f"), rng.standard_normal((depth, columns), "f")
        nn.set_num_threads(1)
        found = multiplied(a, b, way, flips)
        assert_close(found, rounded(a) @ rounded(b), 2e-6)
        nn.set_num_threads(3)
        assert (multiplied(a, b, way, flips) == found).all()


def test_ties_go_to_even_and_nan_stays_nan(way):
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0xFF800000, 0x7FFFFFFF, 0x7F800001]
    values = np.array(bits, np.uint32).view(np.float32)[:, None]
    expected = np.array([1, 1 + 2**-6, 1 + 2**-7, np.inf, -np.inf, np.nan, np.nan])[:, None]
    np.testing.assert_array_equal(multiplied(values, ONE, way), expected)
    np.testing.assert_array_equal(multiplied(ONE, values.T, way), expected.T)
    held = np.left_shift(bfloat16_bits(values), 16, dtype=np.uint32).view(np.float32)
    np.testing.assert_array_equal(held, expected)


def gradients(model, x, precision, loss=lambda y, _: F.sum(y * y) / 2):
    trainer = nn.Trainer(model, nn.GraphLoss(loss), nn.SGD(0), precision=precision)
    runner_of(model).counter[1] = 0
    return {"loss": np.array(trainer.step(x, None))} | {k: g.copy() for k, g in model.grads.items()}


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pointwise_convolution_rounds_in_all_passes(stride, way, rng):
    model = nn.Sequential([nn.Conv2D(6, 1, stride=stride, activation="relu")], (5, 4, 7))
    x, (w, bias) = rng.standard_normal((3, 5, 4, 7), "f"), model.params.values()
    pixels = rounded(x[:, ::stride, ::stride]).reshape(-1, 7)
    y = np.maximum(pixels @ rounded(w[0, 0]) + bias, 0)
    found = gradients(model, x, "bfloat16")
    assert_close(found["loss"], (y * y).sum() / 2)
    assert_close(found["conv2d.weight"][0, 0], pixels.T @ rounded(y.astype("f")))
    assert_close(found["conv2d.bias"], y.sum(0))


def test_attention_rounds_its_operands_and_its_weights(way, rng):
    x = nn.Input((None, 2, 16))
    model = nn.Model(x, F.attention(x, x, x, causal=True))
    x = rng.standard_normal((1, 45, 2, 16), "f")
    heads = rounded(x[0]).swapaxes(0, 1)
    scores = np.where(np.tri(45), heads @ heads.swapaxes(1, 2) / 4, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = rounded(weights) @ heads / weights.sum(-1, keepdims=True)
    assert_close(gradients(model, x, "bfloat16")["loss"], (y * y).sum() / 2, 2e-6)


def test_a_transformer_stays_near_float32_at_any_thread_count(way, rng):
    ids, tokens = nn.Input((None,), "int32"), nn.Embedding(2100, 24)
    x = tokens(ids)
    x += nn.MultiHeadAttention(2, kv_heads=1, causal=True, dropout=0.1)(nn.LayerNorm()(x))
    model, (x, y) = nn.Model(ids, tokens.attend(x / 5)), rng.integers(2100, size=(2, 2, 131))

    def step(precision, threads):
        nn.set_num_threads(threads)
        runner_of(model).counter[1] = 0
        nn.Trainer(model, optimizer=nn.SGD(0), precision=precision).step(x, y)
        return {key: grad.copy() for key, grad in model.grads.items() if "key.bias" not in key}

    exact = step("float32", 1)
    with compiled_calls() as calls:
        found = step("bfloat16", 1)
    assert {call.arguments["precision"] for call in calls if "precision" in call.arguments} == {way}
    for key in exact:
        assert_close(found[key], exact[key], 3e-2, name=key)
        assert (found[key] != exact[key]).any()
    assert_same_arrays(step("bfloat16", 3), found)


def test_both_ways_give_the_same_bits(isa, rng, monkeypatch):
    """CPUs of one instruction set differ in which is faster, and must still agree."""
    if not _core.speed_of("pairs"):
        pytest.skip("this CPU lacks the instruction; the portable kernels have its twin")
    for rows, depth, columns in [*SHAPES, (5, 3000, 5), (2, 700, 900)]:
        a, b = rng.standard_normal((rows, depth), "f"), rng.standard_normal((depth, columns), "f")
        for flips in [(False, False), (True, True)]:
            assert (multiplied(a, b, "pairs", flips) == multiplied(a, b, "rounded", flips)).all()
    x = nn.Input((None, 24))
    model = nn.Model(x, nn.MultiHeadAttention(2, causal=True)(x))
    x, found = rng.standard_normal((2, 131, 24), "f"), []
    for way in ("pairs", "rounded"):
        monkeypatch.setattr(passes, "in_precision", lambda g, _, way=way: in_precision(g, way))
        found.append(gradients(copy.deepcopy(model), x, "bfloat16"))
    assert_same_arrays(*found)


def test_the_precision_is_checked():
    with pytest.raises(ValueError, match="one of float32, bfloat16, int16, int8, auto, not 'half'"):
        nn.Trainer(nn.models.mlp((4,), 3), precision="half")


@pytest.mark.parametrize("storage", ["bfloat16", "int8"])
@pytest.mark.parametrize("channel_axis", [0, 1])
def test_compact_matrices_are_read_as_they_are_held(storage, channel_axis, isa, rng):
    for rows, depth, columns in SHAPES:
        values = rng.standard_normal((depth, columns), "f") * rng.uniform(0.1, 9, columns).astype(
            "f"
        )
        parameter = CompactParameter.rounded(values, storage, channel_axis)
        held, largest = parameter.value, abs(values).max(1 - channel_axis, keepdims=True)
        assert (abs(held - values) <= largest / 253).all()
        a, dy = rng.standard_normal((rows, depth), "f"), rng.standard_normal((rows, columns), "f")
        ids, matrix = rng.integers(depth, size=(2, 3), dtype=np.int32), widened(parameter)
        with compiled_calls() as calls:
            y, dx, taken = evaluated(
                [
                    Product()(a=Stored(a), b=matrix),
                    Product()(a=Stored(dy), b=permute(matrix, (1, 0))),
                    LookUp(0, None)(x=matrix, indices=Stored(ids)),
                ]
            )
        assert depth == 1 or [c.action for c in calls] == ["compact_matmul"] * 2 + ["widen"]
        assert_close(y, a @ held.astype(float))
        assert_close(dx, dy @ held.T.astype(float))
        assert (taken == held[ids]).all() and (evaluated([matrix])[0] == held).all()
