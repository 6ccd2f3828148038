"""Works out one ATen operator's results: by PyTorch if all is constant, and else by its rule."""

import inspect
from collections.abc import Sequence
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.fx.node import map_aggregate

from .. import functional as F
from .._graph.sizes import BATCH, Size, differ, is_fixed
from .._graph.tensor import BOOL, FLOAT, INT, Tensor
from .._lowering.checks import RangeCheck, has_wrapped, is_beyond_int32
from .._lowering.values import require
from .._lowering.weights import LayerToCall
from . import rules  # noqa: F401 (it fills the table)
from .calls import Call, Refused, Rule, by_name, functional_name, rule_for, seen_arguments
from .cells import Cell, Contents
from .symbols import Symbols
from .tensors import dtype_of

JOINING = ("cat", "concat", "concatenate")
OVERFLOWING = ("add", "sub", "rsub", "mul", "pow", "square", "sum", "cumsum")
KEEPING_SMALL = (
    *("arange", "asarray", "add", "subtract", "reshape", "getitem", "permute_dims", "broadcast_to"),
)
SMALL = 1 << 15


class Int64Check(RangeCheck):
    _name_stem = "int64 must stay within 32 bits"


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(value, leaves.append)
    return leaves


def can_fold(operator: Any, named: dict[str, Any]) -> bool:
    """A norm writes its running statistics, though its schema does not say so."""
    if torch.Tag.nondeterministic_seeded in operator.tags or named.get("running_mean"):
        return False
    leaves = leaves_of(named)
    return all(x.is_constant() if isinstance(x, Cell) else not isinstance(x, Size) for x in leaves)


def folded(operator: Any, arguments: Any, keywords: Any) -> Any:
    def real(x: Any) -> Any:
        # A view of its own, since the operator may change its argument's shape in place.
        return x.contents().detach() if isinstance(x, Cell) else x

    result = operator(*map_aggregate(arguments, real), **map_aggregate(keywords, real))
    return result.zero_() if "empty" in operator.__name__ else result


def _conformed(y: Contents, example: torch.Tensor, symbols: Symbols) -> Contents:
    """Gives a result PyTorch's type and, as far as they are known, its sizes."""
    if not isinstance(y, Tensor):
        return y
    y = y if y.dtype == dtype_of(example) else F.astype(y, dtype_of(example))
    symbols.learn(example.shape, y.sizes)
    sizes = symbols.sizes(example.shape)
    require(not differ(y.sizes, sizes), f"as it would give the shape {y.sizes}, not {sizes}")
    knows_more = any(
        n is not own and (n is BATCH or is_fixed([n]) != is_fixed([own]))
        for n, own in zip(sizes, y.sizes)
    )
    return F.reshape(y, sizes) if knows_more else y


def _is_small(x: Any, depth: int = 8) -> bool:
    """Tells whether integers are sums of places and small numbers, and so far from overflowing."""
    if not isinstance(x, Tensor):
        return not isinstance(x, (int, np.ndarray)) or bool(np.all(np.abs(x) < SMALL))
    if not (depth and x.node and getattr(x.node.op, "name", "") in KEEPING_SMALL):
        return x.dtype == BOOL
    return all(_is_small(n, depth - 1) for n in leaves_of(x.node.op.given(x.node.inputs)))


def _range_checked(call: Call, rule: Rule, arguments: Sequence[Any], y: Any) -> Any:
    """We hold int64 as int32, so a value that needs more is an error when the graph runs."""
    if call.example.dtype != torch.int64 or not isinstance(y, Tensor):
        return y
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    if call.name in ("to", "_to_copy", "type_as") and tensors[0].dtype == FLOAT:
        return LayerToCall(Int64Check())(x=y, is_wild=is_beyond_int32(tensors[0]))
    if call.name not in OVERFLOWING or all(x.dtype != INT for x in tensors):
        return y
    if call.name in ("add", "sub", "rsub") and all(map(_is_small, arguments)):
        return y
    floats = [F.astype(x, FLOAT) if isinstance(x, Tensor) else x for x in arguments]
    return LayerToCall(Int64Check())(x=y, is_wild=has_wrapped(y, rule(call, *floats)))


def by_rule(
    node: fx.Node, arguments: Any, keywords: Any, symbols: Symbols
) -> tuple[list[Contents | Refused], list[Tensor]] | None:
    """Returns the results and the statistics that they update, or None if no rule applies."""
    if (rule := rule_for(node.target)) is None:
        return None
    examples = listed(node.meta["val"])
    read = {user.args[1] for user in node.users if user.target is getitem and user.users}
    sizes, is_read = symbols.sizes(examples[0].shape), [i in read for i in range(len(examples))]
    call = Call(functional_name(node.target), examples[0], sizes, is_read)
    given = seen_arguments(by_name(node.target, arguments, keywords))
    given = list(map_aggregate(given, lambda x: x.tensor() if isinstance(x, Cell) else x))
    if not (node.target.is_view or call.name in JOINING):
        tensors = [x for x in leaves_of(given) if isinstance(x, Tensor)]
        require(not any(0 in x.shape for x in tensors), "of an empty tensor")
    try:
        inspect.signature(rule).bind(call, *given)
    except TypeError:
        require(False, "with these arguments")
    if (results := rule(call, *given)) is NotImplemented:
        return None
    results = listed(_range_checked(call, rule, given, results))
    pairs = zip(results, examples, strict=True)
    return [_conformed(y, example, symbols) for y, example in pairs], call.statistics
