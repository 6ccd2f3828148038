"""When ``fit`` writes its checkpoint."""

import time

import numpy as np

from .._files.container import PathLike, check_saveable, checked_path
from .._files.earlier_runs import file_stamp, keep_previous
from .checkpoint import describe_trainer
from .early_stopping import trained_arrays
from .progress import say
from .stepping import Stepper, TrainerFace, stepper_of

SECONDS_BETWEEN_SAVES = 600


def first_not_finite(stepper: Stepper) -> str | None:
    """Name an array that training has spoilt, if there is one."""
    arrays = (trained_arrays(stepper) | stepper.own_arrays()).items()
    return next((name for name, array in arrays if not np.isfinite(array).all()), None)


class Autosave:
    """Saves a trainer after each epoch, every ten minutes within one, and when it is stopped."""

    def __init__(self, trainer: TrainerFace, path: PathLike, progress: bool) -> None:
        self.trainer, self.path, self._progress = trainer, checked_path(path), progress
        self.stepper = stepper_of(trainer)
        check_saveable(path, describe_trainer(self.stepper).entries)
        self._saved_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    def begin(self) -> None:
        """Keep a file that this trainer has neither saved nor been loaded from."""
        if (stamp := file_stamp(self.path)) and stamp not in self.stepper.own_files:
            words = keep_previous(self.path)
            if self._progress:
                say(f"{self.path} is of another run, which this one does not resume; it {words}")

    def write(self) -> None:
        self.trainer.save(self.path)

    def save(self) -> None:
        self.write()
        self._saved_at = time.monotonic()

    def after_epoch(self) -> None:
        self.save()

    def on_stop(self) -> None:
        if first_not_finite(self.stepper) is None:
            self.save()
