"""A family's ``Config`` from a config.json. Its fields' names and types say what each may hold.

Keys that transformers itself never reads are passed over: published configs are full of them.
"""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, Literal

from .._base import checks
from .._provenance.origin import WEIGHTS
from .families import Family, rotary
from .refusal import unimplemented

MAX_CONFIG_BYTES = 64 << 20  # it names each class twice
MAX_LAYERS = 256
MAX_SIZE = 1 << 24  # of a width, a vocabulary or a length
MAX_CLASSES = 100_000

ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "relu6", "leaky_relu", "silu", "sigmoid", "tanh")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), "gelu_tanh"),
    **{"gelu_python": "gelu", "gelu_python_tanh": "gelu_tanh", "swish": "silu"},
}
# transformers reads the usual name in place of a family's own.
USUAL_NAMES = {
    **dict.fromkeys(("dim", "n_embd"), "hidden_size"),
    **dict.fromkeys(("n_head", "n_heads"), "num_attention_heads"),
    **dict.fromkeys(("n_layer", "n_layers"), "num_hidden_layers"),
    "n_positions": "max_position_embeddings",
}
LOWEST = {"pad_token_id": -MAX_SIZE, "max_window_layers": 0, "sliding_window": 0}
MUST_BE_OFF = (
    *("add_cross_attention", "is_encoder_decoder", "pruned_heads"),
    *("quantization_config", "compression_config"),
    *("per_layer_config", "configuration_files"),  # they stand in for the other settings
)


def _checked(name: str, kind: Any, value: Any) -> Any:
    options = typing.get_args(kind)
    if typing.get_origin(kind) is Literal:
        if value is not None and value not in options:
            raise unimplemented(name, value)
        return options[0 if value is None else options.index(value)]
    if type(None) in options:
        return None if value is None else _checked(name, options[0], value)
    if typing.get_origin(kind) is list:  # with an entry for each layer
        known = rotary.LAYER_TYPES if options == (str,) else (0, 1)
        if not isinstance(value, list) or any(entry not in known for entry in value):
            raise unimplemented(name, value)
        return value
    if typing.get_origin(kind) is tuple:
        return tuple(_checked(name, int, size) for size in checks.pair(name, value))
    if kind is str:
        if not isinstance(value, str) or value not in ACTIVATIONS:
            raise unimplemented(name, value)
        return ACTIVATIONS[value]
    if kind is bool:
        return checks.flag(name, value)
    if kind is float:
        return checks.finite(name, value, 0, 1 if "drop" in name else 1e12)
    is_depth = USUAL_NAMES.get(name, name) == "num_hidden_layers"
    return checks.integer(name, value, LOWEST.get(name, 1), MAX_LAYERS if is_depth else MAX_SIZE)


def _check_implemented(config: Mapping[str, Any], family: Family) -> None:
    for name in MUST_BE_OFF:
        if config.get(name):
            raise unimplemented(name, config[name])
    if "AutoModel" in str(config.get("auto_map")):
        raise unimplemented("auto_map", config["auto_map"], ": code in a folder is never run")
    if config.get("is_causal") not in (None, family.generate is not None):
        raise unimplemented("is_causal", config["is_causal"])
    if config.get("transformers_weights") not in (None, WEIGHTS):
        advice = f": name the file {WEIGHTS}, and delete the setting"
        raise unimplemented("transformers_weights", config["transformers_weights"], advice)
    if family.generate:
        _check_full_attention(config, family)


def _check_full_attention(config: Mapping[str, Any], family: Family) -> None:
    """transformers' cache obeys these in every family that generates."""
    if config.get("attention_chunk_size"):
        raise unimplemented("attention_chunk_size", config["attention_chunk_size"])
    if hasattr(family.config, "sliding_window"):
        return
    if config.get("sliding_window"):
        raise unimplemented("sliding_window", config["sliding_window"])
    kinds = config.get("layer_types") or []
    if not isinstance(kinds, list) or any(kind != rotary.FULL for kind in kinds):
        raise unimplemented("layer_types", kinds)


def _check_consistent(settings: Any) -> None:
    names = {USUAL_NAMES.get(name, name): name for name in vars(settings)}
    values = {usual: getattr(settings, name) for usual, name in names.items()}
    for whole, part in [
        *[("hidden_size", "num_attention_heads")] * (values.get("head_dim") is None),
        ("num_attention_heads", "num_key_value_heads"),
    ]:
        if values[whole] % (values.get(part) or 1):
            raise ValueError(
                f"{names[part]} ({values[part]}) must divide {names[whole]} ({values[whole]})"
            )
    if values.get("pad_token_id") is not None and "n_embd" not in vars(settings):
        count = values["vocab_size"]  # all but GPT-2 give the padding a row of their embedding
        padding = checks.integer("pad_token_id", settings.pad_token_id, -count, count - 1)
        settings.pad_token_id = padding % count
    if getattr(settings, "longest", 1) < 1:
        raise ValueError("max_position_embeddings leaves no position after pad_token_id")
    layers = values["num_hidden_layers"]
    for name, value in values.items():
        if isinstance(value, list) and len(value) < layers:
            raise ValueError(f"{name} must have an entry for each of the {layers} layers")
    for layer in range(layers if hasattr(settings, "window") else 0):
        settings.window(layer)  # which refuses settings that contradict each other


def settings_of(config: Mapping[str, Any], family: Family) -> Any:
    _check_implemented(config, family)
    values = {}
    try:
        for field in dataclasses.fields(family.config):
            for name in (field.name, USUAL_NAMES.get(field.name)):
                if name and name in config and field.init and name != "rope_parameters":
                    values[field.name] = _checked(name, field.type, config[name])
        _check_consistent(settings := family.config(**values))
        if hasattr(settings, "ROTARY"):
            complete = {**config, "max_position_embeddings": settings.longest}
            settings.rope_parameters = rotary.read(complete, settings.ROTARY)
    except TypeError as error:
        raise ValueError(f"{error!s:.200}") from None
    return settings


def dropout_rates(family: Family) -> list[str]:
    return [field.name for field in dataclasses.fields(family.config) if "drop" in field.name]


def initial_spread(config: Mapping[str, Any]) -> float:
    """Returns the standard deviation of a new head's weights."""
    spread = config.get("initializer_range", 0.02)
    if type(spread) not in (int, float) or not 0 <= spread <= 1e6:
        raise ValueError(f"initializer_range must be a small number, not {spread!r:.80}")
    return spread or 0.02


def class_names(config: Mapping[str, Any]) -> list[str]:
    """Returns the classes as transformers reads them: two, if nothing is said."""
    if (labels := config.get("id2label")) is None:
        count = config.get("num_labels", 2)
        if type(count) is not int or not 0 <= count <= MAX_CLASSES:
            raise ValueError(f"num_labels must be 0 to {MAX_CLASSES:,}, not {count!r:.80}")
        return numbered_classes(count)
    if not isinstance(labels, dict) or len(labels) > MAX_CLASSES:
        raise ValueError(f"id2label must give the names of at most {MAX_CLASSES:,} classes")
    names = {int(key): str(name) for key, name in labels.items() if key.strip().isdecimal()}
    if sorted(names) != list(range(len(labels))):
        raise ValueError(f"id2label must number its classes from 0, not {list(labels)!s:.80}")
    return [names[number] for number in range(len(names))]


def numbered_classes(count: int) -> list[str]:
    return [f"LABEL_{i}" for i in range(count)]
