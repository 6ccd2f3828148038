import copy
import gc
import pickle
import re
import signal
import sys
import weakref

import numpy as np
import pytest

import nnacl_py as nn

from .conftest import one_isa
from .support import Scale, assert_close, assert_same_arrays, small_data, small_model

X, Y = small_data()
QUIET = {"progress": False}


class Lazy:
    """Has only len() and indexing, and notes what was asked for."""

    def __init__(self, array, on_read=lambda count: None):
        self.array, self.reads, self.on_read = array, [], on_read

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        self.reads.append(rows.tolist())
        self.on_read(len(self.reads))
        return self.array[rows]


def plain_model():
    return nn.Sequential([nn.Flatten(), nn.Dense(8, activation="tanh"), nn.Dense(3)], (6, 6, 2))


@one_isa
def test_fit_learns_the_digits(isa):
    (x, y), (x_test, y_test) = nn.data.load_digits()
    trainer = nn.Trainer(nn.models.cnn((8, 8, 1), 10), nn.SoftmaxCrossEntropy(), nn.Adam(3e-3))
    history = trainer.fit(x / 16, y, epochs=5, validation=(x_test / 16, y_test), **QUIET)
    assert list(history) == ["loss", "val_loss", "val_accuracy"]
    assert len(history["loss"]) == trainer.epoch == 5
    assert history["val_accuracy"][-1] == trainer.evaluate(x_test / 16, y_test)["accuracy"] > 0.95


def test_step_is_the_loop_written_by_hand(isa):
    trainer, model, optimizer = nn.Trainer(small_model()), small_model(), nn.Adam()
    for _ in range(3):
        value, dy = nn.SoftmaxCrossEntropy()(model.forward(X, training=True), Y)
        model.backward(dy)
        optimizer.step(model)
        assert trainer.step(X, Y) == value
    assert_same_arrays(trainer.model.state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="no rows"):
        trainer.step(X[:0], Y[:0])


def test_each_epoch_reads_each_row_once_and_no_batch_is_a_single_row():
    x = Lazy(X[:33])
    nn.Trainer(small_model()).fit(x, Y[:33], epochs=2, batch_size=16, **QUIET)
    _, *batches = x.reads
    assert list(map(len, batches)) == [16, 17, 16, 17]
    assert sorted(batches[0] + batches[1]) == sorted(batches[2] + batches[3]) == list(range(33))
    assert batches[0] != batches[2]


def test_progress_in_a_log_is_a_line_for_each_epoch(capsys):
    nn.Trainer(small_model()).fit(X, Y, 2, validation=(X, Y))
    captured, line = capsys.readouterr(), r"epoch ./2: loss \S+, val_loss \S+, val_accuracy .* s\n"
    assert captured.out == "" and "\r" not in captured.err
    assert re.fullmatch(line * 2, captured.err)


def test_progress_on_a_terminal_is_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    nn.Trainer(small_model()).fit(X, Y)
    assert re.search(r"\repoch 1/1: +0%.*\repoch 1/1: loss", capsys.readouterr().err)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_evaluate_weighs_batches_by_their_rows(reduction):
    model, target = plain_model(), np.eye(3)[Y]
    for loss, keys in ((nn.BinaryCrossEntropy, ["loss", "accuracy"]), (nn.Huber, ["loss"])):
        trainer = nn.Trainer(model, loss(reduction=reduction))
        scores = trainer.evaluate(X, target, batch_size=17)
        assert list(scores) == keys
        assert scores["loss"] == pytest.approx(trainer.loss(model.predict(X), target)[0], 1e-5)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_accumulation_equals_one_large_batch(reduction):
    loss = nn.SoftmaxCrossEntropy(reduction=reduction)
    whole, parts = (
        nn.Trainer(plain_model(), loss, nn.SGD(0.01), accumulate=n, clip_norm=1) for n in (1, 3)
    )
    # The second group is cut short by the end of the epoch.
    whole.fit(X, Y, 2, batch_size=27, shuffle=False, **QUIET)
    parts.fit(X, Y, 2, batch_size=9, shuffle=False, **QUIET)
    for key, expected in whole.model.params.items():
        assert_close(parts.model.params[key], expected)


@pytest.mark.parametrize(("scale", "limit"), [(1, 0.01), (1, 1e6), (1e25, 1)])
def test_clipping_by_global_norm(scale, limit):
    free, clipped = (
        nn.Trainer(plain_model(), lambda p, t: (0.0, p - t), nn.SGD(0), clip_norm=c)
        for c in (None, limit)
    )
    for trainer in (free, clipped):
        trainer.step(X, scale * np.eye(3)[Y])
    norm = np.sqrt(sum((grad.astype(float) ** 2).sum() for grad in free.model.grads.values()))
    for key, grad in free.model.grads.items():
        assert_close(clipped.model.grads[key], grad * min(limit / norm, 1))


