"""A trainer as JSON and tensors."""

import dataclasses
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks, losses, optimizers, schedules
from .._arrays import Array, aligned_copy
from .._fitting import Position
from .._model import Model
from .container import SavedFile

if TYPE_CHECKING:
    from .._trainer import Trainer

OPTIMIZER_STATE = {"velocity": "F32", "mean": "F32", "square": "F32", "steps": "I64"}


def _describe_part(role: str, part: Any, module: ModuleType) -> dict[str, Any]:
    name = type(part).__name__
    if name not in module.__all__ or type(part) is not getattr(module, name):
        raise TypeError(
            f"a trainer can be saved only with a built-in {role}, not {part!r}; model.save() works"
        )
    return {
        "class": name,
        "config": part.get_config() if module is optimizers else dataclasses.asdict(part),
    }


def _restore_part(entry: dict[str, Any], module: ModuleType) -> Any:
    if entry["class"] not in module.__all__:
        raise ValueError(f"it uses {entry['class']}, which this release does not have")
    return getattr(module, entry["class"])(**entry["config"])


def describe_trainer(trainer: "Trainer") -> dict[str, Any]:
    return {
        "loss": _describe_part("loss", trainer.loss, losses),
        "optimizer": _describe_part("optimizer", trainer.optimizer, optimizers),
        "schedule": trainer.schedule and _describe_part("schedule", trainer.schedule, schedules),
        "accumulate": trainer.accumulate,
        "clip_norm": trainer.clip_norm,
        "seed": trainer._seed,
        "position": dataclasses.asdict(trainer._position),
        "classes": trainer._classes,
    }


def trainer_arrays(trainer: "Trainer") -> dict[str, Array]:
    arrays = {
        f"optimizer/{name}/{key}": array
        for key, parameter in trainer.model._parameters(frozen=True).items()
        for name, array in trainer.optimizer._state.get(parameter, {}).items()
    }
    if trainer._position.pending_steps:
        arrays |= {f"accumulated/{key}": array for key, array in trainer._sums.items()}
    return arrays


def _restore_position(fields: dict[str, Any]) -> Position:
    counts = ("epoch", "steps", "updates", "pending_steps", "pending_rows", "rows", "rows_done")
    checked: dict[str, Any] = {
        name: _checks.integer(name, fields[name], 0, 2**62) for name in counts
    }
    position = Position(
        shuffled=_checks.flag("shuffled", fields["shuffled"]),
        loss_sum=_checks.finite("loss_sum", fields["loss_sum"]),
        **checked,
    )
    if position.rows_done > position.rows or position.pending_rows < position.pending_steps:
        raise ValueError("its position in the data is impossible")
    return position


def _restart_overflowed_moments(state: dict[str, Array]) -> None:
    """A file may hold an infinite square, which Adam's next update would turn into a NaN weight."""
    overflowed = np.isinf(state["square"])
    state["mean"][overflowed] = state["square"][overflowed] = 0


def restore_trainer(kind: type["Trainer"], file: SavedFile, model: Model) -> "Trainer":
    if (description := file.description.get("trainer")) is None:
        raise ValueError("it holds a model but no trainer; use load_model()")
    trainer = kind(
        model,
        _restore_part(description["loss"], losses),
        _restore_part(description["optimizer"], optimizers),
        schedule=description["schedule"] and _restore_part(description["schedule"], schedules),
        accumulate=description["accumulate"],
        clip_norm=description["clip_norm"],
        seed=_checks.seed(description["seed"]),
    )
    trainer._position = _restore_position(description["position"])
    if (classes := description.get("classes")) is not None:
        trainer._classes = [str(name) for name in classes]
    for key, parameter in model._parameters(frozen=True).items():
        names = (
            ["velocity"]
            if isinstance(trainer.optimizer, optimizers.SGD)
            else trainer.optimizer._state_names()
        )
        if any(f"optimizer/{name}/{key}" in file.unread for name in names):
            state = {
                name: file.read(
                    f"optimizer/{name}/{key}",
                    (1,) if name == "steps" else parameter.value.shape,
                    OPTIMIZER_STATE[name],
                )
                for name in names
            }
            trainer.optimizer._state[parameter] = owned = optimizers._owned_state(state)
            if "square" in owned:
                _restart_overflowed_moments(owned)
        if f"accumulated/{key}" in file.unread:
            trainer._sums[key] = aligned_copy(
                file.read(f"accumulated/{key}", parameter.value.shape)
            )
    if file.unread:
        raise ValueError(f"no parameter takes the tensors {_checks.listing(sorted(file.unread))}")
    return trainer
