"""The tensors that a checkpoint for the C library has beside the usual ones."""

from collections.abc import Callable
from typing import Any

from .._base.arrays import Array

PROGRAM, COUNTER, PROGRESS = (f"device/{name}" for name in ("program", "counter", "progress"))
COUNTS = ("steps", "updates", "pending_steps", "pending_rows")  # in PROGRESS, before the rate


def take_progress(description: dict[str, Any], read: Callable[..., Array]) -> None:
    """Brings a description up to date with a device's training, as C writes no JSON."""
    description["model"]["dropout_step"] = int(read(COUNTER, (3,), "I64")[1])
    *counts, lr = read(PROGRESS, (len(COUNTS) + 1,), "F64").tolist()
    trainer = description["trainer"]
    trainer["position"] |= {k: int(n) if n.is_integer() else n for k, n in zip(COUNTS, counts)}
    trainer["optimizer"]["config"]["lr"] = lr
