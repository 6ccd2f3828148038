"""The checkpoint of ``train``: the one that ``--checkpoint`` names, or one beside the output."""

import contextlib
import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from .._files.container import write_file
from .._training.autosave import Autosave, first_not_finite
from .._training.checkpoint import describe_changes, describe_trainer
from .._training.fitting import DivergenceError
from .._training.interrupts import Interrupts
from .._training.progress import say
from .._training.trainer import Trainer
from .output import beside
from .resuming import CHECKPOINT, Run


class RunCheckpoint(Autosave):
    """A named one is a whole trainer, which every command opens and which stays.

    The other has only what training has changed, is not written after each epoch, and goes when
    the output is safe.
    """

    def __init__(self, trainer: Trainer, args: Namespace, run: Run, is_resumed: bool) -> None:
        super().__init__(trainer, args.checkpoint or beside(args.output, CHECKPOINT), progress=True)
        self._is_named, self._run, self._has_begun = bool(args.checkpoint), run, is_resumed
        self._safe_steps = trainer.steps  # an error that follows no others costs nothing

    def begin(self) -> None:
        if not self._has_begun:
            super().begin()
            self._has_begun = True

    def _write_to(self, path: str) -> None:
        entries, arrays = (describe_trainer if self._is_named else describe_changes)(self.stepper)
        write_file(path, entries | {"run": self._run._asdict()}, arrays)

    def write(self) -> None:
        try:
            self._write_to(self.path)
        except OSError as error:
            say(f"nnacl_py: warning: training goes on, but no checkpoint was saved: {error}")

    def after_epoch(self) -> None:
        if self._is_named:
            self.save()

    def on_stop(self) -> None:
        """Leave it to ``guarding``, which also covers what comes before and after the epochs."""

    def _save_somewhere(self) -> str:
        try:
            self.begin()
            self._write_to(self.path)
        except OSError as error:
            failure = f"no checkpoint was saved: {error}"
        else:
            return f"saved {self.path}; the same command with --resume goes on from here"
        folder = None
        try:
            folder = tempfile.mkdtemp(prefix="nnacl_py-")
            self._write_to(path := os.path.join(folder, os.path.basename(self.path)))
        except OSError:
            if folder:
                os.rmdir(folder)
            return failure
        return f"{failure}; it is in {path} instead: move it there, and add --resume"

    @contextlib.contextmanager
    def guarding(self) -> Iterator[None]:
        """Save if the block ends by a signal, or by an error that would cost some training."""
        try:
            yield
        except DivergenceError:
            raise
        except BaseException as error:
            is_needed = (
                isinstance(error, KeyboardInterrupt) or self.stepper.steps > self._safe_steps
            )
            with (interrupts := Interrupts()).watched(), interrupts:
                if is_needed and first_not_finite(self.stepper) is None:
                    words = self._save_somewhere()
                    with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
                        say(words)
            raise

    def note_safe_output(self) -> None:
        self._safe_steps = self.stepper.steps
        if self._has_begun and not self._is_named:
            with contextlib.suppress(OSError):
                os.remove(self.path)
