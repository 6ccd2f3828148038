"""The elementary operations in C, called directly, against NumPy in float64."""

import itertools
import math

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from tests.conftest import EFFORT

pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS, INTEGERS = np.finfo(np.float32), np.iinfo(np.int32)
EDGES = np.float32([0, FLOATS.tiny, 0.5, 1, 1.5, 2, 3, 2**23 + 1, 2**31, FLOATS.max, np.inf])
SPECIAL_FLOATS = np.float32([*EDGES, *-EDGES, np.nan])
SPECIAL_INTEGERS = np.int32([0, 1, 2, 3, 31, 46341, 0x7F800001, INTEGERS.max])
SPECIAL_INTEGERS = np.int32([*SPECIAL_INTEGERS, *-SPECIAL_INTEGERS, INTEGERS.min])
UNWRITTEN = 0x7F812345


def run(operation, **arguments):
    program = _core.Program()
    program.add(operation, **arguments)
    program.run()


def result(operation, result_shape, dtype=np.float32, into="y", **arguments):
    """What the operation writes, which must be the same bits on one thread and on several."""
    results = []
    for threads in (1, 3):
        nn.set_num_threads(threads)
        results.append(np.full(result_shape, UNWRITTEN, np.int32).view(dtype))
        run(operation, **arguments, **{into: results[-1]})
    assert_same_bits(*results)
    return results[0]


def assert_same_bits(found, expected):
    assert found.shape == expected.shape
    assert np.array_equal(found.view(np.int32), expected.view(np.int32))


def assert_near(found, expected, ulps, floor=0.0):
    """Denormals count as zero, and infinities and NaN must match."""
    expected = np.where(np.abs(expected) > FLOATS.max, np.copysign(np.inf, expected), expected)
    np.testing.assert_allclose(found, expected, rtol=ulps * FLOATS.eps, atol=floor + FLOATS.tiny)


def words(rng, shape):
    """Integers, many of which would be denormals or signalling NaNs as floats."""
    return np.array(
        rng.choice([1, 0x7F800001, -(2**31)], shape) + rng.integers(2**22, size=shape), np.int32
    )


def floats(rng, shape):
    return np.array(rng.standard_normal(shape), np.float32)


def all_pairs(values):
    return values.reshape(-1, 1), values


def float_range(rng):
    sizes = np.concatenate([2 ** rng.uniform(-126, 127.99, 4000), rng.uniform(0, 4, 4000)])
    sizes = np.concatenate([sizes, rng.uniform(0, 90, 4000), 1 + rng.normal(0, 1e-4, 500)])
    return np.concatenate([sizes, -sizes, SPECIAL_FLOATS]).astype(np.float32)


def random_shape(rng, most=20000):
    while True:
        shape = tuple(rng.choice([1, 2, 2, 3, 4, 5, 7, 16, 19, 70, 600], rng.integers(6)).tolist())
        if math.prod(shape) <= most:
            return shape


def activate(kind, x, alpha=0.0, beta=0.0):
    return result("activation", x.shape, kind=kind, length=x.size, alpha=alpha, beta=beta, x=x)


def gradient(kind, dy, x, alpha=0.0, beta=0.0):
    settings = {"kind": kind, "length": x.size, "alpha": alpha, "beta": beta}
    return result("activation_grad", x.shape, into="dx", dy=dy, x=x, **settings)


def gelu_tanh(x):
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("kind", "function", "ulps"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 3),
        ("sqrt", np.sqrt, 0.5),
        ("erf", np.vectorize(math.erf), 3),
        ("abs", np.abs, 0),
        ("floor", np.floor, 0),
        ("ceil", np.ceil, 0),
    ],
)
def test_functions_over_the_float_range(rng, kind, function, ulps):
    x = float_range(rng)
    found, expected = activate(kind, x), function(x.astype(float))
    assert_near(found, expected, ulps)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_gelu_tanh(rng):
    x = float_range(rng)
    assert_near(activate("gelu_tanh", x), gelu_tanh(x.astype(float)), 3, floor=1e-7)


