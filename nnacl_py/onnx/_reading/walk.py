"""Builds a graph that does just what the file's nodes do, one after another."""

import functools
from typing import Any

import onnx

from ..._graph.tensor import Tensor
from ..._lowering.values import UnsupportedError, require
from . import integers
from .node import Context, Node, Trained
from .operators import FOLDING, OPERATORS, arithmetic
from .survey import operator_of
from .values import Value, as_tensor, is_constant

LOST = object()  # what follows from an unsupported node, so that the walk can find the others
DEEPEST_TRAINED = 20  # how many nodes a trained constant may be folded through
MOST_ROOTS = 64  # of one folded constant, whose number each Concat may double
OF_SIZES_ALONE = ("Shape", "Size")
REARRANGING = {
    *("Cast", "CastLike", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}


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
    roots = tuple(dict.fromkeys(root for source in sources for root in source.roots))[:MOST_ROOTS]
    is_computed = proto.op_type not in REARRANGING or any(s.is_computed for s in sources)
    again = functools.cache(lambda: _results(Node(context, proto)))
    for index, name in enumerate(proto.output):
        tensor = functools.partial(lambda index: again()[index], index)
        context.trained[name] = Trained(roots, tensor, depth, is_computed)


def _evaluate(context: Context, proto: onnx.NodeProto) -> dict[str, Any]:
    require(operator_of(proto) in OPERATORS, "")
    if missing := [name for name in proto.input if name and name not in context.values]:
        raise ValueError(f"no earlier node gives its input {missing[0]}")
    inputs = [context.values[name] if name else None for name in proto.input]
    if any(x is LOST for x in inputs):
        return dict.fromkeys(proto.output, LOST)
    folds = proto.op_type in FOLDING and all(x is None or is_constant(x) for x in inputs)
    node = Node(context, proto, folds=folds)
    results = _results(node)
    require(not node.unread, f"with the attribute {', '.join(sorted(node.unread)):.80}")
    results = integers.checked(node, results, _results)
    extra = range(len(results), len(node.outputs))
    require(not any(map(node.is_read, extra)), "with more outputs than the first")
    if folds:
        _note_trained(context, proto)
    if proto.op_type != "CastLike":
        sizes = [x.sizes for x in inputs if isinstance(x, Tensor)]
        for y in results:
            if isinstance(y, Tensor):
                context.batch.check_kept(sizes, y.sizes)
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
    return {name: as_tensor(context.values[name]) for name in names}
