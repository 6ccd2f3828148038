"""Finds the cheapest steps whose memory stays within a limit."""

import bisect
import functools
from collections.abc import Sequence

from .._graph.sizes import Trace
from .memory import Placement
from .recomputing import Recomputer
from .storage import Step

FLOAT_BYTES = 4


def within_limit(steps: Sequence[Step], trace: Trace, limit: int, scratch: int) -> list[Step]:
    """Chooses the steps that recompute the least and fit the limit.

    ``limit`` and ``scratch`` are bytes. The error names a limit that would do.
    """
    recomputer = Recomputer(steps, trace.value)
    choices = recomputer.choices()

    @functools.cache
    def needed(index: int) -> int:
        placement = Placement(recomputer.steps(choices[index].dropped), (), trace)
        placement.fit(trace.values, tightly=True)
        return placement.layout.size * FLOAT_BYTES + scratch

    indices = range(len(choices))
    index = bisect.bisect(indices, False, key=lambda i: needed(i) <= limit)
    if index == len(choices):  # the order is only that of estimates
        index = min(indices, key=needed)
    if needed(index) > limit:
        raise ValueError(
            f"memory_limit is too small for this batch, which needs at least {needed(index)} bytes"
        )
    return recomputer.steps(choices[index].dropped)
