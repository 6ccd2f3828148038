"""Ways to drop activations after the forward pass, and compute them again for the backward pass.

The forward pass is cut into segments where little crosses. What crosses is kept, and so a segment
can be repeated by itself. A repeated step is the same call on the same values, so no bit changes.
"""

import bisect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._graph.node import Node
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor
from .._operations.normalization import Normalize, NormalizeAndActivate
from .._operations.shaping import Store
from .storage import Step

# Tensors this much smaller than the largest are kept, which often spares their inputs too.
SMALL_SHARE = 32
SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
PREFIXES = 10  # of each division into segments
# In FLOPs, what a float that goes through memory costs.
FLOAT_COST = 20
# Without a limit: the most that repeating may add to a step's cost, and how many times that share
# it must save of the memory.
MOST_FREE_COST = 0.013
LEAST_FREE_GAIN = 10
NORMS = (Normalize, NormalizeAndActivate)


class Choice(NamedTuple):
    cost: int
    live_floats: int  # roughly: results may yet take their operands' memory, or leave gaps
    dropped: frozenset[Tensor]


def _written(step: Step) -> list[Tensor]:
    if step.node is None:
        return []
    return (
        [step.node.result]
        if step.node.op.is_view
        else [t for t in step.tensors if t.node is step.node]
    )


def _read(step: Step) -> list[Tensor]:
    return [t for t in step.tensors if step.node is None or t.node is not step.node]


def _owners_of_views(steps: Sequence[Step]) -> dict[Tensor, Tensor]:
    """Maps each view to the tensor whose memory it is."""
    owners: dict[Tensor, Tensor] = {}
    for node, _, tensors in steps:
        if node is not None and node.op.is_view:
            owners[node.result] = owners.get(tensors[0], tensors[0])
    return owners


def _renamed(step: Step, node: Node | None, new: Mapping[Tensor, Tensor]) -> Step:
    """Repeats a step's very calls on other tensors: leaving an output out might change a sum."""
    calls = [
        call._replace(
            arguments={k: new[v] if isinstance(v, Tensor) else v for k, v in call.arguments.items()}
        )
        for call in step.calls
    ]
    return Step(node, calls, [new[tensor] for tensor in step.tensors])


def _is_repeatable(step: Step) -> bool:
    in_c = all(isinstance(call.action, str) for call in step.calls)
    return step.node is not None and in_c and step.node.op.is_repeatable


def _turn_of(steps: Sequence[Step]) -> int:
    """Returns where the backward pass starts."""
    scopes = (step.node and step.node.scope for step in steps)
    return next((i for i, s in enumerate(scopes) if getattr(s, "backward", False)), len(steps))


