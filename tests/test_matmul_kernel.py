"""The matrix product, driven directly. Its operands are small integers, so every sum is exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from nnacl_py import _core
from tests.conftest import EFFORT

# batch, rows, depth, columns
CUT_SHAPES = {
    "rows": ((), 1500, 40, 20),
    "columns": ((), 5, 70, 2300),
    "depth into blocks": ((), 75, 900, 150),
    "depth into chunks": ((), 19, 5001, 37),
    "chunks of several blocks, in a batch": ((3,), 13, 1700, 80),
    "chunks of long rows": ((), 13, 1100, 1100),
    "a in several copies": ((), 830, 380, 70),
    "a in one copy for several blocks": ((), 100, 30, 2200),
    "arrays beyond the cache": ((), 400, 700, 700),
    "batch": ((4, 5), 30, 17, 66),
}
# These go through their large operand in the order in which it lies.
STREAMED_SHAPES = {
    "thin": ((2,), 101, 900, 7),
    "thin on narrow vectors": ((), 80, 131, 2),
    "one strip": ((), 8, 1001, 330),
    "one strip in chunks": ((), 2, 1100, 1100),
}


def run(operation, **arguments):
    program = _core.Program()
    program.add(operation, **arguments)
    program.run()


def integers(rng, shape):
    return rng.integers(-3, 4, shape, np.int16).astype(np.float32)


def reals(rng, shape):
    return rng.standard_normal(shape, np.float32)


class Operand:
    """A view whose axes lie in memory in this order, outermost first. NaN fills its gaps."""

    def __init__(self, values, order, gap=0, shape=None):
        strides, length = [0] * values.ndim, 1
        for axis in reversed(order):
            strides[axis] = length
            length *= values.shape[axis] + gap
        reach = 1 + sum((n - 1) * step for n, step in zip(values.shape, strides, strict=True))
        self.memory = np.full(reach if values.size else 0, np.nan, np.float32)
        view = as_strided(self.memory, values.shape, [4 * step for step in strides])
        view[...] = values
        self.view = view if shape is None else np.broadcast_to(view, shape)
        self.strides = tuple(step // 4 for step in self.view.strides)


def laid_out(values, transposed=False):
    *batch, rows, columns = range(values.ndim)
    return Operand(values, [*batch, columns, rows] if transposed else [*batch, rows, columns])


def random_operand(rng, batch, rows, columns):
    own_batch = [n if rng.random() < 0.7 else 1 for n in batch]
    innermost = len(batch) + rng.integers(2)
    order = [axis for axis in rng.permutation(len(batch) + 2) if axis != innermost] + [innermost]
    values = integers(rng, (*own_batch, rows, columns))
    return Operand(values, order, int(rng.integers(2)), (*batch, rows, columns))


def packed(b):
    depth, columns = b.view.shape
    result = np.full(_core.packed_length(depth, columns), np.nan, np.float32)
    run("pack_matrix", depth=depth, columns=columns, b_strides=b.strides, b=b.memory, packed=result)
    return result


def arguments_of(a, b):
    *batch, rows, depth = a.view.shape
    columns = b.view.shape[-1]
    return {
        "batch": tuple(batch),
        "rows": rows,
        "depth": depth,
        "columns": columns,
        "a_strides": a.strides,
        "b_strides": b.strides,
        "a": a.memory,
        "b": b.memory,
        "y": np.full((*batch, rows, columns), np.nan, np.float32),
    }


def product(a, b, /, **changes):
    arguments = arguments_of(a, b) | changes
    run("matmul", **arguments)
    return arguments["y"]


def assert_exact(rng, a, b, bias=False, addend=False, in_place=False, clamp=False):
    expected = np.ascontiguousarray(a.view) @ np.ascontiguousarray(b.view)
    epilogue = {}
    if bias:
        epilogue["bias"] = integers(rng, expected.shape[-1])
        expected += epilogue["bias"]
    if addend:
        epilogue["addend"] = integers(rng, expected.shape)
        expected += epilogue["addend"]
    if addend and in_place:
        epilogue["y"] = epilogue["addend"]
    if clamp:
        epilogue["clamp"] = (-20.0, 30.0)
        expected = expected.clip(-20, 30)
    found = product(a, b, **epilogue)
    assert np.array_equal(found, expected), (a.view.shape, a.strides, b.view.shape, b.strides)


def test_random_shapes_strides_and_epilogues(isa, rng):
    for _ in range(400 * EFFORT):
        batch = rng.choice([0, 1, 2, 3], rng.integers(4), p=[0.02, 0.28, 0.4, 0.3]).tolist()
        rows, depth, columns = (int(rng.integers(rng.choice([3, 20, 100, 150]))) for _ in range(3))
        a, b = random_operand(rng, batch, rows, depth), random_operand(rng, batch, depth, columns)
        assert_exact(rng, a, b, *rng.integers(2, size=4))


@pytest.mark.parametrize("transposed", [False, True])
def test_every_tail_of_the_tile(isa, rng, transposed):
    for rows in range(1, 26):
        a = laid_out(integers(rng, (rows, 3 + rows)), transposed)
        for columns in [*range(1 + rows % 3, 132, 3), 16, 32, 48, 64, 80]:
            b = laid_out(integers(rng, (3 + rows, columns)))
            assert_exact(rng, a, b, bias=rows % 2, addend=columns % 2)


@pytest.mark.parametrize("shape", CUT_SHAPES.values(), ids=CUT_SHAPES)
def test_every_cut_is_exact(isa, rng, shape):
    batch, rows, depth, columns = shape
    a, b = integers(rng, (*batch, rows, depth)), integers(rng, (*batch, depth, columns))
    for threads, (a_transposed, b_transposed) in zip([1, 2, 7, 3], np.ndindex(2, 2), strict=True):
        _core.set_num_threads(threads)
        operands = laid_out(a, a_transposed), laid_out(b, b_transposed)
        assert_exact(rng, *operands, bias=True, addend=True, in_place=True, clamp=threads > 2)


@pytest.mark.parametrize("shape", CUT_SHAPES.values(), ids=CUT_SHAPES)
def test_bits_depend_on_shapes_alone(isa, rng, shape):
    batch, rows, depth, columns = shape
    a, b = reals(rng, (*batch, rows, depth)), reals(rng, (depth, columns))
    repeated = np.broadcast_to(b, (*batch, depth, columns))
    _core.set_num_threads(1)
    expected = product(laid_out(a), laid_out(repeated))
    for threads, transposed in [(2, True), (5, False), (16, True)]:
        _core.set_num_threads(threads)
        left, right = laid_out(a, transposed), laid_out(repeated, transposed)
        assert np.array_equal(product(left, right), expected)
        ready = packed(laid_out(b, transposed))
        assert not np.isnan(ready).any()
        for current, b_memory, form in ((1, right.memory * 0, ready), (0, right.memory, ready * 0)):
            flag = np.full(1, current, np.int32)
            found = product(left, right, b=b_memory, packed=form, packed_is_current=flag)
            assert np.array_equal(found, expected)


@pytest.mark.parametrize("shape", STREAMED_SHAPES.values(), ids=STREAMED_SHAPES)
def test_streamed_products_are_exact_and_their_bits_depend_on_layouts_too(isa, rng, shape):
    batch, rows, depth, columns = shape
    for flips in np.ndindex(2, 2):

        def operands(draw, flips=flips):
            b = np.broadcast_to(draw(rng, (depth, columns)), (*batch, depth, columns))
            return laid_out(draw(rng, (*batch, rows, depth)), flips[0]), laid_out(b, flips[1])

        assert_exact(rng, *operands(integers), bias=True, addend=True, in_place=True, clamp=True)
        a, b = operands(reals)
        _core.set_num_threads(1)
        expected = product(a, b)
        _core.set_num_threads(5)
        form = packed(laid_out(b.view.reshape(-1, depth, columns)[0], flips[1]))
        for current in np.arange(2, dtype=np.int32).reshape(2, 1):
            assert np.array_equal(product(a, b, packed=form, packed_is_current=current), expected)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 2, 1]])
def test_a_batch_that_shares_b(isa, rng, rows, order):
    a = Operand(integers(rng, (7, rows, 9)), order)
    b = Operand(integers(rng, (1, 9, 70)), [0, 1, 2], shape=(7, 9, 70))
    assert_exact(rng, a, b, bias=True, addend=True)


def test_an_axis_of_one_may_have_any_stride(isa, rng):
    a, b = laid_out(integers(rng, (1, 1, 9))), laid_out(integers(rng, (1, 9, 1)))
    a_memory = np.repeat(a.memory, 2)
    found = product(a, b, a=a_memory, a_strides=(2**62, 2**62, 2), b_strides=(-5, 1, 77))
    assert np.array_equal(found, a.view @ b.view)


@pytest.mark.parametrize("depth", [4, 2000])
def test_nan_passes_through_a_clamp(isa, rng, depth):
    values = integers(rng, (3, depth))
    values[1, 2] = np.nan
    found = product(laid_out(values), laid_out(integers(rng, (depth, 5))), clamp=(0.0, 6.0))
    assert np.isnan(found).tolist() == [[False] * 5, [True] * 5, [False] * 5]


def test_scratch_is_the_same_at_any_thread_count(rng):
    arguments = arguments_of(
        laid_out(reals(rng, (300, 3000)), True), laid_out(reals(rng, (3000, 90)))
    )
    sizes = set()
    for threads in (1, 64):
        _core.set_num_threads(threads)
        program = _core.Program()
        program.add("matmul", **arguments)
        sizes.add(program.bind())
    assert len(sizes) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"a_strides": (13, 4, 1)},
        {"b_strides": (20, 6, 1)},
        {"a_strides": (0, 2, 2)},
        {"a_strides": (-12, 4, 1)},
        {"a_strides": (2**63 - 1, 4, 1)},
        {"a_strides": (4, 1)},
        {"depth": 2**62, "a_strides": (0, 1, 0), "b_strides": (0, 0, 1)},
        {"rows": 2},
        {"bias": np.zeros(4, np.float32)},
        {"addend": np.zeros(15, np.float32)},
        {"packed_is_current": np.ones(1, np.int32)},
    ],
    ids=str,
)
def test_arguments_that_do_not_fit_are_refused(rng, change):
    arguments = arguments_of(laid_out(reals(rng, (2, 3, 4))), laid_out(reals(rng, (2, 4, 5))))
    assert _core.accepts("matmul", **arguments)
    assert not _core.accepts("matmul", **(arguments | change))
