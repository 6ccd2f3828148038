"""Attention whose products run in 16-bit integers."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core

from .support import assert_same_arrays
from .test_matmul_kernel import reals, run

SCALE = 0.2
# Queries, keys, heads that share two heads of keys, the two sizes, and settings.
CASES = {
    "one block": (5, 7, 2, 3, 5, {}),
    "causal": (200, 200, 6, 64, 64, {"causal": True}),
    "uneven pieces": (65, 257, 2, 33, 80, {}),
    "window": (230, 230, 4, 16, 16, {"causal": True, "window": 50}),
    "padding": (140, 140, 4, 32, 48, {"mask": True}),
    "bias": (70, 150, 2, 32, 32, {"bias": True}),
    "wide heads": (70, 70, 2, 384, 200, {"causal": True}),
}


def inputs(case, rng):
    queries, keys, heads, size, value_size, settings = case
    arrays = {
        "q": reals(rng, (2, queries, heads, size)),
        "k": reals(rng, (2, keys, 2, size)),
        "v": reals(rng, (2, keys, 2, value_size)),
        "dy": reals(rng, (2, queries, heads, value_size)),
    }
    if "mask" in settings:
        arrays["mask"] = (rng.random((2, keys)) < 0.8).astype(np.int32)
    if "bias" in settings:
        arrays["bias"] = reals(rng, (queries, keys))
    return settings | arrays


def both_passes(precision, q, k, v, dy, causal=False, dropout=0.0, **settings):
    (batch, queries, heads, size), (_, keys, kv_heads, value_size) = q.shape, v.shape
    settings |= {name: np.zeros(1, np.int64) for name in ("seed", "step", "first_row")}
    settings |= {"batch": batch, "queries": queries, "keys": keys, "heads": heads, "tokens": 0}
    settings |= {"kv_heads": kv_heads, "size": size, "value_size": value_size, "position": 0}
    settings |= {"causal": causal, "dropout": dropout, "scale": SCALE, "packed": False}
    settings |= {"q": q, "k": k, "v": v, "y": np.empty_like(dy), "precision": precision}
    settings["log_totals"] = np.empty((batch, queries, heads, 2), np.float32)
    gradients = {"dq": np.empty_like(q), "dk": np.empty_like(k), "dv": np.empty_like(v)}
    run("attention", **settings)
    run("attention_grad", dy=dy, **settings, **gradients)
    return {"y": settings["y"], **gradients}


def in_float64(q, k, v, dy, causal=False, window=np.inf, mask=None, bias=0):
    group = q.shape[2] // k.shape[2]
    k, v = k.repeat(group, 2), v.repeat(group, 2)
    q, k, v, dy = (x.astype(float).swapaxes(1, 2) for x in (q, k, v, dy))
    ahead = np.arange(q.shape[2])[:, None] - np.arange(k.shape[2])
    seen = (abs(ahead) < window) & ((ahead >= 0) | (not causal))
    seen = seen if mask is None else seen & (mask[:, None, None] != 0)
    scores = np.where(seen, SCALE * q @ k.swapaxes(2, 3) + bias, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    y = weights @ v
    slopes = SCALE * weights * (dy @ v.swapaxes(2, 3) - (dy * y).sum(-1, keepdims=True))
    results = {"y": y, "dq": slopes @ k}
    for name, left, right in [("dk", slopes, q), ("dv", weights, dy)]:
        by_head = left.swapaxes(2, 3) @ right
        results[name] = by_head.reshape(2, -1, group, *by_head.shape[2:]).sum(2)
    return {name: x.swapaxes(1, 2) for name, x in results.items()}


def assert_near(found, exact, limit):
    for name in exact:
        assert np.linalg.norm(found[name] - exact[name]) < limit * np.linalg.norm(exact[name]), name


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_both_passes_are_near_float64s_with_the_same_bits_in_any_way(case, isa, rng):
    given = inputs(case, rng)
    nn.set_num_threads(1)
    found = both_passes("shorts", **given)
    assert_near(found, in_float64(**given), 4e-4 if given["q"].shape[-1] <= 64 else 1e-3)
    for threads, way in [(3, "shorts"), (16, "vnni" if _core.speed_of("vnni") else "shorts")]:
        nn.set_num_threads(threads)
        assert_same_arrays(both_passes(way, **given), found)


def test_each_query_keeps_its_precision_beside_far_larger_ones(isa, rng):
    given = inputs(CASES["causal"], rng)
    given["dy"] *= 10 ** rng.uniform(-8, 8, (2, 200, 1, 1)).astype(np.float32)
    found, exact = both_passes("shorts", **given)["dq"], in_float64(**given)["dq"]
    errors, sizes = (np.linalg.norm(x[:, 1:], axis=(2, 3)) for x in (found - exact, exact))
    assert (errors < 1e-3 * sizes).all()


def test_dropout_drops_the_same_weights_as_in_float32(isa, rng):
    given = inputs(CASES["causal"], rng) | {"dropout": 0.3}
    assert_near(both_passes("shorts", **given), both_passes("float32", **given), 4e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("name", "spoilt"), [("q", "dk"), ("k", "dq"), ("v", "y"), ("dy", "dv")])
def test_what_is_not_finite_reaches_the_results(name, spoilt, value, isa, rng):
    given = inputs(CASES["uneven pieces"], rng)
    given[name][1, 64, 1, 2] = value
    found = both_passes("shorts", **given)[spoilt]
    assert np.isfinite(found[0]).all() and np.isnan(found[1]).any()


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_only_long_sequences_take_integers_and_only_with_avx512(precision, isa, rng):
    for name, is_long in [("causal", True), ("padding", False)]:
        given = inputs(CASES[name], rng)
        way = "shorts" if is_long and isa == "avx512" else "float32"
        assert_same_arrays(both_passes(precision, **given), both_passes(way, **given))
