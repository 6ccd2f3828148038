"""What a classifier's tokenizer, embeddings and files can hold is known before training."""

import os

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._pretrained import heads

from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import change_json, write_json
from .support import import_peer
from .test_command_line_text import VOCABULARY, write_bert

# ruff: noqa: F811

TRAIN = "train --model bert --data rows.csv --epochs 1 --output out"
LONG = " ".join([*filter(str.isalpha, VOCABULARY)][:6] * 3)


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_bert(tmp_path / "bert")
    rows = [f"{LONG} novel {n},{'ab'[n % 2]}" for n in range(10)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))


def configure(folder, **settings):
    path = folder / "tokenizer_config.json"
    change_json(path, **settings) if path.exists() else write_json(path, settings)


def test_a_token_that_the_embeddings_lack_is_refused_before_training(nnacl, tmp_path):
    nnacl(TRAIN)
    for folder in ("bert", "out"):
        configure(tmp_path / folder, additional_special_tokens=["novel"])
    for command in (f"{TRAIN}2", "predict --model out rows.csv"):
        error = nnacl(command, status=1).err
        assert f"has token {len(VOCABULARY)}, but the model has only" in error
        assert "epoch" not in error and not os.path.exists("out2")


@pytest.mark.parametrize(("limit", "length"), [(9, 9), (int(1e30), 48), (1e30, 48), (None, 48)])
def test_training_cuts_where_the_tokenizer_does(limit, length, nnacl, tmp_path):
    configure(tmp_path / "bert", model_max_length=limit)
    assert f"cut short, at {length} tokens" in nnacl(TRAIN).err
    assert "cut short, at 20 tokens" in nnacl(f"{TRAIN} --max-length 20").err


@pytest.mark.slow
def test_a_text_is_cut_as_in_the_pipeline(tmp_path):
    configure(tmp_path / "bert", model_max_length=9)
    nn.from_pretrained(tmp_path / "bert", "classify", classes=["a", "b"]).save_pretrained(
        folder := tmp_path / "out"
    )
    with pytest.warns(UserWarning, match="cut to 9 tokens"):
        (found,) = nn.Predictor(folder).predict([LONG])
    pipeline = import_peer("transformers").pipeline("text-classification", str(folder))
    scores = {s["label"]: s["score"] for s in pipeline(LONG, truncation=True, top_k=None)}
    assert np.allclose(found, [scores["a"], scores["b"]], atol=1e-5)


def test_a_built_in_model_refuses_names_that_it_could_not_save(nnacl, monkeypatch):
    monkeypatch.setattr(heads, "MAX_NAME_BYTES", 100)
    np.savez("rows.npz", x=np.eye(10, dtype=np.float32), y=["a" * 60, "b" * 60] * 5)
    assert "give them shorter ones" in refusal(nnacl, "train --model mlp --data rows.npz")


def test_files_of_another_kind_get_their_true_cause(nnacl, tmp_path):
    (tmp_path / "photo.JPG").write_bytes(b"\xff\xd8\xff\xe0")
    assert "it is a photo" in refusal(nnacl, "train --model bert --data photo.JPG")
    (tmp_path / "table.txt").write_text("id\ttext\n1\tThe lid broke\n2\tWorks well\n")
    error = refusal(nnacl, "train --model bert --data table.txt")
    assert "has no header with 'text' and 'label'" in error
