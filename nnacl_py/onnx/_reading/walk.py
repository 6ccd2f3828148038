"""Builds a graph that does just what the file's nodes do, one after another."""

import functools
from typing import Any

import onnx

from ..._graph.tensor import Tensor
from .node import Context, Node, Trained
from .operators import FOLDING, OPERATORS, arithmetic
from .survey import operator_of
from .values import UnsupportedError, Value, as_tensor, is_constant, require

LOST = object()  # what follows from an unsupported node, so that the walk can find the others
DEEPEST_TRAINED = 20  # how many nodes a trained constant may be folded through
OF_SIZES_ALONE = ("Shape", "Size")
OF_CONSTANTS_ALONE = ("Cos", "Sin")


def _results(node: Node) -> list[Value]:
    inputs = node.inputs
    if inputs and node.operator not in (*OF_SIZES_ALONE, *arithmetic.FUNCTIONS):
        inputs = [node.operand(0), *inputs[1:]]
    if node.operator not in FOLDING:
        if is_constant(inputs[0]):
            node.do.spend(inputs[0].size)
        inputs = [as_tensor(inputs[0]), *inputs[1:]]
    result = OPERATORS[node.operator](node, *inputs)
    return result if isinstance(result, list) else [result]


def _note_trained(context: Context, proto: onnx.NodeProto) -> None:
    """What is folded from a trained constant may yet be needed as a function of its weight."""
    sources = [context.trained[name] for name in proto.input if name in context.trained]
    depth = max((source.depth for source in sources), default=DEEPEST_TRAINED) + 1
    if depth > DEEPEST_TRAINED or proto.op_type in OF_SIZES_ALONE:
        return
    if proto.op_type == "Identity" and "." in proto.output[0] and "/" not in proto.output[0]:
        # PyTorch stores weights that happen to be equal once, and names the others so.
        context.trained[proto.output[0]] = context.as_trained(proto.output[0])
        return
    again = functools.cache(lambda: _results(Node(context, proto)))
    for index, name in enumerate(proto.output):
        tensor = functools.partial(lambda index: again()[index], index)
        context.trained[name] = Trained(sources[0].root, tensor, depth)


def _evaluate(context: Context, proto: onnx.NodeProto) -> dict[str, Any]:
    require(operator_of(proto) in OPERATORS, "")
    reads_data = not context.survey.data.isdisjoint(proto.input)
    require(not (reads_data and proto.op_type in OF_CONSTANTS_ALONE), "other than of constants")
    if missing := [name for name in proto.input if name and name not in context.values]:
        raise ValueError(f"no earlier node gives its input {missing[0]}")
    inputs = [context.values[name] if name else None for name in proto.input]
    if any(x is LOST for x in inputs):
        return dict.fromkeys(proto.output, LOST)
    folds = proto.op_type in FOLDING and all(x is None or is_constant(x) for x in inputs)
    node = Node(context, proto, folds=folds)
    if proto.op_type not in (*OF_SIZES_ALONE, *arithmetic.OPERATORS):
        inputs = node.inputs = [arithmetic.settled(node, x) for x in inputs]
    results = _results(node)
    extra = range(len(results), len(node.outputs))
    require(not any(map(node.is_read, extra)), "with more outputs than the first")
    if folds:
        _note_trained(context, proto)
    if proto.op_type != "CastLike":
        sizes = [x._sizes for x in inputs if isinstance(x, Tensor)]
        for y in results:
            if isinstance(y, Tensor):
                context.batch.check_kept(sizes, y._sizes)
    return dict(zip(node.outputs, results))


def walk(context: Context) -> dict[str, Tensor]:
    """The outputs by name. The context has the inputs among its values."""
    unsupported = set()
    for proto in context.survey.nodes:
        if proto.output[0] in context.absorbed:
            context.values.setdefault(proto.output[0], LOST)
            continue
        try:
            results = _evaluate(context, proto)
        except UnsupportedError as error:
            unsupported.add(operator_of(proto) + (f" ({error})" if str(error) else ""))
            results = dict.fromkeys(proto.output, LOST)
        except ValueError as error:
            where = f"{operator_of(proto)} node {proto.name or proto.output[0]!r}"
            raise ValueError(f"{where}: {error}") from None
        if twice := [name for name in results if name and name in context.values]:
            raise ValueError(f"it gives two values the name {twice[0]!r}")
        context.values |= results
    if unsupported:
        raise ValueError(f"unsupported operators: {', '.join(sorted(unsupported))}")
    names = [port.name for port in context.survey.outputs]
    if missing := [name for name in names if name not in context.values]:
        raise ValueError(f"no node gives its output {missing[0]}")
    if all(is_constant(context.values[name]) for name in names):
        raise ValueError("its output does not depend on its input")
    last = Node(context, onnx.NodeProto())
    return {name: as_tensor(arithmetic.settled(last, context.values[name])) for name in names}
