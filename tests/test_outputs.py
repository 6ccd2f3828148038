"""What ``--output`` and ``export`` replace, keep and refuse."""

import os
from pathlib import Path

import pytest

import nnacl_py as nn
from nnacl_py._cli.output import check_output, write_output

from .commands import nnacl, refusal  # noqa: F401
from .faults import each_fault, fails, is_killed, no_waiting_for_the_disk, shown  # noqa: F401
from .pretrained_folders import disturb, write_folder
from .test_resuming import write_rows
from .tokenizer_files import write_wordpiece

# ruff: noqa: F811

TRAIN = "train --data rows.npz --model mlp --epochs 1"


@pytest.fixture(autouse=True)
def rows(tmp_path):
    write_rows(tmp_path / "rows.npz")


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.onnx"])
def test_an_earlier_model_is_kept(name, nnacl):
    Path(name).touch()  # as mktemp leaves it
    runs = []
    for seed in range(3):
        said = nnacl(f"{TRAIN} --seed {seed} --output {name}").err
        assert (f"the earlier model is kept as {name}.previous" in said) == (seed > 0)
        runs.append(Path(name).read_bytes())
    kept = [Path(name + end).read_bytes() for end in (".previous.1", ".previous", "")]
    assert kept == runs and len(set(runs)) == 3


def test_export_keeps_an_earlier_model_and_refuses_any_other_file(nnacl):
    nnacl(f"{TRAIN} --output m.onnx")
    nnacl(f"{TRAIN} --seed 1 --output m")
    earlier = Path("m.onnx").read_bytes()
    assert "kept as m.onnx.previous" in nnacl("export --model m m.onnx").err
    assert Path("m.onnx.previous").read_bytes() == earlier != Path("m.onnx").read_bytes()
    Path("notes.onnx").write_text("mine")
    assert "is not a model" in refusal(nnacl, "export --model m notes.onnx")
    assert Path("notes.onnx").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("labels.csv", "labels.csv exists and is not a model"),
        ("notes", "notes exists and is not a model"),
        ("x.gguf", "GGUF is for language models"),
        ("x.PT", "cannot be saved as .pt"),
        ("new.csv", "cannot be saved as .csv"),
    ],
)
def test_any_other_file_or_format_is_refused_before_training(name, message, nnacl, tmp_path):
    for own in ("labels.csv", "notes"):
        Path(own).write_text("text,lab{el}\n")
    before = shown(tmp_path)
    error = refusal(nnacl, f"{TRAIN} --output {name}")
    assert message in error and error.count("\n") == 1 and shown(tmp_path) == before


@pytest.fixture
def models(tmp_path):
    """The first has adapters and a tokenizer, which the second lacks."""
    bare = write_folder(tmp_path / "bare", "bert")
    whole = write_wordpiece(write_folder(tmp_path / "whole", "bert"))
    old = nn.lora.add(nn.from_pretrained(whole, "classify", classes=["good", "bad"]), rank=1)
    return disturb(old), nn.from_pretrained(bare, "classify", classes=["no", "yes"], seed=1)


def save(model, path):
    check_output(model, str(path))
    write_output(model, str(path))


def test_a_folder_cannot_have_another_formats_name(models, tmp_path):
    with pytest.raises(ValueError, match=r"cannot be saved as \.tflite"):
        check_output(models[0], str(tmp_path / "x.tflite"))


@pytest.mark.slow
@pytest.mark.parametrize("strike", [fails, is_killed])
def test_a_folder_is_the_old_or_the_new_and_the_old_is_kept(strike, models, tmp_path):
    (parent := tmp_path / "parent").mkdir()
    out, previous, own = parent / "out", parent / "out.previous", {"notes.txt": b"mine"}
    save(models[0], out)
    save(models[1], tmp_path / "new")
    old, new = shown(out), shown(tmp_path / "new")
    (out / "notes.txt").write_text("mine")
    for error in each_fault(strike, parent, lambda: save(models[1], out)):
        assert shown(out) in ([old | own] if error else [old | own, new | own])
        assert shown(previous) == old or (shown(out) == old | own and not previous.exists())
        assert error is None or (str(parent) in str(error) and ".nnacl_py" not in str(error))
        check_output(models[1], str(out))  # nothing that is left blocks the next run
    assert (shown(out), shown(previous)) == (new | own, old) and not (out / "adapter").exists()


@pytest.mark.slow
def test_a_kill_leaves_an_empty_folder_fit_for_the_next_run(models, tmp_path):
    (out := tmp_path / "out").mkdir()
    for _ in each_fault(is_killed, out, lambda: save(models[1], out)):
        check_output(models[1], str(out))
    assert "model.safetensors" in shown(out)


def test_a_mounted_folder_keeps_the_earlier_model_inside(models, tmp_path, monkeypatch):
    (out := tmp_path / "out").mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: os.path.samefile(path, out))
    save(models[0], out)
    old = shown(out)
    save(models[1], out)
    assert shown(out / "nnacl_py-model.previous") == old
