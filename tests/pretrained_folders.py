"""Small checkpoints with random weights, written without transformers."""

import functools
import json

import numpy as np
import safetensors.numpy

from nnacl_py._graph.graph import Graph
from nnacl_py._network.naming import named_layers
from nnacl_py._pretrained import filling, loading, settings
from nnacl_py._pretrained.families import FAMILIES
from nnacl_py._provenance.origin import stored_axes

VOCABULARY, LONGEST = 37, 14
_LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
_BERT = _LAYERS | {"vocab_size": VOCABULARY, "intermediate_size": 20}
_LLAMA = _BERT | {"num_key_value_heads": 2, "max_position_embeddings": LONGEST, "pad_token_id": 0}
_WINDOW = {"sliding_window": 3}  # shorter than the rows
_LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# With a head of 16, some frequencies are kept, some blended and some divided.
LLAMA_3_ROTARY = _LLAMA_3 | {"rope_theta": 50.0, "original_max_position_embeddings": 32}
CONFIGS = {
    "bert": _BERT | {"max_position_embeddings": LONGEST},
    "roberta": _BERT | {"max_position_embeddings": LONGEST + 2, "type_vocab_size": 1},
    "xlm-roberta": _BERT | {"max_position_embeddings": LONGEST + 2, "layer_norm_eps": 1e-3},
    "distilbert": {"vocab_size": VOCABULARY, "dim": 16, "n_layers": 2, "n_heads": 4}
    | {"hidden_dim": 20, "max_position_embeddings": LONGEST},
    "modernbert": _BERT
    | {"max_position_embeddings": LONGEST, "local_attention": 4, "pad_token_id": 0}
    | dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2),
    "mpnet": _BERT | {"max_position_embeddings": LONGEST + 2},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 4}
    | {"n_positions": LONGEST, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 2},
    "llama": _LLAMA | {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
    "qwen2": _LLAMA | {"tie_word_embeddings": True},
    "qwen3": _LLAMA | {"head_dim": 6},
    "mistral": _LLAMA | _WINDOW,
    "smollm3": _LLAMA | {"no_rope_layer_interval": 2, "bos_token_id": 2, "eos_token_id": 2},
    "gemma3_text": _LLAMA
    | _WINDOW
    | {"head_dim": 6, "query_pre_attn_scalar": 5, "sliding_window_pattern": 2},
    "vit": _LAYERS | {"intermediate_size": 20, "image_size": 12, "patch_size": 4},
    "dinov2": _LAYERS | {"mlp_ratio": 2, "image_size": 20, "patch_size": 4},
}


def write_json(path, value):
    path.write_text(json.dumps(value))


def change_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def change_tensors(path, change):
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path)


@functools.cache
def _weights_file(kind, config_text):
    family, config = FAMILIES[kind], json.loads(config_text)
    own = settings.settings_of(config, family)
    inputs = loading._inputs(family, own)
    outputs = [family.classify(own, 3, **inputs)]
    outputs += [family.generate(own, **inputs)] if family.generate else []
    rng, tensors = np.random.default_rng(1), {}
    for output in outputs:
        layers, _ = named_layers(Graph([output]))
        for name, shapes in filling.weight_shapes(layers).items():
            for key, shape in shapes.items():
                axes = stored_axes(None, name, layers[name], key, len(shape))
                as_ours = family.keras_layout and name.startswith(f"{family.prefix}.")
                is_gain = "Norm" in type(layers[name]).__name__ and key == "weight"
                values = rng.normal(is_gain, 0.3, shape if as_ours else [shape[i] for i in axes])
                tensors[f"{name}.{key}"] = values.astype(np.float32)
    return safetensors.numpy.save(tensors)


def write_folder(folder, kind, **changes):
    """With what any task needs: a classifier's head of three classes, and a language model's."""
    family = FAMILIES[kind]
    config = CONFIGS[kind] | {
        "model_type": kind,
        "architectures": [family.architecture("classify")],
    }
    config |= {"id2label": {"0": "no", "1": "yes", "2": "maybe"}} | changes
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", config)
    (folder / "model.safetensors").write_bytes(_weights_file(kind, json.dumps(config)))
    return folder


def batch(kind, rows=4, length=9, seed=0):
    """As a tokenizer pads it; or pictures."""
    rng = np.random.default_rng(seed)
    if FAMILIES[kind].takes_images:
        return rng.standard_normal((rows, 12, 12, 3)).astype(np.float32)
    mask = np.arange(length) < np.r_[length, rng.integers(1, length, rows - 1)][:, None]
    ids = np.where(
        mask, rng.integers(2, VOCABULARY, mask.shape), "roberta" in kind or kind == "mpnet"
    )
    types = {"token_type_ids": rng.integers(2, size=mask.shape) * mask} if kind == "bert" else {}
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)} | types


def disturb(tuned):
    """Adapters start with no effect."""
    rng = np.random.default_rng(2)
    for name in tuned.grads:
        tuned.params[name][...] += rng.normal(0, 0.2, tuned.params[name].shape)
    return tuned
