"""What to point out in a classifier's results."""

import numpy as np

from .._base import checks
from .._training.class_report import Report

FAR_BELOW = 0.3  # of recall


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
