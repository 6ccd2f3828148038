"""A step is all or nothing: when it meets NaN, when it raises, and when it is copied."""

import copy
import pickle
import threading

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import nnacl_py as nn

from .conftest import isas_in_turn
from .support import Scale, assert_same_arrays, run_bare, small_data, small_model

X, Y = small_data()
QUIET = {"progress": False}


def poisoned(value=np.nan):
    x = X.copy()
    x[25, 3, 3, 0] = value
    return x


def saved(trainer, folder):
    """All that a trainer keeps."""
    trainer.save(folder / "state")
    with safetensors.safe_open(folder / "state", "np") as file:
        return file.metadata(), {key: file.get_tensor(key).tobytes() for key in sorted(file.keys())}


def fused_model():
    layers = [
        nn.Conv2D(8, 1, use_bias=False),
        nn.BatchNorm(activation="relu6"),
        nn.DepthwiseConv2D(3, padding=1, use_bias=False),
        nn.BatchNorm(activation="relu6"),
        nn.Conv2D(4, 1),
    ]
    return nn.Sequential([*layers, nn.GlobalAvgPool2D(), nn.Dropout(0.2), nn.Dense(3)], (6, 6, 2))


def custom_model():
    return nn.Sequential([Scale(), small_model(), Scale(name="last")], (6, 6, 2))


class OwnStep(nn.SGD):
    def step(self, model):
        super().step(model)


OPTIMIZERS = {
    "sgd": lambda: nn.SGD(0.1),
    "momentum": lambda: nn.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": nn.Adam,
    "adamw": nn.AdamW,
}
AIDS = [{}, {"clip_norm": 0.5}, {"accumulate": 2}, {"accumulate": 3, "clip_norm": 0.5}]


@pytest.mark.usefixtures("isa", "fused_at_any_size")
@pytest.mark.parametrize("model", [small_model, fused_model, custom_model])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("aids", AIDS)
@pytest.mark.filterwarnings("ignore:invalid value")
@isas_in_turn
def test_a_step_on_a_nan_pixel_changes_nothing(model, optimizer, aids, tmp_path):
    clean, hit = (
        nn.Trainer(model(), optimizer=OPTIMIZERS[optimizer](), schedule=nn.Warmup(9), **aids)
        for _ in range(2)
    )
    for value in (np.nan, np.inf, -np.inf, np.nan):
        assert not np.isfinite(hit.step(poisoned(value), Y))
        assert hit.step(X, Y) == clean.step(X, Y)
    assert saved(hit, tmp_path) == saved(clean, tmp_path)


class Faulty:
    """A loss that, on the calls that are listed, fails in some way."""

    def __init__(self, fault=None, calls=()):
        self.fault, self.calls, self.count = fault, calls, 0

    def __call__(self, prediction, target):
        value, dy = nn.SoftmaxCrossEntropy()(prediction, target)
        self.count += 1
        return self.fault(value, dy) if self.count in self.calls else (value, dy)


@pytest.mark.parametrize("optimizer", [nn.Adam, lambda: OwnStep(0.1, momentum=0.9)])
@pytest.mark.parametrize("aids", AIDS)
def test_either_the_loss_or_the_gradients_can_stop_a_step(optimizer, aids):
    clean, bad_value, bad_gradient = (
        nn.Trainer(small_model(), Faulty(fault, (1, 3, 5)), optimizer(), **aids)
        for fault in (
            lambda *both: both,
            lambda _, dy: (np.inf, dy),
            lambda v, dy: (v, dy * np.nan),
        )
    )
    for _ in range(3):
        expected = clean.step(X, Y)
        assert bad_value.step(X, Y) == np.inf
        with pytest.warns(UserWarning, match="step was skipped"):
            assert bad_gradient.step(X, Y) == expected
        for trainer in (bad_value, bad_gradient):
            assert trainer.step(X, Y) == expected and trainer.steps == clean.steps
            assert_same_arrays(trainer.model.state_dict(), clean.model.state_dict())


