"""One loss on some of a model's outputs: a kernel, a graph, or a call into Python."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array, check_shape, float_array, real_array
from .._base.checks import Shape
from .._base.structure import LONE, Structure
from .._compiler.arena import evaluated
from .._compiler.logits import ending_of, logits_of
from .._graph.node import Call, Gradients, Node, Op
from .._graph.sizes import Size
from .._graph.tensor import FLOAT, INT, Stored, Tensor, Type
from .._model.model import Model, network_of, runner_of
from .._network.ports import Free
from .._operations.elementwise import multiply
from .._operations.shaping import numbered
from .graph_loss import GraphLoss, free_sizes, structure_of_targets, with_sizes
from .losses import BinaryCrossEntropy, SoftmaxCrossEntropy, _Loss, kernel_of

LossFunction = Callable[[Any, Any], tuple[float, Any]]


class Target(NamedTuple):
    """Holds one term's part of a batch."""

    variant: Hashable  # what the plan depends on
    arrays: Sequence[Array]  # for the plan's inputs
    free: Free = ()
    given: Any = None  # for a loss in Python
    weight: float | None = None  # among batches, if not the number of rows
    rule: _core.TargetRule | None = None  # of a built-in loss's first array


class Term:
    """Applies a loss to the outputs in ``chosen``, which have this structure."""

    skips_ending = False  # whether the loss gets the logits behind a final softmax or sigmoid

    def __init__(self, model: Model, loss: Any, chosen: slice, structure: Structure) -> None:
        self.loss, self.chosen, self.structure = loss, chosen, structure
        self.tensors = network_of(model).graph.outputs[chosen]
        if isinstance(loss, _Loss):
            # A batch weighs its terms in this unit: they are the rows, if their shape is fixed.
            self.terms_per_row = loss.terms_per_row(self.tensors[0].shape)

    def checked(self, y: Any, shapes: Sequence[Shape], rows: int, first_row: int) -> Target:
        raise NotImplementedError

    def record(
        self, ys: Sequence[Tensor], target: Target, free: Iterator[Size], model: Model
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Returns the value, and the inputs that the target's arrays fill."""
        raise NotImplementedError

    def value(self, ys: Sequence[Array], target: Target) -> float:
        return float(self.loss(self.structure.build(ys), target.given)[0])


class KernelTerm(Term):
    """Runs a built-in loss in C."""

    def __init__(self, model: Model, loss: Any, chosen: slice, structure: Structure) -> None:
        super().__init__(model, loss, chosen, structure)
        takes_logits = isinstance(loss, (SoftmaxCrossEntropy, BinaryCrossEntropy))
        ending = ending_of(self.tensors[0]) if takes_logits else None
        self.skips_ending = ending is not None
        # Refused at the first batch, so that a checkpoint of such a model still opens.
        self._lacks_logits = (
            ending is not None
            and "softmax" in ending.function
            and isinstance(loss, BinaryCrossEntropy)
            and (ending.is_cut or self.tensors[0].shape[1:][-1:] in ((), (1,)))
        )

    def checked(self, y: Any, shapes: Sequence[Shape], rows: int, first_row: int) -> Target:
        if self._lacks_logits:
            raise ValueError(
                "the model gives a part of a softmax, or a softmax of one class, which has no "
                "logit of its own; for BinaryCrossEntropy, end it in Dense(1) or in a sigmoid"
            )
        return self.target_of(self.loss.checked_target(y, shapes[0], first_row), shapes[0][-1])

    def target_of(self, array: Array, classes: int) -> Target:
        rule = self.loss.target_rule(array, classes)
        terms = rule.terms(array)
        arrays = self.loss.kernel_arrays(array, terms)
        return Target(array.dtype == INT, arrays, (), array, terms / self.terms_per_row, rule)

    def record(
        self, ys: Sequence[Tensor], target: Target, free: Iterator[Size], model: Model
    ) -> tuple[Tensor, Sequence[Tensor]]:
        kind = Type(ys[0].sizes[:-1], INT) if target.variant else ys[0].type
        placeholders = [*map(Tensor.of, [kind, *[Type(())] * len(target.arrays[1:])])]
        prediction = logits_of(ys[0]) if self.skips_ending else ys[0]
        return self.loss.kernel_value(prediction, *placeholders), placeholders

    def value(self, ys: Sequence[Array], target: Target) -> float:
        arrays = [float_array("prediction", ys[0]), *target.arrays]
        return float(evaluated([self.loss.kernel_value(*map(Stored, arrays))])[0])


class GraphTerm(Term):
    def checked(self, y: Any, shapes: Sequence[Shape], rows: int, first_row: int) -> Target:
        graph, arrays = self.loss.graph_for_batch(self.structure, self.tensors, y, rows)
        return Target(graph, arrays, free_sizes(graph.target_inputs, arrays), graph)

    def record(
        self, ys: Sequence[Tensor], target: Target, free: Iterator[Size], model: Model
    ) -> tuple[Tensor, Sequence[Tensor]]:
        inputs = with_sizes(target.given.target_inputs, free)
        position = (1 + self.chosen.start) << 32  # apart from the model's, for random numbers
        return target.given.value([*ys, *inputs], runner_of(model).counter, position), inputs

    def value(self, ys: Sequence[Array], target: Target) -> float:
        return self.loss.run_graph(target.given, [*ys, *target.arrays], 0)[0]


class _LossCall(Op):
    """Calls a loss in Python, which waits with its target in a list for one step.

    The model keeps its plans, so one that held the loss might make a reference cycle.
    """

    waiting: list[tuple[LossFunction, Any]]
    structure: Structure
    dtypes: list[Any]

    def types(self, node: Node) -> dict[str, Type]:
        floats = {f"d{name}": y.type for name, y in node.inputs.items() if y.dtype == FLOAT}
        return {"value": Type(())} | floats

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {name: multiply(node[f"d{name}"], dy) for name in wanted}

    def calls(self, node: Node) -> list[Call]:
        return [Call(self._call, node.inputs | node.outputs)]

    def _call(self, **arrays: Array) -> None:
        (loss, target), structure = self.waiting.pop(), self.structure
        ys = [np.array(arrays[f"y{i}"], dtype) for i, dtype in enumerate(self.dtypes)]
        arrays["value"][...], dy = loss(structure.build(ys), target)
        name = "the loss's gradient"
        for i, (part, value) in enumerate(zip(structure.names(name), structure.flatten(name, dy))):
            if f"dy{i}" in arrays:
                gradient = np.zeros(ys[i].shape) if value is None and structure.keys else value
                check_shape(part, gradient := real_array(part, gradient), ys[i].shape)
                arrays[f"dy{i}"][...] = gradient


class PythonTerm(Term):
    def __init__(self, model: Model, loss: Any, chosen: slice, structure: Structure) -> None:
        super().__init__(model, loss, chosen, structure)
        self._op = _LossCall([], structure, [y.dtype for y in self.tensors])

    def checked(self, y: Any, shapes: Sequence[Shape], rows: int, first_row: int) -> Target:
        if isinstance(self.loss, _Loss):
            array = self.loss.checked_target(y, shapes[0], first_row)
            weight = self.loss.target_rule(array, shapes[0][-1]).terms(array) / self.terms_per_row
            return Target(None, (), (), self.loss.target_as_given(array), weight)
        is_array = y is not None and self.structure_of(y) == LONE
        return Target(None, (), (), real_array("y", y) if is_array else y)

    def structure_of(self, y: Any) -> Structure:
        """For one output, a list is an array's rows."""
        return structure_of_targets(y) if self.structure.keys or isinstance(y, Mapping) else LONE

    def record(
        self, ys: Sequence[Tensor], target: Target, free: Iterator[Size], model: Model
    ) -> tuple[Tensor, Sequence[Tensor]]:
        return self._op(**numbered(ys, "y")), []

    def prepare(self, target: Target) -> None:
        """Hands the loss its target, just before a step."""
        self._op.waiting[:] = [(self.loss, target.given)]


def outputs_as_logits(terms: Sequence[Term]) -> tuple[int, ...]:
    """Lists the outputs that must be scored without their final softmax or sigmoid."""
    return tuple(term.chosen.start for term in terms if term.skips_ending)


def term_of(model: Model, name: str, loss: Any, chosen: slice, structure: Structure) -> Term:
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"{name} must be a loss object or a function, not {loss!r}")
    is_graph = isinstance(loss, GraphLoss) and type(loss).__call__ is GraphLoss.__call__
    kind = KernelTerm if kernel_of(loss) else GraphTerm if is_graph else PythonTerm
    term = kind(model, loss, chosen, structure)
    if isinstance(loss, _Loss) and term.tensors[0].dtype != FLOAT:
        raise TypeError(f"{name} takes floats, but its output is {term.tensors[0]!r}")
    return term
