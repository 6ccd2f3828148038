"""Compiles a plan for every batch up to some sizes, since a device has no compiler.

One compilation serves all sizes for which its assumptions hold, and one that fails rules out all
sizes that lead to the same error. So the largest sizes left are compiled until none is left.

No weights are packed, so that frozen ones can stay in the mapped file.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._compiler.formulas import set_formulas
from ..._compiler.plan import Plan, Section
from ..._graph.sizes import Dim, Function, Size, Sizes, Trace, is_fixed

MOST_COMBINATIONS = 1 << 23  # of the sizes that can vary by themselves
MOST_FREE_SIZES, MOST_COMPILATIONS = 32, 1024  # as in csrc/runtime/model.h
SURVEYED_AT_ONCE = 1 << 16
SCRATCH_SAMPLES = 256

SECTION = "all"
# Gives the section for these free sizes, and other sizes that the file needs.
Recorder = Callable[[Sequence[Size]], tuple[Section, list[Dim]]]
Ties = dict[int, Size]  # for a free size that must follow from others, how it does


class Variant(NamedTuple):
    plan: Plan  # with a layout for all the sizes that it serves
    noted_sizes: list[Dim]  # the recorder's
    capacities: dict[int, int]  # by a value's index, the most that the layout allows for
    trials: list[list[int]]  # free sizes to check it with; one of them needs the most scratch


class _Attempt(Trace):
    """Is one compilation, which may have ended in ``error`` because of its sizes."""

    def __init__(self, record: Recorder, free: Sequence[int]) -> None:
        super().__init__(free)
        self.error: Exception | None = None
        self.mismatch: Sizes = ()  # the latest two sizes that were compared and were not equal
        self.failed_in_arithmetic = False  # of which the assumptions say nothing
        try:
            self.section, self.noted_sizes = record(self.free)
        except (ValueError, IndexError) as error:
            self.error = error

    def derive(self, function: Function, operands: Sizes, assumed: bool = False) -> Size:
        compares = function in (operator.eq, operator.ne) and not any(
            is_fixed([n]) for n in operands
        )
        if compares and self.value(operands[0]) != self.value(operands[1]):
            self.mismatch = operands
        self.failed_in_arithmetic = True
        size = super().derive(function, operands, assumed)
        self.failed_in_arithmetic = False
        return size


def _followed(size: Dim, points: Array, ties: Ties) -> Any:
    """Returns a size's value at each point."""
    if not isinstance(size, Size):
        return size
    if size.function is None:
        is_tied = size.index in ties
        return _followed(ties[size.index], points, ties) if is_tied else points[:, size.index]
    operands = [_followed(operand, points, ties) for operand in size.operands]
    return np.frompyfunc(size.function, len(operands), 1)(*operands)


def _with_ties(points: Array, ties: Ties) -> Array:
    for index, size in ties.items():
        points[:, index] = _followed(size, points, ties)
    return points


def _depends_on(size: Dim, index: int, ties: Ties) -> bool:
    if not isinstance(size, Size):
        return False
    if size.function is None:
        return size.index == index or _depends_on(ties.get(size.index), index, ties)
    return any(_depends_on(operand, index, ties) for operand in size.operands)


def _mended(record: Recorder, point: Array, ties: Ties) -> Ties | None:
    """Returns the ties with which this point compiles, taking each new one from an error."""
    while (attempt := _Attempt(record, _with_ties(point, ties)[0].tolist())).error:
        pairs = [attempt.mismatch, attempt.mismatch[::-1]] if attempt.mismatch else []
        found = {
            axis.index: other
            for axis, other in pairs
            if axis.function is None and axis.index not in (0, *ties)
            if not _depends_on(other, axis.index, ties)
        }
        if not found:
            return None
        ties = ties | {max(found): found[max(found)]}
    return ties


