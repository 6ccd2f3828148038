"""How well each class is told from the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.tables import Table, Tabular
from .._files.container import PathLike
from . import plots

MOST_CONFUSED_CLASSES = 10_000  # their matrix takes 800 MB
MOST_LISTED_UNSEEN = 50  # with more classes, the table leaves out those that never occur
MOST_PLOTTED = 20
ROWS_AT_ONCE = 1024


class Tally:
    """Counts pairs of a true and a predicted class. A vocabulary's matrix would not fit memory."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self._codes, self._counts = np.zeros((2, 0), np.int64)

    def add(self, truth: Array, predicted: Array) -> None:
        new = truth.astype(np.int64).ravel() * self.classes + predicted.ravel()
        codes, counts = np.unique(new, return_counts=True)
        self._codes, places = np.unique(np.append(self._codes, codes), return_inverse=True)
        self._counts = np.bincount(places, np.append(self._counts, counts)).astype(np.int64)

    def pairs(self) -> tuple[Array, Array, Array]:
        """Returns true classes, predicted classes and counts."""
        return self._codes // self.classes, self._codes % self.classes, self._counts

    def matrix(self, chosen: Array) -> Array:
        truth, predicted, counts = self.pairs()
        places = np.full(self.classes, -1)
        places[chosen] = np.arange(len(chosen))
        shown = (places[truth] >= 0) & (places[predicted] >= 0)
        matrix = np.zeros((len(chosen), len(chosen)), np.int64)
        matrix[places[truth[shown]], places[predicted[shown]]] = counts[shown]
        return matrix


def _share(part: Array, whole: Array) -> Array:
    return part / np.maximum(whole, 1)


class Report(Tabular):
    """Holds what ``Trainer.report`` has found. It prints as a table.

    Attributes
    ----------
    classes : their names.
    counts : by class, how many labels it has.
    precision, recall, f1 : by class; 0 where there is nothing to divide by.
    accuracy : over all labels.
    """

    def __init__(
        self, tally: Tally, classes: Sequence[str], history: Mapping[str, Any] | None = None
    ) -> None:
        self._tally, self._history, self.classes = tally, history or {}, list(classes)
        truth, predicted, counts = tally.pairs()
        self._right, self.counts, self._predicted = self._by_class(truth, predicted, counts)
        self.precision = _share(self._right, self._predicted)
        self.recall = _share(self._right, self.counts)
        self.f1 = _share(2 * self._right, self.counts + self._predicted)
        self.accuracy = float(_share(counts[truth == predicted].sum(), counts.sum()))

    def _by_class(self, truth: Array, predicted: Array, counts: Array) -> list[Array]:
        """Returns how often each is rightly predicted, true and predicted."""
        return [
            np.bincount(index, weights, self._tally.classes).astype(np.int64)
            for index, weights in [
                (truth, counts * (truth == predicted)),
                (truth, counts),
                (predicted, counts),
            ]
        ]

    @property
    def confusion(self) -> Array:
        """``confusion[i, j]`` counts the labels of class i that were predicted as class j."""
        if (classes := len(self.classes)) > MOST_CONFUSED_CLASSES:
            raise ValueError(
                f"confusion is for up to {MOST_CONFUSED_CLASSES:,} classes, not {classes:,}"
            )
        return self._tally.matrix(np.arange(classes))

    def _table(self) -> Table:
        listed = (self.counts + self._predicted > 0) | (len(self.classes) <= MOST_LISTED_UNSEEN)
        rows = [("Class", "Precision", "Recall", "F1", "Count")]
        rows += [
            (
                self.classes[c],
                f"{self.precision[c]:.4f}" if self._predicted[c] else "-",
                f"{self.recall[c]:.4f}" if self.counts[c] else "-",
                f"{self.f1[c]:.4f}" if self.counts[c] + self._predicted[c] else "-",
                f"{self.counts[c]:,}",
            )
            for c in np.flatnonzero(listed)
        ]
        return Table(rows, 1, [f"accuracy {self.accuracy:.4f}"])

    def _plotted_classes(self) -> tuple[Array, str]:
        if len(self.classes) <= MOST_PLOTTED:
            return np.arange(len(self.classes)), ""
        worst = np.lexsort((-self.counts, self.recall, self.counts == 0))[:MOST_PLOTTED]
        return np.sort(worst), f"; the {MOST_PLOTTED} classes of lowest recall"

    def plotted_matrix(self) -> plots.Matrix:
        chosen, note = self._plotted_classes()
        names, counts = [self.classes[c] for c in chosen], self._tally.matrix(chosen)
        shades = _share(counts, self.counts[chosen, None])
        return plots.Matrix(f"Accuracy {self.accuracy:.1%}{note}", names, names, counts, shades)

    def plot(self, path: PathLike) -> None:
        """Draw the trainer's curves and the confusion matrix to a PNG, SVG or PDF file."""
        plots.draw(path, self._history, panel_of(self))


class LabelsReport(Report):
    """Reports on several answers of yes or no to a row.

    Each is a class, and its count is that of yes.

    In the tally, class ``2 * i`` is answer i's no, and the next its yes.
    """

    def _by_class(self, truth: Array, predicted: Array, counts: Array) -> list[Array]:
        return [sums[1::2] for sums in super()._by_class(truth, predicted, counts)]

    @property
    def confusion(self) -> Array:
        """``confusion[i]`` is answer i's own matrix of two by two."""
        truth, predicted, counts = self._tally.pairs()
        matrices = np.zeros((len(self.classes), 2, 2), np.int64)
        matrices[truth // 2, truth % 2, predicted % 2] = counts
        return matrices

    def plotted_matrix(self) -> plots.Matrix:
        chosen, note = self._plotted_classes()
        matrices = self.confusion[chosen]
        shades = _share(matrices, matrices.sum(-1, keepdims=True))
        return plots.Matrix(
            f"Accuracy {self.accuracy:.1%}{note}",
            [self.classes[c] for c in chosen],
            ["no, rightly", "yes, wrongly", "no, wrongly", "yes, rightly"],
            matrices.reshape(-1, 4),
            shades.reshape(-1, 4),
        )


def panel_of(report: Report) -> plots.Panel:
    return plots.matrix_panel(report.plotted_matrix())


def report_of(truth: Array, predicted: Array, classes: Sequence[str]) -> Report:
    """Reports on class numbers, or on rows of yes or no for each class."""
    if truth.ndim == 1:
        (tally := Tally(len(classes))).add(truth, predicted)
        return Report(tally, classes)
    tally, no = Tally(2 * len(classes)), 2 * np.arange(len(classes))
    for start, end in batch_ranges(0, len(truth), ROWS_AT_ONCE):
        tally.add(no + truth[start:end], no + predicted[start:end])
    return LabelsReport(tally, classes)
