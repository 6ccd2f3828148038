"""The steps that random programs are made of.

A maker picks operands from a program, and returns a function of ``(F, *operands)`` that runs on our
tensors and on PyTorch's. It may return one that does not suit the operands: PyTorch is the judge.
"""

import operator

import numpy as np

import nnacl_py as nn

from .function_cases import CASES, Ours
from .numpy_reference import ACTIVATIONS
from .support import Scale

MAKERS = []

ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
ORDER = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
LOGIC = {"logical_and": operator.and_, "logical_or": operator.or_}
OPERATORS = ARITHMETIC | ORDER | LOGIC
OPERATORS |= {"divide": operator.truediv, "pow": operator.pow, "matmul": operator.matmul}
OPERATORS |= {"negative": operator.neg, "abs": operator.abs, "logical_not": operator.invert}
OPERATORS |= {"matrix_transpose": operator.attrgetter("mT")}

FLOATS, INTEGERS, BOOLEANS, NUMBERS, ANY = "f", "i", "b", "fi", "fib"


def maker(weight):
    return lambda function: MAKERS.extend([function] * weight)


def spelling(p, *names):
    """One of these functions, or its operator."""
    name = p.choice(names)
    if name in OPERATORS and p.random() < 0.6:
        return lambda F, *operands: OPERATORS[name](*operands)
    return lambda F, *operands: getattr(F, name)(*operands)


def any_axis(p, rank):
    return p.randrange(-max(rank, 1), max(rank, 1))


def constant(p, shape):
    """A number, or an array that broadcasts to this shape."""
    if p.random() < 0.5:
        number = p.choice([2, -1, 1, 0, 0.5, -1.25])
        return lambda F: number
    sizes = [p.choice([size or 1, size or 1, 1]) for size in shape[p.randint(0, len(shape)) :]]
    array = p.normal(sizes)
    return lambda F: F.operand(array)


def clamp(p):
    name = p.choice(["relu", "relu6", None])
    return lambda F, x: getattr(F, name)(x) if name else x


def positive(F, x):
    return F.square(x) + 0.5


@maker(5)
def activation(p):
    p.pick(FLOATS)
    return spelling(
        p, *ACTIVATIONS, "relu", "relu6", "relu", "exp", "erf", "floor", "ceil", "round"
    )


@maker(3)
def gate(p):
    p.pick(FLOATS)
    first, second = (spelling(p, *ACTIVATIONS, "floor", "ceil") for _ in range(2))
    return lambda F, x: first(F, x) * (1 - second(F, x))


@maker(2)
def of_one_number(p):
    p.pick(NUMBERS)
    return spelling(p, "negative", "abs", "square", "stop_gradient")


@maker(1)
def of_positive_values(p):
    p.pick(FLOATS)
    function = spelling(p, "log", "sqrt")
    return lambda F, x: function(F, positive(F, x))


@maker(8)
def arithmetic(p):
    p.pick(NUMBERS), p.pick(NUMBERS)
    return spelling(p, *ARITHMETIC, "add", "add", "maximum", "minimum")


@maker(3)
def with_a_constant(p):
    other, order = constant(p, p.pick(NUMBERS).shape), p.choice([1, -1])
    function = spelling(p, *ARITHMETIC, "maximum", "minimum", *ORDER)
    return lambda F, x: function(F, *[x, other(F)][::order])


@maker(2)
def quotient_or_power(p):
    p.pick(NUMBERS), p.pick(FLOATS)
    divide, power = spelling(p, "divide"), spelling(p, "pow")
    whole, other = p.choice([0, 1, 2, 3, 4, 5]), p.choice([-1, -2, 0.5, 1.5])
    return p.choice(
        [
            lambda F, a, b: divide(F, a, positive(F, b)),
            lambda F, a, b: a + divide(F, 2, positive(F, b)),
            lambda F, a, b: a - power(F, b, whole),
            lambda F, a, b: a * power(F, positive(F, b), other),
            lambda F, a, b: power(F, positive(F, b), a),
            lambda F, a, b: a + power(F, 1.5, b),
        ]
    )