def _found_ties(record: Recorder, largest: Sequence[int]) -> Ties:
    """Finds the axes that cannot change alone, such as the lengths of ids and of their mask."""
    ties: Ties = {}
    for index, size in enumerate(largest):
        for smaller in sorted({size - 1, size // 2} - {0}, reverse=True):
            if index == 0 or index in ties:
                break
            point = np.array([largest])
            point[0, index] = smaller
            mended = _mended(record, point, ties)
            if mended is not None and (_with_ties(np.array([largest]), mended) == largest).all():
                ties = mended
                break
    return ties


def _all_points(largest: Sequence[int], ties: Ties) -> Array:
    """Returns every row of free sizes, from those with the largest product on."""
    ranges = [1 if index in ties else size for index, size in enumerate(largest)]
    if math.prod(ranges) > MOST_COMBINATIONS:
        sizes = " × ".join(str(size) for size in ranges if size > 1)
        raise ValueError(
            f"the batch and the free axes can have {sizes} sizes, and a file serves at most "
            f"{MOST_COMBINATIONS:,}; export a smaller batch, or give an axis a fixed size"
        )
    points = np.indices(ranges, np.int32).reshape(len(ranges), -1).T + 1
    points = _with_ties(points[np.argsort(-points.prod(1), kind="stable")], ties)
    return points[((points >= 1) & (points <= largest)).all(1)] if ties else points


def _survey(frame: _core.Frame, points: Array, most: Array | None = None) -> tuple[Array, Array]:
    parts = np.split(points, range(SURVEYED_AT_ONCE, len(points), SURVEYED_AT_ONCE))
    serves, largest = zip(*(frame.survey(part, most) for part in parts))
    return np.concatenate(serves), np.max(largest, 0)


def _trials(plan: Plan, served: Array) -> list[list[int]]:
    """Scratch need not grow with the sizes, as the kernels choose algorithms by them."""
    count = min(len(served), SCRATCH_SAMPLES)
    samples = served[np.linspace(0, len(served) - 1, count).astype(int)].tolist()
    needs = {}
    for i, free in enumerate(samples):
        with contextlib.suppress(ValueError):  # the kernels refuse them, as they would in Python
            needs[i] = plan.scratch_bytes(np.asarray(plan.frame.worked_out(free)).tolist())
    return [samples[i] for i in sorted({min(needs), max(needs, key=needs.__getitem__)})]


def _variant(attempt: _Attempt, points: Array) -> tuple[Variant, Array]:
    """Compiles for the first point. Also returns which of the points the result serves."""
    plan = Plan({SECTION: attempt.section}, attempt, packs=False)
    plan.adopt(points[0].tolist())
    serves, largest = _survey(plan.frame, points)
    if not plan.lay_out(largest):  # past the memory limit, so it keeps to what the first needs
        own = np.asarray(plan.frame.worked_out(points[0].tolist()))
        most = np.full(len(own), np.inf)
        most[plan.size_indices] = own[plan.size_indices]
        serves, largest = _survey(plan.frame, points, most)
        plan.lay_out(largest)
    capacities = {index: int(largest[index]) for index in plan.size_indices}
    return Variant(plan, attempt.noted_sizes, capacities, _trials(plan, points[serves])), serves


def variants_up_to(record: Recorder, largest: Sequence[int]) -> list[Variant]:
    """Returns plans that between them serve all sizes up to these that the model can take."""
    if len(largest) > MOST_FREE_SIZES:
        raise ValueError(f"a file serves at most {MOST_FREE_SIZES} free sizes, not {len(largest)}")
    points, variants = _all_points(largest, _found_ties(record, largest)), list[Variant]()
    for _ in range(MOST_COMPILATIONS):
        attempt = _Attempt(record, free := points[0].tolist())
        if attempt.error is None:
            variant, settled = _variant(attempt, points)
            variants.append(variant)
        elif free == list(largest):
            raise attempt.error
        elif attempt.failed_in_arithmetic:
            settled = np.zeros(len(points), bool)
        else:
            set_formulas(frame := _core.Frame(), attempt)
            settled = _survey(frame, points)[0]
        if not len(points := points[1:][~settled[1:]]):
            return variants
    raise ValueError(
        f"the sizes up to this batch's need over {MOST_COMPILATIONS:,} programs; export a smaller "
        "batch, or give an axis a fixed size"
    )
