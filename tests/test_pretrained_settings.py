"""Each setting that transformers or PEFT reads is followed, refused, or known to change nothing."""

import dataclasses
import inspect
import re

import pytest

import nnacl_py as nn
from nnacl_py._pretrained import peft_config, settings
from nnacl_py._pretrained.families import FAMILIES

from .pretrained_folders import CONFIGS, LLAMA_3_ROTARY, batch, change_json
from .support import assert_close, import_peer
from .test_pretrained_against_transformers import (
    assert_same_output,
    peer_class,
    peer_output,
    written_peer,
)

pytestmark = pytest.mark.slow

# Beside the fields of a family's Config.
FOLLOWED = {
    *("architectures", "id2label", "num_labels", "problem_type", "initializer_range"),
    *("rope_parameters", "eos_token_id"),
}
REFUSED = {
    **dict.fromkeys(settings.MUST_BE_OFF, 1),
    **{"is_causal": 2, "transformers_weights": "other.safetensors"},
}
REFUSED_IN_DECODERS = {"sliding_window": 4, "attention_chunk_size": 4, "layer_types": ["other"]}
HARMLESS = {
    # How the same numbers are computed or returned. We always compute in float32.
    *("transformers_version", "output_hidden_states", "return_dict", "dtype", "use_cache"),
    "output_attentions",
    *("chunk_size_feed_forward", "_attn_implementation", "reorder_and_upcast_attn"),
    *("pretraining_tp", "embedding_size", "label2id", "bos_token_id", "get_text_config"),
    # How a body's weights start. A checkpoint has them all.
    *("sinusoidal_pos_embds", "layerscale_value"),
    # For heads and outputs that we do not have.
    *("qa_dropout", "summary_type", "summary_use_proj", "summary_activation", "hidden_dropout"),
    *("summary_proj_to_labels", "summary_first_dropout", "summary_last_dropout"),
    *("encoder_stride", "pooler_output_size", "pooler_act", "use_mask_token", "apply_layernorm"),
    *("_out_features", "_out_indices", "reshape_hidden_states"),
}
HARMLESS_IN = {
    **{kind: {"tie_word_embeddings"} for kind in ("bert", "roberta", "xlm-roberta", "distilbert")},
    "gpt2": {"classifier_dropout"},  # of its classifier of tokens
    "mpnet": {"tie_word_embeddings", "pad_token_id"},  # its padding is always 1
    # Of the model with pictures, whose code lies in the same file.
    "gemma3_text": {"text_config", "vision_config", "image_token_id", "mm_tokens_per_image"},
    "modernbert": {
        "head_dim",  # transformers fails on any but the size that the heads have anyway
        *("tie_word_embeddings", "decoder_bias", "sparse_prediction", "sparse_pred_ignore_index"),
        *("cls_token_id", "sep_token_id", "deterministic_flash_attn", "initializer_cutoff_factor"),
    },
}
MIXED = ["sliding_attention", "full_attention"]
# As configs were written before rope_parameters and layer_types.
OLDER = dict.fromkeys(("rope_parameters", "layer_types")) | {
    "rope_scaling": {"rope_type": "linear", "factor": 8.0}
}


@pytest.fixture(scope="module")
def torch():
    return import_peer("torch")


def names_read_by(*modules):
    pattern = r"\bconfig\.(\w+)|attr\((?:self\.)?\w*config, \"(\w+)\""
    sources = "".join(map(inspect.getsource, modules))
    return {dotted or quoted for dotted, quoted in re.findall(pattern, sources)}


@pytest.mark.parametrize("kind", FAMILIES)
def test_transformers_has_no_setting_that_we_overlook(kind):
    transformers, family = import_peer("transformers"), FAMILIES[kind]
    peer = peer_class(kind, "features")
    theirs = {field.name for field in dataclasses.fields(peer.config_class)}
    theirs |= names_read_by(inspect.getmodule(peer))
    theirs |= names_read_by(transformers.masking_utils) if family.generate else set()
    own = {field.name for field in dataclasses.fields(family.config)}
    own |= {settings.USUAL_NAMES.get(name) for name in own}
    harmless = HARMLESS | HARMLESS_IN.get(kind, set())
    refused = REFUSED | (REFUSED_IN_DECODERS if family.generate else {})
    assert theirs - own - FOLLOWED - harmless - set(refused) == set()
    for name in refused.keys() - harmless - own:
        with pytest.raises(ValueError, match=f"the setting {name} = "):
            settings.settings_of({name: refused[name]}, family)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_setting_that_is_left_out_has_transformers_default(kind):
    theirs = peer_class(kind, "features").config_class().to_dict()
    ours, expected = (vars(settings.settings_of(c, FAMILIES[kind])) for c in ({}, theirs))
    assert {name: expected[name] for name in ours if ours[name] is not None} == {
        name: value for name, value in ours.items() if value is not None
    }


