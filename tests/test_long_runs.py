"""Accumulation, LoRA's settings, and what is reported between steps."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._training.fitting import Fit

from .chat_templates import turns, write_style
from .commands import nnacl, refusal  # noqa: F401
from .test_language_tuning import QUESTIONS, write_base
from .tokenizer_files import write_json_lines

# ruff: noqa: F811

X = np.random.default_rng(0).standard_normal((20, 3), np.float32)
Y = (X[:, 0] > 0).astype(int)
FIT = {"batch_size": 4, "validation": (X, Y), "progress": False}
TUNE = "train --model base --data teal.jsonl --epochs 2 --batch-size 2 --lora 2"


def new_trainer():
    x = nn.Input((3,))
    model = nn.Model(x, nn.layers.Dense(2)(nn.layers.Dropout(0.3)(nn.layers.Dense(5)(x))), seed=1)
    optimizer = nn.optimizers.Adam(0.1)
    return nn.Trainer(model, optimizer=optimizer, accumulate=2, schedule=nn.schedules.Warmup(4))


def logged(folder):
    """Reads the steps and values of each tag, as TensorBoard shows them."""
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reading.EventAccumulator(str(folder)).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def stop_at(monkeypatch, step):
    """Presses Ctrl-C once, before the step after this one."""
    train_on = Fit._train_on

    def stopping(fit, *batch):
        if fit.trainer.steps == step:
            monkeypatch.setattr(Fit, "_train_on", train_on)
            raise KeyboardInterrupt
        return train_on(fit, *batch)

    monkeypatch.setattr(Fit, "_train_on", stopping)


def test_each_step_is_reported():
    trainer, twin, seen = new_trainer(), new_trainer(), {}
    history = trainer.fit(X, Y, 2, **FIT, step_callback=seen.__setitem__, validate_every=3)
    assert list(seen) == list(range(1, 11))
    assert np.mean([seen[n]["loss"] for n in range(1, 6)]) == pytest.approx(history["loss"][0])
    rates = {step: metrics["lr"] for step, metrics in seen.items() if "lr" in metrics}
    assert rates == pytest.approx({2: 0.025, 4: 0.05, 7: 0.1, 9: 0.1})
    assert [step for step, metrics in seen.items() if "val_loss" in metrics] == [3, 6, 9]
    twin.fit(X, Y, 2, **FIT, step_callback=lambda step, _: step == 6)
    assert twin.evaluate(X, Y, 4)["loss"] == seen[6]["val_loss"]


@pytest.mark.parametrize("last", [3, 5])
def test_a_run_that_its_callback_stops_resumes_exactly(last, tmp_path):
    whole, path = new_trainer(), tmp_path / "run.safetensors"
    whole.fit(X, Y, 2, **FIT)
    stop = {"step_callback": lambda step, _: step == last, "validate_every": 1}
    history = new_trainer().fit(X, Y, 2, **FIT, **stop, checkpoint=path)
    resumed = nn.Trainer.load(path)
    assert resumed.steps == last and len(history["loss"]) == resumed.epoch == last // 5
    resumed.fit(X, Y, 2 - resumed.epoch, **FIT)
    np.testing.assert_equal(dict(resumed.model.params), dict(whole.model.params))
    assert resumed.history == whole.history


def test_a_resumed_log_has_each_step_once(tmp_path):
    pytest.importorskip("tensorboardX")
    seen, trainer, settings = {}, new_trainer(), FIT | {"validate_every": 4, "log": tmp_path / "tb"}
    trainer.fit(X, Y, **settings, step_callback=seen.__setitem__)
    trainer.save(tmp_path / "saved")
    trainer.fit(X, Y, **settings, step_callback=lambda step, _: step == 8)  # these steps are lost
    history = nn.Trainer.load(tmp_path / "saved").fit(
        X, Y, **settings, step_callback=seen.__setitem__
    )
    log = logged(tmp_path / "tb")
    for name in ("loss", "lr", "val_loss", "val_accuracy"):
        assert log[name] == [(n, np.float32(of[name])) for n, of in seen.items() if name in of]
    assert log["epoch/val_loss"][1:] == [(10, np.float32(history["val_loss"][0]))]


@pytest.mark.parametrize(
    "settings",
    [{"validate_every": 2}, {"validate_every": 0}, {"step_callback": 3}, {"log": __file__}],
)
def test_bad_settings_are_refused_before_a_step(settings):
    trainer = new_trainer()
    with pytest.raises((ValueError, TypeError, OSError), match=next(iter(settings))):
        trainer.fit(X, Y, **settings)
    assert trainer.steps == 0


@pytest.fixture
def teal(tmp_path):
    write_json_lines(tmp_path / "teal.jsonl", [{"messages": turns(q, "teal")} for q in QUESTIONS])
    write_base(write_style(tmp_path / "base", "chatml"))


def test_the_flags_reach_the_run_and_it_resumes_exactly(teal, nnacl, monkeypatch):
    pytest.importorskip("tensorboardX")
    command = f"{TUNE} --accumulate 4 --lora-alpha 32 --lora-targets 'q_proj, v_proj'"
    whole = nnacl(f"{command} --validate-every 5 --log runs/tb --output a --checkpoint kept")
    assert "4 to an update" in whole.err and "\nstep 20: val_loss" in whole.err
    trainer = nn.Trainer.load("kept")
    assert trainer.steps == 24 and list(trainer.schedule.milestones) == [5, 5, 6]
    assert [step for step, _ in logged("runs/tb")["lr"]] == [4, 8, 12, 16, 20, 24]
    config = json.loads(next(Path("a").rglob("adapter_config.json")).read_text())
    assert config["lora_alpha"] == 32
    assert {name.rpartition(".")[2] for name in config["target_modules"]} == {"q_proj", "v_proj"}

    stop_at(monkeypatch, 14)
    nnacl(f"{command} --output b", status=130)
    assert "cannot change" in refusal(nnacl, f"{TUNE} --accumulate 2 --output b --resume")
    assert nnacl(f"{TUNE} --output b --resume --log b/tb").out == whole.out
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
    assert logged("b/tb")["loss"] == logged("runs/tb")["loss"][14:]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train --lora-alpha 4", "--lora-alpha needs --lora"),
        ("train --accumulate 0", "--accumulate must"),
        (f"{TUNE} --lora-alpha 0", "--lora-alpha must"),
        (f"{TUNE} --lora-targets query", "q_proj"),
        (f"{TUNE} --validate-every 2 --test-fraction 0", "none are held out"),
    ],
)
def test_bad_flags_are_refused(command, words, teal, nnacl):
    assert words in refusal(nnacl, command)