@pytest.mark.filterwarnings("error")
def test_fit_raises_for_gradients_that_are_not_finite():
    trainer = nn.Trainer(small_model(), Faulty(lambda value, dy: (value, dy * np.nan), [1]))
    with pytest.raises(nn.DivergenceError, match=r"gradients .* at step 1, in epoch 1"):
        trainer.fit(X, Y, **QUIET)
    assert_same_arrays(trainer.model.state_dict(), small_model().state_dict())


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "u1", "?"])
@pytest.mark.parametrize(
    ("loss", "width"), [(nn.SoftmaxCrossEntropy, 2), (nn.BinaryCrossEntropy, 1), (nn.Huber, 1)]
)
def test_the_drivers_own_checks_take_and_refuse_what_pythons_do(loss, width, dtype):
    """It checks arrays that are like the latest batch. Lists always go through Python."""
    quick, slow = (nn.Trainer(nn.Sequential([nn.Dense(width)], (3,)), loss()) for _ in range(2))
    x, y = (np.arange(24).reshape(4, 6) / 7).astype(dtype)[:, ::2], np.array([0, 1, 1, 0], dtype)
    for shift in range(3):
        batch = np.roll(x, shift, 0), np.roll(y, shift)
        assert quick.step(*batch) == slow.step(*(array.tolist() for array in batch))
    for bad in [(x[:, :1], y), (x, y[:1]), (x.astype(complex), y), (x, y.astype(str))]:
        with pytest.raises((TypeError, ValueError)):
            quick.step(*bad)
    if loss is not nn.Huber:
        with pytest.raises(ValueError, match="row 1"):
            quick.step(x, 2 * y)
    assert_same_arrays(quick.model.state_dict(), slow.model.state_dict())


@pytest.mark.filterwarnings("error")
def test_a_huge_but_finite_loss_is_trained_on():
    trainer = nn.Trainer(nn.Sequential([nn.Dense(1)], (1,)), nn.MeanSquaredError())
    assert trainer.step(np.ones((2, 1)), np.full(2, 1e11)) == pytest.approx(1e22)
    assert trainer.steps == 1


def test_accumulated_sums_do_not_overflow(tmp_path):
    model = nn.Sequential([nn.Dense(1)], (1,))
    trainer = nn.Trainer(model, nn.Huber(), nn.SGD(0.1), accumulate=2, clip_norm=1)
    model.params["dense.weight"][...] = 1e-30
    x, y = np.ones((8, 1)), np.full(8, 2)
    trainer.step(x, y)
    before = saved(trainer, tmp_path)
    with pytest.warns(UserWarning, match="step was skipped"):
        trainer.step(9e37 * x, y)
    assert saved(trainer, tmp_path)[0] == before[0]
    trainer.step(x, y)
    assert all(np.isfinite(array).all() for array in model.params.values())


@pytest.mark.usefixtures("fused_at_any_size")
@pytest.mark.parametrize("make", [small_model, fused_model])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_loop_written_by_hand_survives_a_nan_pixel(make, optimizer):
    model, optimizer = make(), OPTIMIZERS[optimizer]()
    model.backward(nn.SoftmaxCrossEntropy()(model.forward(poisoned(), training=True), Y)[1])
    with pytest.warns(UserWarning, match="step was skipped"):
        optimizer.step(model)
    assert_same_arrays(model.state_dict(), make().state_dict())


def test_an_optimizer_skips_a_bare_layer_and_counts_no_step():
    layers, optimizers = [nn.Dense(3), nn.Dense(3)], [nn.Adam(), nn.Adam()]
    run_bare(layers[0], [[np.nan, 1]] * np.ones((2, 2)))
    with pytest.warns(UserWarning, match="step was skipped"):
        optimizers[0].step(layers[0])
    for layer, optimizer in zip(layers, optimizers):
        run_bare(layer, np.ones((2, 2)))
        optimizer.step(layer)
    assert_same_arrays(layers[0].params, layers[1].params)


def test_running_variance_does_not_overflow():
    run_bare(layer := nn.BatchNorm(), np.array([[1e25], [0]]))
    assert (layer.state["running_mean"], layer.state["running_var"]) == (0, 1)


