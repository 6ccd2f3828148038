"""Products whose operands are rounded to 16-bit or 8-bit integers."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._graph.compact_parameter import CompactParameter
from nnacl_py._operations.widening import compact_arguments

from .commands import nnacl  # noqa: F401
from .conftest import DEFAULT_ISA, EFFORT, runnable_isas
from .support import assert_close, assert_same_arrays
from .test_matmul_kernel import CUT_SHAPES, laid_out, product, reals, run

FLIPS = list(np.ndindex(2, 2))
LARGEST, SMALLEST = np.finfo(np.float32).max, np.finfo(np.float32).tiny
# Each format's ways, of which the first runs on every CPU.
WAYS = {"int16": ["shorts", "vnni"], "int8": ["widened", "bytes", "squares"]}
TYPICAL_ERROR = {"int16": 2.2e-4, "int8": 1.2e-2}  # of normally distributed values


def runnable_ways():
    """Where this CPU lacks an instruction, its twin gives the same bits."""
    found = []
    for isa in runnable_isas():
        _core.cap_isa(isa)
        found += [(isa, way) for ways in WAYS.values() for way in ways if _core.speed_of(way)]
    _core.cap_isa(DEFAULT_ISA)
    return found


@pytest.fixture(params=runnable_ways(), ids="-".join)
def way(request):
    _core.cap_isa(request.param[0])
    yield request.param[1]
    _core.cap_isa(DEFAULT_ISA)


def multiplied(a, b, precision, flips=(0, 0), **epilogue):
    a, b = (laid_out(np.asarray(x, np.float32), flip) for x, flip in zip((a, b), flips))
    return product(a, b, precision=precision, **epilogue)


def int8_bound(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    rows, columns = np.linalg.norm(a, axis=1, keepdims=True), np.linalg.norm(b, axis=0)
    share = np.sqrt(a.shape[1]) / 254
    rows, columns = (np.maximum(norm, 8 * 127 * SMALLEST) for norm in (rows, columns))
    return (2 * share + share**2 + 1e-6) * rows * columns + 3e-29


def int16_bound(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    rows, columns = (
        np.maximum(np.linalg.norm(x, axis=axis, keepdims=True) / 32760, SMALLEST)
        for x, axis in ((a, 1), (b, 0))
    )
    rounding = rows * abs(b).sum(0) + abs(a).sum(1, keepdims=True) * columns
    return (rounding + a.shape[1] * rows * columns / 2) / 2 + 4e-7 * (abs(a) @ abs(b)) + 3e-29


def tolerance(way):
    return 5e-2 if way in WAYS["int8"] else 1e-3


def assert_within_bound(a, b, way):
    """The bounds are the manual's, for one block of the depth."""
    a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
    bound = (int8_bound if way in WAYS["int8"] else int16_bound)(a, b)
    for flips in FLIPS:
        error = abs(multiplied(a, b, way, flips) - a.astype(float) @ b.astype(float))
        assert (error <= bound).all(), (a.shape, b.shape, flips)


def test_random_shapes_stay_within_the_bound(way, rng):
    for _ in range(25 * EFFORT):
        rows, depth, columns = (rng.integers(1, rng.choice([5, 40, n])) for n in (90, 385, 150))
        a = reals(rng, (rows, depth)) * 10 ** rng.uniform(-6, 6, (rows, 1))
        b = reals(rng, (depth, columns)) * 10 ** rng.uniform(-6, 6, columns)
        assert_within_bound(a, b, way)


@pytest.mark.parametrize("depth", [1, 2, 3, 64, 383, 384])
def test_the_largest_sums_do_not_overflow(depth, way, rng):
    signs = rng.choice([-1.0, 1.0], depth)
    lines = np.array([signs, -signs, abs(signs), -abs(signs), signs * rng.uniform(0.9, 1, depth)])
    assert_within_bound(lines, lines.T, way)
    assert_close(multiplied(lines, lines.T, way), lines @ lines.T, tolerance(way))


def test_outliers_zeros_and_extreme_values(way, rng):
    a, b = reals(rng, (12, 100)), reals(rng, (100, 70))
    a[0], b[:, 0] = 0, 0
    a[1, 7] *= 1e6
    b[9, 1] *= 1e6
    for row, factor in enumerate([1e-42, 1e-37, 1e-30, 1e-22, 1e-13, 1e14, 1e20, 1e30], 2):
        a[row] *= factor
    assert_within_bound(a, b, way)
    assert_within_bound(b.T, a.T, way)
    assert not multiplied(a, b, way)[0].any() and not multiplied(a, b, way)[:, 0].any()
    huge = rng.choice([-LARGEST, LARGEST], (3, 100))
    assert_within_bound(huge, b * 1e-30, way)
    assert_close(multiplied(a[4:5], b * 1e30, way), a[4:5].astype(float) @ b * 1e30, tolerance(way))


