"""A loss of the user's own that is made of functions of tensors, and so needs no gradient code."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array, narrowed, real_array
from .._base.structure import LONE, Structure
from .._compiler.arena import Arena
from .._compiler.gradients import gradients
from .._compiler.inlining import first_site
from .._compiler.passes import before_gradients
from .._compiler.plan import Section
from .._core import fill
from .._graph.composite import blaming
from .._graph.graph import Graph
from .._graph.sizes import BATCH, Size, Sizes
from .._graph.tensor import BOOL, FLOAT, INT, Tensor, Type
from .._network.network import Network
from .._operations.elementwise import ONE
from .._operations.shaping import reshape
from ..functional import astype
from .losses import check_reduction

MOST_TRACES = 16


def structure_of_targets(y: Any) -> Structure:
    """Tells how the targets are nested. A list of numbers, or of lists of them, is one array."""
    is_list = isinstance(y, (list, tuple)) and len(y) > 0
    holds_arrays = is_list and all(part is None or _is_data(part) for part in y)
    return Structure.of(y) if holds_arrays or isinstance(y, Mapping) else LONE


def _is_data(part: Any) -> bool:
    return hasattr(part, "__len__") and not isinstance(part, (list, tuple, str))


def _target_array(name: str, value: Any) -> Array:
    array = real_array(name, value)
    return array if array.dtype.kind in "fb" else narrowed(name, array, INT)


def _dtype(array: Array) -> np.dtype[Any]:
    return {"f": FLOAT, "b": BOOL}.get(array.dtype.kind, INT)


def _fits(tensor: Tensor, shape: Sequence[Any]) -> bool:
    """Tells whether the sizes fit a shape. ``shape`` has None for free axes."""
    return len(shape) == tensor.ndim and all(a in (None, b) for a, b in zip(tensor.shape, shape))


def free_sizes(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> tuple[int, ...]:
    pairs = zip(tensors, arrays)
    return tuple(n for x, array in pairs for size, n in zip(x.shape, array.shape) if size is None)


def with_sizes(tensors: Sequence[Tensor], free: Iterable[Size]) -> list[Tensor]:
    sizes = iter(free)
    return [
        Tensor.of(Type(tuple(next(sizes) if n is None else n for n in x.shape), x.dtype))
        for x in tensors
    ]


class LossGraph(NamedTuple):
    """Holds a loss that is traced for some outputs and targets.

    Its inputs are the one and then the other.
    """

    network: Network
    outputs: Structure
    targets: Structure
    present: tuple[bool, ...]  # which targets are not None

    @property
    def target_inputs(self) -> list[Tensor]:
        inputs = self.network.graph.inputs
        return inputs[len(inputs) - sum(self.present) :]

    def takes(self, ys: Sequence[Tensor], targets: Sequence[Array], exactly: bool) -> bool:
        inputs = self.network.graph.inputs
        return (
            len(inputs) == len(ys) + len(targets)
            and all(_fits(x, y.shape) and x.dtype == y.dtype for x, y in zip(inputs, ys))
            and all(
                _fits(x, array.shape) and (x.dtype == _dtype(array) or not exactly)
                for x, array in zip(self.target_inputs, targets)
            )
        )

    def value(self, inputs: Sequence[Tensor], counter: Array, first_position: int) -> Tensor:
        """Layers in a loss run as they do outside training."""
        site = first_site(False, counter)._replace(position=first_position)
        with blaming(lambda: "in the GraphLoss"):
            return reshape(self.network.inlined(inputs, site)[0], ())


def _target_sizes(shape: Sequence[int], ys: Sequence[Tensor]) -> Sizes:
    """Decides which of a target's axes are free.

    Where the outputs have free axes, so has a target, but for sizes that match an output's.
    """
    varies = any(None in y.shape[1:] for y in ys)

    def is_fixed(axis: int) -> bool:
        alike = (y.shape[axis] for y in ys if y.ndim > axis)
        return shape[axis] > 0 and (not varies or shape[axis] in alike)

    return (BATCH, *[n if is_fixed(axis) else Size() for axis, n in enumerate(shape) if axis])


class GraphLoss:
    """Makes a loss from a function of tensors. Its gradient is derived, and it runs in C.

    Parameters
    ----------
    function : takes tensors in the structures of the model's outputs and of ``y``, and gives a
        scalar. It may mix rows. It runs once for each kind of targets, to make a graph.
    reduction : whether that scalar is a ``"mean"`` or a ``"sum"`` over the rows, which says how the
        losses of several batches add up.

    >>> GraphLoss(lambda outputs, targets: F.mean(F.abs(outputs - targets)))
    """

    def __init__(self, function: Callable[[Any, Any], Tensor], *, reduction: str = "mean") -> None:
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"function must be a function of (outputs, targets), not {function!r}")
        self._function: Callable[[Any, Any], Tensor] | None = function
        self._reduction = check_reduction(reduction)
        self.traced_graphs: list[LossGraph] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._arena, self._lock = Arena(), threading.RLock()

    @classmethod
    def from_graphs(cls, graphs: Sequence[LossGraph], reduction: str) -> "GraphLoss":
        loss = cls(min, reduction=reduction)
        loss._function, loss.traced_graphs = None, list(graphs)
        return loss

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_arena", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    @property
    def reduction(self) -> str:
        return self._reduction

    def __repr__(self) -> str:
        return f"GraphLoss({getattr(self._function, '__name__', 'from a file')})"

    def graph_for_batch(
        self, outputs: Structure, ys: Sequence[Tensor], y: Any, rows: int | None
    ) -> tuple[LossGraph, list[Array]]:
        """Returns the graph for these targets, and those that are not None."""
        structure = structure_of_targets(y)
        given = dict(zip(structure.names("y"), structure.flatten("y", y)))
        arrays = {name: _target_array(name, v) for name, v in given.items() if v is not None}
        for name, array in arrays.items():
            if array.ndim == 0 or rows not in (None, len(array)):
                raise ValueError(
                    f"{name} must have a row for each of x's, not the shape {array.shape}"
                )
        present, targets = tuple(name in arrays for name in given), list(arrays.values())
        for graph in self.traced_graphs:
            if graph[1:] == (outputs, structure, present) and graph.takes(
                ys, targets, exactly=self._function is not None
            ):
                break
        else:
            types = [Type(_target_sizes(array.shape, ys), _dtype(array)) for array in targets]
            graph = self.trace_graph(outputs, ys, structure, present, types)
        return graph, [
            array if x.dtype == FLOAT else narrowed(name, array, x.dtype)
            for (name, array), x in zip(arrays.items(), graph.target_inputs)
        ]

    def trace_graph(
        self,
        outputs: Structure,
        ys: Sequence[Tensor],
        structure: Structure,
        present: tuple[bool, ...],
        types: Sequence[Type],
    ) -> LossGraph:
        targets = [Tensor.of(kind) for kind in types]
        if self._function is None:
            saved = self.traced_graphs[0]
            raise ValueError(
                f"this loss was saved for y as {saved.targets} like {saved.target_inputs}, "
                f"not as {structure} like {targets}"
            )
        predictions, remaining = [Tensor.of(y.type) for y in ys], iter(targets)
        given = structure.build([next(remaining) if is_there else None for is_there in present])
        with blaming(lambda: repr(self)):
            value = self._function(outputs.build(predictions), given)
            if not isinstance(value, Tensor):
                raise TypeError(f"the function must return a tensor, not {type(value).__name__}")
            if set(value.shape) - {1}:
                raise ValueError(f"the function must return a scalar, not the shape {value.shape}")
            value = value if value.dtype == FLOAT else astype(value, FLOAT)
            network = Network(Graph([value], [*predictions, *targets]), 0)
        graph = LossGraph(network, outputs, structure, present)
        self.traced_graphs = [graph, *self.traced_graphs[: MOST_TRACES - 1]]
        return graph

    def __call__(self, prediction: Any, target: Any) -> tuple[float, Any]:
        """Returns the loss, and its gradient in the structure of ``prediction``."""
        outputs = structure_of_targets(prediction)
        parts = zip(outputs.names("prediction"), outputs.flatten("prediction", prediction))
        arrays = [_target_array(name, part) for name, part in parts]
        ys = [Tensor.of(Type((BATCH, *a.shape[1:])[: a.ndim], _dtype(a))) for a in arrays]
        with self._lock:
            graph, targets = self.graph_for_batch(outputs, ys, target, None)
            value, dys = self.run_graph(graph, [*arrays, *targets], len(arrays))
        return value, outputs.build(dys)

    def run_graph(
        self, graph: LossGraph, arrays: Sequence[Array], wanted: int
    ) -> tuple[float, list[Any]]:
        """Returns the loss, and the gradients of the first ``wanted`` arrays."""
        free = free_sizes(graph.network.graph.inputs, arrays)
        with self._lock:
            plan = self._arena.plan(
                (graph, wanted), free, functools.partial(_record, graph, wanted)
            )
            fill(plan.inputs[""], arrays)
            plan.run("")
            value, *found = plan.outputs[""]
            inputs = graph.network.graph.inputs[:wanted]
            return float(value), [
                dy.copy() if x.dtype == FLOAT else None for x, dy in zip(inputs, found)
            ]


def _record(graph: LossGraph, wanted: int, free: Sequence[Size]) -> dict[str, Section]:
    inputs = with_sizes(graph.network.graph.inputs, free)
    (value,) = before_gradients([graph.value(inputs, np.zeros(3, np.int64), 1)])
    return {"": Section(inputs, [value, *gradients([(value, ONE)], inputs[:wanted])])}
