"""Writes the program that csrc/runtime/opening.c reads, into a checkpoint."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._compiler import plan as plans
from ..._files import device
from ..._files.container import PathLike, check_saveable, plain_json, write_file
from ..._files.tensors import in_aligned_order
from ..._graph.sizes import Dim, Size
from ..._graph.tensor import FLOAT
from ..._model.model import network_of, runner_of
from ...layers._bare import CompiledLayer
from ..checkpoint import PARTS, describe_trainer
from ..graph_loss import LossGraph
from ..meaning import note_loss
from ..objective import Batch
from ..preference import Preference
from ..schedules import Curve
from ..stepping import Stepper
from ..terms import PythonTerm
from .blocks import Blocks
from .routines import Port, Routine, Routines
from .variants import SECTION, Variant

# In the orders of the C library.
TYPES = ("float32", "int32", "bool", "uint16", "int8")
TRAINER_PROGRAMS = ("backup", "restore", "measure", "clip", "accumulate", "release", "update")


def _check_needs_no_python(stepper: Stepper, batch: Batch) -> None:
    if isinstance(stepper.loss, Preference):
        raise TypeError("a device cannot train on preferences, whose batches need a reference")
    networks = [t.given.network for t in batch.targets if isinstance(t.given, LossGraph)]
    layers = [item for n in (network_of(stepper.model), *networks) for item in n.layers.items()]
    schedule = stepper.schedule
    found = [
        *(f"the layer {name!r}" for name, x in layers if not isinstance(x, CompiledLayer)),
        *(f"the loss {t.loss!r}" for t in stepper.objective.terms if isinstance(t, PythonTerm)),
    ]
    if stepper.optimizer.overrides_step or type(stepper.optimizer) not in PARTS["optimizer"]:
        found.append(f"the optimizer {stepper.optimizer!r}")
    if schedule is not None and type(schedule) not in PARTS["schedule"]:
        found.append(f"the schedule {schedule!r}")
    if found:
        raise TypeError(
            f"{' and '.join(found)} cannot run without Python; a device takes what is built in, a "
            "Layer that is made of functions, and a GraphLoss"
        )


def _text(text: str) -> str:
    return text + "\0"


def _tensor(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    return _text(name), TYPES.index(dtype.name), list(shape)


def _port(port: Port) -> tuple[Any, ...]:
    rule = port.rule
    return (
        _tensor(port.name, port.dtype, port.shape),
        tuple(0 if number is None else 1 + number for number in port.free_sizes),
        _core.TARGET_KINDS.index(rule.kind),
        rule.ignore_index is not None,
        (rule.ignore_index or 0) + 2**31,
        [] if rule.class_weights is None else rule.class_weights.tolist(),
    )


def _size(size: Dim) -> tuple[int, ...]:
    """Returns a number as a program's code has it: see csrc/runtime/program.h."""
    return (1 + size.index,) if isinstance(size, Size) else (0, 2 * size)


def _lasting_arrays(variant: Variant) -> list[Array]:
    """Returns the program's, and then those of outputs that it does not compute."""
    ports = [port for side in variant.plan.ports[SECTION] for port in side]
    lasting = [port.base for port in ports if not isinstance(port.base, int)]
    return [*variant.plan.programs[SECTION].arrays, *lasting]


def _variant(variant: Variant, fed: Sequence[Port], blocks: Blocks) -> bytes:
    plan, arrays = variant.plan, _lasting_arrays(variant)
    indices = {id(array): index for index, array in enumerate(arrays)}

    def region(port: plans.Port) -> tuple[int, ...]:
        base = port.base
        source = 2 + 2 * base if isinstance(base, int) else 1 + 2 * indices[id(base)]
        return source, 1 + port.offset, 1 + port.size

    def shaped(port: plans.Port) -> tuple[Any, ...]:
        return region(port), [1 + index for index in port.shape]

    inputs, outputs = map(iter, plan.ports[SECTION])
    return _core.encoded(
        _core.encoded(*map(tuple, variant.trials)),
        plan.frame.count,
        plan.frame.formulas,
        list(variant.capacities.items()),
        plan.layout.places,
        [*map(blocks.place, arrays)],
        plan.programs[SECTION].code,
        *(
            (shaped(next(inputs)), _size(classes), region(next(inputs)) if port.has_divisor else 0)
            for port, classes in zip(fed, variant.noted_sizes)
        ),
        *map(shaped, outputs),
    )


