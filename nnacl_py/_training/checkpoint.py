"""A trainer as JSON and tensors."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .._base import checks
from .._base.arrays import Array, aligned_copy, checksum
from .._base.structure import LONE
from .._files.container import SavedFile
from .._model.model import Model, described_model, network_of, ports_of, runner_of
from .._model.restoring import Classes, GraphReader, restore_model, restored_structure
from .._network.describing import Description, described, keys_of
from .._network.network import Network
from .._provenance.meaning import provenance_of
from . import losses, optimizers, schedules
from .early_stopping import trained_arrays
from .fit_record import MOST_EPOCHS_KEPT, Record, Watch
from .graph_loss import MOST_TRACES, GraphLoss, LossGraph
from .position import Position
from .preference import Preference
from .stepping import Stepper, TrainerFace, stepper_of

_Trainer = TypeVar("_Trainer", bound=TrainerFace)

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
        parts = ports_of(model).outputs.flatten("loss", loss)
        return [part and _describe_loss(part, model, arrays) for part in parts]
    if type(loss) is not GraphLoss:
        return _describe_part("loss", loss)
    lent, graphs = {id(layer): name for name, layer in network_of(model).layers.items()}, []
    for graph in loss.traced_graphs:
        prefix = f"loss/{len(arrays)}/"
        entries, own = described(graph.network, LONE, LONE, prefix, lent)
        arrays |= own
        keys = {"prediction_keys": keys_of(graph.outputs), "target_keys": keys_of(graph.targets)}
        graphs.append(entries | keys | {"prefix": prefix, "present": graph.present})
    return {"class": "GraphLoss", "config": {"reduction": loss.reduction}, "graphs": graphs}


def _within_limits(entry: Any, model: Model) -> Any:
    """Checks the description of the losses, and returns it."""
    if len(network_of(model).graph.outputs) > MAX_OUTPUTS:
        raise ValueError(f"a file holds a trainer of at most {MAX_OUTPUTS:,} outputs")
    parts = entry if isinstance(entry, list) else [entry]
    if sum(len(part.get("graphs", ())) for part in parts if part) > MAX_LOSS_GRAPHS:
        raise ValueError(f"a file holds at most {MAX_LOSS_GRAPHS} graphs of losses")
    return entry


def _restore_graph(
    entry: dict[str, Any], file: SavedFile, custom: Classes, model: Model
) -> LossGraph:
    reader = GraphReader(file, custom, str(entry["prefix"]), network_of(model))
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
        outputs = ports_of(model).outputs
        if len(entry) != len(outputs.keys or ()) or any(isinstance(part, list) for part in entry):
            raise ValueError("its losses do not suit the model's outputs")
        return outputs.build([part and _restore_loss(part, file, custom, model) for part in entry])
    if entry["class"] != "GraphLoss":
        return _restore_part("loss", entry)
    checks.integer("the number of a loss's graphs", len(entry["graphs"]), 1, MOST_TRACES)
    graphs = [_restore_graph(graph, file, custom, model) for graph in entry["graphs"]]
    return GraphLoss.from_graphs(graphs, **entry["config"])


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
            for key, array in network_of(model).live_arrays().items()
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


def describe_trainer(stepper: Stepper) -> Description:
    stepper.objective.trace_for_saving()
    entries, arrays = described_model(stepper.model)
    arrays |= stepper.own_arrays()
    weights = stepper.objective.checked_weights(stepper.loss_weights)
    entries["trainer"] = {
        "loss": _within_limits(_describe_loss(stepper.loss, stepper.model, arrays), stepper.model),
        "loss_weights": weights,
        "optimizer": _describe_part("optimizer", stepper.optimizer),
        "schedule": stepper.schedule and _describe_part("schedule", stepper.schedule),
        "accumulate": stepper.accumulate,
        "clip_norm": stepper.clip_norm,
        "precision": stepper.precision,
        "memory_limit": stepper.memory_limit,
        "seed": stepper.seed,
        "position": dataclasses.asdict(stepper.position),
        "classes": stepper.classes,
        "fit": _describe_record(stepper.record, arrays),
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


def restore_trainer(kind: Callable[..., _Trainer], file: SavedFile, custom: Classes) -> _Trainer:
    model = restore_model(file, custom)
    if (description := file.description.get("trainer")) is None:
        raise ValueError("it holds a model but no trainer; use load_model()")
    if (weights := description.get("loss_weights")) is not None and ports_of(model).outputs.is_dict:
        weights = dict(zip(ports_of(model).outputs.keys or (), weights, strict=True))
    trainer = kind(
        model,
        _restore_loss(_within_limits(description["loss"], model), file, custom, model),
        _restore_part("optimizer", description["optimizer"]),
        schedule=description["schedule"] and _restore_part("schedule", description["schedule"]),
        accumulate=description["accumulate"],
        clip_norm=description["clip_norm"],
        seed=checks.seed(description["seed"]),
    )
    stepper = stepper_of(trainer)
    stepper.loss_weights = weights
    stepper.precision = description.get("precision", "float32")
    stepper.memory_limit = description.get("memory_limit")
    if (classes := description.get("classes")) is not None:
        stepper.classes = [str(name) for name in classes]
    _restore_progress(stepper, description, file)
    return trainer


def _restore_progress(stepper: Stepper, description: dict[str, Any], file: SavedFile) -> None:
    model = stepper.model
    stepper.position = _restore_position(description["position"])
    if (record := description.get("fit")) is not None:
        stepper.record = _restore_record(record, file, model)
    for key, parameter in network_of(model).parameters(frozen=True).items():
        names = (
            ["velocity"]
            if isinstance(stepper.optimizer, optimizers.SGD)
            else stepper.optimizer.state_names()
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
            stepper.optimizer.parameter_states[parameter] = owned = optimizers.owned_state(state)
            if "square" in owned:
                _restart_overflowed_moments(owned)
        if f"accumulated/{key}" in file.unread:
            stepper.sums[key] = aligned_copy(file.read(f"accumulated/{key}", parameter.value.shape))
    if file.unread:
        raise ValueError(f"no parameter takes the tensors {checks.listing(sorted(file.unread))}")


def _frozen_checksum(stepper: Stepper) -> int:
    arrays, trained = network_of(stepper.model).live_arrays(), trained_arrays(stepper)
    return checksum(array for key, array in arrays.items() if key not in trained)


def describe_changes(stepper: Stepper) -> Description:
    """Describe only what training has changed, for a program that can build the trainer again."""
    arrays = trained_arrays(stepper) | stepper.own_arrays()
    changes = {
        "frozen": _frozen_checksum(stepper),
        "dropout_step": int(runner_of(stepper.model).counter[1]),
        "meaning": provenance_of(stepper.model).meaning.facts(),
        "precision": stepper.precision,
        "position": dataclasses.asdict(stepper.position),
        "fit": _describe_record(stepper.record, arrays),
    }
    return Description({"changes": changes}, arrays)


def restore_changes(stepper: Stepper, file: SavedFile) -> None:
    """Bring a trainer that has not trained yet to where ``describe_changes`` left off."""
    changes, model = file.description["changes"], stepper.model
    if changes["frozen"] != _frozen_checksum(stepper):
        raise ValueError("it was trained with other frozen weights")
    for key, array in trained_arrays(stepper).items():
        array[...] = file.read(key, array.shape)
    runner_of(model).counter[1] = checks.integer("dropout_step", changes["dropout_step"], 0, 2**62)
    provenance_of(model).meaning = provenance_of(model).meaning.with_facts(changes["meaning"])
    stepper.precision = changes["precision"]
    _restore_progress(stepper, changes, file)
