"""GGUF files as the gguf package reads them; what is refused; and the Modelfile."""

import os
import re
import sys
import tracemalloc

import gguf
import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._provenance.meaning import record

from .chat_templates import template_of
from .gguf_models import (
    BYTES,
    TOKENIZERS,
    change_steps,
    of_class,
    split_by,
    write_model,
    write_with_tokenizer,
)
from .pretrained_folders import LLAMA_3_ROTARY, change_json, disturb, write_folder
from .tokenizer_files import added_token, write_wordpiece


def opened(folder, **options):
    return nn.from_pretrained(folder, "generate", **options)


def read(path):
    """Gives its keys, and its tensors' types and values."""
    file = gguf.GGUFReader(path)
    keys = {
        name.removeprefix("tokenizer."): field.contents() for name, field in file.fields.items()
    }
    kinds = {tensor.name: tensor.tensor_type.name for tensor in file.tensors}
    return keys, kinds, {t.name: gguf.dequantize(t.data, t.tensor_type) for t in file.tensors}


@pytest.fixture
def model(tmp_path):
    return opened(write_model(tmp_path / "model", intermediate_size=48))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuned.gguf"


@pytest.mark.parametrize(
    ("type", "error"), [("f32", 0), ("f16", 1e-3), ("bf16", 4e-3), ("Q8_0", 5e-3), ("q4_0", 0.13)]
)
def test_matrices_are_merged_and_rounded(type, error, model, path):
    tuned = disturb(nn.lora.add(model, 2))
    nn.gguf.export(tuned, path, type)
    _, kinds, values = read(path)
    merged = nn.lora.merge(tuned).params["model.layers.1.mlp.up_proj.weight"].T
    assert np.abs(values["blk.1.ffn_up.weight"] - merged).max() <= error * np.abs(merged).max()
    asked, is_quantized = type.upper(), "_" in type
    assert kinds["blk.1.ffn_up.weight"] == kinds["token_embd.weight"] == asked
    assert kinds["output.weight"] == ("Q8_0" if is_quantized else asked)
    assert kinds["blk.1.ffn_down.weight"] == ("F16" if is_quantized else asked)  # rows of 48
    assert kinds["output_norm.weight"] == "F32"


def test_small_weights_and_a_saved_model_give_the_same_file(tmp_path, path):
    tuned = disturb(nn.lora.add(opened(write_model(tmp_path / "model"), weights="int8"), 2))
    tuned.save(tmp_path / "saved.safetensors")
    nn.gguf.export(tuned, path)
    nn.gguf.export(nn.load_model(tmp_path / "saved.safetensors"), tmp_path / "again.gguf")
    assert path.read_bytes() == (tmp_path / "again.gguf").read_bytes()
    for name in ("tuned.gguf", "Modelfile"):
        assert os.fsencode(tmp_path.name) not in (tmp_path / name).read_bytes()


def test_one_tensor_is_in_memory_at_a_time(tmp_path, path):
    folder = write_model(tmp_path / "model", hidden_size=256, num_hidden_layers=12)
    tuned = nn.lora.add(opened(folder), 2)
    nn.gguf.check(tuned)  # which imports all that is needed
    tracemalloc.start()
    nn.gguf.export(tuned, path, "f32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_pre_tokenizer_follows_the_steps_that_we_take(name, tmp_path, path):
    nn.gguf.export(opened(write_with_tokenizer(tmp_path / "model", name)), path)
    keys = read(path)[0]
    assert keys["ggml.pre"] == TOKENIZERS[name][0] and len(keys["ggml.tokens"]) == 384


def test_the_template_and_all_stop_tokens_go_along(model, path):
    record(model, stop_ids=[2, 40])
    nn.gguf.export(model, path)
    keys = read(path)[0]
    stops = [keys["ggml.tokens"][keys[f"ggml.{role}_token_id"]] for role in ("eos", "eot", "eom")]
    assert stops == ["</s>", "F", "<|im_end|>"] and keys["chat_template"] == template_of("chatml")
    record(model, stop_ids=[2, 40, 41, 42])
    with pytest.raises(ValueError, match="5 stop tokens"):
        nn.gguf.check(model)


@pytest.mark.parametrize(("style", "adds"), [("llama2", True), ("chatml", False)])
def test_a_start_token_is_added_only_if_chats_have_it(style, adds, tmp_path, path):
    nn.gguf.export(opened(write_model(tmp_path / "model", style=style, pieces=True)), path)
    assert read(path)[0]["ggml.add_bos_token"] is adds
    assert '"<s>' not in (tmp_path / "Modelfile").read_text()  # Ollama adds it


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("llama", {"hidden_act": "gelu"}, "hidden_act silu"),
        ("mistral", {}, "sliding_window"),
        ("qwen2", {"head_dim": 8}, "head_dim"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen3", {"rope_parameters": LLAMA_3_ROTARY}, "rope_type"),
        ("smollm3", {}, "no_rope_layers"),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse"),
        ("llama", {"vocab_size": 200}, "the model has only 200"),
        ("llama", of_class("GPT2", add_prefix_space=True), "add_prefix_space.*set that to false"),
        ("llama", of_class("Llama") | {"pieces": True}, "add_prefix_space.*set that to false"),
        (
            "llama",
            {"eos_token_id": None, "tokenizer": {"eos_token": ..., "chat_template": ...}},
            "eos_token",
        ),
    ],
)
def test_settings_that_llama_cpp_lacks_are_refused(kind, settings, cause, tmp_path, path):
    model = opened(write_model(tmp_path / "model", kind, **settings))
    with pytest.raises(ValueError, match=f"cannot be written as GGUF: .*{cause}"):
        nn.gguf.export(model, path)
    assert os.listdir(tmp_path) == ["model"]


