"""Each family as one of llama.cpp's architectures: its settings, and its tensors' names and forms.

llama.cpp fixes in its code much of what a config may vary, so other values are refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gguf
import numpy as np

from .._base.arrays import Array
from .._files.tensors import Deferred
from .._pretrained.families import FAMILIES, decoder, gemma3, gpt2
from .._pretrained.families.rotary import FULL, SLIDING
from .._pretrained.settings import settings_of

Tensors = dict[str, Deferred]
Keys = dict[str, int | float | str]  # without the architecture's name before them

SMOLLM3_PERIOD = 4  # every such layer has no rotary positions
GEMMA_PERIOD = 6  # unless the file says otherwise, every such layer has no window
GEMMA_27B_LAYERS = 62  # by which llama.cpp knows that model, and scales its attention otherwise


class Architecture(NamedTuple):
    name: str
    keys: Keys
    tensors: Tensors


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"llama.cpp runs this family only with {what}")


def _changed(tensors: Tensors, part: str, change: Callable[[Array], Array]) -> Tensors:
    """Put off a change of those tensors that have this part in their names."""

    def changed(tensor: Deferred) -> Deferred:
        return Deferred(tensor.shape, lambda: change(tensor.make()))

    return {name: changed(tensor) if part in name else tensor for name, tensor in tensors.items()}


def _gpt2(own: gpt2.Config, tensors: Tensors) -> Architecture:
    _need(own.activation_function == "gelu_tanh", "activation_function gelu_new")
    _need(own.scale_attn_weights, "scale_attn_weights")
    _need(not own.scale_attn_by_inverse_layer_idx, "no scale_attn_by_inverse_layer_idx")
    keys: Keys = {
        "context_length": own.n_positions,
        "embedding_length": own.n_embd,
        "feed_forward_length": own.n_inner or 4 * own.n_embd,
        "block_count": own.n_layer,
        "attention.head_count": own.n_head,
        "attention.layer_norm_epsilon": float(own.layer_norm_epsilon),
    }
    # Its blocks' matrices are (in, out) in a checkpoint.
    tensors = _changed(tensors, ".h.", np.transpose)
    turned = {name: t._replace(shape=t.shape[::-1]) for name, t in tensors.items() if ".h." in name}
    return Architecture("gpt2", keys, tensors | turned)


def _decoder_keys(own: decoder.Config) -> Keys:
    rotary = own.rope_parameters[FULL]
    keys: Keys = {
        "vocab_size": own.vocab_size,
        "context_length": own.longest,
        "embedding_length": own.hidden_size,
        "feed_forward_length": own.intermediate_size,
        "block_count": own.num_hidden_layers,
        "attention.head_count": own.num_attention_heads,
        "attention.head_count_kv": own.num_key_value_heads or own.num_attention_heads,
        "attention.key_length": own.head_size,
        "attention.value_length": own.head_size,
        "attention.layer_norm_rms_epsilon": float(own.rms_norm_eps),
        "rope.dimension_count": own.head_size,
        "rope.freq_base": float(rotary.theta),
    }
    if rotary.kind == "linear":
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": float(rotary.factor)}
    return keys


def _like_llama(name: str, own: decoder.Config, tensors: Tensors) -> Architecture:
    windows = [own.window(layer) or own.longest for layer in range(own.num_hidden_layers)]
    _need(min(windows) >= own.longest, "no sliding_window shorter than max_position_embeddings")
    _need(own.hidden_act == "silu", "hidden_act silu")
    return Architecture(name, _decoder_keys(own), tensors)


def _need_plain_layers(own: decoder.Config) -> None:
    _need(not own.has_bias("o") and not own.has_bias("up"), "no attention_bias or mlp_bias")
    _need(own.rope_parameters[FULL].kind in ("default", "linear"), "rope_type default or linear")


def _with_neighbouring_pairs(tensors: Tensors, head_size: int) -> Tensors:
    """Rotary positions pair a head's two halves in checkpoints, and neighbours in llama.cpp."""

    def reordered(rows: Array) -> Array:
        halves = rows.reshape(-1, 2, head_size // 2, *rows.shape[1:])
        return halves.swapaxes(1, 2).reshape(rows.shape)

    return _changed(_changed(tensors, ".q_proj.", reordered), ".k_proj.", reordered)


def _llama(own: decoder.Config, tensors: Tensors) -> Architecture:
    tensors = _with_neighbouring_pairs(tensors, own.head_size)
    if (rotary := own.rope_parameters[FULL]).kind == "llama3":
        divisors = rotary.divisors(own.head_size).astype(np.float32)
        tensors["rope_freqs.weight"] = Deferred(divisors.shape, divisors.view)
    return _like_llama("llama", own, tensors)


def _qwen2(own: decoder.Config, tensors: Tensors) -> Architecture:
    _need_plain_layers(own)
    fills_width = own.head_size * own.num_attention_heads == own.hidden_size
    _need(fills_width, "a head_dim of hidden_size / num_attention_heads")
    return _like_llama("qwen2", own, tensors)


def _qwen3(own: decoder.Config, tensors: Tensors) -> Architecture:
    _need_plain_layers(own)
    return _like_llama("qwen3", own, tensors)


def _has_period(is_marked: Callable[[int], bool], layers: int, period: int) -> bool:
    """Tell whether just every ``period``-th layer is marked."""
    return all(is_marked(layer) == ((layer + 1) % period == 0) for layer in range(layers))


def _smollm3(own: decoder.Config, tensors: Tensors) -> Architecture:
    _need_plain_layers(own)
    as_usual = _has_period(lambda n: not own.rotary(n), own.num_hidden_layers, SMOLLM3_PERIOD)
    _need(as_usual, f"no_rope_layers that leave out one layer in {SMOLLM3_PERIOD}, the last")
    return _like_llama("smollm3", own, _with_neighbouring_pairs(tensors, own.head_size))


def _gemma_windows(own: gemma3.Config) -> Keys:
    layers, rotary = own.num_hidden_layers, own.rope_parameters[SLIDING]
    periods = (GEMMA_PERIOD, *range(1, layers + 2))
    period = next((p for p in periods if _has_period(lambda n: not own.window(n), layers, p)), 0)
    _need(period, f"layer_types that have {FULL} at even intervals")
    if period == 1:
        return {}
    _need(rotary.kind == "default", f"rope_type default for {SLIDING}")
    keys: Keys = {
        "attention.sliding_window": own.window(0) or 0,
        "rope.freq_base_swa": float(rotary.theta),
    }
    return keys if period == GEMMA_PERIOD else keys | {"attention.sliding_window_pattern": period}


def _gemma3(own: gemma3.Config, tensors: Tensors) -> Architecture:
    _need_plain_layers(own)
    _need(own.hidden_act == "gelu_tanh", "hidden_activation gelu_pytorch_tanh")
    keys = _decoder_keys(own) | _gemma_windows(own)
    if own.final_logit_softcapping:
        keys["final_logit_softcapping"] = float(own.final_logit_softcapping)
    tensors = _changed(tensors, "norm.", lambda gain: gain + np.float32(1))
    # No key holds query_pre_attn_scalar, so the queries' norm makes up for llama.cpp's own scale.
    is_27b = own.num_hidden_layers == GEMMA_27B_LAYERS
    assumed = own.hidden_size // own.num_attention_heads if is_27b else own.head_size
    ratio = np.float32(own.attention_scale * assumed**0.5)
    return Architecture("gemma3", keys, _changed(tensors, ".q_norm.", lambda gain: gain * ratio))


ARCHITECTURES: dict[str, Callable[[Any, Tensors], Architecture]] = {
    "gpt2": _gpt2,
    "llama": _llama,
    "mistral": _llama,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "smollm3": _smollm3,
    "gemma3_text": _gemma3,
}


def architecture_of(config: Mapping[str, Any], tensors: Tensors) -> Architecture:
    """Translate a checkpoint's config and tensors."""
    if (kind := config["model_type"]) not in ARCHITECTURES:
        raise ValueError(f"its model_type, {kind}, is none of {', '.join(ARCHITECTURES)}")
    name, keys, tensors = ARCHITECTURES[kind](settings_of(config, FAMILIES[kind]), tensors)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[name.upper()], int(keys["block_count"]))
    renamed = {}
    for own_name, tensor in tensors.items():
        if not (new_name := names.get_name(own_name, try_suffixes=(".weight", ".bias"))):
            raise ValueError(f"llama.cpp has no place for {own_name}")
        renamed[new_name] = tensor
    return Architecture(name, keys, renamed)