def _routine(routine: Routine, blocks: Blocks) -> tuple[Any, ...]:
    variants = routine.variants
    return (
        variants[0].plan.frame.free_count,
        max(variant.plan.layout.size for variant in variants) * FLOAT.itemsize,
        max(variant.plan.frame.count for variant in variants),
        max(len(variant.plan.layout.places) for variant in variants),
        max(len(_lasting_arrays(variant)) for variant in variants),
        len(variants),
        _core.encoded(*(_variant(variant, routine.fed, blocks) for variant in variants)),
    )


def _settings(stepper: Stepper) -> Iterator[Any]:
    objective = stepper.objective
    averages, (term, *others) = objective.reduction == "mean", objective.terms
    yield stepper.accumulate, float(stepper.clip_norm or 0), stepper.optimizer.largest_norm
    yield averages, float(getattr(term, "terms_per_row", 0) if averages and not others else 0)
    schedule: Any = stepper.schedule
    *numbers, milestones = Curve() if schedule is None else schedule.curve()
    yield tuple(map(float, numbers)), [*map(float, milestones)]


def export(stepper: Stepper, path: PathLike, x: Any, y: Any) -> None:
    """Writes the file. The caller holds the model's lock."""
    model, objective, network = stepper.model, stepper.objective, network_of(stepper.model)
    batch = stepper.checked_batch(x, y)
    if batch.free[0] == 0:
        raise ValueError("x has no rows")
    _check_needs_no_python(stepper, batch)
    note_loss(model, stepper.loss)
    driver = stepper.driver(network.trainable_flags())
    entries, tensors = describe_trainer(stepper)
    check_saveable(path, entries)
    ports = Routines(model, objective, batch, objective.set_weights(stepper.loss_weights))
    routines = ports.compiled()

    position = stepper.position
    progress = np.array(
        [*(getattr(position, n) for n in device.COUNTS), stepper.optimizer.lr], float
    )
    own = {device.COUNTER: driver.counter, device.PROGRESS: progress}
    own |= stepper.own_arrays() | {f"accumulated/{key}": a for key, a in stepper.sums.items()}
    tensors = in_aligned_order(tensors | own)
    weights, backup = network.live_arrays(), runner_of(model).backup
    programs = [driver.programs[name] for name in TRAINER_PROGRAMS]
    named = [driver.dials, driver.counter, progress, objective.value]
    blocks = Blocks(
        [
            *(a for routine in routines for v in routine.variants for a in _lasting_arrays(v)),
            *(array for program in programs for array in program.arrays),
            *(*weights.values(), *named, driver.rates),
        ],
        tensors,
        changing=[
            *(parameter.array for parameter in network.parameters(frozen=False).values()),
            *(*own.values(), *backup.arrays),
        ],
        working=[*model.grads.values(), *backup.copies, driver.dials, objective.value],
    )
    program = _core.encoded(
        blocks.tensor_bytes,
        _text(json.dumps(model.metadata, default=plain_json, ensure_ascii=False)),
        blocks.described(),
        [(_tensor(key, a.dtype, a.shape), blocks.number(a)) for key, a in weights.items()],
        *([*map(_port, side)] for side in (ports.inputs, ports.targets, ports.outputs)),
        *(([*map(blocks.place, program.arrays)], program.code) for program in programs),
        *map(blocks.number, named),
        driver.rates.shape[1],
        blocks.number(driver.rates),
        *_settings(stepper),
        *(_routine(routine, blocks) for routine in routines),
    )
    sealed = np.frombuffer(_core.sealed(program), np.uint8)
    write_file(path, entries, {device.PROGRAM: sealed} | tensors, keeps_order=True)
