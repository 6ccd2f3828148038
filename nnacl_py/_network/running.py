"""Runs a network forward and backward, on plans that it keeps."""

import contextlib
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array, real_array
from .._base.backup import Backup
from .._base.layout_hints import check_batch_shape
from .._base.locking import ModelLock
from .._base.structure import Structure
from .._compiler.arena import Arena, Recorder
from .._compiler.gradients import gradients
from .._compiler.heads import FEWEST_CLASSES
from .._compiler.inlining import Label, first_site
from .._compiler.logits import logits_of
from .._compiler.passes import before_gradients
from .._compiler.plan import Execution, Plan, Section
from .._core import fill
from .._graph.node import placed
from .._graph.sizes import Size
from .._graph.tensor import FLOAT, INT, Tensor, Type
from .._operations.elementwise import ONE
from .._operations.loss import CrossEntropy
from .._operations.shaping import Fill, Store
from ..layers._base import state_of
from .network import Network, has_rows
from .ports import Free, Ports

# Larger batches are run in parts outside training, if rows do not depend on each other.
MOST_PREDICTION_FLOATS = 32 << 20
GAUGE_ROWS = 2
LIMIT_BYTES_PER_FLOAT = 8  # under a memory limit, which leaves half of it for scratch


class Runner:
    """Runs a network, and holds what all who run it share.

    ``structures`` say how the inputs and the outputs are nested. ``counter`` is the seed, the step
    and the first row's number, for random numbers. Whoever runs a plan or touches the weights
    holds ``lock``.
    """

    def __init__(
        self,
        network: Network,
        structures: tuple[Structure, Structure],
        counter: Array,
        lock: ModelLock | None = None,
    ) -> None:
        self.network, self.structures, self.counter = network, structures, counter
        self.ports = Ports(network.graph, *structures)
        self.lock = ModelLock() if lock is None else lock
        self.arena = Arena()
        self.backup = Backup([counter, *state_of(network.weighted)])  # what a forward pass changes
        self._splits = network.keeps_rows_apart() and all(map(has_rows, network.graph.outputs))
        self._gauge: tuple[Hashable, int] | None = None  # the latest question and its answer
        self._awaiting_backward: tuple[Plan, tuple[bool, ...], Free] | None = None
        self._gave_input_grad = False
        self._unanswered_forwards = 0  # training passes since the latest backward()
        self._lost_a_forward = False  # whether that backward() came after several

    def forget_forward(self) -> None:
        """Drops what a forward pass has saved.

        That precedes any run, as all plans share the memory.
        """
        self._awaiting_backward = None

    def plan(self, purpose: Hashable, free: Free, record: Recorder) -> Plan:
        self.forget_forward()
        return self.arena.plan(purpose, free, record)

    def operations(self, free: Sequence[Size], training: bool) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the inputs and the outputs."""
        xs = self.ports.placeholders(free)
        return xs, self.network.inlined(xs, first_site(training, self.counter))

    def backward_section(
        self, seeds: Sequence[tuple[Tensor, Tensor]], xs: Sequence[Tensor] = ()
    ) -> Section:
        """Stores the trained parameters' gradients, and gives those of ``xs``."""
        trained = list(self.network.parameters(frozen=False).values())
        found = gradients(seeds, [*trained, *xs])
        stores = [Store(parameter.grad)(x=grad) for parameter, grad in zip(trained, found)]
        return Section([dy for _, dy in seeds], found[len(trained) :], stores)

    def record_prediction(
        self, free: Sequence[Size], as_logits: Sequence[int] = (), precision: str = "float32"
    ) -> dict[str, Section]:
        xs, ys = self.operations(free, training=False)
        ys = [logits_of(y) if i in as_logits else y for i, y in enumerate(ys)]
        ys = before_gradients(ys, precision)
        return {"forward": Section(xs, ys, execution=Execution(precision))}

    def record_training(self, input_grad: bool, free: Sequence[Size]) -> dict[str, Section]:
        xs, ys = self.operations(free, training=True)
        ys = before_gradients(ys)
        sections = {"forward": Section(xs, ys)}
        floats = [x for x in xs if x.dtype == FLOAT]
        for name, wanted in [("backward", []), ("backward to input", floats)][: 1 + input_grad]:
            seeds = [(y, Tensor.of(y.type)) for y in ys if y.dtype == FLOAT]
            sections[name] = self.backward_section(seeds, wanted)
        return sections

    def parts(
        self, start: int, end: int, others: Free, memory_limit: int | None = None
    ) -> Iterable[tuple[int, int]]:
        """Cuts rows into even parts, since a few left over would get other kernels and bits."""
        count = 1
        if self._splits and end - start > GAUGE_ROWS:
            # Shapes that do not fit two rows may fit this batch, or else its own plan says why not.
            with contextlib.suppress(ValueError, IndexError):
                room = min(
                    MOST_PREDICTION_FLOATS, (memory_limit or math.inf) / LIMIT_BYTES_PER_FLOAT
                )
                rows = max(int(room * GAUGE_ROWS / self._gauged_floats((GAUGE_ROWS, *others))), 1)
                count = -((start - end) // rows)
        return itertools.pairwise(start + (end - start) * i // count for i in range(count + 1))

    def _gauged_floats(self, free: Free) -> int:
        purpose = self._prediction_purpose()
        if self._gauge is None or self._gauge[0] != (purpose, free):
            floats = self.arena.floats_needed(purpose, free, self.record_prediction)
            self._gauge = (purpose, free), floats
        return self._gauge[1]

    def _prediction_purpose(
        self, as_logits: tuple[int, ...] = (), precision: str = "float32"
    ) -> Hashable:
        return "predict", as_logits, precision, self.network.trainable_flags()

    def predict(
        self,
        xs: Sequence[Array],
        free: Free,
        first_row: int = 0,
        memory_limit: int | None = None,
        as_logits: tuple[int, ...] = (),
        precision: str = "float32",
    ) -> list[Array]:
        """Runs a batch outside training. The outputs in ``as_logits`` lose their last function."""
        pieces, purpose = [], self._prediction_purpose(as_logits, precision)
        record = functools.partial(self.record_prediction, as_logits=as_logits, precision=precision)
        for start, end in self.parts(0, free[0], free[1:], memory_limit):
            plan = self.plan(purpose, (end - start, *free[1:]), record)
            fill(plan.inputs["forward"], [x[start:end] for x in xs])
            self.counter[2] = first_row + start
            try:
                plan.run("forward")
            finally:
                self.counter[2] = 0
            pieces.append(self.ports.results(plan.outputs["forward"]))
        return [np.concatenate(parts) for parts in zip(*pieces)] if pieces[1:] else pieces[0]

    def _training_plan(self, free: Free, input_grad: bool) -> Plan:
        purpose = ("train", input_grad, self.network.trainable_flags())
        return self.plan(purpose, free, functools.partial(self.record_training, input_grad))

    def forward(self, xs: Sequence[Array], free: Free) -> list[Array]:
        """Runs a batch in training.

        An error leaves the running statistics and the counter as they were.
        """
        flags = self.network.trainable_flags()
        # Keeping what dx needs would cost a frozen backbone its activations' memory.
        input_grad = self._gave_input_grad or all(flags) or self.network.runs_python
        plan = self._training_plan(free, input_grad)
        fill(plan.inputs["forward"], xs)
        self.backup.take()
        self.counter[1] += 1
        try:
            plan.run("forward")
        except BaseException:
            self.backup.restore()
            raise
        self._awaiting_backward = plan, flags, free
        self._unanswered_forwards += 1
        return self.ports.results(plan.outputs["forward"])

    def backward(self, dy: Any, input_grad: bool) -> list[Array | None]:
        if self._awaiting_backward is None:
            raise RuntimeError("backward() must directly follow forward(training=True)")
        if self._lost_a_forward and not self._unanswered_forwards:
            raise RuntimeError(
                "backward() has already run for the latest forward(training=True), and the pass "
                "before that was overwritten. Call backward() after each forward(), and add up "
                "the gradients, or join the batches into one"
            )
        plan, flags, free = self._awaiting_backward
        if flags != self.network.trainable_flags():
            raise RuntimeError("trainable has changed since forward()")
        dys = self._checked_gradients(dy, plan.outputs["forward"])
        section = "backward to input" if input_grad else "backward"
        if section not in plan.inputs:
            plan = self._forward_again([x.copy() for x in plan.inputs["forward"]], free)
            self._awaiting_backward = plan, flags, free
        fill(plan.inputs[section], dys)
        plan.run(section)
        self._lost_a_forward, self._unanswered_forwards = self._unanswered_forwards > 1, 0
        dxs = iter(plan.outputs[section])
        inputs = self.network.graph.inputs if input_grad else []
        return [next(dxs).copy() if x.dtype == FLOAT else None for x in inputs]

    def _checked_gradients(self, dy: Any, ys: Sequence[Array]) -> list[Any]:
        """Among several, None is a gradient of zeros."""
        structure, dys = self.ports.outputs, list[Any]()
        for name, value, y in zip(structure.names("dy"), structure.flatten("dy", dy), ys):
            if y.dtype == FLOAT and value is None and structure.keys:
                dys.append(0)
            elif y.dtype == FLOAT:
                dys.append(real_array(name, value))
                check_batch_shape(name, dys[-1].shape, y.shape)
        return dys

    def _forward_again(self, xs: Sequence[Array], free: Free) -> Plan:
        """Repeats the latest forward pass, this time keeping what the inputs' gradients need."""
        self._gave_input_grad = True
        plan = self._training_plan(free, input_grad=True)
        fill(plan.inputs["forward"], xs)
        self.backup.take()  # the running statistics have counted this batch already
        try:
            plan.run("forward")
        finally:
            self.backup.restore()
        return plan

    def record_whole_pass(
        self, memory_limit: int | None, free: Sequence[Size]
    ) -> dict[str, Section]:
        """Records a step without its loss, to tell the memory that training takes."""
        xs, ys = self.operations(free, training=True)
        ends = before_gradients([_with_vocabulary_loss(y) for y in ys if y.dtype == FLOAT])
        stores = self.backward_section(
            [(y, Fill(y.type)() if y.ndim else ONE) for y in ends]
        ).stores
        return {"": Section(xs, (), stores, Execution(memory_limit=memory_limit))}


def _with_vocabulary_loss(y: Tensor) -> Tensor:
    """Adds a loss to a vocabulary's logits, which are never whole in a step."""
    if y.ndim < 2 or y.sizes[-1] < FEWEST_CLASSES:
        return y
    with placed(Label("(loss)")):
        return CrossEntropy(1.0, 0.0)(prediction=y, labels=Fill(Type(y.sizes[:-1], INT))())
