"""Turns a trace's arithmetic on sizes into the formulas that csrc/runtime/sizes.c works out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._base.arrays import Array
from .._graph.sizes import Count, Function, Question, Trace

_KINDS = {name: number for number, name in enumerate(_core.FORMULAS)}


def _kind(function: Function) -> str:
    if isinstance(function, (Count, Question)):
        return "count" if isinstance(function, Count) else "question"
    if function is _core.window_count:
        return "windows"
    name = getattr(function, "__name__", "")  # as of `operator.add`, `math.pow` and `min`
    return name if name in _KINDS else "host"


def _in_python(function: Function, operands: Sequence[int], values: Array) -> Any:
    return function(*[int(values[i]) for i in operands])


def set_formulas(frame: _core.Frame, trace: Trace) -> None:
    """Gives the frame all that the trace has recorded."""
    formulas: list[tuple[Any, ...]] = []
    functions: dict[int, Callable[[Array], Any]] = {}
    for index, value in enumerate(trace.values[trace.free_count :], trace.free_count):
        if index not in trace.steps:
            formulas.append((_KINDS["constant"], 0, [], float(value)))
            continue
        function, operands, assumed = trace.steps[index]
        if (kind := _kind(function)) == "host":  # the output size of a layer in NumPy
            functions[index], operands = functools.partial(_in_python, function, operands), ()
        formula = (_KINDS[kind], 1 + bool(value) if assumed else 0, [*operands])
        asked = [function.operation] if isinstance(function, Question) else []
        formulas.append((*formula, *map(_core.operation_number, asked)))
    frame.set_formulas(_core.encoded(*formulas), trace.free_count, len(trace.values), functions)
