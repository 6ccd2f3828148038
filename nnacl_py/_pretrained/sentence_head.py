"""Turns a body's hidden states into one vector, as sentence-transformers' files describe it."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import functional as F
from .._base import checks
from .._files.container import blamed
from .._files.json_files import json_bytes, json_object
from .._files.shards import opened_shards
from .._provenance.origin import MODULES, SENTENCE_SETTINGS, WEIGHTS
from .._provenance.sentence_settings import body_settings, prompts_of
from .families.bert import first_state
from .refusal import unimplemented

PACKAGE, VECTOR = "sentence_transformers.", "sentence_embedding"
# Earlier files have a flag for each way of pooling, and join them in this order.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda x: x,
    "Tanh": F.tanh,
    "ReLU": F.relu,
    "GELU": F.gelu,
    "SiLU": F.silu,
    "Sigmoid": F.sigmoid,
}
# The body's settings that change its states or its tokens, with the one value that is followed.
BODY_SETTINGS = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    **dict.fromkeys(("model_args", "model_kwargs", "config_args", "config_kwargs")),
    **dict.fromkeys(("tokenizer_args", "processor_kwargs", "processing_kwargs")),
    **dict.fromkeys(("tokenizer_name_or_path", "query_length", "document_length")),
    "query_expansion": None,
}
SMALLEST_NORM = 1e-12


def usual_files(width: int, is_causal: bool) -> dict[str, bytes]:
    """Returns the files for the pooling that sentence-transformers gives a plain checkpoint."""
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"{PACKAGE}models.{kind}"}
        for n, (path, kind) in enumerate([("", "Transformer"), ("1_Pooling", "Pooling")])
    ]
    mode = "lasttoken" if is_causal else "mean"
    pooling = {flag: own == mode for flag, own in POOLING_FLAGS.items()}
    return {
        MODULES: json.dumps(modules, indent=2).encode(),
        "1_Pooling/config.json": json_bytes({"word_embedding_dimension": width, **pooling}),
    }


def _pooled(mode: str, hidden: Any, mask: Any) -> Any:
    """The states at padding are zero."""
    shares, steps = F.astype(mask, "float32"), F.arange(F.size(mask, 1))
    if mode == "cls":
        return first_state(hidden, mask)
    if mode == "max":
        return F.max(F.where(mask[:, :, None], hidden, float(np.finfo(np.float32).min)), 1)
    if mode in ("mean", "mean_sqrt_len_tokens"):
        count = F.maximum(F.sum(shares, 1, keepdims=True), 1)
        return F.sum(hidden, 1) / (count if mode == "mean" else F.sqrt(count))
    last = F.max(F.where(mask, steps, 0), 1, keepdims=True)
    if mode == "lasttoken":
        return F.sum(hidden * F.equal(steps, last)[:, :, None], 1)
    if mode != "weightedmean":
        raise unimplemented("pooling_mode", mode)
    places = (steps - last + F.sum(shares, 1, keepdims=True)) * shares  # counted from 1
    return F.sum(hidden * places[:, :, None], 1) / F.maximum(F.sum(places, 1, keepdims=True), 1)


def _pooling(config: Mapping[str, Any], hidden: Any, mask: Any) -> Any:
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode", flagged or "mean")
    parts = [_pooled(mode, hidden, mask) for mode in ([modes] if isinstance(modes, str) else modes)]
    return F.concat(parts, -1) if parts[1:] else parts[0]


def _dense(config: Mapping[str, Any], path: Path, x: Any) -> Any:
    """Its weights become constants: they are not trained, so their file is passed on as it is."""
    name = config.get("activation_function", "torch.Tanh")
    if not name.startswith("torch.") or name.rpartition(".")[2] not in ACTIVATIONS:
        raise unimplemented("activation_function", name)
    if not path.exists():
        raise ValueError(f"it has no {WEIGHTS}, and pickles are never read; save it again")
    width, units = x.shape[-1], checks.integer("out_features", config["out_features"])
    with opened_shards([path]) as file:

        def weight(name: str, *shape: int) -> Any:
            file.check(name, shape)
            file.read_into(name, values := np.empty(shape, np.float32))
            return values.T

        y = x @ weight("linear.weight", units, width)
        y = y + weight("linear.bias", units) if config.get("bias", True) else y
        y = ACTIVATIONS[name.rpartition(".")[2]](y)
        if config.get("use_residual"):
            y += x if units == width else x @ weight("residual.weight", units, width)
    return y


def _kind_of(module: Mapping[str, Any]) -> str:
    kind = module["type"]
    return kind.rpartition(".")[2] if kind.startswith(PACKAGE) else kind


def vectors(files: Mapping[str, bytes], folder: Path, hidden: Any, mask: Any) -> Any:
    """Applies the modules that follow the body. ``folder`` has the weights of any dense ones."""
    with blamed(MODULES):
        modules = json.loads(files[MODULES])
        kinds = [_kind_of(module) for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise unimplemented("a model of the modules", kinds)
    for key, value in body_settings(files)[1].items():
        if value and value != BODY_SETTINGS.get(key, value):
            raise unimplemented(key, value)
    for kind, module in zip(kinds[1:], modules[1:]):
        with blamed(path := module["path"]):
            config = json_object(files.get(f"{path}/config.json", b"{}"))
            for key in ("module_input_name", "module_output_name"):
                if config.get(key) not in (None, VECTOR):
                    raise unimplemented(key, config[key])
            if kind == "Pooling":
                if not config.get("include_prompt", True) and any(prompts_of(files).values()):
                    raise unimplemented("include_prompt", False)
                x = _pooling(config, hidden, mask)
            elif kind == "Dense":
                x = _dense(config, folder / path / WEIGHTS, x)
            else:
                x /= F.sqrt(F.maximum(F.sum(x * x, -1, keepdims=True), SMALLEST_NORM**2))
    width = json_object(files.get(SENTENCE_SETTINGS, b"{}")).get("truncate_dim")
    return x if width is None else x[:, : checks.integer("truncate_dim", width)]
