"""``train`` always saves, and the same command with ``--resume`` ends in the same bits."""

import errno
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._base.system import HANGUP
from nnacl_py._cli import checkpointing, train
from nnacl_py._training import autosave
from nnacl_py._training.fitting import Fit
from nnacl_py._training.stepping import Stepper

from .commands import nnacl, refusal  # noqa: F401
from .faults import no_waiting_for_the_disk, shown  # noqa: F401
from .pretrained_folders import change_json, change_tensors
from .test_command_line_photos import COLOURS, write_photos
from .test_command_line_text import REVIEWS, chat, write_bert, write_llama, write_table
from .tokenizer_files import write_json_lines

# ruff: noqa: F811

ARRAYS = "train --data rows.npz --model mlp --batch-size 8 --epochs 3"
PHOTOS = "train --data photos --size 8 --batch-size 6 --epochs 3"
TEXT = "train --data reviews.csv --model bert --batch-size 8 --lr 0.004"
CHATS = "train --data chats.jsonl --model llama --batch-size 4 --lr 0.02"
# What is called, and at which call the signal comes.
MOMENTS = {
    "while reading": (train, "_prepare", 0),
    "before the first step": (Fit, "run", 0),
    "within a step": (Stepper, "take_step", 5),
    "in validation": (Fit, "_validation_scores", 1),
    "while saving": (os, "replace", 0),
    "in the last test": (train, "_result", 0),
}


def write_rows(path, seed=0):
    x = np.random.default_rng(seed).normal(size=(50, 4))
    np.savez(path, x_train=x[:40], y_train=np.arange(40) % 2, x_test=x[40:], y_test=[0, 1] * 5)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    write_rows(folder / "rows.npz")
    write_photos(folder / "photos", dict.fromkeys(COLOURS, 10))
    write_table(folder / "reviews.csv", REVIEWS)
    write_json_lines(folder / "chats.jsonl", [chat(f"{n}", f"{n * n}.") for n in range(20)])
    write_bert(folder / "bert")
    write_llama(folder / "llama")
    layers = [nn.Conv2D(4, 3), nn.BatchNorm(), nn.Dropout(0.2), nn.Flatten(), nn.Dense(3)]
    base = nn.Sequential(layers, (8, 8, 3))
    base.metadata["normalize"] = "unit"
    base.save(folder / "base.safetensors")
    return folder


@pytest.fixture(autouse=True)
def files(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def stopped(nnacl):
    """Runs a command, and sends it a signal. A shell may have told us to ignore some."""

    def run(command, moment="within a step", number=signal.SIGTERM):
        (owner, name, turn), calls = MOMENTS[moment], itertools.count()
        real, earlier = getattr(owner, name), signal.signal(number, signal.SIG_DFL)

        def signalling(*arguments):
            if next(calls) == turn:
                signal.raise_signal(number)
            return real(*arguments)

        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(owner, name, signalling)
                return nnacl(command, status=128 + number)
        finally:
            signal.signal(number, earlier)

    return run


def saved(path):
    return shown(path) if (path := Path(path)).is_dir() else path.read_bytes()


def assert_resumes(nnacl, stopped, command, moments, number=signal.SIGTERM):
    expected = nnacl(f"{command} --output whole").out
    for index, moment in enumerate(moments):
        stopped(again := f"{command} --output out{index}", moment, number)
        result = nnacl(f"{again} --resume")
        starts_anew = moment in ("while reading", "before the first step")
        assert ("resuming after step" not in result.err) == starts_anew, moment
        assert result.out == expected and saved(f"out{index}") == saved("whole"), moment
        assert not Path(f"out{index}.checkpoint").exists()


@pytest.mark.parametrize("flags", ["", "--patience 1 --lr 0.05 --epochs 20 --seed 3"])
def test_a_signal_may_come_at_any_moment(flags, nnacl, stopped):
    assert_resumes(nnacl, stopped, f"{ARRAYS} {flags}", MOMENTS)


@pytest.mark.parametrize("number", [signal.SIGINT, HANGUP])
def test_each_signal_saves(number, nnacl, stopped):
    assert_resumes(nnacl, stopped, ARRAYS, ["within a step"], number)


@pytest.mark.parametrize(
    "command",
    [
        f"{PHOTOS} --augment",
        f"{PHOTOS} --model base.safetensors --freeze --balance",
        f"{CHATS} --lora 2",
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in (
                f"{PHOTOS} --model base.safetensors --augment --patience 1",
                TEXT,
                f"{TEXT} --freeze --epochs 3",
                f"{TEXT} --lora 2 --frozen-weights bfloat16 --patience 1",
                f"{CHATS} --lora 2 --frozen-weights int8",
            )
        ),
    ],
)
def test_every_kind_of_job_resumes(command, nnacl, stopped):
    assert_resumes(nnacl, stopped, command, ["within a step", "while saving"])