@maker(4)
def comparison(p):
    p.pick(NUMBERS), p.pick(NUMBERS)
    first, second = (spelling(p, *ORDER, "equal", "not_equal") for _ in range(2))
    join, negate = spelling(p, *LOGIC), spelling(p, "logical_not")
    return lambda F, a, b: join(F, first(F, a, b), negate(F, second(F, b, 0.25)))


@maker(2)
def logic(p):
    p.pick(BOOLEANS), p.pick(BOOLEANS)
    function, negate = spelling(p, *LOGIC), spelling(p, "logical_not")
    return p.choice([function, lambda F, a, b: function(F, a, negate(F, b))])


@maker(2)
def band(p):
    width = p.pick(NUMBERS, 1).shape[-1] or 1
    always, allowed = p.normal((2, width)) > 0
    return p.choice(
        [
            lambda F, x: F.operand(always) | (x >= 0) & (x != 1),
            lambda F, x: F.operand(allowed) & ~(x == 0),
        ]
    )


@maker(1)
def integer_quotient(p):
    p.pick(INTEGERS)
    divisor = p.choice([2, -3])
    return lambda F, x: F.trunc_divide(x, divisor)


@maker(3)
def choice(p):
    p.pick(p.choice([BOOLEANS, ANY])), p.pick(ANY), p.pick(ANY)
    return p.choice(
        [
            lambda F, condition, a, b: F.where(condition, a, b),
            lambda F, condition, a, b: F.where(condition, a, -1.5) * b,
        ]
    )


@maker(1)
def mask(p):
    p.pick(FLOATS), p.pick(BOOLEANS)
    return lambda F, x, keep: x * F.expand_dims(keep, -1)


@maker(2)
def clipping(p):
    p.pick(FLOATS)
    if p.random() < 0.7:
        bounds = p.choice([(0, None), (None, 0.25), (-0.5, 0.75), (0, 6)])
        return lambda F, x: F.clip(x, *bounds)
    p.pick(FLOATS)
    return lambda F, x, bound: F.clip(x, bound - 0.3, bound + 0.4)


@maker(2)
def conversion(p):
    p.pick(ANY)
    dtype = p.choice(["float32", "float32", "int32", "bool"])
    return lambda F, x: F.astype(x, dtype)


@maker(4)
def reduction(p):
    name = p.choice(["sum", "mean", "max", "min"])
    rank = p.pick({"mean": FLOATS, "sum": ANY}.get(name, NUMBERS), 1).ndim
    several = tuple(p.sample(range(rank), p.randint(1, rank)))
    axis, keepdims = p.choice([None, several, *[any_axis(p, rank)] * 4]), p.random() < 0.6
    return lambda F, x: getattr(F, name)(x, axis, keepdims=keepdims)


@maker(2)
def softmax(p):
    axis, function = any_axis(p, p.pick(FLOATS, 1).ndim), spelling(p, "softmax", "log_softmax")
    return lambda F, x: function(F, x, axis)


@maker(7)
def product(p):
    """With the transposes, sums and clamps that it may absorb."""
    a, _ = p.pick(FLOATS, 1), p.pick(FLOATS, 1)
    matmul, last = spelling(p, "matmul"), clamp(p)
    turns = [spelling(p, "matrix_transpose") if p.random() < 0.4 else None for _ in range(3)]
    order = p.sample(range(a.ndim), a.ndim) if p.random() < 0.3 else None

    def turned(F, x, i):
        return turns[i](F, x) if turns[i] and x.ndim > 1 else x

    def multiplied(F, a, b):
        a = F.permute_dims(a, order) if order else a
        return turned(F, matmul(F, turned(F, a, 0), turned(F, b, 1)), 2)

    if p.random() < 0.5:
        return lambda F, a, b: last(F, multiplied(F, a, b))
    p.pick(FLOATS)
    return lambda F, a, b, c: last(F, multiplied(F, a, b) + c)


@maker(1)
def product_with_an_array(p):
    columns = p.pick(FLOATS, 1).shape[-1] or 1
    matrix = p.normal(p.choice([(columns,), (columns, 3), (1, columns, columns)]))
    if matrix.ndim == 2:
        return lambda F, x: F.operand(matrix.T) @ x.mT
    return lambda F, x: x @ F.asarray(matrix)


