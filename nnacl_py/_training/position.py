"""How far training has come."""

from dataclasses import dataclass


@dataclass
class Position:
    """Tells how far training has come. Checkpoints hold it field by field."""

    epoch: int = 0
    # The driver counts the next four.
    steps: int = 0
    updates: int = 0
    # Accumulated since the last update.
    pending_steps: int = 0
    pending_rows: float = 0.0  # or, where tokens count, the batches' weights
    # The unfinished epoch: its data set's length, its order, and the part that is done.
    rows: int = 0
    shuffled: bool = True
    rows_done: int = 0
    loss_sum: float = 0.0
    weight_sum: float = 0.0  # that a mean loss is divided by

    def count_rows(self, rows: int, loss: float, weight: float) -> None:
        self.rows_done += rows
        self.loss_sum += loss * weight
        self.weight_sum += weight

    def rewind(self) -> None:
        self.rows_done, self.loss_sum, self.weight_sum = 0, 0.0, 0.0


@dataclass
class LatestStep:
    """Holds what a trainer knows of its latest step, whether or not that was taken."""

    attempts: int = 0  # so far
    skipped: bool = False
    lr_factor: float = 1.0
    weight: float = 0  # of its loss, among batches
    in_fit: bool = False  # which reports a skipped step itself
