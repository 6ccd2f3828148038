"""A trainer as JSON and tensors."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .._base import checks
from .._base.arrays import Array, aligned_copy, checksum
from .._base.structure import LONE
from .._files.container import SavedFile
from .._model.describing import Description, described, keys_of
from .._model.model import Model
from .._model.network import Network
from .._model.restoring import Classes, GraphReader, restore_model, restored_structure
from . import losses, optimizers, schedules
from .early_stopping import trained_arrays
from .graph_loss import MOST_TRACES, GraphLoss, LossGraph
from .position import Position
from .preference import Preference
from .record import MOST_EPOCHS_KEPT, Fitter, Record, Watch

_Trainer = TypeVar("_Trainer", bound=Fitter)

# Each costs time that grows with the model, however little it adds to the file.
MAX_OUTPUTS, MAX_LOSS_GRAPHS = 1024, 256
KEPT = "optimizer/kept/"  # the weights that keep_best holds
OPTIMIZER_STATE = {"velocity": "F32", "mean": "F32", "square": "F32", "steps": "I64"}
PARTS: dict[str, Sequence[type]] = {
    "loss": (
        losses.BinaryCrossEntropy,
        losses.Huber,
        losses.MeanAbsoluteError,
        losses.MeanSquaredError,
        losses.SoftmaxCrossEntropy,
        Preference,
    ),
    "optimizer": (optimizers.SGD, optimizers.Adam, optimizers.AdamW),
    "schedule": (schedules.CosineDecay, schedules.StepDecay, schedules.Warmup),
}


def _describe_part(role: str, part: Any) -> dict[str, Any]:
    if type(part) not in PARTS[role]:
        kinds = "a built-in loss or a GraphLoss" if role == "loss" else f"a built-in {role}"
        raise TypeError(
            f"a trainer can be saved only with {kinds}, not {part!r}; model.save() works"
        )
    config = part.get_config() if role == "optimizer" else dataclasses.asdict(part)
    return {"class": type(part).__name__, "config": config}


def _restore_part(role: str, entry: dict[str, Any]) -> Any:
    for kind in PARTS[role]:
        if kind.__name__ == entry["class"]:
            return kind(**entry["config"])
    raise ValueError(f"it uses {entry['class']}, which this release does not have")


def _describe_loss(loss: Any, model: Model, arrays: dict[str, Array]) -> Any:
    """Adds the constants and weights of the graphs to ``arrays``."""
    if isinstance(loss, (list, tuple, Mapping)):
        parts = model._ports.outputs.flatten("loss", loss)
        return [part and _describe_loss(part, model, arrays) for part in parts]
    if type(loss) is not GraphLoss:
        return _describe_part("loss", loss)
    lent, graphs = {id(layer): name for name, layer in model._network.layers.items()}, []
    for graph in loss._graphs:
        prefix = f"loss/{len(arrays)}/"
        entries, own = described(graph.network, LONE, LONE, prefix, lent)
        arrays |= own
        keys = {"prediction_keys": keys_of(graph.outputs), "target_keys": keys_of(graph.targets)}
        graphs.append(entries | keys | {"prefix": prefix, "present": graph.present})
    return {"class": "GraphLoss", "config": {"reduction": loss.reduction}, "graphs": graphs}


def _within_limits(entry: Any, model: Model) -> Any:
    """Checks the description of the losses, and returns it."""
    if len(model._network.graph.outputs) > MAX_OUTPUTS:
        raise ValueError(f"a file holds a trainer of at most {MAX_OUTPUTS:,} outputs")
    parts = entry if isinstance(entry, list) else [entry]
    if sum(len(part.get("graphs", ())) for part in parts if part) > MAX_LOSS_GRAPHS:
        raise ValueError(f"a file holds at most {MAX_LOSS_GRAPHS} graphs of losses")
    return entry


def _restore_graph(
    entry: dict[str, Any], file: SavedFile, custom: Classes, model: Model
) -> LossGraph:
    reader = GraphReader(file, custom, str(entry["prefix"]), model._network)
    graph = reader.graph(entry)
    present = tuple(checks.flag("present", flag) for flag in entry["present"])
    if [(y.dtype.name, set(y.shape) - {1}) for y in graph.outputs] != [("float32", set())]:
        raise ValueError("its loss is not one number")
    reader.finish(network := Network(graph, 0))
    checks.integer("the number of targets", sum(present), 0, len(graph.inputs) - 1)
    outputs = restored_structure(entry["prediction_keys"], len(graph.inputs) - sum(present))
    return LossGraph(
        network, outputs, restored_structure(entry["target_keys"], len(present)), present
    )


def _restore_loss(entry: Any, file: SavedFile, custom: Classes, model: Model) -> Any:
    if isinstance(entry, list):
        outputs = model._ports.outputs
        if len(entry) != len(outputs.keys or ()) or any(isinstance(part, list) for part in entry):
            raise ValueError("its losses do not suit the model's outputs")
        return outputs.build([part and _restore_loss(part, file, custom, model) for part in entry])
    if entry["class"] != "GraphLoss":
        return _restore_part("loss", entry)
    checks.integer("the number of a loss's graphs", len(entry["graphs"]), 1, MOST_TRACES)
    graphs = [_restore_graph(graph, file, custom, model) for graph in entry["graphs"]]
    return GraphLoss._from_graphs(graphs, **entry["config"])


def _describe_record(record: Record, arrays: dict[str, Array]) -> dict[str, Any]:
    """Adds the kept weights to ``arrays``. JSON has no NaN, so such metrics are left out."""
    history = [{k: v for k, v in epoch.items() if math.isfinite(v)} for epoch in record.history]
    watch = record.watch._asdict() if record.watch else None
    if watch:
        arrays |= {f"{KEPT}{key}": array for key, array in watch.pop("kept").items()}
    return {"history": history, "batch_size": record.batch_size, "watch": watch}


def _optional_count(name: str, value: Any) -> int | None:
    return None if value is None else checks.integer(name, value, 0, 2**62)


def _restore_watch(entry: dict[str, Any], file: SavedFile, model: Model) -> Watch:
    loss = entry["best_loss"]
    return Watch(
        basis=checks.integer("basis", entry["basis"], 0, 2**32),
        settings=checks.integer("settings", entry["settings"], 0, 2**32),
        ending=_optional_count("ending", entry["ending"]),
        best_loss=None if loss is None else checks.finite("best_loss", loss),
        best_epoch=_optional_count("best_epoch", entry["best_epoch"]),
        waited=checks.integer("waited", entry["waited"], 0, 2**62),
        restored=checks.flag("restored", entry["restored"]),
        kept={
            key: file.read(f"{KEPT}{key}", array.shape)
            for key, array in model._network.live_arrays().items()
            if f"{KEPT}{key}" in file.unread
        },
    )


def _restore_record(entry: dict[str, Any], file: SavedFile, model: Model) -> Record:
    history = tuple(
        {name: checks.finite(name, value) for name, value in epoch.items()}
        | {"epoch": checks.integer("epoch", epoch["epoch"], 1, 2**62)}
        for epoch in entry["history"][-MOST_EPOCHS_KEPT:]
    )
    watch = None if entry["watch"] is None else _restore_watch(entry["watch"], file, model)
    return Record(history, _optional_count("batch_size", entry["batch_size"]), watch)


def describe_trainer(trainer: Fitter) -> Description:
    trainer._objective.trace_for_saving()
    entries, arrays = trainer.model._described()
    arrays |= trainer._own_arrays()
    weights = trainer._objective.checked_weights(trainer.loss_weights)
    entries["trainer"] = {
        "loss": _within_limits(_describe_loss(trainer.loss, trainer.model, arrays), trainer.model),
        "loss_weights": weights,
        "optimizer": _describe_part("optimizer", trainer.optimizer),
        "schedule": trainer.schedule and _describe_part("schedule", trainer.schedule),
        "accumulate": trainer.accumulate,
        "clip_norm": trainer.clip_norm,
        "precision": trainer.precision,
        "memory_limit": trainer.memory_limit,
        "seed": trainer._seed,
        "position": dataclasses.asdict(trainer._position),
        "classes": trainer._classes,
        "fit": _describe_record(trainer._record, arrays),
    }
    return Description(entries, arrays)


def _restore_position(fields: dict[str, Any]) -> Position:
    counts = ("epoch", "steps", "updates", "pending_steps", "rows", "rows_done")
    checked: dict[str, Any] = {
        name: checks.integer(name, fields[name], 0, 2**62) for name in counts
    }
    position = Position(
        shuffled=checks.flag("shuffled", fields["shuffled"]),
        loss_sum=checks.finite("loss_sum", fields["loss_sum"]),
        pending_rows=checks.finite("pending_rows", fields["pending_rows"], 0),
        weight_sum=checks.finite("weight_sum", fields.get("weight_sum", fields["rows_done"]), 0),
        **checked,
    )
    if position.rows_done > position.rows or (position.pending_rows and not position.pending_steps):
        raise ValueError("its position in the data is impossible")
    return position


def _restart_overflowed_moments(state: dict[str, Array]) -> None:
    """A file may hold an infinite square, which Adam's next update would turn into a NaN weight."""
    overflowed = np.isinf(state["square"])
    state["mean"][overflowed] = state["square"][overflowed] = 0