@maker(3)
def permutation(p):
    rank = p.pick(ANY, 2).ndim
    axes = p.sample(range(rank), rank)
    return (lambda F, x: x.T) if axes == [1, 0] else lambda F, x: F.permute_dims(x, axes)


@maker(4)
def reshaping(p):
    shape = p.pick(ANY).shape
    kept, axis = shape[: p.randint(0, len(shape))], any_axis(p, len(shape) + 1)
    new = p.choice([(*kept, -1), (*kept, -1, 2), (*kept, 1, -1), (-1, *shape[-1:]), (-1, 4)])
    ways = [lambda F, x: F.reshape(x, new)] * 2 + [lambda F, x: F.expand_dims(x, axis)]
    ways += [lambda F, x: F.squeeze(x, shape.index(1))] * 4 * (1 in shape)
    if None in shape[-1:] and len(shape) > 1:
        ways = [*ways[2:], lambda F, x: F.reshape(x, (-1, F.size(x, -1)))]
    return p.choice(ways)


@maker(1)
def broadcasting(p):
    shape = [2] * p.randint(0, 1) + [3 if size == 1 else size for size in p.pick(ANY).shape]
    return lambda F, x: F.broadcast_to(x, shape)


@maker(6)
def indexing(p):
    rank = p.pick(ANY).ndim

    def part():
        start, stop = (p.choice([None, None, None, 0, 1, 2, -1, -2, 50, -50]) for _ in range(2))
        cut = slice(start, stop, p.choice([None, None, None, 2, -1, -2]))
        return p.choice([slice(None), slice(None), cut, cut, p.randint(-2, 1), None])

    key = [part() for _ in range(p.randint(0, rank))]
    key.insert(p.randint(0, len(key)), p.choice([..., part()]))
    return lambda F, x: F.index(x, tuple(key))


@maker(3)
def taking(p):
    axis = any_axis(p, p.pick(ANY, 1).ndim)
    if p.random() < 0.3:
        indices = np.array(p.choice([0, -1, [0, 0], [[-1, 0], [1, 0]]]))
        return lambda F, x: F.take(x, indices, axis)
    p.pick(INTEGERS)
    return p.choice([lambda F, x, i: F.take(x, i, axis), lambda F, x, i: F.index(x, i)])


@maker(4)
def joining(p):
    rank = max(p.pick(ANY).ndim for _ in range(p.choice([1, 2, 2, 2, 3])))
    name, axis = p.choice(["concat", "concat", "stack"]), any_axis(p, rank)
    return lambda F, *parts: getattr(F, name)(list(parts), axis)


@maker(1)
def padding(p):
    widths = [p.choice([(0, 0), (0, 0), (1, 0), (1, 2)]) for _ in p.pick(ANY, 1).shape]
    return lambda F, x: F.pad(x, widths)


