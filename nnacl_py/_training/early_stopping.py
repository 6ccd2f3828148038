"""``patience`` and ``keep_best``: following the validation loss from epoch to epoch."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, checksum
from .._base.reading import is_steady, read_rows
from .._model.model import network_of
from ..layers._inside import stored_arrays_of
from .fit_record import Watch
from .stepping import Stepper

SAMPLED_ROWS = 8  # by which a validation set is known again


def _sample(data: Any) -> list[Array]:
    if not is_steady(data):
        return []
    batch = read_rows(data, np.linspace(0, len(data) - 1, SAMPLED_ROWS).astype(np.intp))
    parts = batch.values() if isinstance(batch, Mapping) else batch
    parts = [batch] if isinstance(batch, np.ndarray) or batch is None else parts
    return [np.asarray(part, np.float32) for part in parts if part is not None]


class Watcher:
    """Follows the validation loss for one call of ``fit``.

    Its methods are called with the model's lock held.
    """

    def __init__(
        self, stepper: Stepper, validation: tuple[Any, Any] | None, patience: Any, keep_best: Any
    ) -> None:
        self._stepper = stepper
        self.patience = None if patience is None else checks.integer("patience", patience, 0)
        self.keep_best = checks.flag("keep_best", keep_best)
        self.is_active = self.keep_best or self.patience is not None
        self._basis = None
        if self.is_active:
            if validation is None:
                name = "keep_best" if self.patience is None else "patience"
                raise ValueError(f"{name} follows the validation loss; pass validation=(x, y)")
            losses = [t.loss for t in stepper.objective.terms if dataclasses.is_dataclass(t.loss)]
            weights = stepper.objective.checked_weights(stepper.loss_weights)
            facts = (len(validation[0]), losses, weights, self.keep_best)
            self._basis = checksum([*_sample(validation[0]), *_sample(validation[1])], facts)

    @property
    def _watch(self) -> Watch:
        assert self._stepper.record.watch is not None
        return self._stepper.record.watch

    def _set(self, watch: Watch | None) -> None:
        self._stepper.record = self._stepper.record._replace(watch=watch)

    def _change(self, **fields: Any) -> None:
        self._set(self._watch._replace(**fields))

    def _settings(self) -> int:
        stepper = self._stepper
        flags = tuple(map(bool, network_of(stepper.model).trainable_flags()))
        return checksum([], (stepper.optimizer, flags))

    def _weights_checksum(self) -> int:
        return checksum(network_of(self._stepper.model).live_arrays().values())

    def goes_on(self) -> bool:
        """Tells whether this call continues the run that the trainer remembers."""
        watch = self._stepper.record.watch
        if watch is None or watch.basis != self._basis:
            return False
        return watch.ending is None or watch.ending == self._weights_checksum()

    def begin(self) -> None:
        if not self.goes_on():
            self._set(None if self._basis is None else Watch(self._basis, self._settings()))
            return
        if self._watch.settings != self._settings():  # a new phase, from the weights as they are
            if self._watch.restored:
                self._change(kept=self._copies(self._watch.kept), restored=False)
            self._change(waited=0)
        elif self._watch.restored:
            self._exchange()
        self._change(ending=None)

    def note_settings(self) -> None:
        """Remembers the trainer's settings.

        A callback may have thawed layers, which until now have had their best weights.
        """
        self._change(settings=self._settings())
        if kept := self._watch.kept:
            thawed = [key for key in trained_arrays(self._stepper) if key not in kept]
            self._change(kept={**kept, **self._copies(thawed)})

    def after_epoch(self, loss: float) -> None:
        best = self._watch.best_loss
        if not (math.isfinite(loss) and (best is None or loss < best)):
            self._change(waited=self._watch.waited + 1)
            return
        self._change(best_loss=loss, best_epoch=self._stepper.position.epoch, waited=0)
        if self.keep_best:
            self._change(kept={})  # lets them go first
            self._change(kept=self._copies(trained_arrays(self._stepper)))

    @property
    def is_out_of_patience(self) -> bool:
        return self.patience is not None and self._watch.waited >= max(self.patience, 1)

    def end(self) -> bool:
        """Returns whether the weights have changed."""
        watch, position = self._watch, self._stepper.position
        has_moved = watch.best_epoch != position.epoch or position.rows_done > 0
        if restores := bool(watch.kept) and has_moved and not watch.restored:
            self._exchange()
        self._change(ending=self._weights_checksum())
        return restores

    def _copies(self, keys: Any) -> dict[str, Array]:
        live = network_of(self._stepper.model).live_arrays()
        return {key: live[key].copy() for key in keys}

    def _exchange(self) -> None:
        watch, live = self._watch, network_of(self._stepper.model).live_arrays()
        self._change(kept=self._copies(watch.kept), restored=not watch.restored)
        for key, array in watch.kept.items():
            live[key][...] = array


def trained_arrays(stepper: Stepper) -> dict[str, Array]:
    """Returns the weights and running statistics that a step may change."""
    return {
        f"{name}.{key}": array
        for name, layer in network_of(stepper.model).layers.items()
        if layer.trainable
        for key, array in stored_arrays_of(layer).items()
    }
