"""The pass that cancels transposes.

It builds the graph anew, and holds back each transpose and reshape in a :class:`View`. Those sink
through the nodes that can work in any order of axes, until they meet their inverse or a Dense layer
takes them into its weights. Any other node has them done first, so no rule is needed to be right.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import functional as F
from .. import layers
from .._graph.graph import Graph
from .._graph.sizes import Sizes, Substitution, is_fixed
from .._graph.tensor import FLOAT, Tensor
from ..functional import _elementwise
from ..functional._recording import FUNCTIONS, FunctionCall
from ..layers._arithmetic import Arithmetic
from ..layers._base import LayerCall, can_learn
from ..layers._building import WeightOf
from ..layers._inside import own_arrays_of, set_torch_order
from .view import Flattened, Order, Shuffle, View, places
from .weights import Applied, ByChannel, LayerToCall, adopt

OF_EACH_VALUE = {name for name in FUNCTIONS if FUNCTIONS[name].__module__ == _elementwise.__name__}
OF_EACH_VALUE |= {"in_training"}
ALONG_LAST_AXIS = (layers.BatchNorm, layers.Dense, layers.LayerNorm, layers.RMSNorm, layers.Softmax)
USES_LAYER = (LayerCall, WeightOf)
CHANNELS_LAST = (0, 2, 3, 1)
MOST_RUNS = 256  # of flattened images that are joined, whose number each Concat may double


def _fullest(views: Sequence[View]) -> View:
    return max(views, key=lambda view: len(view.long_axes))


def _broadcast(function: Callable[..., Tensor], operands: Sequence[Any]) -> View:
    """A function of each value, in the order of its fullest operand."""
    if any(isinstance(x, View) and x.rank for x in operands):
        # One without axes broadcasts as it is, and the compiler then knows it for a number.
        operands = [x.arranged() if isinstance(x, View) and not x.rank else x for x in operands]
    views = [x for x in operands if isinstance(x, View)]
    arrays = [x for x in operands if isinstance(x, np.ndarray) and x.ndim]
    if len(views) == 1 and not arrays:
        y = function(*(x.tensor if x is views[0] else x for x in operands))
        return replace(views[0], tensor=y)
    rank = max([*(x.rank for x in views), *(x.ndim for x in arrays)])
    shuffle = _fullest(views).shuffle
    is_alike = all(x.shuffle == shuffle or x.sizes[-1:] in ((), (1,)) for x in views)
    if rank != 2 or not is_alike or any(x.shape[-1] > 1 for x in arrays):
        shuffle = ()

    def widened(x: Any) -> Any:
        if isinstance(x, View):
            x = x.as_it_lies() if shuffle else x.unshuffled()
            return x.reshaped((1,) * (rank - x.rank) + x.sizes)
        return x[(None,) * (rank - x.ndim)] if isinstance(x, np.ndarray) and x.ndim else x

    def aligned(x: Any) -> Any:
        if isinstance(x, View):
            return x.arranged(order)
        return x.transpose(order) if isinstance(x, np.ndarray) and x.ndim else x

    operands = [widened(x) for x in operands]
    order = _fullest([x for x in operands if isinstance(x, View)]).order
    order = (0, 1) if shuffle else order
    return replace(View.of(function(*map(aligned, operands)), order), shuffle=shuffle)


def _with_last_axis(x: View, axis: int) -> tuple[Tensor, Order]:
    """A tensor that has this axis last, whatever it makes of the others."""
    order = x.with_innermost(axis)
    if x.rank > 2 and x.lies(order) and x.tensor.ndim > 1 and x.tensor.sizes[-1] == x.sizes[axis]:
        return x.tensor, x.order
    return x.arranged(order), x.order if x.lies(order) else order


def _follow_shuffle(layer: Any, x: View) -> None:
    """Puts the layer's weights into the order in which a flattened image's features lie."""
    if not (x.shuffle and can_learn(layer)):
        return
    order = places(x.shuffle)
    set_torch_order(layer, tuple(order.tolist()))
    for key, array in own_arrays_of(layer).items():
        if key == "weight" or not isinstance(layer, layers.Dense):
            array[...] = array[order]


def _of_each_row(call: Callable[[Tensor], Tensor], x: View) -> View:
    """Multiplies by a matrix, for which the rows may lie in any order."""
    factors = x.factors() or [[size] for size in x.sizes]
    rows = x.reshaped(
        (*(itertools.chain(*factors[:-1]) if any(factors[:-1]) else [1]), x.sizes[-1])
    )
    order = rows.with_innermost(rows.rank - 1)
    y = View.of(call(rows.arranged(order)), order)
    return y.reshaped((*x.sizes[:-1], y.sizes[-1]))


def _along_last_axis(
    layer: Any, call: Callable[[Tensor], Tensor], x: View, is_shared: bool
) -> View:
    x = x.unshuffled() if is_shared else x
    is_dense, axis = isinstance(layer, layers.Dense), x.rank - 1
    _follow_shuffle(layer, x)
    if is_dense:
        return _of_each_row(call, x.as_it_lies())
    tensor, order = _with_last_axis(x.as_it_lies(), axis)
    return View(call(tensor), x.sizes, order, x.shuffle)


def _by_channel(op: ByChannel, x: View) -> View:
    tensor, order = _with_last_axis(x.as_it_lies(), op.axis)
    adopt(op.layer, tensor, {"weight": op.weight})
    _follow_shuffle(op.layer, x)
    return View(op.layer(tensor), x.sizes, order, x.shuffle)


def _layer_call(op: LayerCall, views: list[View], is_shared: bool) -> View | None:
    if isinstance(op.layer, (layers.Activation, layers.Dropout)):
        x = views[0]
        return replace(x, tensor=op.layer(x.tensor if x.tensor.ndim else x.arranged()))
    if isinstance(op.layer, Arithmetic):
        return _broadcast(lambda *tensors: op.layer(tensors), views)
    if isinstance(op.layer, ALONG_LAST_AXIS):
        return _along_last_axis(op.layer, op.layer, views[0], is_shared)
    return None


def _applied(op: Applied, views: Mapping[str, View]) -> View | None:
    """Its weights are not its own to put into another order."""
    if not isinstance(op.layer, ALONG_LAST_AXIS):
        return None
    (x,), weights = op.parted(views)
    tensors = {key: weight.arranged() for key, weight in weights.items()}
    return _along_last_axis(op.layer, lambda rows: op(x0=rows, **tensors), x, is_shared=True)


def _joined_shuffle(parts: Sequence[View]) -> Shuffle:
    if not any(x.shuffle for x in parts):
        return ()
    return tuple(run for x in parts for run in x.shuffle or [Flattened(x.sizes[1:], (0,))])


def _concat(parts: Sequence[Any], axis: int, name: str | None) -> View:
    views = [x if isinstance(x, View) else View.of(F.asarray(x)) for x in parts]
    runs = sum(len(x.shuffle) for x in views)
    if axis != 1 or not all(is_fixed(x.sizes[1:]) for x in views) or runs > MOST_RUNS:
        views = [x.unshuffled() for x in views]
    order = (fullest := _fullest(views)).with_innermost(axis)
    if axis and all(x.lies(order) and not any(n == 0 for n in x.sizes) for x in views):
        y = layers.Concatenate(name=name)([x.as_it_lies().arranged(order) for x in views])
        return replace(View.of(y, order), shuffle=_joined_shuffle(views))
    order = fullest.order
    return View.of(F.concat([x.arranged(order) for x in views], order.index(axis)), order)


def _along_axes(function: str, x: View, given: dict[str, Any], name: str | None) -> View | None:
    """The functions that keep the rank, and only need to be told where each axis lies."""
    order = x.order
    if function == "mean" and x.rank == 4 and x.lies(CHANNELS_LAST) and given["axis"] == (2, 3):
        layer = layers.GlobalAvgPool2D(keepdims=True, name=name)
        return View.of(layer(x.arranged(CHANNELS_LAST)), CHANNELS_LAST)
    if function in ("sum", "mean", "max", "min") and given.get("keepdims"):
        axes = [order.index(axis % x.rank) for axis in np.atleast_1d(given["axis"])]
        if function == "mean" and x.tensor.dtype == FLOAT and 0 not in axes:
            y = layers.Mean(axes, keepdims=True, name=name)(x.arranged(order))
        else:
            y = FUNCTIONS[function](x.arranged(order), axes, keepdims=True)
    elif function == "pad":
        order = CHANNELS_LAST if x.rank == 4 and x.lies(CHANNELS_LAST) else order
        widths, tensor = [given["pad_width"][axis] for axis in order], x.arranged(order)
        is_border = x.rank == 4 and widths[0] == widths[3] == (0, 0) and tensor.dtype == FLOAT
        is_layer = is_border and all(map(is_fixed, widths))
        y = layers.Pad(widths[1:3], name=name)(tensor) if is_layer else F.pad(tensor, widths)
    elif function == "getitem" and _is_slices(given["key"]):
        key = (*given["key"], *[slice(None)] * x.rank)
        y = x.arranged(order)[tuple(key[axis] for axis in order)]
    elif function == "take" and _rank(indices := given["indices"]) == 1:
        indices = indices.arranged() if isinstance(indices, View) else indices
        y = F.take(x.arranged(order), indices, order.index(given["axis"]))
    elif function == "broadcast_to" and len(given["shape"]) == x.rank == 4:
        y = F.broadcast_to(x.arranged(order), [given["shape"][axis] for axis in order])
    else:
        return None
    return View.of(y, order)


def _times_matrix(x: View, matrix: Any) -> View | None:
    matrix = matrix.arranged() if isinstance(matrix, View) else matrix
    return _of_each_row(lambda rows: rows @ matrix, x.unshuffled()) if x.rank > 1 else None


def _is_slices(key: Any) -> bool:
    return isinstance(key, tuple) and all(isinstance(part, slice) for part in key)


def _rank(x: Any) -> int:
    return x.rank if isinstance(x, View) else int(np.ndim(x))


def _function_call(
    op: FunctionCall, views: Mapping[str, View], sizes: Callable[[], Sizes], name: str | None
) -> View | None:
    given = op.given(views)
    if op.name in OF_EACH_VALUE:
        function = FUNCTIONS[op.name]
        return _broadcast(lambda *xs: function(**dict(zip(given, xs))), list(given.values()))
    if op.name == "concat":
        return _concat(given["arrays"], given["axis"] % _rank(given["arrays"][0]), name)
    if op.name == "matmul" and isinstance(given["x1"], View) and _rank(given["x2"]) == 2:
        return _times_matrix(given["x1"], given["x2"])
    if not isinstance(x := given.get("x"), View):
        return None
    if op.name == "permute_dims":
        return x.transposed([axis % x.rank for axis in given["axes"]])
    if op.name == "reshape":
        return x.reshaped(sizes())
    return _along_axes(op.name, x, given, name)


def with_transposes_held_back(graph: Graph, names: Mapping[Tensor, str | None]) -> list[View]:
    """The graph's outputs. ``names`` are for the functions that become layers."""
    views, sizes = {x: View.of(x) for x in graph.inputs}, Substitution()
    for x in graph.inputs:
        sizes.learn(x.sizes, x.sizes)
    calls = Counter(id(node.op.layer) for node in graph.nodes if isinstance(node.op, USES_LAYER))
    for node in graph.nodes:
        op, y, view = node.op.with_sizes(sizes), node.result, None
        inputs = {key: views[x] for key, x in node.inputs.items()}
        if isinstance(op, ByChannel):
            view = _by_channel(op, inputs["x"])
        elif isinstance(op, LayerToCall):
            view = View.of(op.layer(*(x.arranged() for x in inputs.values())))
        elif isinstance(op, Applied):
            view = _applied(op, inputs)
        elif isinstance(op, LayerCall):
            view = _layer_call(op, list(inputs.values()), calls[id(op.layer)] > 1)
        elif isinstance(op, FunctionCall) and inputs:
            view = _function_call(op, inputs, lambda y=y: tuple(map(sizes, y.sizes)), names.get(y))  # type: ignore[misc]
        views[y] = view or View.of(op(**{key: x.arranged() for key, x in inputs.items()}))
        sizes.learn(y.sizes, views[y].sizes)
    return [views[y] for y in graph.outputs]