def test_peft_has_no_setting_that_we_overlook():
    defaults = import_peer("peft").LoraConfig().to_dict()
    defaults["peft_type"] = defaults["peft_type"].value
    peft_config.PeftConfig(defaults)
    refused = {
        *("rank_pattern", "alpha_pattern", "megatron_config", "trainable_token_indices"),
        *("use_dora", "velora_config", "alora_invocation_tokens", "use_qalora", "lora_bias"),
        *("monteclora_config", "layer_replication", "target_parameters", "use_bdlora"),
        *("arrow_config", "kasa_config"),
    }
    assert defaults.keys() - peft_config.FOLLOWED - peft_config.HARMLESS <= refused
    for name in refused:
        with pytest.raises(ValueError, match=f"the setting {name} = "):
            peft_config.PeftConfig(defaults | {name: {"q": 1} if "pattern" in name else {}})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind != "xlm-roberta"])
def test_each_dropout_rate_acts_where_it_does_in_transformers(kind, torch, tmp_path):
    """At a rate of 1 nothing is left to chance."""
    rows = 1 if "sliding_window" in CONFIGS[kind] else 4  # theirs is NaN for a window of padding
    rates, x = settings.dropout_rates(FAMILIES[kind]), batch(kind, rows)
    written_peer(torch, tmp_path, kind, "classify")
    for rate in (rate for rate in rates if rate != "drop_path_rate"):  # theirs divides by 0
        change_json(tmp_path / "config.json", **dict.fromkeys(rates, 0.0) | {rate: 1.0})
        peer = peer_class(kind, "classify").from_pretrained(tmp_path, attn_implementation="eager")
        expected = peer_output(torch, peer.double().train(), x).detach().numpy()
        found = nn.from_pretrained(tmp_path, "classify").forward(x, training=True)
        assert_close(found, expected, 1e-4, name=rate)


@pytest.mark.parametrize(
    "kind, changes",
    [
        *[("llama", {"hidden_act": name}) for name in settings.ACTIVATIONS],
        ("llama", {"rope_scaling": {"type": "default"}, "rope_theta": 3.0}),
        ("llama", {"rope_parameters": {"rope_type": "default", "type": "linear", "factor": 2.0}}),
        ("llama", {"rms_norm_eps": 0.5, "rope_interleaved": True}),
        ("qwen2", {"attention_bias": False, "mlp_bias": True, "sliding_window": 2}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("llama", {"rope_scaling": LLAMA_3_ROTARY, "original_max_position_embeddings": 20}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 2, "layer_types": MIXED}),
        ("mistral", {"sliding_window": None}),
        ("smollm3", {"no_rope_layers": [0, 1], "sliding_window": 2, "layer_types": MIXED}),
        ("gemma3_text", {"layer_types": MIXED[::-1], "hidden_act": "relu"}),
        ("gemma3_text", OLDER | {"rope_theta": 30.0, "rope_local_base_freq": 3.0}),
        ("modernbert", OLDER | {"global_rope_theta": 30.0, "local_rope_theta": 3.0}),
        ("modernbert", {"layer_types": MIXED, "sliding_window": 1, "norm_eps": 0.5}),
        ("modernbert", {"classifier_activation": "silu", "hidden_activation": "relu"}),
        ("mpnet", {"pad_token_id": 5, "layer_norm_eps": 0.5}),
        ("gpt2", {"layer_norm_epsilon": 0.5, "reorder_and_upcast_attn": True, "pad_token_id": 5}),
        ("bert", {"layer_norm_eps": 0.5, "sliding_window": 2}),
        ("distilbert", {"layer_norm_eps": 0.5, "hidden_act": "relu", "num_attention_heads": 2}),
        ("dinov2", {"layer_norm_eps": 0.5, "apply_layernorm": False, "intermediate_size": 3}),
    ],
)
def test_a_config_as_transformers_reads_it(kind, changes, torch, tmp_path):
    written_peer(torch, tmp_path, kind, "classify")
    change_json(tmp_path / "config.json", **CONFIGS[kind] | changes)
    peer = peer_class(kind, "classify").from_pretrained(tmp_path).double()
    x = batch(kind, rows=1) if "pad_token_id" in changes else batch(kind)
    assert_same_output(torch, nn.from_pretrained(tmp_path, "classify"), peer, x)
