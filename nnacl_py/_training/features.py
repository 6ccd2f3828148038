"""Spares ``fit`` a frozen backbone: its features are computed once, and the head trains on them."""

import functools
from typing import Any

import numpy as np

from .._base.arrays import checksum
from .._base.batches import Bundle, batch_ranges
from .._base.reading import batches_of, gains_by_reading_ahead, is_steady, parts_of, read_rows
from .._model.model import Model
from .._model.splitting import Halves, halves, values_per_row
from .early_stopping import trained_arrays
from .objective import Objective
from .progress import progress_report
from .record import Fitter
from .stepping import Stepper

MOST_FEATURE_BYTES = 256 << 20


class _HeadStepper(Fitter):
    """Takes features in place of inputs. All its state is the whole trainer's."""

    def __init__(self, whole: Stepper, head: Model) -> None:
        vars(self).update(_whole=whole, model=head, _objective=Objective(head, whole.loss))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def _take_step(self, flags: tuple[bool, ...], *rest: Any, **keywords: Any) -> float:
        flags = self._whole.model._network.trainable_flags()
        return self._whole._take_step(flags, *rest, **keywords)


class Features:
    """Holds a frozen backbone's features.

    ``x`` and ``validation`` stand in for the data sets; the latter may be None.

    They are computed in the rows' own order. A row's bits may depend on the size of its batch, and
    must not depend on the epoch at which a run was resumed.
    """

    def __init__(
        self, trainer: Stepper, model: Halves, sets: list[Any], batch_size: int, progress: bool
    ) -> None:
        self.stepper, self._trainer, self._sets = _HeadStepper(trainer, model.head), trainer, sets
        with progress_report(progress, "frozen features", sum(map(len, sets)), 0) as report:
            computed = [_computed(model.backbone, x, batch_size, report) for x in sets]
            report.finish({})
        self.x, self.validation = computed[0], computed[1] if computed[1:] else None

    def fingerprint(self) -> tuple[Any, ...]:
        """Sums up all that the features follow from, since a callback may change any of it."""
        trainer, trained = self._trainer, trained_arrays(self._trainer)
        network = trainer.model._network
        frozen = [array for key, array in network.live_arrays().items() if key not in trained]
        data = [part for x in self._sets for part in parts_of(x) if isinstance(part, np.ndarray)]
        return trainer._objective, network.trainable_flags(), checksum([*frozen, *data])


def _computed(backbone: Model, x: Any, batch_size: int, report: Any) -> Bundle:
    arrays = [np.empty((len(x), *y.shape[1:]), y.dtype) for y in backbone.output]
    ranges = (np.arange(*span) for span in batch_ranges(0, len(x), batch_size))
    with batches_of(functools.partial(read_rows, x), ranges, gains_by_reading_ahead(x)) as batches:
        for rows, batch in batches:
            for array, values in zip(arrays, backbone.forward(batch)):
                array[rows] = values
            report.advance(len(rows), {})
    return Bundle("x", backbone._ports.outputs, arrays, None)


def _is_overridden(trainer: Stepper, method: str) -> bool:
    return getattr(getattr(trainer, method), "__func__", None) is not getattr(Stepper, method)


def frozen_features(
    trainer: Stepper, x: Any, validation: Any, batch_size: int, progress: bool
) -> Features | None:
    """Computes a frozen backbone's features.

    None if the rows vary, if too little is frozen, or if the features would be too large.
    """
    if not is_steady(x) or _is_overridden(trainer, "step") or not (model := halves(trainer.model)):
        return None
    most_rows = MOST_FEATURE_BYTES // (4 * values_per_row(model.backbone.output))
    if len(x) > most_rows:
        return None
    validates = is_steady(validation) and not _is_overridden(trainer, "evaluate")
    sets = [x, validation] if validates and len(x) + len(validation) <= most_rows else [x]
    return Features(trainer, model, sets, batch_size, progress)