def test_without_an_output_each_run_is_saved_and_resumed_under_its_own_name(nnacl, stopped):
    commands, expected = [f"{ARRAYS} --lr {rate}" for rate in (0.01, 0.02)], []
    for command in commands:
        (line,) = (line for line in nnacl(command).err.splitlines() if line.startswith("saved "))
        expected.append(saved(line.split()[1]))
        assert line.startswith(f"saved runs{os.sep}mlp-") and nn.load_model(line.split()[1])
    for command in commands:
        stopped(command)
    assert "no stopped run in runs/ had" in refusal(nnacl, f"{ARRAYS} --resume")
    for command in commands:
        assert "resuming after step 6" in nnacl(f"{command} --resume").err
    assert sorted(shown(Path("runs")).values()) == sorted(expected * 2)


def test_runs_within_the_data_are_not_taken_for_a_class(nnacl, stopped):
    os.chdir("photos")
    stopped(f"{PHOTOS} --data .")
    assert f"saved .runs{os.sep}cnn-" in nnacl(f"{PHOTOS} --data . --resume").err


def test_a_checkpoint_may_lie_in_the_output_folder(nnacl, stopped):
    os.mkdir("out")
    stopped(command := f"{CHATS} --output out --checkpoint out/run")
    assert "resuming" in nnacl(f"{command} --resume").err
    assert {"run", "model.safetensors"} <= saved("out").keys()


def test_a_named_checkpoint_stays_and_needs_no_flags_again(nnacl, stopped):
    nnacl(f"{ARRAYS} --seed 2 --output whole")
    stopped(f"{ARRAYS} --seed 2 --checkpoint run")
    nnacl("train --data rows.npz --checkpoint run --resume --output out")
    assert saved("out") == saved("whole") and nn.Trainer.load("run").epoch == 3


def test_the_checkpoint_has_neither_frozen_weights_nor_paths(nnacl, stopped, tmp_path):
    stopped(f"{CHATS} --lora 2 --model {tmp_path}/llama --output out")
    names = list(safetensors.numpy.load_file("out.checkpoint"))
    assert names and all(".lora_" in name for name in names)
    assert tmp_path.name.encode() not in saved("out.checkpoint")
    assert "with --resume" in refusal(nnacl, "generate --model out.checkpoint hello")
    os.rename("llama", "moved")
    assert "resuming" in nnacl("train --data chats.jsonl --model moved --output out --resume").err


def other_base():
    change_tensors("llama/model.safetensors", lambda t: t | {"model.norm.weight": np.ones(32, "f")})


def other_chats():
    Path("chats.jsonl").write_text(Path("chats.jsonl").read_text().replace('"9."', '"8."'))


def other_photo():
    shutil.move(write_photos(Path("new"), {"good": 1}, seed=1) / "good/0.jpg", "photos/good/0.jpg")


@pytest.mark.parametrize("place", ["--output out", "--output out --checkpoint out.checkpoint"])
@pytest.mark.parametrize(
    ("command", "change", "message"),
    [
        (ARRAYS, lambda: write_rows("rows.npz", 1), "with other --data"),
        (ARRAYS, "--model cnn", "with another --model"),
        (ARRAYS, "--seed 1", "without --seed"),
        (PHOTOS, other_photo, "with other --data"),
        (f"{CHATS} --lora 2", other_base, "with another --model"),
        *(
            pytest.param(f"{CHATS} --lora 2", change, message, marks=pytest.mark.slow)
            for change, message in (
                (other_chats, "with other --data"),
                (lambda: change_json(Path("llama/config.json"), rms_norm_eps=0.1), "--model"),
                ("--lora 4", "with --lora 2"),
            )
        ),
    ],
)
def test_resuming_another_run_is_an_error(command, change, message, place, nnacl, stopped):
    stopped(f"{command} {place}")
    checkpoint, flags = saved("out.checkpoint"), change if isinstance(change, str) else change()
    flags = flags if isinstance(change, str) else ""
    assert message in refusal(nnacl, f"{command} {place} {flags} --resume")
    assert saved("out.checkpoint") == checkpoint and not Path("out").exists()