class Recomputer:
    """Weighs the ways to recompute a plan's activations.

    ``value`` gives a size's value for the batch at hand.
    """

    def __init__(self, steps: Sequence[Step], value: Callable[[Dim], int]) -> None:
        self._steps, self._value = steps, value
        self._turn = _turn_of(steps)
        owners = self._owners = _owners_of_views(steps)
        self._reads = [[owners.get(t, t) for t in _read(step)] for step in steps]
        self._writes = [[t for t in _written(step) if t not in owners] for step in steps]
        self._makers = {t: i for i, made in enumerate(self._writes) for t in made}
        self._floats = {t: value(volume(t.sizes)) for t in self._makers}
        for step, reads, writes in zip(steps, self._reads, self._writes):
            if step.node and isinstance(step.node.op, Store):  # those are not in the arena
                self._floats |= {t: 0 for t in (*reads, *writes) if t in self._floats}
        forward = [t for t, i in self._makers.items() if i < self._turn]
        self._saved = {t for reads in self._reads[self._turn :] for t in reads}.intersection(
            forward
        )
        smallest = max(map(self._floats.__getitem__, self._saved), default=0) // SMALL_SHARE
        self._droppable = [
            t
            for t in forward
            if self._floats[t] > smallest and _is_repeatable(steps[self._makers[t]])
        ]
        self._last_read = {t: i for i, reads in enumerate(self._reads[: self._turn]) for t in reads}
        later = [(t, i) for i in range(self._turn, len(steps)) for t in self._reads[i]]
        self._first_needed, self._last_needed = dict(reversed(later)), dict(later)
        self._costs = [self._cost(i) for i in range(self._turn)]

    def _cost(self, index: int) -> int:
        node, tensors = self._steps[index].node, (*self._reads[index], *self._writes[index])
        moved = sum(self._floats.get(tensor, 0) for tensor in tensors)
        return (self._value(node.op.flops(node)) if node else 0) + FLOAT_COST * moved

    def _cheap(self) -> set[Tensor]:
        """Returns the tensors that need no product, and nothing but what is kept anyway."""
        cheap = set[Tensor]()
        for tensor in filter(self._saved.__contains__, self._droppable):
            node = tensor.node
            inputs = [t for t in self._reads[self._makers[tensor]] if t in self._makers]
            if self._value(node.op.flops(node)) == 0 and self._saved.issuperset(inputs):
                cheap.add(tensor)
        return cheap

    def _cuts(self, count: int) -> list[int]:
        """Returns the steps at which segments end. They save about equal amounts."""
        changes, saved = [0] * (self._turn + 1), [0] * (self._turn + 1)
        for tensor in self._droppable:
            made = self._makers[tensor]
            saved[made + 1] += self._floats[tensor] * (tensor in self._saved)
            changes[made + 1] += self._floats[tensor]
            changes[self._last_read.get(tensor, made) + 1] -= self._floats[tensor]
        crossing, before = (list(itertools.accumulate(numbers)) for numbers in (changes, saved))
        share, cuts = before[-1] / count, dict[int, int]()
        for step in range(1, self._turn if share else 0):
            nearest = round(before[step] / share)
            rival = cuts.get(nearest, step)
            cuts[nearest] = min(
                rival, step, key=lambda i: (crossing[i], abs(before[i] - nearest * share))
            )
        return [step for nearest, step in cuts.items() if 0 < nearest < count]

    def _within_segments(self, cuts: Sequence[int]) -> set[Tensor]:
        segment = [bisect.bisect(cuts, i) for i in range(self._turn)]
        return {
            tensor
            for tensor in self._droppable
            if segment[made := self._makers[tensor]] < len(cuts)
            and segment[self._last_read.get(tensor, made)] == segment[made]
        }

    def _repetitions(self, dropped: Collection[Tensor]) -> dict[int, float]:
        """Returns when to repeat which steps: in order, just before the first that needs them."""
        times, needed = dict[int, float](), dict(self._first_needed)
        for index in reversed(range(self._turn)):
            if waiting := [needed[t] for t in self._writes[index] if t in dropped and t in needed]:
                before = min(waiting)
                times[index] = before - 1 + (index + 1) / (self._turn + 1)
                for tensor in self._reads[index]:
                    needed[tensor] = min(needed.get(tensor, before), before)
        return times

    def _choice(self, dropped: frozenset[Tensor]) -> Choice:
        times, last = self._repetitions(dropped), dict[Tensor, float](self._last_needed)
        for index, time in times.items():
            for tensor in self._reads[index]:
                last[tensor] = max(last.get(tensor, 0), time)
        lives: list[tuple[float, float, int]] = []
        for tensor, made in self._makers.items():
            end, floats = last.get(tensor, 0), self._floats[tensor]
            if tensor in dropped and made in times:
                lives.append((times[made], max(end, times[made]), floats))
                end = 0
            lives.append((made, max(end, self._last_read.get(tensor, made)), floats))
        starts, ends, sizes = np.reshape(lives, (-1, 3)).T
        order = np.argsort(np.concatenate([starts, ends]), kind="stable")
        live = np.concatenate([sizes, -sizes])[order].cumsum().max(initial=0)
        return Choice(sum(self._costs[index] for index in times), int(live), dropped)

    def choices(self) -> list[Choice]:
        """Lists the choices from the cheapest on. Each needs less memory than those before it."""
        cheap, sets = self._cheap(), dict[frozenset[Tensor], None]()
        for count in (1, *SEGMENT_COUNTS):
            cuts = self._cuts(count)
            for end in sorted({len(cuts) * (i + 1) // PREFIXES for i in range(PREFIXES)}):
                dropped = self._within_segments(cuts[:end])
                start = cuts[end - 1] if end else 0
                later = {t for t in cheap if self._makers[t] >= start}
                sets |= dict.fromkeys(map(frozenset, (dropped, dropped | later)))
        found: list[Choice] = []
        for choice in sorted(map(self._choice, sets), key=lambda choice: choice[:2]):
            if not found or choice.live_floats < found[-1].live_floats:
                found.append(choice)
        return found

    def nearly_free(self) -> frozenset[Tensor]:
        """Returns the outputs of the first few norms, where those save much memory for their cost.

        A norm's gradient keeps its input anyway. The first are the largest, and live the longest.
        """
        outputs = [t for t in self._droppable if isinstance(t.node.op, NORMS)]
        whole = sum(map(self._cost, range(len(self._steps))))
        best = plain = self._choice(frozenset())
        for last in (i for i, tensor in enumerate(outputs) if tensor in self._saved):
            choice = self._choice(frozenset(outputs[: last + 1]))
            if choice.cost > MOST_FREE_COST * whole:
                break
            saved = (best.live_floats - choice.live_floats) / plain.live_floats
            if saved > LEAST_FREE_GAIN * (choice.cost - best.cost) / whole:
                best = choice
        return best.dropped

    def steps(self, dropped: Collection[Tensor]) -> list[Step]:
        steps, copies = list(self._steps[: self._turn]), dict[Tensor, Tensor]()

        def current(tensor: Tensor) -> Tensor:
            if tensor not in copies and self._owners.get(tensor) in dropped:  # views cost nothing
                append(Step(tensor.node, [], [next(iter(tensor.node.inputs.values()))]), False)
            return copies.get(tensor, tensor)

        def append(step: Step, repeats: bool) -> None:
            renamed = {tensor: current(tensor) for tensor in _read(step)}
            if (node := step.node) is not None:
                node = node.changed(**{key: renamed.get(t, t) for key, t in node.inputs.items()})
                results = {step.node[name]: node[name] for name in node.types}  # type: ignore[index]
                copies.update({t: new for t, new in results.items() if t in dropped or not repeats})
                renamed |= results
            steps.append(_renamed(step, node, renamed))

        times = self._repetitions(dropped) | {i: i for i in range(self._turn, len(self._steps))}
        for index in sorted(times, key=times.__getitem__):
            append(self._steps[index], index < self._turn)
        return steps


def with_norms_repeated(steps: list[Step], value: Callable[[Dim], int]) -> list[Step]:
    """Saves the memory that costs next to no time, as every training step does."""
    ops = [step.node.op for step in steps if step.node]
    if not any(isinstance(op, NORMS) for op in ops) or _turn_of(steps) == len(steps):
        return steps
    recomputer = Recomputer(steps, value)
    return recomputer.steps(dropped) if (dropped := recomputer.nearly_free()) else steps
