"""Holds rows out, so that nothing which a model has trained on or been chosen by is tested."""

import dataclasses
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from ._dataset import Dataset, Rows
from ._fingerprint import Fingerprint, SeenRows, seen_among

USUAL_SHARE = Fraction(1, 5)
MOST_HELD_OUT = 3000  # an accuracy is then known to within a point, and more only cost training


class Splitting(NamedTuple):
    test_fraction: float | None = None
    validates: bool = False  # whether an epoch is to be chosen
    inherited: Sequence[SeenRows] = ()  # what the starting model has seen
    # A checkpoint without a fingerprint held out every fifth row, copy or not. It goes on with
    # the same training rows, so it is the test that must give way.
    by_row: bool = False


def _held_out(rows: Rows, fraction: float | None, from_the_end: bool, by_row: bool) -> Array:
    """Chooses rows with all their copies, evenly in order of label, or else the last ones."""
    keys = np.arange(len(rows)) if by_row else rows.keys
    _, first, group, copies = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if fraction is not None:
        share = Fraction(fraction).limit_denominator(10**9)
    elif by_row:
        share = USUAL_SHARE
    else:
        share = min(USUAL_SHARE, max(Fraction(MOST_HELD_OUT, len(rows)), Fraction(1, len(first))))
    order = np.lexsort((first, *rows.labels[first].reshape(len(first), -1).T))
    # One row with very many copies would be most of the test.
    order = order[copies[order] <= max(float(share) * len(rows) / 10, 2 * np.median(copies))]
    counts = np.arange(len(order) + 1) * share.numerator // share.denominator
    chosen = order[len(order) - counts[-1] :] if from_the_end else order[np.diff(counts) > 0]
    return np.isin(group, chosen)


def _carved(rows: Rows, held_out: Array, role: str, notes: list[str]) -> tuple[Rows, Rows]:
    notes.append(f"{held_out.sum()} of the {len(rows)} {rows.unit} are held out {role}")
    return rows.taking(~held_out), rows.taking(held_out)


def _without(rows: Rows, unwanted: Array, reason: str, notes: list[str]) -> Rows:
    if unwanted.any():
        notes.append(f"{unwanted.sum()} {rows.unit} of {rows.name} are left out, as {reason}")
    return rows.taking(~unwanted)


def _without_copies(rows: Rows, other: Rows, notes: list[str]) -> Rows:
    return _without(rows, np.isin(rows.keys, other.keys), f"{other.name} has them too", notes)


def _apart(train: Rows, other: Rows, notes: list[str]) -> tuple[Rows, Rows]:
    """Training gives up what the two share, unless it has nothing else."""
    if np.isin(train.keys, other.keys).all():
        return train, _without_copies(other, train, notes)
    return _without_copies(train, other, notes), other


def _with_test(dataset: Dataset, how: Splitting, notes: list[str]) -> tuple[Rows, Rows | None]:
    train, test = dataset.train, dataset.test
    if how.test_fraction == 0:
        notes.append(f"training on {train.name}, and testing on nothing")
        return train, None
    if test is None:
        if how.by_row and dataset.is_running_text:
            raise ValueError(
                f"the checkpoint does not record where {train.name} was split, so it cannot be "
                "resumed; train it further by giving it as --model"
            )
        notes.append(f"training on {train.name}")
        held_out = _held_out(train, how.test_fraction, dataset.is_running_text, how.by_row)
        if how.test_fraction and not held_out.any():
            raise ValueError(f"--test-fraction {how.test_fraction} of {train.name} is not one row")
        held_out &= ~seen_among(train.keys, how.inherited)
        if not held_out.any():
            new = " that the model has not seen" * bool(how.inherited)
            notes.append(f"it has too few different {train.unit}{new} to hold any out for testing")
            return train, None
        train, test = _carved(train, held_out, "for testing", notes)
        test = dataclasses.replace(test, name="the test part")
    elif how.test_fraction:
        raise ValueError(
            f"--test-fraction is for data without a test part, but there is {test.name}"
        )
    else:
        notes.append(f"training on {train.name}, testing on {test.name}")
        seen = seen_among(test.keys, how.inherited)
        test = _without(test, seen, "the model has seen them in an earlier run", notes)
    if not how.by_row:
        train, test = _apart(train, test, notes)
    elif not how.validates:
        test = _without_copies(test, train, notes)
    return train, test if len(test) else None


def _with_validation(
    train: Rows, test: Rows | None, dataset: Dataset, notes: list[str]
) -> tuple[Rows, Rows]:
    given = dataset.validation
    if given and test:
        given = _without_copies(given, test, notes)
    if given:
        train, given = _apart(train, given, notes)
    if given:
        notes.append(f"choosing the best epoch on {given.name}")
        return train, given
    held_out = _held_out(train, None, dataset.is_running_text, False)
    if not held_out.any():
        raise ValueError(
            f"--patience needs rows to choose an epoch on, but {train.name} has too few"
        )
    return _carved(train, held_out, "to choose the best epoch", notes)


def split(dataset: Dataset, how: Splitting) -> Dataset:
    """Gives the data with parts that share no row, and with their fingerprint."""
    notes, validation = list(dataset.notes), None
    train, test = _with_test(dataset, how, notes)
    if how.validates and how.by_row and test is not None:
        notes.append("this run chooses its best epoch on the test rows, so they give no score")
        test, validation = None, test
    elif how.validates:
        train, validation = _with_validation(train, test, dataset, notes)
    seen = np.concatenate([part.keys for part in (train, validation) if part is not None])
    own = SeenRows.of(seen, seen[:0] if test is None else test.keys)
    earlier = {str(run.stored()): run for run in how.inherited}.values()  # each set of rows once
    fingerprint = Fingerprint([*earlier, own], how.by_row)
    return dataset._replace(
        train=train, test=test, validation=validation, notes=notes, fingerprint=fingerprint
    )


def unseen(rows: Rows, fingerprint: Fingerprint, notes: list[str]) -> Rows:
    """Gives the rows that can still test the model."""
    seen = seen_among(rows.keys, fingerprint.seen)
    if seen.all():
        raise ValueError(
            f"the model was trained on all the {rows.unit} of {rows.name}, so they cannot test it; "
            "give others, or pass --trained-rows to score them all the same"
        )
    return _without(rows, seen, "the model has seen them in training", notes)
