"""More threads cut the work in other ways, and none of those may change a bit."""

import collections
import itertools

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core, ops
from nnacl_py import functional as F

from .layer_cases import randomized
from .support import assert_close, assert_same_arrays
from .test_matmul_kernel import laid_out, product, reals

THREADS = (3, 16, 64)
ROOM = 100_000


def logged(work, threads):
    """Runs the tasks of that many threads, one after the other."""
    nn.set_num_threads(threads)
    return _core.timed_tasks(work, ROOM)


def jobs_of(log):
    """Each job's operation, and the number of threads that it was dealt to."""
    runs = itertools.groupby(log, lambda stretch: stretch[1] is not None)
    return [(tasks[0][0], tasks[-1][1] + 1) for is_job, (*tasks,) in runs if is_job]


def assert_same_bits(model, x, rng):
    dy = rng.standard_normal(model.forward(x).shape, np.float32)
    found = {}

    def both_passes():
        found["y"] = model.forward(x, training=True)
        dxs = model.backward(dy, input_grad=True)
        dxs = dxs if isinstance(dxs, list) else [dxs]
        found.update({f"dx{i}": dx for i, dx in enumerate(dxs) if dx is not None})
        found.update({key: grad.copy() for key, grad in model.grads.items()})

    nn.set_num_threads(1)
    both_passes()
    alone, jobs = dict(found), []
    for threads in THREADS:
        jobs = jobs_of(logged(both_passes, threads))
        assert_same_arrays(found, alone)
    both_passes()  # in the pool itself
    assert_same_arrays(found, alone)
    return jobs


def normed(*convolutions):
    return [
        layer
        for filters, kernel, options in convolutions
        for layer in (
            nn.Conv2D(filters, kernel, padding="same", use_bias=False, **options),
            nn.BatchNorm(activation="relu6"),
        )
    ]


NETWORKS = {
    "winograd": ((5, 15, 14, 24), [(61, 3, {}), (50, 3, {}), (40, 5, {})]),
    "narrow": ((4, 37, 35, 3), [(12, 3, {}), (14, 1, {}), (12, 1, {}), (6, 3, {}), (20, 1, {})]),
    "dilated": ((3, 30, 31, 20), [(70, 3, {"dilation": 12}), (40, 3, {"dilation": (1, 5)})]),
    "few tiles": ((2, 7, 7, 70), [(150, 3, {}), (70, 3, {})]),
    "pointwise": ((3, 20, 19, 40), [(150, 1, {}), (99, 1, {}), (70, 1, {})]),
    "few pixels": ((2, 9, 9, 300), [(100, 1, {}), (40, 3, {"stride": 2}), (200, 1, {})]),
    "grouped": ((4, 12, 12, 96), [(192, 3, {"groups": 4, "stride": 2}), (96, 3, {"groups": 3})]),
    "depthwise": (
        (3, 18, 19, 20),
        [
            (203, 1, {}),
            (203, 3, {"groups": 203}),
            (203, 5, {"groups": 203, "stride": 2}),
            (203, 7, {"groups": 203}),
        ],
    ),
}


@pytest.mark.usefixtures("isa", "fused_at_any_size")
@pytest.mark.parametrize("name", NETWORKS)
def test_convolutions_between_norms(name, rng):
    shape, convolutions = NETWORKS[name]
    model = randomized(nn.Sequential(normed(*convolutions), shape[1:]), rng)
    jobs = assert_same_bits(model, rng.standard_normal(shape, np.float32), rng)
    backward = [
        threads for operation, threads in jobs if str(operation).startswith(("conv_b", "conv_g"))
    ]
    assert max(backward) >= 8


@pytest.mark.usefixtures("isa", "fused_at_any_size")
@pytest.mark.parametrize("kernel", [3, 4])
def test_convolutions_with_max_pools(kernel, rng):
    layers = [
        layer
        for filters in (70, 50, 99)
        for layer in (nn.Conv2D(filters, kernel, padding=1, activation="relu"), nn.MaxPool2D(2))
    ]
    model = randomized(nn.Sequential(layers, (35, 30, 3)), rng)
    jobs = assert_same_bits(model, rng.standard_normal((3, 35, 30, 3), np.float32), rng)
    assert max(threads for operation, threads in jobs if operation == "conv_forward") >= 8


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_fewer_heads_than_threads(causal, rng):
    sizes = [(1, 333, heads, 24) for heads in (2, 1, 1)]
    q, k, v = (nn.Input(size[1:]) for size in sizes)
    mask = nn.Input((333,), dtype="bool")
    model = nn.Model([q, k, v, mask], F.attention(q, k, v, mask=mask, causal=causal))
    xs = [*(rng.standard_normal(size, np.float32) for size in sizes), rng.random((1, 333)) < 0.8]
    jobs = assert_same_bits(model, xs, rng)
    assert max(threads for operation, threads in jobs if operation == "attention_grad") > 16


