"""When ``fit`` writes its checkpoint, and what becomes of another run's."""

import os
import signal

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._base.system import HANGUP
from nnacl_py._training import autosave
from nnacl_py._training.interrupts import Terminated, stopping_in_order

from .faults import no_waiting_for_the_disk  # noqa: F401
from .support import assert_same_arrays, python

X, Y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2
SETTINGS = {"batch_size": 4, "progress": False}


class Watched(nn.Trainer):
    def step(self, x, y):
        self.before_step()
        return super().step(x, y)


def new_trainer(before_step=lambda: None):
    trainer = Watched(nn.Sequential([nn.Dropout(0.2), nn.Dense(2)], (3,)))
    trainer.before_step = before_step
    return trainer


def assert_resumes(path):
    unbroken, resumed = new_trainer(), nn.Trainer.load(path)
    for trainer in unbroken, resumed:
        trainer.fit(X, Y, 3 - trainer.epoch, **SETTINGS)
    assert_same_arrays(resumed.model.state_dict(), unbroken.model.state_dict())


def test_a_script_that_is_run_again_keeps_the_earlier_run(tmp_path):
    for epochs in (10, 5, 1):
        new_trainer().fit(X, Y, epochs, checkpoint=tmp_path / "run", **SETTINGS)
    epochs = {path.name: nn.Trainer.load(path).epoch for path in tmp_path.iterdir()}
    assert epochs == {"run": 1, "run.previous": 5, "run.previous.1": 10}


def test_only_a_trainers_own_file_is_replaced_outright(tmp_path):
    first, path = new_trainer(), tmp_path / "run"
    first.save(path)
    for _ in range(2):
        first.fit(X, Y, checkpoint=path, **SETTINGS)
    nn.Trainer.load(path).fit(X, Y, 5, checkpoint=path, **SETTINGS)
    assert os.listdir(tmp_path) == ["run"]
    first.fit(X, Y, checkpoint=path, **SETTINGS)  # which has fallen behind its file
    assert nn.Trainer.load(tmp_path / "run.previous").epoch == 7


def test_a_long_epoch_is_saved_every_ten_minutes(tmp_path, monkeypatch):
    path, saved = tmp_path / "run", []
    trainer = new_trainer(lambda: saved.append(path.exists() and nn.Trainer.load(path).steps))
    monkeypatch.setattr(autosave.time, "monotonic", lambda: 301 * trainer.steps)
    trainer.fit(X, Y, batch_size=2, checkpoint=path, progress=False)
    assert saved == [0, 0, 2, 2, 4, 4]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", HANGUP.name])
def test_a_signal_saves_and_then_ends_the_script(name, tmp_path):
    script = f"""
        import signal, sys, numpy as np, nnacl_py as nn
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal({int(HANGUP)}, signal.SIG_DFL)

        class Signalled(nn.Trainer):
            def step(self, x, y):
                if self.steps == 4:
                    signal.raise_signal(signal.{name})
                return super().step(x, y)

            def save(self, path):
                if self.steps == 5:
                    signal.raise_signal(signal.SIGINT)  # from an impatient user
                super().save(path)

        trainer = Signalled(nn.Sequential([nn.Dropout(0.2), nn.Dense(2)], (3,)))
        trainer.fit({X.tolist()}, {Y.tolist()}, 3, checkpoint=sys.argv[1], **{SETTINGS})
    """
    status, number = python(script, tmp_path / "run", check=False).returncode, signal.Signals[name]
    on_windows = 0xC000013A if name == "SIGINT" else 128 + number  # the first is Python's own
    assert status == (-number if os.name == "posix" else on_windows)
    assert nn.Trainer.load(tmp_path / "run").steps == 5
    assert_resumes(tmp_path / "run")


def test_a_handler_of_ones_own_runs_between_steps_and_an_ignored_signal_stays_so(tmp_path):
    trainer, seen = new_trainer(), []
    handlers = {
        signal.SIGTERM: lambda *_: seen.append(trainer.steps),
        HANGUP: signal.SIG_IGN,
    }
    trainer.before_step = lambda: [signal.raise_signal(number) for number in handlers]
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        trainer.fit(X, Y, checkpoint=tmp_path / "run", **SETTINGS)
    finally:
        left = {number: signal.signal(number, handler) for number, handler in earlier.items()}
    assert seen == [1, 2, 3] and left == handlers


def test_a_fit_that_follows_ctrl_c_can_be_stopped_too(tmp_path):
    trainer = new_trainer(lambda: signal.raise_signal(signal.SIGTERM))
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with stopping_in_order(), pytest.raises(Terminated):
            trainer.fit(X, Y, 3, checkpoint=tmp_path / "run", **SETTINGS)
    assert nn.Trainer.load(tmp_path / "run").steps == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_comes_within_a_destructor_is_not_lost(tmp_path):
    class Signalling:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def callback(epoch, metrics):
        Signalling()

    with stopping_in_order(), pytest.raises(Terminated):
        new_trainer().fit(X, Y, 3, checkpoint=tmp_path / "run", callback=callback, **SETTINGS)
    assert nn.Trainer.load(tmp_path / "run").epoch == 1
    assert_resumes(tmp_path / "run")