def test_a_schedule_scales_the_learning_rate():
    scheduled, by_hand = nn.Trainer(plain_model(), schedule=nn.Warmup(4)), nn.Trainer(plain_model())
    for factor in (0.25, 0.5, 0.75, 1, 1):
        by_hand.optimizer.lr = 1e-3 * factor
        assert scheduled.step(X, Y) == by_hand.step(X, Y)
    assert scheduled.optimizer.lr == 1e-3


def test_a_callback_can_stop_training():
    trainer, seen = nn.Trainer(plain_model()), []
    history = trainer.fit(
        X, Y, 9, callback=lambda epoch, metrics: seen.append(metrics["loss"]) or epoch == 3, **QUIET
    )
    assert trainer.epoch == 3 and seen == history["loss"]


@pytest.mark.parametrize(
    ("answer", "epochs"),
    [(True, 1), (np.True_, 1), (np.False_, 3), (None, 3), (0.7, 3), (1, 3), ("a", 3), (X, 3)],
)
def test_only_true_stops_training(answer, epochs):
    trainer = nn.Trainer(plain_model())
    trainer.fit(X, Y, 3, callback=lambda epoch, metrics: answer, **QUIET)
    assert trainer.epoch == epochs


@pytest.mark.parametrize("base", [nn.SoftmaxCrossEntropy, nn.MeanSquaredError])
def test_a_loss_that_overrides_call_is_called(base):
    class Doubled(base):
        def __call__(self, prediction, target):
            value, dy = super().__call__(prediction, target)
            return 2 * value, 2 * dy

    own = nn.Trainer(small_model(), Doubled(), nn.SGD(0.01))
    plain, y = nn.Trainer(small_model(), base(), nn.SGD(0.02)), np.eye(3)[Y]
    for _ in range(3):
        assert own.step(X, y) == 2 * plain.step(X, y)
    scores = plain.evaluate(X, y)
    assert own.evaluate(X, y) == scores | {"loss": 2 * scores["loss"]}


@pytest.mark.parametrize("aids", [{}, {"accumulate": 2, "clip_norm": 1}])
def test_an_optimizer_that_overrides_step_is_called_with_the_scheduled_rate(aids):
    rates = []

    class Noting(nn.Adam):
        def step(self, model):
            rates.append(self.lr)
            super().step(model)

    own, plain = (
        nn.Trainer(small_model(), optimizer=kind(0.5), schedule=nn.Warmup(4), **aids)
        for kind in (Noting, nn.Adam)
    )
    assert own.fit(X, Y, batch_size=8, **QUIET) == plain.fit(X, Y, batch_size=8, **QUIET)
    assert rates == [0.125, 0.25, 0.375, 0.5, 0.5][: 3 if aids else 5] and own.optimizer.lr == 0.5
    assert_same_arrays(own.model.state_dict(), plain.model.state_dict())


@pytest.mark.parametrize("progress", [False, True])
def test_a_dropped_trainer_with_a_loss_of_its_own_is_freed_at_once(progress):
    gc.collect()
    gc.disable()
    try:
        model = nn.Sequential([Scale(), small_model()], (6, 6, 2))
        trainer = nn.Trainer(model, lambda p, t: nn.SoftmaxCrossEntropy()(p, t), clip_norm=1)
        trainer.fit(X, Y, validation=(X, Y), progress=progress)
        references = [weakref.ref(part) for part in (trainer, trainer.optimizer, model)]
        del trainer
        assert [reference() for reference in references] == [None, None, model]
        del model
        assert references[-1]() is None
    finally:
        gc.enable()


def test_a_loss_of_ones_own(tmp_path):
    own = nn.Trainer(small_model(), lambda p, t: (np.mean((p - t) ** 2), 2 * (p - t) / p.size))
    builtin = nn.Trainer(small_model(), nn.MeanSquaredError())
    for _ in range(3):
        assert own.step(X, np.eye(3)[Y]) == pytest.approx(builtin.step(X, np.eye(3)[Y]), 1e-5)
    with pytest.raises(TypeError, match="built-in loss"):
        own.fit(X, np.eye(3)[Y], checkpoint=tmp_path / "run")
    assert own.steps == 3


