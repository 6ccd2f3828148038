"""Adapters in PEFT's files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._base import checks
from .._base.arrays import Array
from .._files.container import PathLike, blamed, checked_path
from .._files.json_files import json_bytes, read_json
from .._files.replacing import replace_files
from .._files.shards import opened_shards
from .._files.tensors import encode
from .._graph.tensor import Parameter
from .._model.adapters import DOWN, UP, Adapters
from .._model.model import Model
from .._model.origin import stored_axes
from .._model.publishing import PYTORCH_METADATA
from .._pretrained.checkpoint import Checkpoint
from .._pretrained.families import family_of
from .._pretrained.folders import ADAPTER_CONFIG, local_folder
from .._pretrained.settings import unimplemented
from ._adapting import (
    adaptable,
    adapted,
    adapters_of,
    check_model,
    has_ending,
    peft_name,
    trained_head,
)

ADAPTER_WEIGHTS, PREFIX = "adapter_model.safetensors", "base_model.model."
MAX_CONFIG_BYTES = 1 << 20
TASK_TYPES = {"features": "FEATURE_EXTRACTION", "classify": "SEQ_CLS", "generate": "CAUSAL_LM"}
TRANSPOSED = (1, 0)
# The tensors show what these have chosen, or they change nothing by themselves. Any other setting
# that is on would compute something else.
HARMLESS = {
    *("peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "bias", "init_lora_weights"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "fan_in_fan_out", "task_type", "inference_mode", "peft_version"),
    *("base_model_name_or_path", "revision", "auto_mapping", "runtime_config", "eva_config"),
    *("megatron_core", "qalora_group_size", "merge_weights"),
}
# Other ways to start, such as PiSSA, change the base model's weights too.
CHOICES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}


def _settings(config: Mapping[str, Any]) -> Adapters:
    for name, value in config.items():
        if value not in CHOICES.get(name, [value]) or (value and name not in HARMLESS):
            raise unimplemented(name, value)
    defaults = {"r": 8, "lora_alpha": 8, "lora_dropout": 0, "use_rslora": False}
    try:
        return Adapters.checked(*[config.get(name, value) for name, value in defaults.items()])
    except TypeError as error:
        raise ValueError(f"{error!s:.200}") from None


def _plain_names(model: Model) -> Callable[[str], str]:
    family = model._origin and family_of(model._origin.config)

    def plain_name(name: str) -> str:
        name = name.removeprefix(PREFIX).replace(".base_layer.", ".")
        return family.plain_name(name) if family else name

    return plain_name


def _read(model: Model, adapters: Adapters, file: Checkpoint, seed: int) -> Model:
    layers, weights = model._network.layers, dict[str, dict[str, Parameter]]()
    names = [name for name in adaptable(model) if f"{name}{DOWN}.weight" in file]
    for name in names:
        rows, columns = layers[name]._parameters["weight"].shape
        for end, shape in {DOWN: (rows, adapters.rank), UP: (adapters.rank, columns)}.items():
            weights[name + end] = {
                "weight": file.parameter(f"{name}{end}.weight", shape, TRANSPOSED)
            }
    for name, layer in layers.items():
        for key, own in layer._parameters.items():
            if (entry := f"{name}.{key}") in file:
                axes = stored_axes(model._origin, name, layer, key, own.ndim)
                weights.setdefault(name, {})[key] = file.parameter(entry, own.shape, axes)
    statistics = {
        f"{name}.{key}": file.array(f"{name}.{key}")
        for name in weights.keys() & layers
        for key in layers[name].state
        if f"{name}.{key}" in file
    }
    if file.unread:
        raise ValueError(
            f"the model has no dense layer or weight for {checks.listing(sorted(file.unread), 3)}; "
            "give the base model and the task that the adapters were made for"
        )
    if not names:
        raise ValueError("it holds no adapters")
    trained = [n for n in layers if (n in weights or n in trained_head(model)) and n not in names]
    tuned = adapted(model, adapters._replace(layers=tuple(names)), weights, trained, seed)
    if statistics and set(tuned.load_state_dict(statistics, strict=False)) & set(statistics):
        raise ValueError("its running statistics do not suit the model")
    return tuned


def load(model: Model, folder: PathLike, *, seed: int = 0) -> Model:
    """As :func:`add`, with the adapters and the head from PEFT's files.

    ``folder`` may be a name on the hub. ``seed`` drives dropout.
    """
    check_model("model", model, adapted=False)
    seed, folder = checks.seed(seed), local_folder(folder, [ADAPTER_CONFIG, ADAPTER_WEIGHTS])
    config = read_json(folder / ADAPTER_CONFIG, MAX_CONFIG_BYTES)
    with blamed(folder / ADAPTER_CONFIG):
        adapters = _settings(config)
    if not (path := folder / ADAPTER_WEIGHTS).exists():
        raise FileNotFoundError(
            f"{folder} has no {ADAPTER_WEIGHTS}. Pickles such as adapter_model.bin are never read"
        )
    with opened_shards([path]) as shards, blamed(path), model._lock:
        return _read(model, adapters, Checkpoint(shards, _plain_names(model)), seed)


def _whole_modules(tuned: Model, adapters: Adapters) -> list[str]:
    """What is saved beside the adapters: the head, and any layer that was thawed."""
    left_out = adapters.own_layers
    names = [
        "classifier" if name.startswith("classifier.") else name  # which PEFT saves as one
        for name, layer in tuned._network.layers.items()
        if layer._parameters and (layer.trainable or name in adapters.replaced)
        if name not in left_out
    ]
    return list(dict.fromkeys(names))


def _tensors(tuned: Model, adapters: Adapters, modules: Sequence[str]) -> dict[str, Array]:
    origin, layers, tensors = tuned._origin, tuned._network.layers, {}
    stored_name, own = peft_name(tuned), adapters.own_layers
    for name, layer in layers.items():
        if name in own or any(f"{name}.".startswith(f"{module}.") for module in modules):
            inner = ".base_layer" if name in adapters.layers else ""
            for key, weight in layer._own_arrays().items():
                axes = stored_axes(None if name in own else origin, name, layer, key, weight.ndim)
                tensors[f"{PREFIX}{stored_name(name)}{inner}.{key}"] = weight.transpose(axes)
    return tensors


def _target_modules(adapted: Sequence[str], layers: Sequence[str]) -> list[str]:
    """The last parts of the names, if those choose the same layers."""
    endings = sorted({name.rpartition(".")[2] for name in adapted})
    others = {*layers, "pooler.dense"} - set(adapted)  # transformers' models may have one too
    is_exact = not any(has_ending(name, ending) for name in others for ending in endings)
    return endings if is_exact else list(adapted)


def _config(tuned: Model, adapters: Adapters, modules: Sequence[str]) -> dict[str, Any]:
    origin, stored_name = tuned._origin, peft_name(tuned)
    # Told of a classifier, PEFT saves its head whole, and so cannot adapt it.
    has_task = origin and origin.longest and set(trained_head(tuned)).isdisjoint(adapters.layers)
    targets, layers = ([*map(stored_name, n)] for n in (adapters.layers, tuned._network.layers))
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
        "modules_to_save": [stored_name(m) for m in modules if m not in adapters.layers] or None,
        "inference_mode": True,
    }


def save(tuned: Model, folder: PathLike) -> None:
    """Write the adapters, with the head and any other trained layer, as PEFT's two files."""
    adapters = adapters_of(tuned)
    with tuned._lock:
        modules = _whole_modules(tuned, adapters)
        weights = encode(_tensors(tuned, adapters, modules), PYTORCH_METADATA)
        config = json_bytes(_config(tuned, adapters, modules))
        replace_files(checked_path(folder), {ADAPTER_WEIGHTS: weights, ADAPTER_CONFIG: [config]})