def strip_token(folder):
    stripping = {"1": added_token("<s>", lstrip=True)}
    change_json(folder / "tokenizer_config.json", added_tokens_decoder=stripping)


def use_wordpiece(folder):
    (folder / "tokenizer.json").unlink()
    write_wordpiece(folder)


@pytest.mark.parametrize(
    ("pieces", "change", "cause"),
    [
        (False, lambda folder: change_steps(folder, split_by(r"\w+")), "cannot split"),
        (False, lambda folder: change_steps(folder, [{"type": "Whitespace"}, BYTES]), "Whitespace"),
        (False, lambda folder: change_steps(folder, ignore_merges=True), "cannot split"),
        (False, strip_token, "<s> has lstrip"),
        (False, use_wordpiece, "not byte-pair"),
        (True, lambda folder: change_steps(folder, merges=[["t", "e"]]), "lacks the merge"),
        (True, lambda folder: change_steps(folder, byte_fallback=False), "byte_fallback"),
    ],
)
def test_tokenizers_that_llama_cpp_lacks_are_refused(pieces, change, cause, tmp_path):
    change(folder := write_model(tmp_path / "model", pieces=pieces))
    with pytest.raises(ValueError, match=cause):
        nn.gguf.check(opened(folder))


def test_bad_arguments(model, path, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="type must be one of f32"):
        nn.gguf.export(model, path, "q4_k_m")
    with pytest.raises(ValueError, match=r"end its name with \.gguf"):
        nn.gguf.export(model, tmp_path / "tuned.onnx")
    with pytest.raises(TypeError, match="model must be a Model"):
        nn.gguf.export("tuned", path)
    with pytest.raises(ValueError, match="for language models"):
        nn.gguf.export(
            nn.from_pretrained(write_folder(tmp_path / "bert", "bert"), "classify"), path
        )
    with pytest.raises(ValueError, match=r"use nnacl_py\.gguf\.export"):
        model.save(path)
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.delitem(sys.modules, "nnacl_py.gguf._writing")
    with pytest.raises(ImportError, match="pip install gguf"):
        nn.gguf.export(model, path)


@pytest.mark.parametrize(("type", "value"), [("f16", 1e5), ("q8_0", 1e8), ("q4_0", np.nan)])
def test_a_failure_leaves_the_earlier_file(type, value, model, path, tmp_path):
    nn.gguf.export(model, path)
    earlier = path.read_bytes()
    model.params["model.layers.1.mlp.up_proj.weight"][3, 5] = value
    with pytest.raises(ValueError, match=r"blk\.1\.ffn_up\.weight has a value that is NaN, or too"):
        nn.gguf.export(model, path, type)
    assert path.read_bytes() == earlier
    assert sorted(os.listdir(tmp_path)) == ["Modelfile", "model", "tuned.gguf"]


def test_a_modelfile_replaces_only_our_own_unedited_one(model, path, tmp_path):
    def export(path):
        return os.path.relpath(nn.gguf.export(model, path), tmp_path)

    assert export(path) == export(path) == "Modelfile"
    assert export(tmp_path / "other.gguf") == "other.Modelfile"
    edited = (tmp_path / "Modelfile").read_text() + "PARAMETER temperature 0\n"
    (tmp_path / "Modelfile").write_text(edited)
    (tmp_path / "tuned.Modelfile").write_text("FROM mine")
    assert export(path) == export(path) == "tuned.2.Modelfile"
    assert (tmp_path / "Modelfile").read_text() == edited
    assert (tmp_path / "tuned.Modelfile").read_text() == "FROM mine"


def test_the_modelfile_has_the_text_around_each_message(tmp_path, path):
    usual = "{% if messages[0].role != 'system' %}Be \"kind\".{% endif %}" + template_of("chatml")
    nn.gguf.export(opened(write_model(tmp_path / "a", tokenizer={"chat_template": usual})), path)
    text = (tmp_path / "Modelfile").read_text()
    user, assistant = r"<|im_start|>user\n", r"<|im_end|>\n<|im_start|>assistant\n"
    assert re.findall(r'{{ "(.*?)" }}', text) == [
        *(r"<|im_start|>system\n", rf"<|im_end|>\n{user}", rf"Be \"kind\".{user}"),
        *(rf"<|im_end|>\n{user}", assistant, assistant),
    ]
    assert "\nFROM ./tuned.gguf\n" in text and '\nPARAMETER stop "<|im_end|>"\n' in text


def test_a_template_that_counts_turns_gets_no_modelfile(tmp_path, path):
    counting = "{% for m in messages %}{{ loop.index }}: {{ m.content }}</s>{% endfor %}"
    model = opened(write_model(tmp_path / "model", tokenizer={"chat_template": counting}))
    with pytest.warns(UserWarning, match="has no Modelfile"):
        assert nn.gguf.export(model, path) is None
    assert sorted(os.listdir(tmp_path)) == ["model", "tuned.gguf"]