@pytest.mark.parametrize("flips", FLIPS)
def test_int8_spreads_outliers_and_makes_none_of_constant_lines(flips, isa, rng):
    a, b = reals(rng, (40, 384)), reals(rng, (384, 40))
    outlying, without = a.copy(), b.copy()
    outlying[:, 5], without[5] = 100, 0
    # Unrotated, the outlier would make these errors 0.23, and a rotation without signs 0.025.
    for left, right, limit in [(outlying, without, 0.05), (a + 10, b, 0.012)]:
        error = multiplied(left, right, "widened", flips) - left @ right
        assert np.linalg.norm(error) < limit * np.linalg.norm(left @ right)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("depth", [5, 700, 3000])
def test_what_is_not_finite_spoils_its_row_or_column_alone(value, depth, way, rng):
    a, b = reals(rng, (14, depth)), reals(rng, (depth, 70))
    a[13, -1] = b[2, 65] = value
    expected = np.zeros((14, 70), bool)
    expected[13] = expected[:, 65] = True
    for flips in FLIPS:
        assert (np.isnan(multiplied(a, b, way, flips, clamp=(0.0, 6.0))) == expected).all()


@pytest.mark.parametrize("isa", ["portable"], indirect=True)
@pytest.mark.parametrize("precision", WAYS)
@pytest.mark.parametrize("shape", CUT_SHAPES.values(), ids=CUT_SHAPES)
def test_bits_are_the_same_on_every_instruction_set_and_thread_count(shape, precision, isa, rng):
    batch, rows, depth, columns = shape
    a, b = reals(rng, (*batch, rows, depth)), reals(rng, (*batch, depth, columns))
    epilogue = {"bias": reals(rng, columns), "addend": reals(rng, (*batch, rows, columns))}
    exact = a.astype(float) @ b + epilogue["bias"] + epilogue["addend"]
    isas = runnable_isas()
    for threads, flips in zip([2, 7, 3, 16], FLIPS):
        _core.cap_isa(isa)
        nn.set_num_threads(1)
        expected = multiplied(a, b, WAYS[precision][0], flips, **epilogue)
        assert np.linalg.norm(expected - exact) < TYPICAL_ERROR[precision] * np.linalg.norm(exact)
        nn.set_num_threads(threads)
        for other in isas:
            _core.cap_isa(other)
            for way in filter(_core.speed_of, WAYS[precision]):
                assert (multiplied(a, b, way, flips, **epilogue) == expected).all()


@pytest.mark.parametrize("precision", WAYS)
def test_products_that_would_not_repay_it_stay_in_float32(precision, isa, rng):
    for shape, pays in {(200, 100, 200): True, (8, 300, 300): False, (300, 300, 8): False}.items():
        a, b = reals(rng, shape[:2]), reals(rng, shape[1:])
        expected = multiplied(a, b, WAYS[precision][0] if pays else "float32")
        assert (multiplied(a, b, precision) == expected).all()


@pytest.mark.parametrize("precision", WAYS)
@pytest.mark.parametrize("storage", ["bfloat16", "int8"])
def test_compact_weights_are_quantised_as_they_are_widened(storage, precision, isa, rng):
    parameter = CompactParameter.rounded(reals(rng, (530, 150)), storage, 1)
    for transposed, b in enumerate([parameter.value, parameter.value.T]):
        nn.set_num_threads(16)  # enough to pack an operand once for all
        a, y = reals(rng, (540, len(b))), np.empty((540, b.shape[1]), np.float32)
        sizes = {"rows": len(a), "depth": len(b), "columns": b.shape[1], "transposed": transposed}
        sizes |= compact_arguments(parameter)
        run("compact_matmul", a=a, y=y, precision=precision, **sizes)
        assert (y == multiplied(a, b, WAYS[precision][0], (0, transposed))).all()


def language_model():
    ids, tokens = nn.Input((None,), "int32"), nn.Embedding(2100, 128)
    x = tokens(ids)
    x += nn.MultiHeadAttention(2, causal=True)(nn.LayerNorm()(x))
    x += nn.Dense(128)(nn.Dense(256, activation="gelu")(nn.LayerNorm()(x)))
    return nn.Model(ids, tokens.attend(x / 10))


@pytest.mark.parametrize(("narrow", "limit"), [("int16", 1e-3), ("int8", 5e-2)])
def test_gradients_stay_near_float32s_at_any_thread_count(narrow, limit, isa, rng):
    model, (x, y) = language_model(), rng.integers(2100, size=(2, 2, 90))

    def gradients(precision, threads):
        nn.set_num_threads(threads)
        nn.Trainer(model, optimizer=nn.SGD(0), precision=precision).step(x, y)
        return {key: grad.copy() for key, grad in model.grads.items() if "key.bias" not in key}

    exact, found = gradients("float32", 1), gradients(narrow, 1)
    for key in exact:
        assert 0 < np.linalg.norm(found[key] - exact[key]) < limit * np.linalg.norm(exact[key])
    assert_same_arrays(gradients(narrow, 3), found)