@pytest.mark.parametrize(
    ("kind", "slope"),
    [
        ("exp", lambda y: y),
        ("log", lambda x: 1 / x),
        ("sqrt", lambda y: 0.5 / y),
        ("erf", lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
        ("abs", np.sign),
        ("floor", np.zeros_like),
        ("ceil", np.zeros_like),
        ("gelu_tanh", lambda x: gelu_tanh(np.clip(x, -15, 15) + 1e-20j).imag * 1e20),
    ],
)
def test_gradients(rng, kind, slope):
    x = np.float32([*rng.normal(0, 3, 2000), 0, 1e30, -1e30])
    dy = floats(rng, x.shape)
    assert_near(gradient(kind, dy, x), dy * slope(x.astype(float)), 4, floor=5e-6)


def test_clip_passes_the_gradient_at_its_bounds():
    x, dy = np.float32([-2, -1, 0, 3, 4, np.nan]), np.full(6, np.inf, np.float32)
    assert_near(activate("clip", x, alpha=3, beta=-1), [-1, -1, 0, 3, 3, np.nan], 0)
    assert_near(activate("clip", x, alpha=-1, beta=3), [-1, -1, -1, -1, -1, np.nan], 0)
    assert gradient("clip", dy, x, alpha=3, beta=-1).tolist() == [0, *[np.inf] * 3, 0, 0]


def broadcast(operation, a, b, dtype, **arguments):
    shape = np.broadcast_shapes(a.shape, b.shape, arguments.get("condition_shape", ()))
    shapes = {"shape": shape, "a_shape": a.shape, "b_shape": b.shape}
    return result(operation, shape, dtype, a=a, b=b, **shapes, **arguments)


@pytest.mark.parametrize(
    "kind", ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
)
def test_binary_special_values(kind):
    a, b = all_pairs(SPECIAL_FLOATS)
    found = broadcast("binary", a, b, np.float32, kind=kind)
    expected = getattr(np, kind)(*(x.astype(float) for x in np.broadcast_arrays(a, b)))
    assert_near(found, expected.astype(np.float32), 1)
    if kind == "power":
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_power_is_accurate_over_the_float_range(rng):
    a = np.abs(float_range(rng)[: -len(SPECIAL_FLOATS)])
    b = (rng.uniform(-135, 135, a.shape) / np.log2(a)).astype(np.float32)
    assert_near(broadcast("binary", a, b, np.float32, kind="power"), a.astype(float) ** b, 0.6)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 5])
def test_small_whole_powers_are_exact(exponent):
    a, b = np.arange(-27, 28, dtype=np.float32), np.array(exponent, np.float32)
    found = broadcast("binary", a, b, np.float32, kind="power")
    assert found.tolist() == [base**exponent for base in range(-27, 28)]


def test_binary_clamps_and_writes_over_an_operand(rng):
    a, b = floats(rng, (5000, 3)), floats(rng, (5000, 1))
    expected = np.clip(a - b, 0, 1)
    shapes = {"shape": a.shape, "a_shape": a.shape, "b_shape": b.shape}
    run("binary", kind="subtract", clamp=(0.0, 1.0), a=a, b=b, y=a, **shapes)
    assert np.array_equal(a, expected)


INTEGER_FORMULAS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: int(a / b) if b else 0,
    "power": lambda a, b: pow(a, abs(b), 2**32) if b >= 0 or abs(a) == 1 else 0,
    "maximum": max,
    "minimum": min,
}


@pytest.mark.parametrize("kind", INTEGER_FORMULAS)
def test_integer_arithmetic_wraps(kind):
    found = broadcast("integer_binary", *all_pairs(SPECIAL_INTEGERS), np.int32, kind=kind)
    pairs = itertools.product(SPECIAL_INTEGERS.tolist(), repeat=2)
    expected = [INTEGER_FORMULAS[kind](a, b) % 2**32 for a, b in pairs]
    assert found.view(np.uint32).ravel().tolist() == expected


@pytest.mark.parametrize("kind", ["less", "less_equal", "equal", "not_equal"])
@pytest.mark.parametrize("integers", [False, True])
def test_comparisons(kind, integers):
    a, b = all_pairs(SPECIAL_INTEGERS if integers else SPECIAL_FLOATS)
    found = broadcast("compare", a, b, np.int32, kind=kind, integers=integers)
    assert np.array_equal(found, getattr(np, kind)(a, b))


def test_random_broadcasts(rng):
    fixed = [(2,) * 8, (3, 0, 2), (40001, 2), (9, 3001, 3), (3, 70001)]
    for shape in fixed * 3 + [random_shape(rng) for _ in range(150 * EFFORT)]:
        shapes = [[n if rng.random() < 0.6 else 1 for n in shape] for _ in range(3)]
        condition, a, b = (words(rng, s[rng.choice([0, 0, 1, 2]) :]) for s in shapes)
        condition &= 2
        choice = {"condition": condition, "condition_shape": condition.shape}
        assert_same_bits(broadcast("select", a, b, np.int32, **choice), np.where(condition, a, b))
        a, b = floats(rng, a.shape), floats(rng, b.shape)
        assert np.array_equal(broadcast("binary", a, b, np.float32, kind="subtract"), a - b)


