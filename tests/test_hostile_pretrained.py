"""Damaged configs, shard lists and adapters load or are refused, and never take long."""

import contextlib
import json
import os
import pickle
import random

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._pretrained.families import FAMILIES

from .conftest import EFFORT
from .pretrained_folders import batch, change_json, change_tensors, write_folder, write_json
from .test_files import rewritten
from .test_hostile_files import ODD_VALUES, places, scrambled
from .test_pretrained import write_shards

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INDEX = "model.safetensors.index.json"
COMMON_KEYS = ["rope_scaling", "rope_parameters", "layer_types", "num_labels", "initializer_range"]


def small_folder(path, kind="llama"):
    return write_folder(path, kind, num_hidden_layers=1)


def outcomes(count, path, damage, load):
    """Of loading with ``damage(content, choose)`` in the file's place."""
    choose, original, seen = random.Random(0), path.read_bytes(), set()
    for _ in range(count * EFFORT):
        path.write_bytes(damage(original, choose))
        try:
            load()
            seen.add("loaded")
        except (ValueError, FileNotFoundError) as error:
            assert str(path.parent) in str(error) and len(str(error)) < 1000
            seen.add("refused")
    return seen


def with_odd_value(keys=()):
    def damage(content, choose):
        if choose.random() < 0.15:
            return scrambled(content, choose, len(content))
        value = json.loads(content)
        parent, key = choose.choice([*places(value), *[(value, key) for key in keys]])
        parent[key] = choose.choice([*ODD_VALUES, 2, 8, 2**24, "../model.safetensors"])
        if choose.random() < 0.1:
            del parent[key]
        return json.dumps(value).encode()

    return damage


@pytest.mark.parametrize(
    "kind", ["llama", *[pytest.param(k, marks=pytest.mark.slow) for k in FAMILIES if k != "llama"]]
)
def test_configs(kind, tmp_path):
    family, folder = FAMILIES[kind], small_folder(tmp_path, kind)

    def load():
        model = nn.from_pretrained(folder, "classify")
        with contextlib.suppress(ValueError):  # the batch may not suit another config
            model.predict(batch(kind))

    damage = with_odd_value([*family.config.__dataclass_fields__, *COMMON_KEYS])
    assert outcomes(40, folder / "config.json", damage, load) == {"loaded", "refused"}


def test_shard_lists_and_headers(tmp_path):
    folder = write_shards(small_folder(tmp_path))
    for name, damage in [
        (INDEX, with_odd_value(["metadata"] * 4)),
        ("model-0.safetensors", lambda content, choose: scrambled(content, choose, 600)),
    ]:
        original = (folder / name).read_bytes()
        found = outcomes(40, folder / name, damage, lambda: nn.from_pretrained(folder, "generate"))
        assert found == {"loaded", "refused"}
        (folder / name).write_bytes(original)


@pytest.mark.parametrize(
    "name, damage",
    [
        ("adapter_config.json", with_odd_value(["rank_pattern", "init_lora_weights"])),
        ("adapter_model.safetensors", lambda content, choose: scrambled(content, choose, 700)),
    ],
)
def test_adapters(name, damage, tmp_path):
    model = nn.Sequential([nn.Dense(4, activation="relu"), nn.Dense(2)], (3,))
    nn.lora.save(nn.lora.add(model, rank=2), tmp_path)

    def load():
        nn.lora.merge(nn.lora.load(model, tmp_path)).predict(np.ones((2, 3)))

    assert outcomes(100, tmp_path / name, damage, load) == {"loaded", "refused"}


def test_what_a_saved_model_says_of_its_origin_and_adapters(tmp_path):
    model = nn.from_pretrained(small_folder(tmp_path), "classify")
    nn.lora.add(model, targets=["q_proj"]).save(path := tmp_path / "model")

    def damage(content, choose):
        def change(description, tensors):
            parts = [description["model"][key] for key in ("origin", "adapters", "inputs")]
            parent, key = choose.choice([place for part in parts for place in places(part)])
            parent[key] = choose.choice([*ODD_VALUES, "score", "../config.json"])

        path.write_bytes(content)
        return rewritten(path, tmp_path / "changed", change).read_bytes()

    def load():
        loaded = nn.load_model(path)
        nn.lora.save(loaded, tmp_path / "adapters")
        nn.lora.merge(loaded).save_pretrained(tmp_path / "out")

    assert outcomes(30, path, damage, load) == {"loaded", "refused"}


