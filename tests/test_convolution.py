import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py import _core, ops

from . import numpy_reference
from .conftest import EFFORT, on_each_isa
from .support import assert_close


def passes(x, w, dy, **window):
    """Into arrays and scratch full of NaN."""
    results = [np.full(a.shape, np.nan, np.float32) for a in (dy, x, w)]
    calls = (
        (ops.conv2d, x, w),
        (ops.conv2d_grad_input, dy, w, x.shape),
        (ops.conv2d_grad_weights, dy, x, w.shape[:2]),
    )
    for (function, *arguments), out in zip(calls, results):
        _core.scratch(0)[: 1 << 20] = 255
        function(*arguments, **window, out=out)
    return results


def problem(
    draw, shape, filters, kernel, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1
):
    sizes = [
        (n + sum(p) - (k - 1) * d - 1) // s + 1
        for n, p, k, d, s in zip(shape[1:3], padding, kernel, dilation, stride)
    ]
    shapes = (shape, (*kernel, shape[3] // groups, filters), (shape[0], *sizes, filters))
    return [draw(s) for s in shapes], {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
    }


# Of the largest result. Only Winograd's larger tiles round on small integers.
WINOGRAD_ERROR = 4e-6


def may_round(w, stride, dilation, groups, **_):
    square = w.shape[:2] in ((3, 3), (5, 5)) and stride == dilation == (1, 1)
    return square and min(w.shape[2] * groups, w.shape[3]) >= 8 and w.shape[2] > 1


def check_passes(arrays, window, tolerance, floor=0):
    """Returns the results on each instruction set."""
    expected = numpy_reference.convolution(*arrays, **window)
    for isa, results in (by_isa := on_each_isa(lambda: passes(*arrays, **window))).items():
        for found, reference in zip(results, expected):
            assert_close(found, reference, tolerance, floor, isa)
    return by_isa


def check_exactly(*args, **kwargs):
    rng = np.random.default_rng(0)
    arrays, window = problem(lambda shape: rng.integers(-3, 4, shape), *args, **kwargs)
    check_passes(arrays, window, WINOGRAD_ERROR * may_round(arrays[1], **window), 1)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=300 * EFFORT)
@given(st.data(), pairs(1, 5), pairs(1, 4), st.tuples(pairs(0, 5), pairs(0, 5)), pairs(1, 3))
def test_random_shapes(data, kernel, stride, padding, dilation):
    groups, ins, outs = data.draw(
        st.one_of(
            st.tuples(st.just(1), st.integers(1, 70), st.integers(1, 70)),
            st.tuples(st.just(1), st.integers(1, 4), st.integers(1, 40)),
            st.tuples(st.integers(2, 5), st.integers(1, 9), st.integers(1, 20)),
            st.tuples(st.integers(2, 70), st.just(1), st.sampled_from([1, 1, 2, 3])),
        )
    )
    least = [max((k - 1) * d + 1 - sum(p), 1) for k, d, p in zip(kernel, dilation, padding)]
    sizes = [n + data.draw(st.integers(0, 17)) for n in least]
    check_exactly(
        (data.draw(st.integers(0, 4)), *sizes, groups * ins),
        groups * outs,
        kernel,
        stride,
        padding,
        dilation,
        groups,
    )


@given(st.integers(1, 5), pairs(3, 20), pairs(8, 140), st.tuples(pairs(0, 3), pairs(0, 3)))
def test_random_three_by_threes(batch, sizes, channels, padding):
    check_exactly((batch, *sizes, channels[0]), channels[1], (3, 3), padding=padding)


@given(
    st.sampled_from([3, 5]),
    pairs(5, 40),
    pairs(2, 8) | pairs(8, 30),
    st.integers(1, 4),
    pairs(0, 4),
)
def test_random_winograd_shapes(kernel, sizes, channels, groups, pads):
    shape = (2, *sizes, groups * channels[0])
    check_exactly(
        shape, groups * channels[1], (kernel, kernel), (1, 1), (pads, pads), groups=groups
    )


@settings(max_examples=200 * EFFORT)
@given(st.data(), pairs(1, 5), pairs(1, 3), pairs(3, 14), pairs(1, 25), pairs(1, 20), pairs(1, 3))
def test_random_wide_dilations(data, kernel, stride, dilation, sizes, channels, batch_and_groups):
    padding = []
    for size, k, d in zip(sizes, kernel, dilation):
        reach = (k - 1) * d + 1
        before = data.draw(st.integers(0, reach))
        padding.append((before, max(data.draw(st.integers(0, reach)), reach - size - before)))
    batch, groups = batch_and_groups
    shape = (batch, *sizes, groups * channels[0])
    check_exactly(shape, groups * channels[1], kernel, stride, padding, dilation, groups)


def test_every_tail_of_the_tile():
    for size in range(1, 131):
        check_exactly((1 + size % 27, 1, 1, 1 + size * 7 % 33), size, (1, 1))


ONE = ((1, 1), (1, 1))
LARGE = [
    ((33, 1, 1, 800), 300, (1, 1)),
    ((4, 20, 20, 290), 270, (1, 1)),
    ((6, 30, 28, 16), 16, (3, 3), (1, 1), ONE),
    ((2, 14, 15, 300), 130, (3, 3), (1, 1), ONE),
    ((2, 9, 700, 24), 17, (3, 3), (1, 1), ONE),
    ((1, 12, 12, 64), 64, (3, 3), (1, 1), ONE),
    ((1, 20, 24, 40), 100, (3, 3), (1, 1), ONE),
    ((3, 8, 8, 150), 200, (3, 3), (1, 1), ONE),
    ((4, 21, 26, 20), 50, (5, 5), (1, 1), ((2, 2), (2, 2))),
    ((3, 29, 31, 70), 40, (3, 3), (2, 2), ONE),
    ((3, 50, 61, 3), 20, (7, 7), (2, 2), ((3, 3), (3, 3))),
    ((9, 28, 28, 1), 6, (5, 5), (1, 1), ((2, 2), (2, 2))),
    ((2, 1, 3000, 5), 9, (1, 9), (1, 2), ((0, 0), (4, 4)), (1, 2)),
    ((2, 3, 700, 20), 20, (3, 3), (1, 2), ONE, (1, 1), 20),
    ((5, 25, 25, 75), 75, (5, 5), (1, 1), ONE, (1, 1), 75),
    ((3, 16, 16, 160), 160, (3, 3), (1, 1), ONE, (1, 1), 40),
    ((2, 12, 12, 200), 400, (3, 3), (1, 1), ONE, (1, 1), 2),
    ((2, 28, 20, 100), 100, (7, 7), (1, 1), ((3, 3), (3, 3)), (1, 1), 100),
    ((2, 14, 14, 60), 120, (7, 7), (1, 1), ((3, 3), (3, 3)), (1, 1), 60),
    # Some blocks of the first see only padding, and some of the second none.
    ((1, 9, 14, 700), 700, (5, 9), (1, 1), ((12, 8), (2, 5)), (1, 1), 700),
    ((1, 40, 30, 200), 200, (7, 7), (1, 1), ((3, 3), (0, 0)), (1, 1), 200),
    ((4, 6, 6, 300), 176, (1, 1)),
]


@pytest.mark.parametrize("case", LARGE, ids=str)
def test_shapes_that_are_cut_into_many_tasks(case, rng):
    check_exactly(*case)
    arrays, window = problem(lambda shape: rng.standard_normal(shape, np.float32), *case)
    nn.set_num_threads(1)
    alone = check_passes(arrays, window, WINOGRAD_ERROR if may_round(arrays[1], **window) else 2e-6)

    def check_threads():
        for threads in (2, 3, 8, 64):
            nn.set_num_threads(threads)
            for found, expected in zip(passes(*arrays, **window), alone[nn.isa()]):
                assert found.tobytes() == expected.tobytes(), (nn.isa(), threads)

    on_each_isa(check_threads)


def passes_of_ones(shape, filters, kernel, **window):
    x, w = np.ones(shape), np.ones((kernel, kernel, shape[3] // window.get("groups", 1), filters))
    return passes(x, w, np.ones_like(ops.conv2d(x, w, **window)), **window)


def test_skipped_pixels(isa):
    _, dx, dw = passes_of_ones((32, 32, 32, 4), 8, 1, stride=2)
    assert (dw == 8192).all()
    assert (dx[:, ::2, ::2] == 8).all()
    assert not dx[:, 1::2].any() and not dx[:, :, 1::2].any()


def test_unused_edge(isa):
    _, dx, _ = passes_of_ones((1, 32, 32, 9), 3, 5, stride=3, padding=1)
    assert dx[0, 0, 26:].T.tolist() == [[6, 6, 3, 3, 3, 0]] * 9


def test_depthwise_tails(isa):
    for channels in range(1, 71):
        _, _, dw = passes_of_ones(
            (1, 6, 6, channels), channels, 3, stride=2, padding=1, groups=channels
        )
        assert (
            dw[:, :, 0].transpose(2, 0, 1).tolist()
            == [[[4, 6, 6], [6, 9, 9], [6, 9, 9]]] * channels
        )


def test_uneven_same_padding(isa):
    _, dx, dw = passes_of_ones((1, 4, 4, 1), 1, 3, stride=2, padding="same")
    assert_array_equal(dx[0, :, :, 0], np.outer([1, 1, 2, 1], [1, 1, 2, 1]))
    assert dw[:, :, 0, 0].tolist() == [[4, 4, 2], [4, 4, 2], [2, 2, 1]]


@pytest.mark.parametrize("groups", [1, 2, 12])
def test_bias_and_windows_wholly_in_the_padding(groups, isa):
    y = ops.conv2d(
        np.ones((1, 1, 1, 12)),
        np.ones((1, 1, 12 // groups, 12)),
        np.arange(12),
        padding=2,
        groups=groups,
    )
    expected = np.tile(np.arange(12.0), (1, 5, 5, 1))
    expected[0, 2, 2] += 12 // groups
    assert_array_equal(y, expected)


@pytest.mark.parametrize("channels", [1, 3, 16])
def test_a_nan_spreads_no_further_than_its_tiles(channels, isa):
    x, w = np.ones((2, 12, 12, channels)), np.ones((3, 3, channels, 16))
    dy = np.ones((2, 12, 12, 16))
    x[1, 5, 6, 0] = dy[1, 5, 6, 0] = np.nan
    expected = np.zeros((2, 12, 12), bool)
    expected[1, 4:7, 5:8] = True
    allowed = expected.copy()
    allowed[1, 4:8, 4:8] |= channels >= 8
    for result in passes(x, w, dy, padding=1)[:2]:
        found = np.isnan(result).any(-1)
        assert (expected <= found).all() and (found <= allowed).all()


def test_views_and_overlap(rng, isa):
    x, w = rng.standard_normal((2, 9, 9, 4), np.float32), rng.standard_normal((3, 3, 4, 4))
    expected = ops.conv2d(x[:, ::-1].copy(), w.T.copy().T, padding=1)
    bordered = np.zeros((2, 11, 11, 4), np.float32)
    ops.conv2d(x[:, ::-1], w, padding="same", out=bordered[:, 1:-1, 1:-1])
    assert_array_equal(bordered, np.pad(expected, ((0, 0), (1, 1), (1, 1), (0, 0))))
    expected = ops.conv2d(x, w, padding=1)
    assert_array_equal(ops.conv2d(x, w, padding=1, out=x), expected)


@pytest.mark.parametrize("shape", [(5,), (0, 3), (7, 1), (3, 5, 19), (70_000, 3), (300, 2100)])
def test_bias_grad(shape, rng, isa):
    dy = rng.integers(-9, 10, shape)
    assert_array_equal(ops.bias_grad(dy), dy.reshape(-1, shape[-1]).sum(0))


def test_long_sums_keep_their_accuracy(isa):
    assert_close(ops.bias_grad(np.full((3_000_000, 2), 0.1, np.float32)), [300_000] * 2, 2e-5)


X, W = np.ones((1, 5, 5, 4)), np.ones((3, 3, 4, 2))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "x must have 4 axes", lambda: ops.conv2d(X[0], W)),
        (ValueError, "w must have shape", lambda: ops.conv2d(X, W[:, :, :3])),
        (ValueError, "w must have shape", lambda: ops.conv2d(X, W[:0])),
        (ValueError, "bias must have shape", lambda: ops.conv2d(X, W, [1])),
        (ValueError, "stride must be at least 1", lambda: ops.conv2d(X, W, stride=0)),
        (TypeError, "stride must be an integer", lambda: ops.conv2d(X, W, stride=1.5)),
        (ValueError, "padding must be at least 0", lambda: ops.conv2d(X, W, padding=-1)),
        (ValueError, "padding must be", lambda: ops.conv2d(X, W, padding="full")),
        (ValueError, "does not fit", lambda: ops.conv2d(X, W, dilation=3)),
        (ValueError, "groups", lambda: ops.conv2d(X, W, groups=3)),
        (ValueError, "too many elements", lambda: ops.conv2d(X, W, padding=2**31 - 1)),
        (ValueError, "dy must have shape", lambda: ops.conv2d_grad_input(X[..., :2], W, X.shape)),
        (ValueError, "input_shape", lambda: ops.conv2d_grad_input(X, W, (1, -5, 5, 4))),
        (ValueError, "dy must have shape", lambda: ops.conv2d_grad_weights(X, X, 3)),
        (ValueError, "at least one axis", lambda: ops.bias_grad(1)),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call()
