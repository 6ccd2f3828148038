"""Finds data sets whose labels give the same number to different classes."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import real_array
from .._model.model import Model


def of(x: Any, y: Any) -> list[str] | None:
    """Returns what the labels stand for, if ``x`` is a folder and ``y`` follows its numbering."""
    # Only the package's own data sets tell their numbering this way.
    if (folder := getattr(x, "_labelled_folder", None)) is None or not hasattr(y, "__array__"):
        return None
    rows = real_array("y", y).reshape(len(y), -1)
    labels = rows.argmax(1) if rows.shape[1] > 1 else rows[:, 0]
    return list(folder.classes) if np.array_equal(labels, folder.labels) else None


def check_against_training(
    classes: list[str] | None, trained: list[str] | None, model: Model, name: str
) -> None:
    """Refuses classes that are numbered otherwise than in training.

    Without ``trained``, the model's ``metadata["classes"]`` serves.
    """
    if classes is None:
        return
    differing = [(found, known) for found, known in zip(classes, trained or ()) if found != known]
    if trained is None and isinstance(noted := model.metadata.get("classes"), list):
        # These may be other names for the same classes, so only a class that has moved counts.
        trained = [str(known) for known in noted]
        differing = [(a, b) for a, b in zip(classes, trained) if a != b and a in trained]
    if differing:
        found, known = differing[0]
        raise ValueError(
            f"{name} has the classes {checks.listing(classes)}, but training has "
            f"{checks.listing(trained or [])}, so one label means both {found!r} and {known!r}; "
            "give its ImageFolder the training folder's classes, with classes="
        )
