"""Each function by itself: values, types, kinks, empty batches and errors."""

import copy
import math
import re

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .function_cases import RANDOM, names_in_cases
from .numpy_reference import ACTIVATIONS
from .support import assert_close, assert_same_arrays, import_peer

KINDS = {"f": "float32", "i": "int32", "b": "bool"}


def model_of(function, *arrays, free=False):
    inputs = [
        nn.Input([None if free else size for size in x.shape[1:]], KINDS[x.dtype.kind])
        for x in arrays
    ]
    return nn.Model(inputs, function(*inputs))


def run(function, *arrays, free=False):
    return model_of(function, *arrays, free=free).forward(list(arrays))


def draw(kind, shape=(4, 3, 19), seed=0):
    values = 3 * np.random.default_rng(seed).standard_normal(shape, np.float32)
    return {"f": values, "i": values.astype(np.int32), "b": values > 0}[kind]


def numpy_softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def alike(kinds, function):
    """For a function of ``(F, *arrays)`` that NumPy can run too."""
    return kinds, lambda *xs: function(F, *xs), lambda *xs: function(np, *xs)


def named(name, kinds, *settings, numpy=None, **keywords):
    ours, theirs = getattr(F, name), numpy or getattr(np, name)
    return (
        kinds,
        lambda *xs: ours(*xs, *settings, **keywords),
        lambda *xs: theirs(*xs, *settings, **keywords),
    )


BINARY = (
    "add subtract multiply maximum minimum less less_equal greater greater_equal equal not_equal"
)
CASES = {
    **{
        f"{name} {kinds}": named(name, kinds)
        for name in BINARY.split()
        for kinds in ("ff", "ii", "if", "fb")
    },
    **{f"{name} f": named(name, "f", numpy=pair[0]) for name, pair in ACTIVATIONS.items()},
    **{
        f"{name} {kind}": named(name, kind)
        for name in ("abs", "negative", "square", "floor", "ceil", "exp")
        for kind in "fi"
    },
    **{
        f"{name} {kind} {axis}": named(name, kind, axis=axis, keepdims=axis == 1)
        for name in ("sum", "mean", "max", "min")
        for kind, axis in zip("fffib", (None, 1, (0, -1), -1, 1))
    },
    **{
        f"astype {old} {new}": named("astype", old, KINDS[new], numpy=np.ndarray.astype)
        for old in KINDS
        for new in KINDS
    },
    "equal to a number": alike("if", lambda F, i, x: x * (i != 0) + (np.arange(19) == i)),
    "logical_and": named("logical_and", "bb"),
    "logical_or": named("logical_or", "bb"),
    "logical_not": named("logical_not", "b"),
    "divide": alike("ii", lambda F, a, b: F.divide(a, b + 100)),
    "trunc_divide": named("trunc_divide", "i", -2, numpy=lambda a, b: (a / b).astype(int)),
    "pow of floats": alike("ff", lambda F, a, b: (abs(a) + 1) ** (b / 4)),
    "pow of integers": alike("ii", lambda F, a, b: a ** F.minimum(abs(b), 4)),
    "pow of negative values": alike("f", lambda F, x: x**7 + x**2.0 + x**0),
    "log": alike("f", lambda F, x: F.log(abs(x))),
    "sqrt": alike("i", lambda F, x: F.sqrt(abs(x))),
    "erf": named("erf", "f", numpy=np.vectorize(math.erf, otypes=[float])),
    "leaky_relu steep": named("leaky_relu", "f", 2, numpy=lambda x, a: np.where(x > 0, x, a * x)),
    "elu scaled": named("elu", "f", 2, numpy=lambda x, a: np.where(x > 0, x, a * np.expm1(x))),
    "clip": named("clip", "f", -1, 2),
    "clip of integers": named("clip", "i", None, 2),
    "clip with crossed bounds": named("clip", "f", 2, -1),
    "clip by tensors": named("clip", "fff"),
    "where": named("where", "bif"),
    "where of booleans": named("where", "fbb"),
    "softmax": named("softmax", "f", 1, numpy=numpy_softmax),
    "log_softmax": named("log_softmax", "f", -1, numpy=lambda *a: np.log(numpy_softmax(*a))),
    "stop_gradient": named("stop_gradient", "b", numpy=np.copy),
    "matmul": alike("ff", lambda F, a, b: F.matmul(a[:, None], F.reshape(b, (-1, 3, 19, 1)))),
    "matmul by a vector": alike("f", lambda F, x: x @ np.linspace(0, 1, 19)),
    "matmul of a vector": alike("f", lambda F, x: np.ones(3) @ x),
    "matrix_transpose": named("matrix_transpose", "i", numpy=lambda x: x.swapaxes(1, 2)),
    "permute_dims": named("permute_dims", "b", (0, -1, 1), numpy=np.transpose),
    "reshape": named("reshape", "i", (-1, 19, 3)),
    "expand_dims": named("expand_dims", "f", (1, -1)),
    "squeeze": alike("f", lambda F, x: F.squeeze(x[:, :1, None], (1, 2))),
    "broadcast_to": alike("i", lambda F, x: x + F.broadcast_to(np.arange(19), (3, 19))),
    "pad": named("pad", "i", [(0, 0), (1, 0), (2, 3)]),
    "resize": (
        "i",
        lambda x: F.resize(x[..., None], (6, 38))[..., 0],
        lambda x: x.repeat(2, 1).repeat(2, 2) * 1.0,
    ),
    "concat": ("fib", lambda *xs: F.concat(xs, 1), lambda *xs: np.concatenate(xs, 1)),
    "concat flat": ("ib", lambda *xs: F.concat(xs, None), lambda *xs: np.concatenate(xs, None)),
    "stack": alike("bb", lambda F, *xs: F.stack(xs, -1)),
    "take": named("take", "f", [[-1, 0], [2, 2]], 1),
    "take from an array": alike("i", lambda F, i: F.take(np.arange(60.0).reshape(30, 2), i, 0)),
    "asarray": alike("i", lambda F, x: x * F.asarray([[1], [2], [3]])),
    "arange": alike("i", lambda F, x: x + F.arange(40, 2, -2)),
    "size": alike("f", lambda F, x: x[..., F.size(x, 1) :] / F.size(x, 2)),
}


