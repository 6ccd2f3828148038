"""Imports a stretch, and compiles its plans for the sizes that come."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.arena import MOST_VARIANTS
from ..._compiler.gradients import gradients
from ..._compiler.inlining import Label, first_site, inlined
from ..._compiler.lent_plan import Fitting, LentPlan
from ..._compiler.passes import before_gradients
from ..._graph.graph import Graph
from ..._graph.node import placed
from ..._graph.sizes import Substitution, Trace
from ..._graph.tensor import Tensor, Type
from ..._lowering.transposes import with_transposes_held_back
from ..._operations.lending import Lent, deliver
from ..._operations.shaping import permute
from ..cells import Cell
from ..importing import REFUSING, imported
from ..symbols import Symbols
from ..tensors import DTYPES
from .layouts import Declined, Layout
from .tracing import Traced

LABEL = "torch.compile"
MOST_FITTINGS = 64


class Variant(NamedTuple):
    plan: LentPlan
    shapes: list[list[int]]  # of the tensors in the slots, as places among a fitting's values
    is_random: bool


class Fitted(NamedTuple):
    """Holds all that a stretch needs to run on a batch of certain sizes."""

    plan: LentPlan
    fitting: Fitting
    shapes: list[tuple[int, ...]]
    is_random: bool


def _is_random(op: Any) -> bool:
    return hasattr(op, "site") and getattr(op, "dropout", 1) != 0 and getattr(op, "rate", 1) != 0


def _lent(kind: Type, layout: Layout, slot: int) -> tuple[Lent, Tensor]:
    """Returns a slot's tensor as it lies, and with PyTorch's axes."""
    order = layout.order or range(len(kind.sizes))
    lent = Lent(Type(tuple(kind.sizes[axis] for axis in order), kind.dtype), slot)
    return lent, permute(lent, np.argsort(order).tolist())


def _stored(x: Tensor, layout: Layout, slot: int) -> Tensor:
    return deliver(permute(x, layout.order or range(x.ndim)), slot)


class Planner:
    """Numbers the slots: the inputs, the results, and then the gradient of each of those.

    The results are the stretch's outputs, and then the new values of the inputs that it writes.
    """

    def __init__(self, trace: Traced) -> None:
        symbols, symbol_count = Symbols(), len(trace.symbols)
        # A stand-in for an input, which has each symbol as an axis.
        self._symbols = Tensor.of(Type(symbols.invented(trace.symbols)))
        xs = [Tensor.of(Type(symbols.sizes(x.shape), DTYPES[x.dtype])) for x in trace.inputs]
        found, inputs = imported(trace.module, [*self._symbols.sizes, *xs]), [self._symbols, *xs]
        self.written = [index - symbol_count for index in found.written]
        self.statistics = [index - symbol_count for index in found.statistics]
        results = [*trace.outputs, *(trace.inputs[index] for index in self.written)]
        self.layouts = [Layout.of(x) for x in (*trace.inputs, *results)]
        self.results = range(len(trace.inputs), len(self.layouts))
        self.reach = {slot: trace.reached_from(y) for slot, y in zip(self.results, results)}
        # A write under no_grad, or through a detached view, leaves autograd's graph as it was.
        self.rewired = {i for i in self.written if trace.inputs[i].grad_fn is not trace.makers[i]}
        self.counter = np.zeros(3, np.int64)  # the seed comes first
        values = [Cell(value).tensor() for value in found.written.values()]
        needed = set(Graph([*found.outputs, *values], inputs).nodes)
        effects = [y for y in found.effects if y.node not in needed]  # as outputs, none would fuse
        graph = Graph([*found.outputs, *values, *effects], inputs)
        views = with_transposes_held_back(graph, {})
        self._graph = Graph([view.arranged() for view in views], inputs)
        self._variants: list[Variant] = []
        self._fitted: dict[tuple[int, ...], Fitted | str] = {}

    def gradient_slot(self, slot: int) -> int:
        return slot + len(self.layouts)

    def _compiled(self, free: Sequence[int]) -> Variant:
        trace, sizes = Trace(free), Substitution()
        sizes.learn(self._symbols.sizes, tuple(trace.free))
        kinds = [Type(tuple(map(sizes, x.sizes)), x.dtype) for x in self._graph.inputs]
        inputs = [_lent(kind, self.layouts[slot], slot) for slot, kind in enumerate(kinds[1:])]
        xs = [Tensor.of(kinds[0]), *(x for _, x in inputs)]
        labels = [LABEL] * len(self._graph.nodes)
        ys = before_gradients(inlined(self._graph, xs, labels, first_site(True, self.counter)))
        results, effects = dict(zip(self.results, ys)), ys[len(self.results) :]
        forward = [_stored(y, self.layouts[slot], slot) for slot, y in results.items()]
        seeds = {
            slot: _lent(y.type, self.layouts[slot], self.gradient_slot(slot))
            for slot, y in results.items()
            if self.reach[slot]
        }
        sources = sorted(frozenset[int]().union(*self.reach.values()))
        found = gradients(
            [(results[slot], dy) for slot, (_, dy) in seeds.items()],
            [inputs[slot][0] for slot in sources],
        )
        backward = [deliver(dx, self.gradient_slot(slot)) for slot, dx in zip(sources, found)]
        shapes = [[*map(trace.index, x.sizes)] for x in (*xs[1:], *results.values())]
        is_random = any(_is_random(node.op) for node in Graph(ys).nodes)
        plan = LentPlan([*forward, *effects], backward, [dy for dy, _ in seeds.values()], trace)
        return Variant(plan, shapes, is_random)

    def _fit(self, free: tuple[int, ...]) -> Fitted:
        for variant in self._variants:
            if fitting := variant.plan.fitted(free):
                break
        else:
            with placed(Label(LABEL)):
                variant = self._compiled(free)
            self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
            fitting = variant.plan.fitted(free)
        assert fitting is not None
        values = fitting.values.tolist()
        shapes = [tuple(int(values[i]) for i in shape) for shape in variant.shapes]
        return Fitted(variant.plan, fitting, shapes, variant.is_random)

    def fitted(self, free: tuple[int, ...]) -> Fitted:
        """Raises `Declined` for sizes that we cannot run."""
        if free not in self._fitted:
            if len(self._fitted) >= MOST_FITTINGS:
                del self._fitted[next(iter(self._fitted))]
            try:
                self._fitted[free] = self._fit(free)
            except REFUSING as error:
                self._fitted[free] = str(error)
        if isinstance(found := self._fitted[free], str):
            raise Declined(found)
        return found