@maker(3)
def with_sizes(p):
    axis = any_axis(p, p.pick(FLOATS, 1).ndim)
    other = any_axis(p, p.pick(ANY, 1).ndim)
    return p.choice(
        [
            lambda F, x, y: x / (F.size(y, other) + 1) ** 0.5,
            lambda F, x, y: x * F.arange(F.size(y, other)),
            lambda F, x, y: F.index(x, (..., slice(F.size(y, other)))),
            lambda F, x, y: F.index(x, slice(F.size(y, other) // 2 - 2, None)),
            lambda F, x, y: F.take(x, F.arange(F.size(x, axis) - 1, -1, -2), axis),
            lambda F, x, y: F.broadcast_to(x[..., None], (*[None] * x.ndim, F.size(y, other))),
        ]
    )


@maker(5)
def function_case(p):
    """One result of a case, on whatever has its shapes."""
    x, case, share = p.pick(FLOATS, 3), p.choice(list(CASES.values())), p.random()

    def one_result(F, x):
        if isinstance(x.shape[1], int) and x.shape[1] < 3:
            raise ValueError("too short for the indices")
        steps = F.arange(F.size(x, 1)) + F.arange(F.size(x, 0))[:, None]
        results = case(F, x, F.minimum(steps - 3, 2), steps != 1)
        return results[int(share * len(results))]

    return x.shape[2:] == (4,) and one_result


@maker(1)
def noise(p):
    p.pick(FLOATS)

    def added_and_removed(F, x):
        drawn = F.random_normal_like(x) + F.random_uniform_like(x)
        return F.stochastic_depth(x, 0) * F.random_bernoulli_like(x, 1) + 2.3 + drawn - drawn

    return added_and_removed


@maker(1)
def dropout_layer(p):
    """The identity, provided that both passes have the same mask."""
    p.pick(FLOATS, 2)
    layer = nn.Dropout(0.5)

    def undone(F, x):
        dropped = F.call(layer, x)
        return F.where(F.equal(dropped, 2 * x), dropped / 2, x)

    return undone


class Gated(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.inner = [nn.Dense(3, activation="relu"), nn.Dense(width)]

    def build(self, input_shape, rng):
        return {"gain": rng.uniform(0.5, 1.5, input_shape[-1]), "shift": np.array(0.3)}

    def call(self, x):
        return self.formula(Ours(), x)

    def formula(self, F, x):
        y = F.call(self.inner[1], F.call(self.inner[0], x))
        return x + y * F.weight(self, "gain") + F.weight(self, "shift")


def row_layers(p, width, activation):
    size = p.choice([width, width, 1, 4, 17])
    return [
        *[nn.Dense(size, activation=activation, use_bias=p.random() < 0.7)] * 4,
        *[nn.BatchNorm(eps=0.1, activation=activation)] * 2,
        nn.GroupNorm(p.choice([1, width]), eps=0.1),
        nn.LayerNorm(eps=0.1),
        nn.RMSNorm(eps=0.1),
        nn.Activation(activation or "relu"),
        nn.ElementwiseActivationLayer("relu6"),
        nn.Softmax(log=p.random() < 0.5),
        nn.Mean(p.choice([1, -1, (1, 2)]), keepdims=p.random() < 0.5),
        nn.PReLU(),
        nn.Flatten(),
        nn.Reshape(p.choice([(-1, 1, width), (1, -1, width), (-1, 2)])),
        Gated(width),
        Scale(0.5),
    ]


def image_layers(p, width, activation):
    window = {"stride": p.choice([1, 1, 1, 2]), "padding": p.choice(["same", "same", 1])}
    linear = window | {"activation": activation, "use_bias": p.random() < 0.5}
    size, kernel = p.choice([width, width, 4, 9]), p.choice([1, 3, (2, 3)])
    return [
        *[nn.Conv2D(size, kernel, **linear)] * 3,
        *[nn.DepthwiseConv2D(3, **linear)] * 2,
        *[nn.BatchNorm(eps=0.1, activation=activation)] * 3,
        nn.Conv2DTranspose(size, 3, **linear),
        nn.MaxPool2D(2, **window),
        nn.AvgPool2D(3, **window),
        nn.GlobalAvgPool2D(keepdims=p.random() < 0.5),
        nn.Pad((1, 0)),
        nn.GlobalMaxPool2D(keepdims=p.random() < 0.5),
        nn.UpSampling2D((1, 2), interpolation=p.choice(["nearest", "bilinear"])),
    ]


def signal_layers(p, width, activation):
    window = {"stride": p.choice([1, 2]), "padding": p.choice(["same", 1])}
    steps = {"return_sequences": p.random() < 0.7, "bidirectional": p.random() < 0.4}
    return [
        nn.Conv1D(p.choice([width, 4]), p.choice([2, 3]), activation=activation, **window),
        nn.MaxPool1D(2, **window),
        nn.AvgPool1D(3, **window),
        nn.GlobalAvgPool1D(keepdims=p.random() < 0.5),
        nn.GlobalMaxPool1D(keepdims=p.random() < 0.5),
        nn.LSTM(p.choice([width, 3]), **steps),
        nn.GRU(p.choice([width, 3]), **steps),
    ]


def _new_layer(p, kinds, rank):
    x = p.pick(FLOATS, rank)
    activation = p.choice([None, None, "relu", "relu6", p.choice(list(ACTIVATIONS))])
    layer = p.choice(kinds(p, x.shape[-1] or 1, activation))
    fits = x.shape[-1] or not isinstance(layer, (Gated, Scale))
    return fits and p.built(layer, x) and (lambda F, x: F.call(layer, x))


@maker(9)
def row_layer(p):
    return _new_layer(p, row_layers, 2)


@maker(9)
def image_layer(p):
    return _new_layer(p, image_layers, 4)


@maker(4)
def signal_layer(p):
    return _new_layer(p, signal_layers, 3)


@maker(1)
def resizing(p):
    way = p.choice([{}, *({"interpolation": "bilinear", "align_corners": c} for c in (0, 1))])
    fits, width = p.pick(FLOATS, 4).ndim == 4, p.choice([1, 4, 7])
    return fits and (lambda F, x: F.resize(x, (F.size(x, 2) + 1, width), **way))


@maker(4)
def merging_layer(p):
    a, b = p.pick(FLOATS, 2), p.pick(NUMBERS, 2)
    kind = p.choice([nn.Add, nn.Subtract, nn.Multiply, nn.Divide, nn.Concatenate])
    layer = kind()
    return a.ndim == b.ndim and (
        lambda F, a, b: F.call(layer, [a, positive(F, b) if kind is nn.Divide else b])
    )


@maker(4)
def chain_of_image_layers(p):
    """A norm between two convolutions, which take over its work."""
    x = p.pick(FLOATS, 4)
    width, activation = x.shape[-1] or 1, p.choice([None, "relu", "relu6"])
    ends = [
        p.choice([nn.DepthwiseConv2D(3, padding=1), nn.Conv2D(width, 1, use_bias=False)])
        for _ in range(2)
    ]
    layers = [ends[0], nn.BatchNorm(eps=0.1, activation=activation), ends[1]]
    fits = all(p.built(layer, x) for layer in layers)
    return fits and (lambda F, x: F.call(layers[2], F.call(layers[1], F.call(layers[0], x))))


@maker(4)
def shared_layer(p):
    x = p.pick(FLOATS, 2)
    fitting = [layer for layer, y in p.layers if (y.ndim, y.shape[-1]) == (x.ndim, x.shape[-1])]
    layer = fitting and p.choice(fitting)
    return layer and (lambda F, x: F.call(layer, x))


@maker(4)
def tied_weight(p):
    layer = p.layers and p.choice(p.layers)[0]
    keys = [key for key in getattr(layer, "params", ()) if "." not in key]
    key = keys and not isinstance(layer, Scale) and p.choice(keys)
    return key and (lambda F: F.weight(layer, key))


@maker(2)
def embedding(p):
    ids = p.pick(INTEGERS, 1)
    layer = nn.Embedding(4, p.choice([1, 4, 17]), padding_idx=p.choice([None, 0]))
    fits = p.built(layer, ids, "int32")
    return fits and (lambda F, ids: F.call(layer, F.minimum(F.abs(ids), 3)))


@maker(3)
def attention(p):
    """Masked at the end, so that the padding is left out."""
    x = p.pick(FLOATS, 3)
    causal, theta = p.random() < 0.5, p.choice([None, 100])
    layer = nn.MultiHeadAttention(2, head_size=4, kv_heads=1, causal=causal, rope_theta=theta)

    def masked(F, x):
        mask = F.arange(F.size(x, 1)) + F.arange(F.size(x, 0))[:, None] != 1
        return F.where(mask[:, :, None], x + F.call(layer, x, mask), 0)

    return x.ndim == 3 and x.shape[-1] and p.built(layer, x) and masked


@maker(2)
def attention_functions(p):
    x = p.pick(FLOATS, 3)

    def attended(F, x):
        heads = F.rope(F.concat([x, -x], -1)[:, :, None])
        return F.attention(heads, heads, x[:, :, None], scale=0.1)

    return x.ndim == 3 and x.shape[-1] and attended
