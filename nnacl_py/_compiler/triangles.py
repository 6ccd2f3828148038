"""Proves that a mask has one value up to its diagonal and another above, whatever its sizes.

Programs make a causal mask by cutting a stored triangle, or by comparing positions. This follows
both, through arithmetic, over the last two axes. Whatever has no rule here is unknown.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._graph.node import Node
from .._graph.sizes import Sizes, differ, is_fixed
from .._graph.tensor import Constant, Tensor
from .._operations.elementwise import Binary, Compare, Convert, Select
from .._operations.shaping import Fill, Reinterpret, Reshape, Slice, is_same_shape
from .._operations.summing import Broadcast

DEEPEST = 12  # nodes that are followed
FORMULAS: dict[str, Callable[[Any, Any], Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"maximum": np.maximum, "minimum": np.minimum, "equal": operator.eq},
    **{"not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
}


class Halves(NamedTuple):
    lower: Any  # where the column is at most the row
    upper: Any


class Plane(NamedTuple):
    """Holds the integers ``down * row + across * column + start``."""

    down: int
    across: int
    start: int


Form = Halves | Plane | None


def _last_two(sizes: Sizes) -> Sizes:
    return (1, 1, *sizes)[-2:]


def _line(sizes: Sizes, start: int) -> Form:
    """Gives the form of rising integers, if they lie along one of the last two axes."""
    long = [axis - len(sizes) for axis, n in enumerate(sizes) if not is_same_shape((n,), (1,))]
    return Plane(int(long == [-2]), int(long == [-1]), start) if long in ([-2], [-1]) else None


def _of_array(array: Array) -> Form:
    if not array.size:
        return None
    first = array.flat[0]
    if array.dtype.kind == "i" and (line := _line(array.shape, int(first))):
        return line if (np.diff(array.reshape(-1)) == 1).all() else None
    rows, columns = _last_two(array.shape)
    halves = Halves(first, array.flat[columns - 1])
    return halves if (array == np.where(np.tri(rows, columns, dtype=bool), *halves)).all() else None


def _as_plane(form: Form) -> Plane | None:
    if isinstance(form, Halves):
        is_number = form.lower == form.upper and isinstance(form.lower, np.integer)
        return Plane(0, 0, int(form.lower)) if is_number else None
    return form


def _combined(kind: str, a: Form, b: Form) -> Form:
    if isinstance(a, Halves) and isinstance(b, Halves) and kind in FORMULAS:
        with np.errstate(all="ignore"):
            return Halves(*map(FORMULAS[kind], a, b))
    if (first := _as_plane(a)) is None or (second := _as_plane(b)) is None:
        return None
    if kind in ("add", "subtract"):
        return Plane(*map(FORMULAS[kind], first, second))
    down, across, start = map(operator.sub, first, second)
    if kind not in ("less", "less_equal") or down != -across:
        return None
    # The outcome changes at most once along a row, so a change just after the diagonal is the one.
    halves = Halves(*(np.bool_(FORMULAS[kind](start + step, 0)) for step in (0, across)))
    return halves if halves.lower != halves.upper else None


def _varies(form: Form) -> tuple[bool, bool]:
    """Tells whether the values differ between rows, and between columns."""
    if isinstance(form, Plane):
        return form.down != 0, form.across != 0
    return (form is not None and bool(form.lower != form.upper),) * 2


def _moved(node: Node, form: Form) -> Form:
    old, new = node["x"].sizes, node.result.sizes
    if not any(varies := _varies(form)):
        return form
    if isinstance(node.op, Slice):
        cuts = list(node.op.ranges[::-1][:2])
        keeps = [is_same_shape((cut.start, cut.step), (0, 1)) for cut in cuts]
        return form if all(k or not v for k, v in zip(keeps, varies[::-1])) else None
    if isinstance(form, Plane) and form == _line(old, form.start):
        return _line(new, form.start)
    return None if differ(_last_two(old), _last_two(new)) else form


def form_of(x: Tensor, sizes: Sizes, depth: int = DEEPEST) -> Form:
    """Gives what is known of x, once it is broadcast to these sizes."""
    form = _of_array(x.array) if isinstance(x, Constant) else _of_node(x.node, depth)
    pairs = zip(_varies(form), _last_two(x.sizes), _last_two(sizes))
    return None if any(varies and own != whole for varies, own, whole in pairs) else form


def _of_node(node: Node | None, depth: int) -> Form:
    if node is None or depth == 0:
        return None
    op, (sizes, dtype) = node.op, node.result.type
    if isinstance(op, Fill) and is_fixed((op.start, op.step)):
        if op.step == 0:
            return Halves(*[dtype.type(op.start)] * 2)
        return _line(sizes, op.start) if op.step == 1 and dtype.kind == "i" else None
    if isinstance(op, (Reshape, Slice)):
        return _moved(node, form_of(node["x"], node["x"].sizes, depth - 1))
    if not isinstance(op, (Binary, Broadcast, Compare, Convert, Reinterpret, Select)):
        return None
    forms: dict[str, Any] = {}
    for name, operand in node.inputs.items():
        if (form := form_of(operand, sizes, depth - 1)) is None:
            return None
        forms[name] = form
    if isinstance(op, (Binary, Compare)):
        return _combined(op.kind, forms["a"], forms["b"])
    if not all(isinstance(form, Halves) for form in forms.values()):
        return forms.get("x")  # positions stay the same numbers in any type
    if isinstance(op, Select):
        return Halves(
            *(a if c else b for c, a, b in zip(forms["condition"], forms["a"], forms["b"]))
        )
    with np.errstate(all="ignore"):
        return Halves(*np.array(forms["x"]).astype(dtype))