@pytest.mark.usefixtures("isa")
def test_embeddings_and_dense_layers(rng):
    layers = [nn.Embedding(7, 300), nn.LayerNorm(), nn.Dense(200), nn.Dense(90)]
    ids = nn.Input((150,), dtype="int32")
    y = ids
    for layer in layers:
        y = layer(y)
    jobs = assert_same_bits(nn.Model(ids, y), rng.integers(7, size=(3, 150)), rng)
    assert {"take_grad", "matmul", "layer_norm_grad"} <= {operation for operation, _ in jobs}


def test_partial_gradients_and_norm_sums_are_added_in_one_job(rng):
    layers = normed((384, 1, {}), (384, 3, {"groups": 384}))
    trainer = nn.Trainer(nn.Sequential([*layers, nn.Flatten(), nn.Dense(2)], (12, 12, 8)))
    x, y = rng.standard_normal((32, 12, 12, 8)), rng.integers(2, size=32)
    jobs = jobs_of(logged(lambda: trainer.step(x, y), 16))
    assert [threads for operation, threads in jobs if operation == "conv_backward"] == [16, 16]


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("pixels", [7, 30])
@pytest.mark.parametrize("shape", [(1, 1, 40, 80), (3, 3, 5, 48), (2, 3, 48, 16)])
def test_small_weights_give_the_same_bits_wherever_they_lie(shape, pixels, rng):
    """Only those that start on a whole vector are read unpacked."""
    x, w = reals(rng, (2, pixels, pixels, shape[2])), reals(rng, shape)
    room, results = np.empty(w.size + 16, np.float32), set()
    for start in range(16):
        moved = room[start : start + w.size].reshape(shape)
        moved[...] = w
        nn.set_num_threads(1 + start % 2 * 4)
        results.add(ops.conv2d(x, moved).tobytes())
    assert len(results) == 1


def deep_trainer(depth, optimizer):
    layers = [nn.Dense(30 + i % 7, activation="tanh") for i in range(depth)]
    return nn.Trainer(nn.Sequential(layers, (33,), seed=0), optimizer=optimizer, clip_norm=1e-3)


def test_all_tensors_share_one_job_for_each_stage_of_the_update(rng):
    trainer, x = deep_trainer(100, nn.Adam()), rng.standard_normal((2, 33))
    jobs = jobs_of(logged(lambda: trainer.step(x, [0, 1]), 4))
    counts = collections.Counter(operation for operation, _ in jobs)
    assert [counts[name] for name in ("sum_squares", "clip", "adam")] == [1, 1, 1]


@pytest.mark.parametrize("threads", [1, 5])
def test_more_tensors_than_one_job_takes(threads, rng):
    nn.set_num_threads(threads)
    trainer = deep_trainer(300, nn.SGD(100.0))
    before = {key: array.copy() for key, array in trainer.model.params.items()}
    trainer.step(rng.standard_normal((2, 33)), [0, 1])
    grads = trainer.model.grads
    assert_close(np.sqrt(sum((g.astype(float) ** 2).sum() for g in grads.values())), 1e-3, 1e-3)
    for key, array in trainer.model.params.items():
        assert_close(array, before[key] - 100 * grads[key], 1e-6, name=key)


def test_a_log_without_room_is_refused(rng):
    model = nn.Sequential([nn.Dense(3)], (2,))
    with pytest.raises(ValueError, match="capacity must be at least"):
        _core.timed_tasks(lambda: model.predict(np.ones((1, 2))), 1)


@pytest.mark.parametrize("precision", ["int16", "int8"])
@pytest.mark.parametrize("flips", [(True, False), (False, True)])
@pytest.mark.parametrize(("rows", "columns"), [(1201, 341), (341, 1201)])
def test_many_threads_pack_the_smaller_operand_once(rows, columns, flips, precision, rng):
    a, b = map(laid_out, (reals(rng, (rows, 403)), reals(rng, (403, columns))), flips)
    nn.set_num_threads(1)
    results = [product(a, b, precision=precision)]
    jobs = jobs_of(logged(lambda: results.append(product(a, b, precision=precision)), 64))
    assert len(jobs) == 2
    assert np.array_equal(*results)
