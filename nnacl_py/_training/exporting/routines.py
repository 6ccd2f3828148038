"""What a device can do with a model: predict, evaluate and step, each with its ports."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._base.structure import Structure
from ..._compiler.plan import Execution, Section
from ..._graph.sizes import Dim, Size
from ..._graph.tensor import BOOL
from ..._model.model import Model, network_of, ports_of, runner_of
from ..._operations.shaping import Store
from ..objective import Batch, Objective
from ..terms import Target
from .variants import Variant, variants_up_to

_NUMBERS, _BOOLEANS = _core.TargetRule("numbers"), _core.TargetRule("labels", 2)


class Port(NamedTuple):
    """Is an array that a device gives or gets."""

    name: str
    dtype: np.dtype[Any]
    shape: Sequence[int]  # the largest
    free_sizes: Sequence[int | None]  # for each axis, the number of the free size that it sets
    rule: _core.TargetRule = _NUMBERS
    has_divisor: bool = False  # whether the plan takes the divisor of its mean after it


class Routine(NamedTuple):
    variants: list[Variant]  # each has noted the number of classes of each port that is fed
    fed: list[Port]


def _names(structure: Structure, name: str) -> list[str]:
    return list(structure.keys or ()) if structure.is_dict else structure.names(name)


def _plain_port(name: str, tensor: Any, shape: Sequence[int], numbers: Iterator[int]) -> Port:
    """The rows are free size 0, and each other free axis takes the next number."""
    free_sizes = [0, *(next(numbers) if size is None else None for size in tensor.shape[1:])]
    rule = _BOOLEANS if tensor.dtype == BOOL else _NUMBERS
    return Port(name, tensor.dtype, shape, free_sizes, rule)


class Routines:
    """Compiles for all batches up to the size of this one."""

    def __init__(self, model: Model, objective: Objective, batch: Batch, weighs: bool) -> None:
        self._model, self._objective, self._batch, self._weighs = model, objective, batch, weighs
        ports, graph, numbers = ports_of(model), network_of(model).graph, itertools.count(1)
        self.inputs = [
            _plain_port(name, x, array.shape, numbers)
            for name, x, array in zip(_names(ports.inputs, "x"), graph.inputs, batch.xs)
        ]
        names, shapes = _names(ports.outputs, "output"), ports.output_shapes(batch.free)
        self.outputs = [
            Port(name, y.dtype, shape, [None] * y.ndim)
            for name, y, shape in zip(names, graph.outputs, shapes)
        ]
        self.targets: list[Port] = []
        self._judged: list[int | None] = []  # for a built-in loss's target, its output's number
        for term, target in zip(objective.terms, batch.targets):
            name = _names(ports.outputs, "y")[term.chosen.start] if objective.by_output else "y"
            own = self._target_ports(name, target, numbers)
            self.targets += own
            self._judged += [term.chosen.start if target.rule else None] * len(own)

    def _target_ports(self, name: str, target: Target, numbers: Iterator[int]) -> list[Port]:
        if target.rule:
            array, *divisor = target.arrays
            return [
                Port(
                    name, array.dtype, array.shape, [None] * array.ndim, target.rule, bool(divisor)
                )
            ]
        graph = target.given  # of a GraphLoss
        names = (
            graph.targets.names(name) if self._objective.by_output else _names(graph.targets, name)
        )
        present = itertools.compress(names, graph.present)
        return [
            _plain_port(name, x, array.shape, numbers)
            for name, x, array in zip(present, graph.target_inputs, target.arrays)
        ]

    def compiled(self) -> list[Routine]:
        """Returns them in the order of the C library's purposes."""
        largest: dict[int | None, int] = {}
        for port in (*self.inputs, *self.targets):
            largest |= zip(port.free_sizes, port.shape)
        sizes = [size for number, size in largest.items() if number is not None]
        return [
            Routine(variants_up_to(self._prediction, self._batch.free), self.inputs),
            *(
                Routine(
                    variants_up_to(functools.partial(self._loss, training), sizes),
                    [*self.inputs, *self.targets],
                )
                for training in (False, True)
            ),
        ]

    def _prediction(self, free: Sequence[Size]) -> tuple[Section, list[Dim]]:
        (section,) = runner_of(self._model).record_prediction(free).values()
        return section, [2] * len(self.inputs)

    def _loss(self, training: bool, free: Sequence[Size]) -> tuple[Section, list[Dim]]:
        objective, batch = self._objective, self._batch
        own = free[: len(batch.free)]
        numbers = [n for port in self.targets for n in port.free_sizes if n is not None]
        sizes = [*own, *(free[number] for number in numbers)]
        if training:
            (section,) = objective.record(batch, self._weighs, sizes).values()
        else:
            plain = batch._replace(execution=Execution())
            inputs, total = objective.record_loss(plain, self._weighs, sizes, training=False)
            section = Section(inputs, (), [Store(objective.value)(x=total)])
        outputs = ports_of(self._model).output_sizes(own)
        # What is not a built-in loss's target may be booleans, which have two classes.
        classes = [2 if i is None else (1, *outputs[i])[-1] for i in self._judged]
        return section, [2] * len(self.inputs) + classes