def test_conversions(rng):
    x = float_range(rng)
    expected = np.nan_to_num(x.astype(float)).clip(INTEGERS.min, INTEGERS.max).astype(np.int32)
    assert_same_bits(result("to_integers", x.shape, np.int32, length=x.size, x=x), expected)
    in_place = expected.copy()
    run("to_floats", length=x.size, x=in_place, y=in_place.view(np.float32))
    assert_same_bits(in_place, expected.astype(np.float32))


@pytest.mark.parametrize("length", [0, 1, 21, 100_003])
def test_fill(length):
    ramps = [(0.0, 0), (-0.0, 0), (-np.inf, 0), (np.nan, 0), (0.1, 0.3), (1e9, -7)]
    ramps += [(0, 0), (5, 0), (INTEGERS.min, 3), (INTEGERS.max - max(length - 1, 0), 1)]
    for start, step in ramps:
        integers = isinstance(start, int)
        dtype = np.int32 if integers else np.float32
        found = result(
            "fill", length, dtype, length=length, start=start, step=step, integers=integers
        )
        expected = start + np.arange(length) * step if step else np.full(length, start)
        assert_same_bits(found, expected.astype(dtype))


def view_arguments(name, array, view):
    offset = (view.ctypes.data - array.ctypes.data) // 4
    return {f"{name}_offset": offset, f"{name}_strides": tuple(s // 4 for s in view.strides)}


def assert_copies(x, source, y, destination):
    layout = view_arguments("x", x, source) | view_arguments("y", y, destination)
    y[...] = UNWRITTEN
    destination[...] = source
    assert_same_bits(result("copy", y.shape, np.int32, shape=source.shape, x=x, **layout), y)


def random_view(rng, shape):
    """An array, and a transposed slice of it that has this shape."""
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else np.arange(len(shape))
    cuts = [(shape[i], rng.choice([1] * 6 + [-1, -1, 2]), rng.choice([0, 0, 0, 1])) for i in order]
    array = words(rng, [n * abs(step) + margin for n, step, margin in cuts])
    slices = [
        slice(margin, None, step) if step > 0 else slice(n - 1, None, -1)
        for n, step, margin in cuts
    ]
    return array, array[(*slices, ...)].transpose(np.argsort(order))


def test_copies_between_random_views(rng):
    for _ in range(200 * EFFORT):
        shape = random_shape(rng, most=5000)
        x, source = random_view(rng, [n if rng.random() < 0.85 else 1 for n in shape])
        assert_copies(x, np.broadcast_to(source, shape), *random_view(rng, shape))


@pytest.mark.parametrize(
    "shape", [(2, 2, 9001), (2, 3, 9001), (2, 4, 9001), (1, 7, 4001), (3, 130, 201)]
)
def test_large_transposes_both_ways(rng, shape):
    x = words(rng, shape)
    y = np.empty_like(x.swapaxes(1, 2), order="C")
    assert_copies(x, x.swapaxes(1, 2), y, y)
    assert_copies(y, y.swapaxes(1, 2), x, x)


@pytest.mark.parametrize(
    "mistake",
    [
        {"x_offset": 1},
        {"x_strides": (-3, 1)},
        {"x_strides": (2**62, 1)},
        {"y_strides": (3,)},
        {"y_strides": (2, 1)},
        {"y_strides": (0, 1)},
    ],
)
def test_copy_refuses_views_that_do_not_fit(mistake):
    x, y = np.zeros(6, np.float32), np.zeros(6, np.float32)
    layout = {"x_offset": 0, "x_strides": (3, 1), "y_offset": 0, "y_strides": (3, 1)}
    with pytest.raises(ValueError):
        run("copy", shape=(2, 3), x=x, y=y, **layout | mistake)
    run("copy", shape=(2, 0), x=x, y=y, **layout | {"x_offset": 99})


def reduce(kind, x):
    sizes = dict(zip(["samples", "rows", "columns"], x.shape, strict=True))
    return result(
        "reduce", x.shape[::2], x.dtype, kind=kind, integers=x.dtype == np.int32, x=x, **sizes
    )


def test_reductions(rng):
    shapes = [(1, 300_001, 1), (9001, 10, 1), (50, 1000, 1), (1, 30_001, 3), (4001, 3, 5)]
    shapes += [(2, 21, 2500), (1, 700, 100), (0, 3, 2), (3, 2, 0)]
    shapes += [rng.integers(1, [20, 100, 40 if i % 2 else 2]).tolist() for i in range(20 * EFFORT)]
    for shape in shapes:
        x = floats(rng, shape)
        assert_near(reduce("sum", x), x.sum(1, float), 0, floor=2e-7 * shape[1] + 1e-6)
        x.flat[rng.integers(x.size, size=3) if x.size else []] = np.nan
        integers = words(rng, shape)
        assert_same_bits(reduce("sum", integers), integers.sum(1, np.int32))
        # Far from 0, so that an idle lane would show.
        for values in (x - 9, integers | INTEGERS.min):
            np.testing.assert_array_equal(reduce("maximum", values), values.max(1))
        for values in (x + 9, integers & INTEGERS.max):
            np.testing.assert_array_equal(reduce("minimum", values), values.min(1))


def test_no_rows_have_a_sum_but_no_maximum():
    x = np.zeros((2, 0, 3), np.float32)
    assert not reduce("sum", x).any()
    assert reduce("maximum", x[:0]).shape == (0, 3)
    with pytest.raises(ValueError):
        reduce("maximum", x)


def test_take_and_its_gradient(rng):
    cases = [(1, 900, 700, 96), (1, 2, 300, 700), (1, 3, 1, 50_001), (5001, 7, 3, 1)]
    cases += [(1, 200_000, 30_000, 1), (2, 3, 0, 4), (0, 3, 2, 4), (2, 0, 0, 4), (2, 3, 4, 0)]
    for case in cases + rng.integers(1, [5, 20, 40, 40], (20 * EFFORT, 4)).tolist():
        outer, size, count, inner = case
        indices = rng.integers(-size, max(size, 1), count, np.int32)
        lookup = dict(zip(["outer", "size", "count", "inner"], case, strict=True), indices=indices)
        x, dy = words(rng, (outer, size, inner)), floats(rng, (outer, count, inner))
        assert_same_bits(result("take", dy.shape, np.int32, x=x, **lookup), x[:, indices])
        dx = np.zeros(x.shape, np.float32)
        np.add.at(dx, (slice(None), indices), dy)
        assert_same_bits(result("take_grad", x.shape, into="dx", dy=dy, **lookup), dx)


@pytest.mark.parametrize("index", [21, -22, INTEGERS.min])
def test_a_bad_index_is_named_before_anything_is_written(index):
    indices, x, y = np.int32([*range(20), index]), np.ones(21, np.float32), np.zeros(21, np.float32)
    lookup = {"outer": 1, "size": 21, "count": 21, "inner": 1, "indices": indices}
    with pytest.raises(ValueError, match=str(index)):
        run("take", x=x, y=y, **lookup)
    with pytest.raises(ValueError, match=str(index)):
        run("take_grad", dy=x, dx=y, **lookup)
    assert not y.any()


def draw(operation, rows, columns, position=0, seed=0, step=0, first_row=0, **arguments):
    counts = {"seed": seed, "step": step, "first_row": first_row}
    arguments |= {name: np.int64([count]) for name, count in counts.items()}
    return result(
        operation, (rows, columns), rows=rows, columns=columns, position=position, **arguments
    )


def test_dropout_keeps_its_masks():
    x = np.ones((2, 32), np.float32)
    y = draw("dropout", 2, 32, position=3, seed=5, step=7, first_row=11, rate=0.75, x=x)
    assert set(y.flat) == {0, 4}
    assert np.packbits(y != 0).tobytes().hex() == "3001b2211116909c"


def test_normal_noise_has_the_right_distribution():
    x = np.sort(draw("random_normal", 400, 1001).astype(float), axis=None)
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(x**power) - moment) < 4 * math.sqrt(variance / x.size)
    for point in np.linspace(-4, 4, 33):
        share = (1 + math.erf(point / math.sqrt(2))) / 2
        assert abs(np.searchsorted(x, point) - share * x.size) < 4 * math.sqrt(
            share * (1 - share) * x.size
        )


def test_normal_noise_is_independent_and_follows_the_rows():
    x = draw("random_normal", 100, 1001)
    others = [
        draw("random_normal", 100, 1001, **{name: 1}) for name in ("seed", "step", "position")
    ]
    series = np.reshape(
        [x, *others, *(np.roll(x, lag) for lag in (1, 16, 256, 1001))], (-1, x.size)
    )
    for values in (series, series**2):
        assert np.abs(np.corrcoef(values) - np.eye(len(values))).max() < 4 / math.sqrt(x.size)
    assert_same_bits(draw("random_normal", 3, 1001, first_row=41), x[41:44])
