"""What to tell of classes and labels: their counts, and those that a model does badly on."""

from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._training.class_report import Report

FAR_BELOW = 0.3  # of recall
MOST_LISTED, MOST_TABLED = 20, 50  # classes, before and after training


def counted_classes(names: Sequence[str], counts: Sequence[Array]) -> str:
    """``counts`` have each class's rows, for each part of the data."""
    each = [f"{name} ({'+'.join(map(str, numbers))})" for name, *numbers in zip(names, *counts)]
    return checks.listing(each, MOST_LISTED)


def remarks(report: Report) -> list[str]:
    right, counts = report.recall * report.counts, report.counts
    of_the_rest = (right.sum() - right) / np.maximum(counts.sum() - counts, 1)
    is_weak = (counts > 0) & (report.recall <= of_the_rest - FAR_BELOW)
    weak = [
        f"{report.classes[c]} {report.recall[c]:.1%} ({round(right[c])} of {counts[c]})"
        for c in np.lexsort((-counts, report.recall))
        if is_weak[c]
    ]
    untested = [report.classes[c] for c in np.flatnonzero(counts == 0)]
    found = {"recall is far below the rest for": weak, "no test row is of": untested}
    return [f"{words} {checks.listing(names)}" for words, names in found.items() if names]
