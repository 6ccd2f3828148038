"""What ``fit`` does between steps: scores, a callback, and logs for TensorBoard."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

from .._base import checks
from .._base.extras import needs_extra
from .._files.container import PathLike

Callback = Callable[[int, dict[str, float]], object]


def _writer_class() -> Any:
    with needs_extra("tensorboard", "tensorboardX"):
        from tensorboardX import SummaryWriter
    return SummaryWriter


class StepReports:
    """Holds the checked ``step_callback``, ``validate_every`` and ``log`` of one ``fit``."""

    def __init__(
        self,
        callback: Callback | None = None,
        validate_every: int | None = None,
        log: PathLike | None = None,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(
                f"step_callback must be a function of (step, metrics), not {callback!r}"
            )
        if validate_every is not None:
            validate_every = checks.integer("validate_every", validate_every)
        if log is not None:
            if not isinstance(log, (str, os.PathLike)) or not os.fspath(log):
                raise TypeError(f"log must be the path of a folder, not {log!r}")
            if os.path.exists(log) and not os.path.isdir(log):
                raise NotADirectoryError(f"log must be a folder, but {os.fspath(log)} is a file")
            _writer_class()
        self.callback, self.validate_every = callback, validate_every
        # Absolute, since the library would take "s3://..." for a bucket.
        self._folder = None if log is None else os.path.abspath(log)
        self._writer: Any = None

    @property
    def is_active(self) -> bool:
        return bool(self.callback is not None or self.validate_every or self._folder)

    def validates_at(self, step: int) -> bool:
        return self.validate_every is not None and step % self.validate_every == 0

    @contextlib.contextmanager
    def logging(self, steps_done: int) -> Iterator[None]:
        """Keeps the log open. TensorBoard forgets what a killed run logged after its checkpoint."""
        if self._folder is None:
            yield
            return
        # The library names files by the second, and would replace one of the same name.
        earlier = len(os.listdir(self._folder)) if os.path.isdir(self._folder) else 0
        with _writer_class()(
            self._folder,
            purge_step=steps_done + 1 if steps_done else None,
            flush_secs=10,
            filename_suffix=f".{earlier:06}",
        ) as self._writer:
            yield

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items() if self._writer else ():
            if isinstance(value, Real):  # an overridden evaluate() may give more than numbers
                self._writer.add_scalar(name, value, step)
