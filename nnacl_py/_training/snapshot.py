"""Makes the pickle of a trainer a whole step, though another thread trains while it is written.

Pickle reads the live arrays after ``__getstate__`` has returned, where no lock can be held. Handing
it copies would part the trainer from a model or an optimizer that is in the same pickle. So the
state ends with a mark that, only if training has moved on, adds the values as of one moment.
"""

import dataclasses
from typing import Any

from .._base.arrays import Array, aligned_copy
from .optimizers import _owned_state
from .position import Position
from .record import Fitter, Record


def _model_arrays(trainer: Fitter) -> list[Array]:
    return [trainer.model._counter, *trainer.model._network.live_arrays().values()]


@dataclasses.dataclass
class Snapshot:
    position: Position
    record: Record
    model: list[Array]
    optimizer: dict[str, dict[str, Array]]
    sums: dict[str, Array]

    def restore(self, trainer: Fitter) -> None:
        trainer._position, trainer._record = self.position, self.record
        for array, values in zip(_model_arrays(trainer), self.model, strict=True):
            array[...] = values
        parameters = trainer.model._network.parameters(frozen=True)
        for key, state in self.optimizer.items():
            trainer.optimizer._state[parameters[key]] = _owned_state(state)
        trainer._sums = {key: aligned_copy(array) for key, array in self.sums.items()}


class LateSteps:
    """Is unpickled as a :class:`Snapshot` if training has moved since it was made, else as ()."""

    def __init__(self, trainer: Fitter) -> None:
        self._trainer = trainer
        self._seen = trainer._latest.attempts, dataclasses.replace(trainer._position)
        self._record = trainer._record

    def __reduce__(self) -> tuple[Any, ...]:
        trainer = self._trainer
        with trainer.model._lock:
            is_still = self._seen == (trainer._latest.attempts, trainer._position)
            if is_still and self._record is trainer._record:
                return tuple, ()
            states = trainer.optimizer._state
            return Snapshot, (
                dataclasses.replace(trainer._position),
                trainer._record,
                [array.copy() for array in _model_arrays(trainer)],
                {
                    key: _owned_state(states[parameter])
                    for key, parameter in trainer.model._network.parameters(frozen=True).items()
                    if parameter in states
                },
                {key: array.copy() for key, array in trainer._sums.items()},
            )