def test_the_fastest_precision_is_said_and_stays_on_another_cpu(nnacl, stopped, monkeypatch):
    monkeypatch.setattr(_core, "speed_of", {"float32": 1, "int16": 2}.get)
    stopped(f"{TEXT} --output out", "within a step")
    monkeypatch.setattr(_core, "speed_of", {"float32": 1, "int16": 0.5}.get)
    assert "products are in int16" in nnacl(f"{TEXT} --output out --resume").err
    assert "products are in float32" in nnacl(f"{TEXT} --epochs 0").err


def test_forgetting_resume_keeps_the_checkpoint(nnacl, stopped):
    stopped(f"{ARRAYS} --output out")
    checkpoint = saved("out.checkpoint")
    assert "kept as out.checkpoint.previous" in nnacl(f"{ARRAYS} --output out --epochs 1").err
    assert saved("out.checkpoint.previous") == checkpoint and not Path("out.checkpoint").exists()


def test_a_kill_costs_only_the_steps_since_the_last_timed_save(nnacl, monkeypatch):
    nnacl(f"{ARRAYS} --output whole")
    step = nn.Trainer.step

    def copying(trainer, x, y):
        if trainer.steps == 7:
            shutil.copy("first.checkpoint", "out.checkpoint")
        return step(trainer, x, y)

    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(nn.Trainer, "step", copying)
    nnacl(f"{ARRAYS} --output first")
    monkeypatch.setattr(nn.Trainer, "step", step)
    assert "resuming after step 7" in nnacl(f"{ARRAYS} --output out --resume").err
    assert saved("out") == saved("whole")


def fill_disk(monkeypatch, owner, name, applies=lambda *arguments: True):
    real = getattr(owner, name)

    def full(*arguments):
        if applies(*arguments):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    monkeypatch.setattr(owner, name, full)


def test_a_full_checkpoint_disk_does_not_cost_the_output(nnacl, monkeypatch):
    nnacl(f"{ARRAYS} --output whole")
    fill_disk(monkeypatch, os, "replace", lambda source, target: Path(target).name == "run")
    assert "No space left on device: 'run'" in nnacl(f"{ARRAYS} --checkpoint run --output out").err
    assert saved("out") == saved("whole")


@pytest.mark.parametrize("is_all_full", [False, True])
def test_a_full_output_disk_does_not_cost_the_run(is_all_full, nnacl, monkeypatch, tmp_path):
    nnacl(f"{ARRAYS} --output whole")
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    full = [str(tmp_path / name) for name in ["out", *["out.checkpoint"] * is_all_full]]
    with monkeypatch.context() as patch:
        fill_disk(patch, os, "replace", lambda source, target: target in full)
        lines = refusal(nnacl, f"{ARRAYS} --output out").splitlines()
    assert lines[-1].endswith("No space left on device: 'out'")
    if is_all_full:
        shutil.move(lines[-2].split("it is in ")[1].split()[0], "out.checkpoint")
    assert "resuming after step 15" in nnacl(f"{ARRAYS} --output out --resume").err
    assert saved("out") == saved("whole")


def test_a_terminal_that_has_gone_does_not_cost_the_run(nnacl, monkeypatch):
    def hung_up(*lines):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr("nnacl_py._training.progress.say", hung_up)
        patch.setattr(checkpointing, "say", hung_up)
        refusal(nnacl, f"{ARRAYS} --output out")
    assert "resuming after step 5" in nnacl(f"{ARRAYS} --output out --resume").err


def test_a_run_that_diverges_saves_nothing(nnacl):
    assert "diverged" in refusal(nnacl, f"{ARRAYS} --lr 1e30 --output out")
    assert not list(Path().glob("out*"))