@pytest.mark.parametrize(("precision", "limit"), [("int16", 1e-3), ("int8", 4e-2)])
@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_what_a_heads_classes_have_in_common_does_not_spoil_its_gradient(
    transposed, storage, precision, limit, isa, rng
):
    """Pretrained vocabularies share large values, which cancel only over all the probabilities."""
    rows, width, classes = 100, 128, 2200
    weight = reals(rng, (width, classes)) / 10 + 3 * reals(rng, (width, 1))
    stored = np.ascontiguousarray(weight.T if transposed else weight)
    arguments = {"weight": stored}
    if storage != "float32":
        parameter = CompactParameter.rounded(stored, storage, int(not transposed))
        arguments, stored = compact_arguments(parameter), parameter.value
    weight = (stored.T if transposed else stored).astype(float)
    x, labels = reals(rng, (rows, width)) / 10, rng.integers(classes, size=rows, dtype=np.int32)
    bias = 3 * reals(rng, classes)
    arguments |= {"rows": rows, "width": width, "classes": classes, "chunk_rows": rows}
    arguments |= {"x": x, "labels": labels, "bias": bias, "dx": np.empty_like(x)}
    arguments |= {"value": np.empty(1, "f"), "logits": np.empty((rows, classes), "f")}
    arguments |= {"transposed": transposed, "precision": precision, "smoothing": 0, "scale": 1}
    run("head_cross_entropy", **arguments)
    slopes = np.exp(x @ weight + bias)
    slopes /= slopes.sum(1, keepdims=True)
    slopes[np.arange(rows), labels] -= 1
    exact = slopes @ weight.T
    assert np.linalg.norm(arguments["dx"] - exact) < limit * np.linalg.norm(exact)


@pytest.mark.parametrize("precision", ["int16", "int8", "bfloat16"])
def test_predict_takes_a_precision(precision, rng):
    model, x = language_model(), rng.integers(2100, size=(2, 90))
    exact, found = model.predict(x), model.predict(x, precision=precision)
    limit = {"int16": 5e-4, "int8": 3e-2, "bfloat16": 1e-2}[precision] * np.linalg.norm(exact)
    assert 0 < np.linalg.norm(found - exact) < limit
    assert (model.predict(x) == exact).all()


def test_the_predict_command_takes_a_precision(nnacl, rng):  # noqa: F811
    model = nn.Sequential([nn.Dense(64), nn.Dense(2)], (64,))
    model.metadata |= {"task": "regress", "normalize": "none"}
    model.save("model.safetensors")
    np.save("rows.npy", reals(rng, (3, 64)))

    def answers(flags):
        lines = nnacl(f"predict --model model.safetensors rows.npy {flags}").out.splitlines()
        return np.loadtxt(lines, delimiter=",", skiprows=1, usecols=(1, 2))

    assert 1e-4 < abs(answers("") - answers("--precision bfloat16")).max() < 5e-2


@pytest.mark.parametrize("precision", WAYS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_step_that_is_not_finite_changes_nothing(value, precision, rng):
    model = nn.Sequential([nn.Dense(128, activation="relu"), nn.Dense(128)], (128,))
    x, before = reals(rng, (128, 128)), model.state_dict()
    x[5, 5] = value
    assert np.isnan(nn.Trainer(model, precision=precision).step(x, np.arange(128)))
    assert_same_arrays(model.state_dict(), before)


def test_only_wide_pointwise_convolutions_take_integers(rng):
    def results(layer, x, precision):
        model = nn.Sequential([layer, nn.GlobalAvgPool2D()], x.shape[1:])
        for array in model.params.values():
            array[...] = np.sin(np.arange(array.size)).reshape(array.shape)
        loss = nn.Trainer(model, optimizer=nn.SGD(0), precision=precision).step(x, [0, 1])
        return dict(enumerate([np.array(loss), *(grad.ravel() for grad in model.grads.values())]))

    x = rng.standard_normal((2, 20, 20, 200), np.float32) / 10
    for precision in WAYS:
        found = results(nn.Conv2D(256, 1, stride=2), x, precision)
        assert_same_arrays(found, results(nn.Dense(256), x[:, ::2, ::2], precision))
        narrow = [results(nn.Conv2D(128, 1), x, way) for way in (precision, "float32")]
        assert_same_arrays(*narrow)
    exact = results(nn.Conv2D(256, 1, stride=2), x, "float32")[1]
    assert 0 < np.abs(found[1] - exact).max() < 0.05 * np.abs(exact).max()


def test_auto_is_settled_for_this_cpu_and_kept_in_the_checkpoint(isa, tmp_path):
    trainer = nn.Trainer(nn.models.mlp((4,), 3), precision="auto")
    assert trainer.precision == ("int16" if _core.speed_of("int16") > 1 else "float32")
    assert isa != "portable" or trainer.precision == "float32"
    trainer.precision = "int16"
    trainer.save(tmp_path / "run.safetensors")
    assert nn.Trainer.load(tmp_path / "run.safetensors").precision == "int16"