def regression(optimizer, **aids):
    x = np.random.default_rng(0).standard_normal((32, 4))
    model = nn.Sequential([nn.Dense(1)], (4,))
    return nn.Trainer(model, nn.MeanSquaredError(), optimizer, **aids), x, x.sum(1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_checkpoint_resumes_after_an_outlier_in_the_last_batch(optimizer, accumulate, tmp_path):
    trainer, x, y = regression(OPTIMIZERS[optimizer](), accumulate=accumulate)
    settings = {"batch_size": 8, "shuffle": False, "checkpoint": tmp_path / "run", **QUIET}
    (first,) = trainer.fit(x, y, **settings)["loss"]
    outlying = x.copy()
    outlying[-1, 0] = 1e13
    with pytest.raises(nn.DivergenceError):
        trainer.fit(outlying, y, **settings)
    assert nn.Trainer.load(tmp_path / "run").fit(x, y, 3, **settings)["loss"][-1] < first


def test_clipping_lets_adam_take_the_outlier():
    trainer, x, y = regression(nn.Adam(), clip_norm=1)
    x[-1, 0] = 1e13
    trainer.fit(x, y, 2, batch_size=8, **QUIET)
    assert trainer.steps == 8


def test_a_checkpoint_that_holds_an_infinite_square_resumes(tmp_path):
    trainer, x, y = regression(nn.Adam())
    (first,) = trainer.fit(x, y, **QUIET)["loss"]
    metadata, _ = saved(trainer, tmp_path)
    arrays = safetensors.numpy.load_file(tmp_path / "state")
    arrays["optimizer/square/dense.weight"][0] = np.inf
    arrays["optimizer/mean/dense.weight"][0] = 1e24
    safetensors.numpy.save_file(arrays, tmp_path / "run", metadata)
    assert nn.Trainer.load(tmp_path / "run").fit(x, y, 3, **QUIET)["loss"][-1] < first


VALIDATED = {"batch_size": 8, "validation": (X[:8], Y[:8]), **QUIET}


def trainer_of_own_parts():
    optimizer = OwnStep(0.1, momentum=0.9)
    return nn.Trainer(custom_model(), Faulty(), optimizer, schedule=nn.Warmup(9), accumulate=2)


@pytest.fixture(scope="module")
def unbroken_fit():
    return (trainer := trainer_of_own_parts()), trainer.fit(X, Y, 3, **VALIDATED)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("call", [1, 2, 5, 6, 7])
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (Scale, "forward"),
        (Scale, "backward"),
        (Faulty, "__call__"),
        (OwnStep, "step"),
        (nn.Warmup, "__call__"),
    ],
)
def test_fit_after_an_exception_gives_the_bits_of_an_unbroken_run(
    error, call, kind, method, unbroken_fit, monkeypatch
):
    (unbroken, expected), broken = unbroken_fit, trainer_of_own_parts()
    original, calls = getattr(kind, method), iter(range(1, 999))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(kind, method, failing)
    with pytest.raises(error):
        broken.fit(X, Y, 3, **VALIDATED)
    done = broken.epoch
    assert broken.fit(X, Y, 3 - done, **VALIDATED)["loss"] == expected["loss"][done:]
    assert_same_arrays(broken.model.state_dict(), unbroken.model.state_dict())


class Meddling(Scale):
    """Has another thread take a step when it is copied, and gives it time to."""

    meddle = None

    def __getstate__(self):
        if Meddling.meddle is not None:
            Meddling.meddle.start()
            Meddling.meddle.join(0.2)
        return super().__getstate__()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_made_while_another_thread_steps_is_a_whole_step(clone, tmp_path, monkeypatch):
    trainer, expected = (
        nn.Trainer(nn.Sequential([small_model(), Meddling()], (6, 6, 2)), accumulate=2)
        for _ in range(2)
    )
    trainer.step(X, Y)
    thread = threading.Thread(target=lambda: [trainer.step(X, Y) for _ in range(2)])
    monkeypatch.setattr(Meddling, "meddle", thread)
    twin, model, optimizer = clone((trainer, trainer.model, trainer.optimizer))
    thread.join()
    assert twin.model is model and twin.optimizer is optimizer
    for _ in range(twin.steps):
        expected.step(X, Y)
    assert saved(twin, tmp_path) == saved(expected, tmp_path)


@pytest.mark.parametrize("how", ["deepcopy", "pickle", "save"])
def test_copies_made_during_fit_finish_with_its_bits(how, tmp_path):
    trainer, twins = nn.Trainer(small_model(), accumulate=2), []
    clone = {
        "deepcopy": lambda: copy.deepcopy(trainer),
        "pickle": lambda: pickle.loads(pickle.dumps(trainer)),
        "save": lambda: trainer.save(tmp_path / "run") or nn.Trainer.load(tmp_path / "run"),
    }[how]
    settings = {"batch_size": 4, **QUIET}
    thread = threading.Thread(target=lambda: trainer.fit(X, Y, 30, **settings))
    thread.start()
    while not twins or (thread.is_alive() and len(twins) < 10):
        twins.append(clone())
    thread.join()
    for twin in twins:
        twin.fit(X, Y, 30 - twin.epoch, **settings)
        assert_same_arrays(twin.model.state_dict(), trainer.model.state_dict())