def restore_trainer(kind: type[_Trainer], file: SavedFile, custom: Classes) -> _Trainer:
    model = restore_model(file, custom)
    if (description := file.description.get("trainer")) is None:
        raise ValueError("it holds a model but no trainer; use load_model()")
    if (weights := description.get("loss_weights")) is not None and model._ports.outputs.is_dict:
        weights = dict(zip(model._ports.outputs.keys or (), weights, strict=True))
    trainer = kind(
        model,
        _restore_loss(_within_limits(description["loss"], model), file, custom, model),
        _restore_part("optimizer", description["optimizer"]),
        schedule=description["schedule"] and _restore_part("schedule", description["schedule"]),
        accumulate=description["accumulate"],
        clip_norm=description["clip_norm"],
        seed=checks.seed(description["seed"]),
    )
    trainer.loss_weights = weights
    trainer.precision = description.get("precision", "float32")
    trainer.memory_limit = description.get("memory_limit")
    if (classes := description.get("classes")) is not None:
        trainer._classes = [str(name) for name in classes]
    _restore_progress(trainer, description, file)
    return trainer


def _restore_progress(trainer: Fitter, description: dict[str, Any], file: SavedFile) -> None:
    model = trainer.model
    trainer._position = _restore_position(description["position"])
    if (record := description.get("fit")) is not None:
        trainer._record = _restore_record(record, file, model)
    for key, parameter in model._network.parameters(frozen=True).items():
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
        raise ValueError(f"no parameter takes the tensors {checks.listing(sorted(file.unread))}")