@pytest.mark.parametrize(
    "kind, changes, message",
    [
        ("bert", {"num_hidden_layers": 10**9}, "num_hidden_layers must be at most 256"),
        ("gpt2", {"n_layer": 10**9}, "n_layer must be at most 256"),
        ("bert", {"vocab_size": 10**12}, "vocab_size must be at most"),
        ("bert", {"vocab_size": 2**24, "hidden_size": 2**24}, "word_embeddings.weight has shape"),
        ("vit", {"image_size": 2**24}, "position_embeddings has shape"),
        ("dinov2", {"image_size": 2**24}, "position_embeddings has shape"),
        ("bert", {"id2label": None, "num_labels": 10**9}, "num_labels must be"),
        ("bert", {"id2label": {1: "a", 2: "b", 3: "c"}}, "must number its classes from 0"),
        ("dinov2", {"image_size": [8, 32]}, "square grid"),
        ("bert", {"num_attention_heads": 5}, r"num_attention_heads \(5\) must divide hidden_size"),
        ("llama", {"num_key_value_heads": 3}, r"num_key_value_heads \(3\) must divide"),
        ("llama", {"pad_token_id": 37}, "pad_token_id must be at most 36"),
        ("llama", {"comment": " " * (64 << 20)}, "over 64 MiB"),
    ],
)
def test_claims_of_a_config(kind, changes, message, tmp_path):
    change_json(write_folder(tmp_path, kind) / "config.json", **changes)
    with pytest.raises(ValueError, match=message):
        nn.from_pretrained(tmp_path, "classify")


@pytest.mark.parametrize(
    "shards, message",
    [
        (["../model.safetensors"], "not a .safetensors file beside it"),
        (["/model.safetensors"], "not a .safetensors file beside it"),
        (["*.safetensors"], "not a .safetensors file beside it"),
        (["pytorch_model.bin"], "not a .safetensors file beside it"),
        ([f"{i}.safetensors" for i in range(513)], "over 512 shards"),
        (["model-0.safetensors"] * 50_001, "over 50,000 tensors"),
        (["model-0.safetensors", "twin.safetensors"], "in another shard too"),
        (["model-0.safetensors", "pipe.safetensors"], "not a regular file"),
        (["model-0.safetensors", "lost.safetensors"], "No such file.*lost"),
        (["model-0.safetensors"], "is missing"),
    ],
)
def test_claims_of_a_shard_list(shards, message, tmp_path):
    folder = write_shards(small_folder(tmp_path))
    os.link(folder / "model-0.safetensors", folder / "twin.safetensors")
    getattr(os, "mkfifo", os.mkdir)(folder / "pipe.safetensors")
    write_json(folder / INDEX, {"weight_map": dict(enumerate(shards))})
    with pytest.raises((ValueError, OSError), match=message):
        nn.from_pretrained(folder, "generate")


def test_files_that_are_not_weights(tmp_path):
    def refuses(message):
        with pytest.raises((ValueError, OSError), match=message):
            nn.from_pretrained(tmp_path, "generate")

    weights = small_folder(tmp_path) / "model.safetensors"
    change_tensors(weights, lambda t: {name: t[name].astype(np.int8) for name in t})
    refuses("is I8, but quantized weights are not implemented")
    weights.write_bytes(weights.read_bytes()[:-1])
    refuses("truncated")
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    refuses("git lfs pull")
    weights.write_bytes(pickle.dumps({}))
    refuses("pickles are never read")
    weights.rename(tmp_path / "pytorch_model.bin")
    refuses("Pickles such as pytorch_model.bin are never read")
    (tmp_path / "config.json").write_text("[" * 100_000)
    refuses("config.json: it is not valid JSON")
    (tmp_path / "config.json").unlink()
    write_json(tmp_path / "adapter_config.json", {"base_model_name_or_path": "some/model"})
    refuses(r"holds adapters; load their base model \(some/model\)")
