"""The plan of a step's forward pass, loss and backward pass."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Array, check_shape, real_array
from ._checks import Shape
from ._engine.plan import Plan, Ports
from ._engine.tape import Buffer, Slot, Tape
from ._model import Model
from .losses import _kernel_of, _Loss

LossFunction = Callable[[Array, Array], tuple[float, Any]]


class OwnLossCall:
    """Hands a loss in Python and its target to a plan, for one step.

    The model keeps its plans, so one that held the trainer would make a reference cycle.
    """

    def __init__(self) -> None:
        self.waiting: list[tuple[LossFunction, Array]] = []

    def _record(
        self, tape: Tape, prediction: Buffer, target: Buffer, shape: Shape, labels: bool
    ) -> tuple[Slot, Slot]:
        results = Slot(()), Slot(shape)
        tape.call(functools.partial(self._call, shape), [prediction, *results])
        return results

    def _call(self, shape: Shape, prediction: Array, value: Array, dy: Array) -> None:
        loss, target = self.waiting.pop()
        value[0], gradient = loss(prediction.reshape(shape).copy(), target)
        gradient = real_array("the loss's gradient", gradient)
        check_shape("the loss's gradient", gradient, shape)
        dy[...] = gradient.reshape(-1)


def _record_step(
    model: Model, loss: _Loss | OwnLossCall, rows: int, target: Shape, labels: bool, tape: Tape
) -> Ports:
    targets = Slot(target)
    recorded, ports = model._record_forward(tape, rows, training=True, also_filled=[targets])
    tape.label = "(loss)"
    value, dy = loss._record(tape, recorded.output, targets, (rows, *model.output_shape), labels)
    recorded.record_backward(dy, [False])
    tape.label, tape.backward = "(loss)", False
    tape.emit("stop_unless_finite", (1,), [value])
    return ports | {"target": (targets, (targets.size,)), "value": (value, ())}


def filled_plan(
    model: Model, loss: LossFunction, own_call: OwnLossCall, x: Array, target: Array
) -> Plan:
    """Ready to run on this batch. Programs that follow it run only if the loss is finite."""
    kernel, labels = _kernel_of(loss), target.dtype == np.uint32
    recorder, target_shape = (own_call, (0,)) if kernel is None else (kernel, target.shape)
    plan = model._plan(
        ("step", len(x), labels, recorder, model._trainable_flags()),
        functools.partial(_record_step, model, recorder, len(x), target_shape, labels),
    )
    plan.ports["x"][...] = x
    if kernel is None:
        own_call.waiting[:] = [(loss, target)]
    else:
        plan.ports["target"][...] = target.reshape(-1).view(np.float32)
    return plan