def test_the_cases_leave_no_function_out():
    others = set(F.__all__) - {name.split()[0] for name in CASES} - names_in_cases()
    assert others == {*RANDOM, "attention", "rope"}


@pytest.mark.parametrize("case", CASES)
def test_values_and_types_are_numpys(case):
    kinds, ours, theirs = CASES[case]
    xs = [draw(kind, seed=seed) for seed, kind in enumerate(kinds)]
    expected = theirs(*[x.astype(float) if x.dtype.kind == "f" else x for x in xs])
    kind = "i" if case in ("floor i", "ceil i") else expected.dtype.kind  # as from NumPy 2.1 on
    for free in (False, True):
        found = run(ours, *xs, free=free)
        assert found.dtype == KINDS[kind]
        assert_close(found * 1.0, expected * 1.0, floor=case.startswith("sum") or 0.01)


@pytest.mark.parametrize("case", CASES)
def test_an_empty_batch_goes_through_both_passes(case):
    kinds, ours, _ = CASES[case]
    xs = [draw(kind)[:0] for kind in kinds]
    model = model_of(ours, *xs)
    if re.match(r"(max|min) . (None|\()", case):
        with pytest.raises(ValueError, match="an empty axis has no m"):
            model.forward(xs)
        return
    y = model.forward(xs, training=True)
    assert y.shape == tuple(size or 0 for size in model.output.shape) and not y.any()
    dxs = model.backward(np.ones(y.shape), input_grad=True)
    assert [dx if dx is None else dx.shape for dx in dxs] == [
        x.shape if x.dtype.kind == "f" else None for x in xs
    ]


ENDS = [None, 0, 1, 3, 5, 9, -1, -3, -5, -9]


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_every_slice_of_a_free_axis(step):
    x, cuts = nn.Input((None,)), [slice(a, b, step) for a in ENDS for b in ENDS]
    model = nn.Model(x, [x[:, cut] for cut in cuts])
    for length in (5, 1, 9, 3, 12):
        values = draw("f", (2, length))
        ys, expected = model.forward(values, training=True), np.zeros_like(values)
        for cut, y in zip(cuts, ys):
            np.testing.assert_array_equal(y, values[:, cut], str(cut))
            expected[:, cut] += 1
        assert_close(model.backward([np.ones_like(y) for y in ys], input_grad=True), expected)


