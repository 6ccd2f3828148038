"""A head that knows the classes is kept, whatever their order and spelling."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._provenance.meaning import meaning_of, record

from .commands import nnacl  # noqa: F401
from .pretrained_folders import batch, change_json, disturb, write_folder
from .support import assert_close
from .test_command_line_photos import write_photos
from .test_pretrained_saving import write_bert

# ruff: noqa: F811


@pytest.mark.parametrize(
    "kind, classes, columns",
    [
        ("bert", ["maybe", "no", "yes"], [2, 0, 1]),
        ("roberta", ["YES", "Maybe.", "no"], [1, 2, 0]),
        ("gpt2", ["yes", "no"], [1, 0]),
        ("distilbert", ["yes", "no", "maybe", "never"], [1, 0, 2]),
    ],
)
def test_a_checkpoints_classes_are_matched_by_name(kind, classes, columns, tmp_path):
    own = nn.from_pretrained(write_folder(tmp_path, kind), "classify").predict(x := batch(kind))
    model = nn.from_pretrained(tmp_path, "classify", classes=classes)
    assert model.metadata["classes"] == classes
    assert_close(model.predict(x)[:, : len(columns)], own[:, columns])


def test_some_of_a_checkpoints_labels_are_still_answered_one_by_one(tmp_path):
    write_folder(tmp_path, "bert", problem_type="multi_label_classification")
    for classes, task in [(["maybe", "no"], "multilabel"), (["up", "down"], "classify")]:
        assert meaning_of(nn.from_pretrained(tmp_path, "classify", classes=classes)).task == task


def test_train_keeps_a_checkpoints_head_for_its_own_classes(nnacl, tmp_path):
    names = ["Positive", "negative", "neutral"]
    change_json(write_bert(tmp_path / "bert") / "config.json", id2label=dict(enumerate(names)))
    rows = [f"{letter} {name},{name.lower()}\n" for letter in "abcdef" for name in names]
    Path("moods.csv").write_text("text,label\n" + "".join(rows))
    nnacl("train --data moods.csv --model bert --epochs 0 --output out")
    own, found = (nn.from_pretrained(folder, "classify") for folder in ("bert", "out"))
    assert found.metadata["classes"] == ["negative", "neutral", "positive"]
    assert_close(found.predict(x := batch("bert")), own.predict(x)[:, [1, 2, 0]])


def test_names_that_a_checkpoint_repeats_keep_their_own_rows(tmp_path):
    write_folder(tmp_path, "bert", id2label={0: "crane", 1: "crane", 2: "Crane"})
    kept = nn.from_pretrained(tmp_path, "classify").params["classifier.weight"]
    change_json(tmp_path / "config.json", id2label=None)
    assert np.array_equal(
        kept, nn.from_pretrained(tmp_path, "classify").params["classifier.weight"]
    )


@pytest.mark.parametrize(
    "build, option",
    [
        (lambda: nn.Sequential([nn.Flatten(), nn.Dense(3), nn.Softmax()], (8, 8, 3)), "--model"),
        (
            lambda: nn.Sequential([nn.Conv2D(3, 8), nn.Flatten(), nn.Softmax()], (8, 8, 3)),
            "--model",
        ),
        (lambda: nn.models.mlp((8, 8, 3), 3), "--model mlp --size 8 --weights"),
    ],
)
def test_train_matches_a_saved_models_classes_by_name(build, option, nnacl, tmp_path):
    write_photos(tmp_path / "photos", {"good": 5, "rust": 5, "scab": 5})
    model = build()
    model.metadata |= {"classes": ["Scab", "good", "RUST"], "normalize": "imagenet"}
    model.save("first.safetensors")
    nnacl(f"train --data photos {option} first.safetensors --epochs 0 --output next.safetensors")
    found, x = nn.load_model("next.safetensors"), np.random.default_rng(0).random((2, 8, 8, 3))
    assert found.metadata["classes"] == ["good", "rust", "scab"]
    logits = found.predict(x)
    if option == "--model":
        logits = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert_close(logits, model.predict(x)[:, [1, 2, 0]])


def test_adapters_know_what_their_head_means(tmp_path):
    base, x = write_folder(tmp_path / "base", "bert", num_hidden_layers=1), batch("bert")
    tuned = disturb(nn.lora.add(nn.from_pretrained(base, "classify", classes=["a", "b", "c"])))
    record(tuned, task="multilabel", max_length=7)
    nn.lora.save(tuned, base)
    beside = nn.from_pretrained(base, "classify")
    (adapters := tmp_path / "adapters").mkdir()
    for path in base.glob("adapter_*"):
        path.rename(adapters / path.name)
    unnamed, turned = (
        nn.lora.load(nn.from_pretrained(base, "classify", classes=classes), adapters)
        for classes in (3, ["c", "a", "b"])
    )
    for model, columns in [(beside, [0, 1, 2]), (unnamed, [0, 1, 2]), (turned, [2, 0, 1])]:
        assert_close(model.predict(x), tuned.predict(x)[:, columns], 1e-4)
        assert model.metadata["classes"] == ["abc"[column] for column in columns]
        assert (meaning_of(model).task, meaning_of(model).max_length) == ("multilabel", 7)


@pytest.mark.slow
def test_the_most_classes_with_the_longest_names_are_saved_and_load(tmp_path):
    base = write_folder(tmp_path / "base", "bert", num_hidden_layers=1)
    names = [f"{number:056}" for number in range(100_000)]
    with pytest.raises(ValueError, match="100,000 classes take over 6 MiB"):
        nn.from_pretrained(base, "classify", classes=[name + "é" for name in names])
    model = nn.from_pretrained(base, "classify", classes=names)
    trainer = nn.Trainer(model)
    trainer.fit(batch("bert"), [0, 1, 2, 3], progress=False, checkpoint=tmp_path / "checkpoint")
    nn.Trainer.load(tmp_path / "checkpoint").model.save_pretrained(out := tmp_path / "out")
    assert nn.from_pretrained(out, "classify").metadata["classes"] == names
    assert len(json.loads(Path(out, "config.json").read_text())["label2id"]) == len(names)