def _frozen_checksum(trainer: Fitter) -> int:
    arrays, trained = trainer.model._network.live_arrays(), trained_arrays(trainer)
    return checksum(array for key, array in arrays.items() if key not in trained)


def describe_changes(trainer: Fitter) -> Description:
    """Describe only what training has changed, for a program that can build the trainer again."""
    arrays = trained_arrays(trainer) | trainer._own_arrays()
    changes = {
        "frozen": _frozen_checksum(trainer),
        "dropout_step": int(trainer.model._counter[1]),
        "meaning": trainer.model._meaning.facts(),
        "precision": trainer.precision,
        "position": dataclasses.asdict(trainer._position),
        "fit": _describe_record(trainer._record, arrays),
    }
    return Description({"changes": changes}, arrays)


def restore_changes(trainer: Fitter, file: SavedFile) -> None:
    """Bring a trainer that has not trained yet to where ``describe_changes`` left off."""
    changes, model = file.description["changes"], trainer.model
    if changes["frozen"] != _frozen_checksum(trainer):
        raise ValueError("it was trained with other frozen weights")
    for key, array in trained_arrays(trainer).items():
        array[...] = file.read(key, array.shape)
    model._counter[1] = checks.integer("dropout_step", changes["dropout_step"], 0, 2**62)
    model._meaning = model._meaning.with_facts(changes["meaning"])
    trainer.precision = changes["precision"]
    _restore_progress(trainer, changes, file)
