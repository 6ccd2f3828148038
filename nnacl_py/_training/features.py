"""Spares ``fit`` a frozen backbone: its features are computed once, and the head trains on them."""

import functools
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import checksum
from .._base.batches import Bundle, batch_ranges
from .._base.reading import batches_of, gains_by_reading_ahead, is_steady, parts_of, read_rows
from .._model.model import Model, network_of, ports_of
from .._model.splitting import Halves, halves, values_per_row
from .early_stopping import trained_arrays
from .objective import Objective
from .progress import progress_report
from .stepping import Stepper, TrainerFace, stepper_of

MOST_FEATURE_BYTES = 256 << 20


class _HeadStepper(Stepper):
    """Takes features in place of inputs. All its state is the whole trainer's."""

    def __init__(self, whole: Stepper, head: Model) -> None:
        vars(self).update(_whole=whole, model=head, objective=Objective(head, whole.loss))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def take_step(self, flags: tuple[bool, ...], *rest: Any, **keywords: Any) -> float:
        flags = network_of(self._whole.model).trainable_flags()
        return self._whole.take_step(flags, *rest, **keywords)


class Features:
    """Holds a frozen backbone's features.

    ``x`` and ``validation`` stand in for the data sets; the latter may be None.

    They are computed in the rows' own order. A row's bits may depend on the size of its batch, and
    must not depend on the epoch at which a run was resumed.
    """

    def __init__(
        self, whole: Stepper, model: Halves, sets: list[Any], batch_size: int, progress: bool
    ) -> None:
        self.stepper, self._whole, self._sets = _HeadStepper(whole, model.head), whole, sets
        with progress_report(progress, "frozen features", sum(map(len, sets)), 0) as report:
            computed = [_computed(model.backbone, x, batch_size, report) for x in sets]
            report.finish({})
        self.x, self.validation = computed[0], computed[1] if computed[1:] else None

    def fingerprint(self) -> tuple[Any, ...]:
        """Sums up all that the features follow from, since a callback may change any of it."""
        whole, trained = self._whole, trained_arrays(self._whole)
        network = network_of(whole.model)
        frozen = [array for key, array in network.live_arrays().items() if key not in trained]
        data = [part for x in self._sets for part in parts_of(x) if isinstance(part, np.ndarray)]
        return whole.objective, network.trainable_flags(), checksum([*frozen, *data])


def _computed(backbone: Model, x: Any, batch_size: int, report: Any) -> Bundle:
    arrays = [np.empty((len(x), *y.shape[1:]), y.dtype) for y in backbone.output]
    ranges = (np.arange(*span) for span in batch_ranges(0, len(x), batch_size))
    with batches_of(functools.partial(read_rows, x), ranges, gains_by_reading_ahead(x)) as batches:
        for rows, batch in batches:
            for array, values in zip(arrays, backbone.forward(batch)):
                array[rows] = values
            report.advance(len(rows), {})
    return Bundle("x", ports_of(backbone).outputs, arrays, None)


_SPARED: set[object] = set()
_Method = TypeVar("_Method")


def spared_by_features(method: _Method) -> _Method:
    """Marks a method of ``Trainer`` that features may bypass, unlike one that overrides it."""
    _SPARED.add(method)
    return method


def _is_overridden(trainer: TrainerFace, method: str) -> bool:
    return getattr(getattr(trainer, method), "__func__", None) not in _SPARED


def frozen_features(
    trainer: TrainerFace, x: Any, validation: Any, batch_size: int, progress: bool
) -> Features | None:
    """Computes a frozen backbone's features.

    None if the rows vary, if too little is frozen, or if the features would be too large.
    """
    stepper = stepper_of(trainer)
    if not is_steady(x) or _is_overridden(trainer, "step") or not (model := halves(stepper.model)):
        return None
    most_rows = MOST_FEATURE_BYTES // (4 * values_per_row(model.backbone.output))
    if len(x) > most_rows:
        return None
    validates = is_steady(validation) and not _is_overridden(trainer, "evaluate")
    sets = [x, validation] if validates and len(x) + len(validation) <= most_rows else [x]
    return Features(stepper, model, sets, batch_size, progress)