def test_profile_changes_nothing():
    trainer = nn.Trainer(small_model())
    profile = trainer.profile(X, Y, 2)
    assert_same_arrays(trainer.model.state_dict(), small_model().state_dict())
    assert {row.name: row.flops for row in profile.layers}["conv2d"] == 2 * 2 * 40 * 36 * 18 * 4
    assert "GFLOP/s" in str(profile) and "(optimizer)" in str(profile)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "x has 40 rows but y has 3", {"y": Y[:3]}),
        (ValueError, "batch_size", {"batch_size": 0}),
        (ValueError, "epochs", {"epochs": -1}),
        (ValueError, "validation x must have shape", {"validation": (X[..., :1], Y)}),
        (ValueError, "validation target in row 0", {"validation": (X, Y + 3)}),
        (TypeError, "validation must be a pair", {"validation": X}),
        (TypeError, "x must be an array", {"x": iter(X)}),
        (OSError, "No such folder", {"checkpoint": "no/such/folder/run"}),
    ],
)
def test_fit_checks_its_arguments_before_training(error, message, arguments):
    trainer = nn.Trainer(small_model())
    with pytest.raises(error, match=message):
        trainer.fit(**{"x": X, "y": Y} | arguments)
    assert trainer.steps == 0


def full_trainer(optimizer):
    return nn.Trainer(
        nn.Sequential([Scale(2), small_model()], (6, 6, 2), seed=5),
        nn.SoftmaxCrossEntropy(0.1),
        optimizer(),
        schedule=nn.CosineDecay(10, warmup=2),
        accumulate=2,
        clip_norm=1,
    )


@pytest.fixture
def ctrl_c_enabled():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_enabled")
@pytest.mark.parametrize("optimizer", [nn.AdamW, lambda: nn.SGD(0.1, momentum=0.9, nesterov=True)])
@pytest.mark.parametrize("where", ["reading", "stepping"])
@pytest.mark.parametrize("when", [2, 5, 8])
def test_ctrl_c_then_resume_gives_the_bits_of_an_unbroken_run(
    optimizer, where, when, tmp_path, monkeypatch
):
    unbroken, broken = full_trainer(optimizer), full_trainer(optimizer)
    expected = unbroken.fit(X, Y, 3, batch_size=8, **QUIET)

    def interrupt(place, count):
        if (place, count) == (where, when):
            signal.raise_signal(signal.SIGINT)

    backward = Scale.backward
    monkeypatch.setattr(
        Scale, "backward", lambda self: (interrupt("stepping", broken.steps + 1), backward(self))
    )
    with pytest.raises(KeyboardInterrupt):
        broken.fit(
            Lazy(X, lambda count: interrupt("reading", count - 1)), Y, 3, batch_size=8, **QUIET
        )
    monkeypatch.undo()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert broken.steps == when - (where == "reading")
    broken.save(tmp_path / "run")

    resumed = nn.Trainer.load(tmp_path / "run", custom_layers=[Scale])
    history = resumed.fit(X, Y, 3 - resumed.epoch, batch_size=8, **QUIET)
    assert history["loss"] == expected["loss"][broken.epoch :]
    assert_same_arrays(resumed.model.state_dict(), unbroken.model.state_dict())


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    trainer, path = nn.Trainer(small_model()), tmp_path / "run"
    trainer.fit(X, Y, batch_size=10, checkpoint=path, **QUIET)
    good, poisoned = path.read_bytes(), X.copy()
    poisoned[25] = np.nan
    with pytest.raises(nn.DivergenceError, match="loss is nan at step 7, in epoch 2"):
        trainer.fit(poisoned, Y, batch_size=10, shuffle=False, checkpoint=path, **QUIET)
    # Here the loss is finite, and only the epoch's last update overflows.
    trainer = nn.Trainer.load(path)
    trainer.optimizer.lr = 1e300
    with pytest.raises(nn.DivergenceError, match="is not finite at step 5"):
        trainer.fit(X, Y, batch_size=40, checkpoint=path, **QUIET)
    assert path.read_bytes() == good


class OwnModel(nn.Sequential):
    def __init__(self):
        self.network = self.lock = self.origin = "mine"
        super().__init__([nn.Flatten(), nn.Dense(3)], (6, 6, 2))


class OwnTrainer(nn.Trainer):
    def __init__(self):
        self.model = OwnModel()
        self.position = self.objective = self.seed = "mine"
        super().__init__(self.model, accumulate=2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_subclasses_may_name_their_attributes_as_the_inner_objects_do(clone):
    trainer, (x, y) = OwnTrainer(), small_data()
    trainer.step(x, y)
    twin = clone(trainer)
    assert twin.fit(x, y, **QUIET) == trainer.fit(x, y, **QUIET)
    assert {twin.position, twin.objective, twin.seed, twin.model.network, twin.model.lock} == {
        "mine"
    }


def test_a_shallow_copy_shares_the_model_but_has_its_own_settings():
    twin = copy.copy(trainer := nn.Trainer(small_model()))
    twin.clip_norm = 1
    assert twin.model is trainer.model and trainer.clip_norm is None
