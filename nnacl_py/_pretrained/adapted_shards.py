"""A checkpoint with the adapters that lie beside it merged in, which is what transformers runs."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.checks import Shape
from .._files.container import blamed
from .._files.shards import Shards, opened_shards
from .._provenance.adapters import DOWN, UP
from .._provenance.meaning import TASKS
from .._provenance.origin import ADAPTER_CONFIG
from . import heads
from .checkpoint import Checkpoint
from .families import TIED_HEAD, Family, family_of
from .peft_config import PeftConfig, adapted_modules, module_path, touches_tie, weights_path

Maker = Callable[[], Array]


class _ChangedShards(Shards):
    """Some tensors are made when they are read, one at a time."""

    def __init__(self, base: Shards) -> None:
        self.shapes, self._base, self._makers = dict(base.shapes), base, dict[str, Maker]()

    def put(self, name: str, shape: Shape, make: Maker) -> None:
        self.shapes[name], self._makers[name] = shape, make

    def check(self, name: str, shape: Shape) -> None:
        if name not in self._makers:
            self._base.check(name, shape)
        elif self.shapes[name] != shape:
            raise ValueError(f"{name} has shape {self.shapes[name]}, but the model needs {shape}")

    def blocks(self, name: str) -> Iterator[Array]:
        return iter([self._makers[name]()]) if name in self._makers else self._base.blocks(name)

    def are_equal(self, a: str, b: str) -> bool:
        """Blocks of the two may differ in size."""
        first, second = (np.concatenate(list(self.blocks(name))) for name in (a, b))
        return np.array_equal(first, second)


def _merged(
    shards: Shards, config: Mapping[str, Any], peft: PeftConfig, file: Checkpoint
) -> Shards:
    family = family_of(config)
    base, changed = Checkpoint(shards, family.plain_name), _ChangedShards(shards)
    stored = {name: base.stored_name(name) for name in base.names()}
    # Where each weight comes from, by its plain name.
    sources = {name: (file, name) for name in file.names() if ".lora_" not in name}
    table = family.token_table
    if touches_tie(file, table) and heads.is_tied(config, base):
        for module, source in peft.tied_sources(table, file).items():
            taken = (file, f"{source}.weight") if source else (base, f"{table}.weight")
            sources[family.plain_name(f"{module}.weight")] = taken

    def put(name: str, shape: Shape, make: Maker) -> None:
        changed.put(stored.get(name, name), shape, make)

    def adapted_weight(module: str, holder: Checkpoint, name: str, is_transposed: bool) -> Array:
        down, up = (file.array(f"{module}{end}.weight").T for end in (DOWN, UP))
        weight = holder.array(name)
        merged = peft.adapters.merged(weight.T if is_transposed else weight, down, up)
        return merged.T if is_transposed else merged

    for name, (holder, entry) in sources.items():
        holder.check_any_shape(entry)
        put(name, holder.shape(entry), functools.partial(holder.array, entry))
    modules = adapted_modules(file)
    peft.check_targets(list(modules.values()), ())
    for module in modules:
        holder, entry = sources.get(f"{module}.weight", (base, f"{module}.weight"))
        holder.check_any_shape(entry)
        is_transposed = not family.keras_layout or module in (TIED_HEAD, "score")
        rows, columns = holder.shape(entry)[:: -1 if is_transposed else 1]
        file.check(f"{module}{DOWN}.weight", (peft.adapters.rank, rows), (0, 1))
        file.check(f"{module}{UP}.weight", (columns, peft.adapters.rank), (0, 1))
        make = functools.partial(adapted_weight, module, holder, entry, is_transposed)
        put(f"{module}.weight", holder.shape(entry), make)
    return changed


def adapters_in(folder: Path) -> PeftConfig | None:
    if not (folder / ADAPTER_CONFIG).exists():
        return None
    peft = PeftConfig.of_folder(folder)
    # Our first files may lie beside weights that have them merged in. They name their base's path.
    return None if peft.is_our_first and peft.base != os.path.abspath(folder) else peft


def head_settings(peft: PeftConfig, family: Family) -> dict[str, Any]:
    """Returns what the config would say, had it been written for the adapters' head."""
    classes, task = peft.meaning.classes, peft.meaning.task
    found: dict[str, Any] = {}
    if classes or peft.classifies:
        found["architectures"] = [
            family.architecture("tag" if peft.tags or task == "tag" else "classify")
        ]
    if classes:
        found["id2label"] = {str(number): name for number, name in enumerate(classes)}
        found["problem_type"] = TASKS[task or "classify"]
    return found


@contextlib.contextmanager
def with_adapters(
    shards: Shards, config: Mapping[str, Any], folder: Path, peft: PeftConfig | None
) -> Iterator[Shards]:
    if peft is None:
        yield shards
        return
    with opened_shards([path := weights_path(folder)]) as own:
        with blamed(path):
            plain_name = family_of(config).plain_name
            file = Checkpoint(own, lambda name: plain_name(module_path(name)))
            merged = _merged(shards, config, peft, file)
        yield merged
