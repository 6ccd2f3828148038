"""Makes the pickle of a trainer a whole step, though another thread trains while it is written.

Pickle reads the live arrays after ``__getstate__`` has returned, where no lock can be held. Handing
it copies would part the trainer from a model or an optimizer that is in the same pickle. So the
state ends with a mark that, only if training has moved on, adds the values as of one moment.
"""

import dataclasses
from typing import Any

from .._base.arrays import Array, aligned_copy
from .._model.model import lock_of, network_of, runner_of
from .fit_record import Record
from .optimizers import owned_state
from .position import Position
from .stepping import Stepper


def _model_arrays(stepper: Stepper) -> list[Array]:
    return [runner_of(stepper.model).counter, *network_of(stepper.model).live_arrays().values()]


@dataclasses.dataclass
class Snapshot:
    position: Position
    record: Record
    model: list[Array]
    optimizer: dict[str, dict[str, Array]]
    sums: dict[str, Array]

    def restore(self, stepper: Stepper) -> None:
        stepper.position, stepper.record = self.position, self.record
        for array, values in zip(_model_arrays(stepper), self.model, strict=True):
            array[...] = values
        parameters = network_of(stepper.model).parameters(frozen=True)
        for key, state in self.optimizer.items():
            stepper.optimizer.parameter_states[parameters[key]] = owned_state(state)
        stepper.sums = {key: aligned_copy(array) for key, array in self.sums.items()}


class LateSteps:
    """Is unpickled as a :class:`Snapshot` if training has moved since it was made, else as ()."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._seen = stepper.latest.attempts, dataclasses.replace(stepper.position)
        self._record = stepper.record

    def __reduce__(self) -> tuple[Any, ...]:
        stepper = self._stepper
        with lock_of(stepper.model):
            is_still = self._seen == (stepper.latest.attempts, stepper.position)
            if is_still and self._record is stepper.record:
                return tuple, ()
            states = stepper.optimizer.parameter_states
            return Snapshot, (
                dataclasses.replace(stepper.position),
                stepper.record,
                [array.copy() for array in _model_arrays(stepper)],
                {
                    key: owned_state(states[parameter])
                    for key, parameter in network_of(stepper.model).parameters(frozen=True).items()
                    if parameter in states
                },
                {key: array.copy() for key, array in stepper.sums.items()},
            )