@pytest.mark.parametrize(
    "function",
    [
        *[
            lambda F, a, b, name=name: getattr(F, name)(a) + b
            for name in (*ACTIVATIONS, "abs", "floor", "ceil")
        ],
        lambda F, a, b: F.maximum(a, b),
        lambda F, a, b: F.minimum(a, 1) * b,
        lambda F, a, b: F.maximum(a, a) + b,
        lambda F, a, b: F.max(a * b, 1) + F.min(F.abs(a), None),
        lambda F, a, b: F.clip(a, 0, 6) + F.clip(b, None, 3) + F.clip(a + b, 0, None),
        lambda F, a, b: F.clip(a, b, b + 3),
        lambda F, a, b: F.relu(a + b) + F.relu6(a - b),
        lambda F, a, b: a**0 + a**1 + b**2 + b**5,
        lambda F, a, b: F.abs(a) ** (F.abs(b) + 1),
        lambda F, a, b: F.where(a > b, a, F.stop_gradient(a) * b),
    ],
)
def test_gradients_at_kinks_and_ties_are_pytorchs(function, isa):
    import_peer("torch")
    from .torch_functions import Theirs, widened

    xs = list(np.meshgrid(*[np.float32([-3, -1, 0, 1, 3, 6])] * 2))
    model, tensors = model_of(lambda *xs: function(F, *xs), *xs), [*map(widened, xs)]
    y = function(Theirs(), *[x.requires_grad_() for x in tensors])
    y.sum().backward()
    assert_close(model.forward(xs, training=True), y.detach().numpy())
    for dx, x in zip(model.backward(np.ones(y.shape), input_grad=True), tensors):
        np.testing.assert_allclose(dx, x.grad.numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda F, a, b: F.maximum(a, b),
        lambda F, a, b: F.minimum(a, b),
        lambda F, a, b: a / b,
        lambda F, a, b: a**b,
        lambda F, a, b: F.log(a) + 0 * b,
        lambda F, a, b: F.sqrt(a) + F.exp(b),
        lambda F, a, b: F.clip(a, -1, 1) + F.clip(b, 0, None),
        lambda F, a, b: F.max(F.stack([a, b], 2), 2) - F.min(F.stack([a, b], 1), 1),
        lambda F, a, b: (a < b) + 2.0 * (a >= b) + 4.0 * F.not_equal(a, b),
        lambda F, a, b: F.where(a, b, 7),
    ],
)
def test_infinities_and_nan_go_as_in_numpy(function, isa):
    xs = np.meshgrid(*[np.float32([-np.inf, -2, -0.5, 0, 1, 3, np.inf, np.nan])] * 2)
    with np.errstate(all="ignore"):
        expected = function(np, *xs)
    np.testing.assert_allclose(run(lambda *xs: function(F, *xs), *xs), expected, rtol=1e-5)


def test_softmax_takes_masked_and_huge_scores(isa):
    x = np.float32([[1e30, -np.inf, 1e30], [-1e4, -np.inf, -1e4]])
    model = model_of(F.softmax, x)
    np.testing.assert_array_equal(model.forward([x], training=True), [[0.5, 0, 0.5]] * 2)
    assert_close(model.backward([[1, 5, 0]] * 2, input_grad=True)[0], [[0.25, 0, -0.25]] * 2)


def test_integers_keep_all_their_bits():
    x = np.int32([[2**31 - 1, 2**24 + 1, -(2**31)]])
    assert run(lambda x: x - 1 + 1, x).tolist() == x.tolist()
    assert run(lambda x: F.sum(x, 1), x).tolist() == [2**24]
    assert run(lambda x: F.equal(x, 2**24), x).tolist() == [[False] * 3]


def test_a_list_as_an_index_picks_rows():
    x = draw("f")
    np.testing.assert_array_equal(run(lambda x: x[[2, 0]], x), x[[2, 0]])


def test_tensors_are_found_in_lists_by_identity():
    assert [ROW, None, X].index(X) == 2 and X not in [ROW, IDS]


def test_an_array_operand_is_copied():
    table, x = np.ones(3), nn.Input((3,))
    model = nn.Model(x, x + table)
    table[:] = 5
    assert model.forward(np.zeros((1, 3))).tolist() == [[1, 1, 1]]


