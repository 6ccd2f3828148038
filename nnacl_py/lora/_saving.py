"""Writing adapters as PEFT's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._files.folders import replace_files
from .._files.json_files import json_bytes
from .._files.shards import opened_shards
from .._files.tensors import encode
from .._graph.compact_parameter import CompactParameter
from .._model.model import Model, lock_of, network_of
from .._pretrained.checkpoint import Checkpoint
from .._pretrained.families import TIED_HEAD, family_of
from .._pretrained.folders import weight_files
from .._pretrained.peft_config import PREFIX, has_ending
from .._provenance.adapters import Adapters
from .._provenance.meaning import meaning_of, origin_of, provenance_of, stated_facts
from .._provenance.origin import (
    ADAPTER_CONFIG,
    ADAPTER_MEANING,
    ADAPTER_WEIGHTS,
    CONFIG,
    INDEX,
    WEIGHTS,
    stored_axes,
)
from .._provenance.publishing import PYTORCH_METADATA
from ..layers._base import can_learn, parameters_of
from ..layers._inside import has_copied_weights, own_arrays_of
from ._adapting import adapters_of, peft_name, trained_head
from ._tying import tied_table

TASK_TYPES = {
    **dict.fromkeys(("features", "embed"), "FEATURE_EXTRACTION"),
    "classify": "SEQ_CLS",
    "tag": "TOKEN_CLS",
    "generate": "CAUSAL_LM",
}


def _whole_modules(tuned: Model, adapters: Adapters) -> list[str]:
    """Returns what is saved beside the adapters: the head, and any thawed or changed layer."""
    left_out, changed = adapters.own_layers, adapters.changed_layers(network_of(tuned))
    # PEFT saves a classifier of several layers as one, and then adapts none of them.
    as_one = not any(name.startswith("classifier.") for name in adapters.layers)
    names = [
        "classifier" if as_one and name.startswith("classifier.") else name
        for name, layer in network_of(tuned).layers.items()
        if layer.trainable or has_copied_weights(layer) or name in changed
        if can_learn(layer) and name not in left_out
    ]
    return list(dict.fromkeys(names))


def _tensors(tuned: Model, adapters: Adapters, modules: Sequence[str]) -> dict[str, Array]:
    origin, layers, tensors = origin_of(tuned), network_of(tuned).layers, {}
    stored_name, own = peft_name(tuned), adapters.own_layers
    for name, layer in layers.items():
        if name in own or any(f"{name}.".startswith(f"{module}.") for module in modules):
            inner = ".base_layer" if name in adapters.layers else ""
            for key, weight in own_arrays_of(layer).items():
                axes = stored_axes(None if name in own else origin, name, layer, key, weight.ndim)
                tensors[f"{PREFIX}{stored_name(name)}{inner}.{key}"] = weight.transpose(axes)
    if (table := tied_table(tuned)) in modules:
        tensors[f"{PREFIX}{TIED_HEAD}.weight"] = tensors[f"{PREFIX}{table}.weight"]
    return tensors


def _target_modules(adapted: Sequence[str], layers: Sequence[str]) -> list[str]:
    """Returns the last parts of the names, if those choose the same layers."""
    endings = sorted({name.rpartition(".")[2] for name in adapted})
    others = {*layers, "pooler.dense"} - set(adapted)  # transformers' models may have one too
    is_exact = not any(has_ending(name, ending) for name in others for ending in endings)
    return endings if is_exact else list(adapted)


def _config(tuned: Model, adapters: Adapters, modules: Sequence[str]) -> dict[str, Any]:
    origin, stored_name = origin_of(tuned), peft_name(tuned)
    # Told of a classifier, PEFT saves its head whole, and so cannot adapt it.
    has_task = origin and origin.longest and set(trained_head(tuned)).isdisjoint(adapters.layers)
    targets, layers = ([*map(stored_name, n)] for n in (adapters.layers, network_of(tuned).layers))
    # Naming both ends of a tie also serves the releases of PEFT that cannot keep it.
    tied_head = [TIED_HEAD] if tied_table(tuned) in modules else []
    whole = [m for m in modules if not any(f"{n}.".startswith(f"{m}.") for n in adapters.layers)]
    saved = [*map(stored_name, whole), *tied_head]
    return {
        "peft_type": "LORA",
        "task_type": TASK_TYPES[origin.task] if origin and has_task else None,
        "base_model_name_or_path": origin and origin.source,
        "r": adapters.rank,
        "lora_alpha": adapters.alpha if adapters.alpha % 1 else int(adapters.alpha),
        "lora_dropout": adapters.dropout,
        "use_rslora": adapters.stabilized,
        "bias": "none",
        "fan_in_fan_out": bool(origin and origin.keras_layout),
        "target_modules": _target_modules(targets, layers),
        "modules_to_save": saved or None,
        "ensure_weight_tying": bool(tied_head),
        "inference_mode": True,
    }


def _own_facts(tuned: Model) -> dict[str, Any]:
    """Returns the task, and what the base model's files do not say."""
    facts = provenance_of(tuned).meaning.facts() | stated_facts(tuned.metadata)
    return facts | {"task": meaning_of(tuned).task}


def _is_base(tuned: Model, adapters: Adapters, folder: Path) -> bool:
    """Tells whether a folder's model has the weights under the adapters, by the first of them."""
    if (origin := origin_of(tuned)) is None:
        return False
    layer = network_of(tuned).layers[name := adapters.layers[0]]
    own, entry = parameters_of(layer)["weight"], f"{name}.weight"
    with opened_shards(weight_files(folder, folder)) as shards:
        checkpoint = Checkpoint(shards, family_of(origin.config).plain_name)
        if entry not in checkpoint:
            return False
        stored = checkpoint.array(entry).transpose(stored_axes(origin, name, layer, "weight", 2))
    if isinstance(own, CompactParameter):
        stored = CompactParameter.rounded(stored, own.storage, 1).value
    return np.array_equal(stored, own.value)


def _check_place(tuned: Model, adapters: Adapters, folder: Path) -> None:
    has_weights = (folder / WEIGHTS).exists() or (folder / INDEX).exists()
    if has_weights and (folder / CONFIG).exists() and not _is_base(tuned, adapters, folder):
        raise ValueError(
            f"{folder} holds a model other than the adapters' base, and whoever opened it would "
            f"add them to its weights; save them elsewhere, such as in {folder / 'adapter'}"
        )


def save(tuned: Model, folder: PathLike) -> None:
    """Write the adapters, with the head and any other trained layer, as PEFT's files."""
    adapters = adapters_of(tuned)
    with lock_of(tuned):
        _check_place(tuned, adapters, Path(path := checked_path(folder)))
        modules = _whole_modules(tuned, adapters)
        weights = encode(_tensors(tuned, adapters, modules), PYTORCH_METADATA)
        config = json_bytes(_config(tuned, adapters, modules))
        meaning = json_bytes(_own_facts(tuned))
        files = {ADAPTER_WEIGHTS: weights, ADAPTER_CONFIG: [config], ADAPTER_MEANING: [meaning]}
        replace_files(path, files, stale=["adapter_model.bin"])
