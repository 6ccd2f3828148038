"""Pairs of a chosen and a rejected answer as data sets, with the reference's log-probabilities."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, checksum, real_array
from .._base.batches import batch_ranges
from .._model.model import Model
from .._training.preference import UNCOUNTED, PreferenceTerm
from .._training.progress import progress_report
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from .batches import PaddedRows, TokenBatches
from .examples import Example

PAIRS_SCORED_TOGETHER = 4


def _both(pairs: Array) -> Array:
    """Gives the numbers of these pairs' rows."""
    return (2 * np.asarray(pairs)[:, None] + np.arange(2)).ravel()


class PairBatches(TokenBatches):
    """Is an ``x`` whose batches have two rows for each pair."""

    def __init__(self, rows: Sequence[Array], keys: Collection[str] | None) -> None:
        self._sequences = TokenBatches(rows, keys) if keys else PaddedRows(rows, 0)
        self.lengths = 2 * self._sequences.lengths.reshape(-1, 2).max(1)  # a pair's tokens

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Array) -> Any:
        return self._sequences[_both(rows)]


class PairTargets:
    """Is the ``y`` of such an ``x``."""

    def __init__(self, labels: PaddedRows, reference: Array) -> None:
        self._labels, self.reference = labels, reference

    def __len__(self) -> int:
        return len(self.reference) // 2

    def _origins(self) -> list[Any]:
        return [self._labels]  # the reference's last bits depend on the CPU

    def __getitem__(self, rows: Array) -> dict[str, Array]:
        return {"labels": self._labels[_both(rows)], "reference": self.reference[_both(rows)]}


def unreferenced(model: Model, rows: Sequence[Example]) -> tuple[PairBatches, PairTargets]:
    """Makes ``x`` and ``y`` for what needs no reference. Chosen and rejected rows alternate."""
    keys = model.input if isinstance(model.input, dict) else None
    labels = PaddedRows([row.targets for row in rows], UNCOUNTED)
    x = PairBatches([row.ids for row in rows], keys)
    return x, PairTargets(labels, np.zeros(len(rows), np.float32))


def _reference(trainer: Trainer, x: PairBatches, y: PairTargets, progress: bool) -> list[float]:
    (term,), found = stepper_of(trainer).objective.terms, np.zeros(2 * len(x), np.float32)
    assert isinstance(term, PreferenceTerm)
    order = np.argsort(x.lengths, kind="stable")
    with progress_report(progress, "the reference's log-probabilities", len(x), 0) as report:
        for start, end in batch_ranges(0, len(x), PAIRS_SCORED_TOGETHER):
            pairs = order[start:end]
            xs, free, (target,), _ = stepper_of(trainer).checked_batch(x[pairs], y[pairs])
            found[_both(pairs)] = term.log_probabilities(
                trainer.model, xs, free, target.arrays[0], trainer.memory_limit
            )
            report.advance(len(pairs), {})
        report.finish({})
    return found.tolist()


def paired(
    trainer: Trainer, rows: Sequence[Example], progress: bool
) -> tuple[PairBatches, PairTargets]:
    """Makes ``x`` and ``y`` of rows in which each chosen answer is followed by its rejected one."""
    loss: Any = trainer.loss
    x, y = unreferenced(trainer.model, rows)
    key = f"{len(x)}/{checksum(array for row in rows for array in (row.ids, row.targets))}"
    if not trainer.steps:
        references = {**loss.references, key: _reference(trainer, x, y, progress)}
        trainer.loss = loss = dataclasses.replace(loss, references=references)
    elif len(loss.references.get(key, ())) != len(rows):
        raise ValueError(
            "these pairs were not scored before training began, and the model is no longer their "
            "reference; give the same pairs as then, or start a new run from this model"
        )
    y.reference[:] = loss.references[key]
    return x, y


def _examples(name: str, row: Any, vocabulary: int) -> Iterator[Example]:
    if not checks.is_sequence(row) or len(row) != 3:
        raise TypeError(f"{name} must be (prompt, chosen, rejected), not {row!r:.60}")
    prompt, *answers = parts = [real_array(name, part) for part in row]
    for ids in parts:
        is_ids = ids.ndim == 1 and len(ids) and ids.dtype.kind in "iu"
        if not (is_ids and ids.min() >= 0 and ids.max() < vocabulary):
            raise ValueError(
                f"each part of {name} must be one or more ids below {vocabulary}, not {ids!s:.60}"
            )
    for answer in answers:
        ids = np.concatenate([prompt, answer]).astype(np.int32)
        counts = np.arange(1, len(ids)) >= len(prompt)
        yield Example(ids[:-1], np.where(counts, ids[1:], UNCOUNTED).astype(np.int32))


def preference_pairs(
    trainer: Trainer, rows: Iterable[Sequence[Any]], progress: bool = True
) -> tuple[PairBatches, PairTargets]:
    """Makes ``x`` and ``y`` for a trainer whose loss is ``Preference``.

    Each row is ``(prompt, chosen, rejected)`` as token ids. The model before the trainer's first
    step is the reference. The trainer remembers its log-probabilities, so after ``Trainer.load``
    the same rows give the same ``y``, and other rows are refused.

    >>> x, y = preference_pairs(trainer, [([1, 5, 9], [7, 2], [8, 8, 2])])
    """
    if not (
        isinstance(trainer, Trainer)
        and isinstance(stepper_of(trainer).objective.terms[0], PreferenceTerm)
    ):
        raise TypeError(f"trainer must be a Trainer with the loss Preference(), not {trainer!r}")
    vocabulary = trainer.model.output_shape[-1]
    found = [
        part for n, row in enumerate(rows) for part in _examples(f"rows[{n}]", row, vocabulary)
    ]
    if not found:
        raise ValueError("rows is empty")
    return paired(trainer, found, checks.flag("progress", progress))