def test_normal_values_change_with_the_step_the_seed_and_the_call():
    x, zeros = nn.Input((500,)), np.zeros((40, 500))
    ys = [F.random_normal_like(x), F.random_normal_like(x)]
    models = [nn.Model(x, ys, seed=seed) for seed in (0, 0, 1)]
    first, same, other = (model.forward(zeros, training=True) for model in models)
    np.testing.assert_array_equal(first, same)
    draws = np.reshape([*first, *other, *models[0].forward(zeros, training=True)], (6, -1))
    assert_close(np.cov(draws), np.eye(6), 0.04)
    assert abs(draws.mean()) < 0.01 and abs(np.mean(draws**4) - 3) < 0.1
    np.testing.assert_array_equal(models[0].predict(zeros, 7), models[0].forward(zeros))


X, ROW = nn.Input((3, 4)), nn.Input((5,))
IDS, MASK = nn.Input((3,), "int32"), nn.Input((3,), "bool")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: X + ROW, ValueError, "add: the shapes (None, 3, 4) and (None, 5)"),
        (lambda: np.ones(3) > X, ValueError, "less: the shapes (None, 3, 4) and (3,)"),
        (lambda: X @ X, ValueError, "matmul: the shapes (None, 3, 4) and (None, 3, 4)"),
        (lambda: X @ 2, ValueError, "matmul: the shapes (None, 3, 4) and ()"),
        (
            lambda: F.where(ROW > 0, X, 0),
            ValueError,
            "where: the shapes (None, 5) and (None, 3, 4)",
        ),
        (lambda: F.clip(X, ROW), ValueError, "clip: the shapes (None, 3, 4) and (None, 5)"),
        (lambda: F.concat([X, ROW], 1), ValueError, "[(None, 3, 4), (None, 5)]"),
        (lambda: F.concat(X), TypeError, "concat: arrays must be a list"),
        (lambda: F.stack([X, X[:, 1:]]), ValueError, "(None, 3, 4) and (None, 2, 4) differ"),
        (lambda: F.reshape(X, (None, 5)), ValueError, "(None, 3, 4) cannot become (None, 5)"),
        (lambda: F.reshape(X, (-1, -1)), ValueError, "reshape: shape may hold one -1"),
        (lambda: F.reshape(X, (None, 1.5)), TypeError, "reshape: shape must be"),
        (lambda: F.reshape(ROW, (1, 5, None)), ValueError, "None on an axis that (None, 5) lacks"),
        (
            lambda: F.broadcast_to(X, (None, 3, 1)),
            ValueError,
            "broadcast_to: the shape (None, 3, 4)",
        ),
        (lambda: F.broadcast_to(X, 3), ValueError, "broadcast_to: the shape"),
        (lambda: F.permute_dims(X, (0, 1)), ValueError, "must name each axis"),
        (lambda: F.permute_dims(X, (0, 1, 1)), ValueError, "names an axis twice"),
        (lambda: F.squeeze(X, 1), ValueError, "squeeze: axis 1 of the shape (None, 3, 4)"),
        (lambda: F.expand_dims(X, 4), ValueError, "expand_dims: axis 4 is out of range"),
        (lambda: F.expand_dims(X, range(9)), ValueError, "axes"),
        (lambda: F.sum(X, 3), ValueError, "sum: axis 3 is out of range for 3 axes"),
        (lambda: F.mean(X, keepdims="no"), TypeError, "mean: keepdims"),
        (lambda: F.mean(X, dim=1), TypeError, "mean: got an unexpected keyword argument 'dim'"),
        (lambda: F.max(X[:, :0], 1), ValueError, "max: an empty axis has no maximum"),
        (lambda: F.softmax(X, -4), ValueError, "softmax: axis -4"),
        (lambda: F.pad(X, [(1, 1)]), ValueError, "pad: pad_width must have a pair for each axis"),
        (lambda: F.pad(ROW, [(0, 0), (0, -1)]), ValueError, "pad: pad_width"),
        (lambda: F.take(X, ROW, 1), TypeError, "take: indices must hold integers"),
        (lambda: F.take(X, IDS), ValueError, "take: axis must be given"),
        (lambda: F.take(X, [0, 3], 1), ValueError, "index 3 is out of range for an axis of size 3"),
        (lambda: F.astype(X, "float64"), ValueError, "astype: dtype must be"),
        (lambda: F.arange(0, 5, 0), ValueError, "arange: step must not be 0"),
        (lambda: F.size(X, 3), ValueError, "axis 3 is out of range"),
        (lambda: F.trunc_divide(X, 2), TypeError, "must hold integers"),
        (lambda: F.leaky_relu(X, math.nan), ValueError, "leaky_relu: alpha"),
        (lambda: F.exp("x"), TypeError, "exp: x"),
        (lambda: X / X.shape[0], TypeError, "divide: x2 is None; for the size of a free axis"),
        (lambda: ROW * (IDS == MASK), TypeError, "use functional.equal()"),
        (lambda: F.where(IDS != MASK, 1, 0), TypeError, "where: condition comes from == or !="),
        (lambda: X * 1j, TypeError, "multiply: x2"),
        (lambda: IDS + 2**31, ValueError, "add: x2"),
        (lambda: MASK & IDS, TypeError, "logical_and: x2 must be bool"),
        (lambda: X[:, 3], IndexError, "index 3 is out of range for an axis of size 3"),
        (lambda: X[:, 0, 0, 0], IndexError, "too many indices for the shape (None, 3, 4)"),
        (lambda: X[:, ::0], ValueError, "step must not be 0"),
        (lambda: X[:, 0.5], TypeError, "an index"),
        (lambda: X[:, [0, 1]], TypeError, "use take()"),
        (lambda: X[MASK], TypeError, "must hold integers"),
        (lambda: 0 < X < 1, TypeError, "use functional.where()"),
        (lambda: np.exp(X), TypeError, "ufunc"),
        (lambda: nn.Dense(2)(IDS), TypeError, "Dense(2) takes floats, not int32"),
        (lambda: nn.Dense(2)(nn.Input((None,))), ValueError, "Dense(2): its weights need a fixed"),
        (lambda: nn.Input((2,), "int8"), ValueError, "dtype must be"),
    ],
)
def test_mistakes_are_named_as_the_graph_is_built(mistake, error, message):
    with pytest.raises(error, match=re.escape(message)):
        mistake()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, ids: x * ids[..., None], "multiply: the shapes (2, 3, 4) and (2, 5, 1)"),
        (lambda x, ids: x.mT @ ids[..., None], "matmul: the shapes (2, 4, 3) and (2, 5, 1)"),
        (lambda x, ids: F.concat([x, ids[..., None]], 2), "[(2, 3, 4), (2, 5, 1)]"),
        (lambda x, ids: F.stack([x[..., 0], ids], 1), "stack: the shapes (2, 3) and (2, 5)"),
        (lambda x, ids: F.reshape(x, (None, -1, 8)), "reshape: the shape (2, 3, 4) cannot become"),
        (lambda x, ids: x[:, 3], "index 3 is out of range for an axis of size 3"),
        (lambda x, ids: x[:, -4], "index -4 is out of range for an axis of size 3"),
        (lambda x, ids: F.take(x, [3], 1), "take: the index 3 is out of range"),
        (lambda x, ids: F.take(x, ids, 1), "the index 3 is out of range for an axis of size 3"),
        (lambda x, ids: F.take(x, -1 - ids, 1), "the index -4 is out of range"),
        (lambda x, ids: F.max(x[:, 3:], 1), "max: an empty axis has no maximum"),
        (lambda x, ids: nn.Conv2D(1, (4, 1))(x[:, :, None]), "Conv2D(1, (4, 1)"),
    ],
)
@pytest.mark.parametrize("has_run", [False, True])
def test_a_batch_that_does_not_fit_the_free_axes_changes_nothing(function, message, has_run):
    x, ids = nn.Input((None, 4)), nn.Input((None,), "int32")
    model = nn.Model([x, ids], function(nn.Dropout(0.1)(nn.BatchNorm()(x)), ids))
    hit, clean = (
        nn.Trainer(twin, nn.GraphLoss(lambda y, _: F.mean(y**2)))
        for twin in (model, copy.deepcopy(model))
    )
    good, bad = ([draw("f", (2, n, 4)), np.full((2, m), 3)] for n, m in ((4, 4), (3, 5)))
    for trainer in (hit, clean) * has_run:
        trainer.step(good, None)
    for attempt in (lambda: hit.step(bad, None), lambda: model.forward(bad, training=True)):
        with pytest.raises((ValueError, IndexError), match=re.escape(message)):
            attempt()
    assert hit.step(good, None) == clean.step(good, None)
    assert_same_arrays(model.state_dict(), clean.model.state_dict())
