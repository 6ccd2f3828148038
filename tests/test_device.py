"""Training from C gives what Python gives, and refuses what is wrong without changing anything."""

import ctypes
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py import functional as F
from nnacl_py._model.model import network_of, runner_of
from nnacl_py._training.stepping import stepper_of

from . import device
from .conftest import DEFAULT_ISA
from .device import Device, DeviceError
from .device_cases import CASES, LENGTH, ROWS, exported
from .layer_cases import CASES as LAYERS
from .layer_cases import case_model
from .support import assert_same_arrays, needs_posix, small_data, small_model


def assert_same_training(trainer, path):
    loaded = nn.Trainer.load(path)
    assert_same_arrays(stepper_of(loaded).live_arrays(), stepper_of(trainer).live_arrays())
    assert stepper_of(loaded).position == stepper_of(trainer).position
    assert runner_of(loaded.model).counter.tolist() == runner_of(trainer.model).counter.tolist()
    return loaded


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_give_pythons_bits_across_a_save(name, tmp_path):
    trainer, path, batches = exported(name, tmp_path)
    model = Device(path)
    for i, (x, y) in enumerate(batches):
        assert model.step(x, y) == trainer.step(x, y)
        if i == 10:  # in the middle of an accumulation
            model = Device(model.save(path))
    assert model.steps == 20
    assert_same_arrays(model.weights(), network_of(trainer.model).live_arrays())
    x, y = batches[2]
    assert_same_arrays(
        *(dict(enumerate(device.flat(m.predict(x)))) for m in (model, trainer.model))
    )
    expected = trainer.evaluate(x, y)["loss"]
    assert model.evaluate(x, y) == pytest.approx(expected, rel=1e-5)
    loaded = assert_same_training(trainer, model.save(tmp_path / "learnt.nnacl"))
    assert loaded.step(x, y) == trainer.step(x, y)
    assert_same_arrays(
        network_of(nn.load_model(tmp_path / "learnt.nnacl")).live_arrays(), model.weights()
    )


def test_a_file_runs_where_other_fusions_pay(isa, tmp_path, rng):
    """Which convolutions gain by a joint backward pass depends on the width of the vectors."""
    layers = [nn.Conv2D(filters, 3, padding=1) for filters in (4, 4, 8, 8, 16, 16)]
    model = nn.Sequential([*layers, nn.GlobalAvgPool2D()], (16, 16, 2))
    trainer, batch = nn.Trainer(model), (rng.random((5, 16, 16, 2)), np.arange(5))
    _core.cap_isa("portable" if isa == DEFAULT_ISA else DEFAULT_ISA)
    trainer.export(path := tmp_path / "net.nnacl", *batch)
    _core.cap_isa(isa)
    opened = Device(path)
    for _ in range(3):
        assert opened.step(*batch) == pytest.approx(trainer.step(*batch), rel=1e-4)


def test_every_layer(tmp_path, rng):
    for name in LAYERS:
        model, x = case_model(name, rng, batch=3)[:2]
        trainer, y = nn.Trainer(model, nn.Huber()), model.predict(x) + 1
        trainer.export(path := tmp_path / "layer.nnacl", x, y)
        opened = Device(path)
        for rows in (3, 2):
            assert opened.step(x[:rows], y[:rows]) == trainer.step(x[:rows], y[:rows]), name
        assert_same_arrays(opened.weights(), network_of(model).live_arrays())


def test_every_size_of_image_is_served_or_refused_as_in_python(tmp_path, rng):
    x = nn.Input((None, None, 2))
    hidden = nn.MaxPool2D(2)(nn.BatchNorm()(nn.Conv2D(3, 3)(x)))
    model = nn.Model(x, nn.UpSampling2D(2)(hidden) + x[:, 2:, 2:, :1])
    trainer = nn.Trainer(model, nn.GraphLoss(lambda a, b: F.mean((a - b) ** 2)), nn.SGD(0.01))

    def batch(rows, height, width):
        sides = max(height - 2, 1), max(width - 2, 1)
        return rng.random((rows, height, width, 2)), rng.random((rows, *sides, 3))

    trainer.export(path := tmp_path / "net.nnacl", *batch(2, 8, 8))
    opened, served = Device(path), 0
    for sizes in itertools.product((1, 2), range(1, 9), (2, 4, 5, 8)):
        x, y = batch(*sizes)
        try:
            expected = trainer.step(x, y)
        except ValueError:
            with pytest.raises(DeviceError, match="cannot take these shapes"):
                opened.step(x, y)
        else:
            assert opened.step(x, y) == expected
            served += 1
    assert served >= 12


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int16"])
def test_a_memory_limit_and_a_precision_hold(precision, tmp_path, rng):
    y = x = nn.Input((None, 64))
    for _ in range(8):
        y = nn.LayerNorm()(nn.Dense(64, activation="gelu")(y))
    trainer = nn.Trainer(nn.Model(x, y), nn.MeanSquaredError(), precision=precision)
    x, path = rng.random((4, 100, 64), np.float32), tmp_path / "net.nnacl"
    trainer.export(path, x, x)
    plain = device.memory_needed(path)[0]
    trainer.memory_limit = 1_500_000
    trainer.export(path, x, x)
    assert device.memory_needed(path)[0] < plain - 800_000
    opened = Device(path)
    for part in (x, x[:3, :50]):
        assert opened.step(part, part) == trainer.step(part, part)
    assert_same_arrays(opened.weights(), network_of(trainer.model).live_arrays())


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return exported("bert", tmp_path_factory.mktemp("bert"))


def test_a_file_tells_its_ports_weights_and_metadata(bert):
    trainer, path, _ = bert
    model, shape = Device(path), (ROWS, LENGTH)
    assert [port[::2] for port in model.ports("inputs")] == [
        (k, shape) for k in trainer.model.input
    ]
    assert model.ports("targets") == [("y", 1, (ROWS,))]
    assert model.ports("outputs") == [("output", 0, (ROWS, 3))]
    assert model.metadata["classes"] == ["no", "yes", "maybe"]
    assert device.library.nnacl_weight(model.model, b"classifier.bias")[0].array.shape == (3,)
    assert not device.library.nnacl_weight(model.model, b"classifier")
    assert device.library.nnacl_last_error() == b"the model has no weight classifier"


def test_frozen_weights_stay_in_the_file(tmp_path):
    trainer, path, _ = exported("llama", tmp_path)
    model = Device(content := np.fromfile(path, np.uint8))
    for weight in model.listed("weights"):
        is_trained = weight.name.decode() in trainer.model.grads
        in_file = 0 <= weight.array.data - content.ctypes.data < content.size
        assert (weight.is_writable, in_file) == (is_trained, not is_trained)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.array([0, 1, 2, 3, 0, 0])}, "y in row 3 must be from 0 to 2, not 3"),
        ({"y": np.zeros(5, int)}, r"y must have shape \(6\), not \(5\)"),
        ({"input_ids": np.full((6, 9), 999)}, "word_embeddings.*: the index 999 is out of range"),
        ({"input_ids": np.ones((7, 9), int)}, r"input_ids must have shape \(1 to 6, 1 to 9\), not"),
        ({"input_ids": np.ones((0, 9), int)}, r"input_ids must have shape .*, not \(0, 9\)"),
        ({"input_ids": np.ones(6, int)}, "input_ids must have shape"),
        ({"attention_mask": np.ones((5, 9), int)}, r"attention_mask must have shape \(6, 9\)"),
        ({"attention_mask": np.ones((6, 8), int)}, "cannot take these shapes together"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(changes, message, bert, tmp_path):
    _, path, ((x, y), *_) = bert
    model = Device(path)
    with pytest.raises(DeviceError, match=message) as caught:
        model.step({key: changes.get(key, value) for key, value in x.items()}, changes.get("y", y))
    assert caught.value.status == device.PARAM_INVALID
    assert model.save(tmp_path / "same.nnacl").read_bytes() == path.read_bytes()
    assert model.step(x, y) == Device(path).step(x, y)


@pytest.fixture
def small(tmp_path):
    trainer, (x, y) = nn.Trainer(small_model()), small_data(8)
    trainer.export(path := tmp_path / "small.nnacl", x, y)
    return trainer, path, x, y


def test_a_step_that_is_not_finite_is_rolled_back(small, tmp_path):
    _, path, x, y = small
    model, broken = Device(path), x.copy()
    broken[0] = np.inf
    with pytest.raises(DeviceError, match="skipped") as caught:
        model.step(broken, y)
    assert caught.value.status == device.NOT_FINITE
    assert model.save(tmp_path / "same.nnacl").read_bytes() == path.read_bytes()


def test_the_rate_can_be_set_and_is_saved(small):
    trainer, path, x, y = small
    model, trainer.optimizer.lr = Device(path), 0.125
    model.set_lr(0.125)
    for lr in (-1, np.nan, np.inf):
        with pytest.raises(DeviceError, match="lr must be finite"):
            model.set_lr(lr)
    model = Device(model.save(path))
    assert model.step(x, y) == trainer.step(x, y)
    assert assert_same_training(trainer, model.save(path)).optimizer.lr == 0.125


def test_null_arguments_are_statuses(small):
    model, library = Device(small[1]), device.library
    assert library.nnacl_step(None, None, None, None) == 2
    assert library.nnacl_step(model.model, None, None, None) == 2
    assert library.nnacl_predict(model.model, None, None) == 2
    assert library.nnacl_save(model.model, None) == 2
    assert library.nnacl_open(None, ctypes.byref(ctypes.c_void_p())) == 2


def test_separate_models_run_on_separate_threads(bert):
    def losses(_):
        model = Device(bert[1])
        return [model.step(*batch) for batch in bert[2]]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(losses, range(3))) == [losses(0)] * 3


@needs_posix
def test_a_save_that_fails_leaves_the_old_file(small, tmp_path):
    import resource

    _, path, x, y = small
    model, before = Device(path), path.read_bytes()
    model.step(x, y)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))  # as a full disk
    try:
        status = device.library.nnacl_save(model.model, bytes(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == device.IO_ERROR
    path.chmod(0o444)
    for target, cause in [(path, "read-only"), (tmp_path, "regular"), (path / "x", "directory")]:
        with pytest.raises(DeviceError, match=f"cannot save .*{cause}"):
            model.save(target)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], before)


@needs_posix
def test_saving_keeps_a_link_and_the_mode_and_reuses_what_a_power_cut_left(small, tmp_path):
    _, path, x, y = small
    (link := tmp_path / "link").symlink_to(path)
    path.chmod(0o600)
    (tmp_path / "small.nnacl.unfinished").write_bytes(b"x" * 10**6)
    model = Device(link)
    model.step(x, y)
    model.save(link)
    assert (Device(path).steps, path.stat().st_mode & 0o777) == (1, 0o600)
    assert link.is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["link", "small.nnacl"]


def test_a_save_spares_the_unfinished_file_that_the_model_was_opened_from(small, tmp_path):
    path = small[1]
    content = (left := path.rename(tmp_path / "small.nnacl.unfinished")).read_bytes()
    with pytest.raises(DeviceError, match="rename that first"):
        Device(left).save(path)
    assert left.read_bytes() == content


def test_the_memory_needed_counts_every_threads_workspace(small):
    def needed(threads):
        nn.set_num_threads(threads)
        return device.memory_needed(small[1])[0]

    assert needed(3) - needed(2) == needed(2) - needed(1) > 0


def test_an_export_repeats_byte_for_byte(tmp_path):
    first = exported("gru", tmp_path)  # kept, so that the next has other addresses
    assert first[1].read_bytes() == exported("gru", tmp_path)[1].read_bytes()


class _Negated(nn.TrainableFunction):
    def output_shape(self, input_shape):
        return input_shape

    def forward(self, training):
        self.output[...] = -self.input

    def backward(self):
        self.back_prop_input[...] = -self.back_prop_output


class _OwnStep(nn.SGD):
    def step(self, model):
        super().step(model)


def test_what_needs_python_is_refused_by_name(tmp_path):
    x, path = nn.Input((3,)), tmp_path / "net.nnacl"
    plain, custom = (nn.Model(x, nn.Dense(2)(h)) for h in (x, _Negated(name="own")(x)))
    for trainer, name in [
        (nn.Trainer(custom), "the layer 'own'"),
        (nn.Trainer(plain, lambda y, target: (0, y)), "the loss <function"),
        (nn.Trainer(plain, schedule=lambda step: 1), "the schedule <function"),
        (nn.Trainer(plain, optimizer=_OwnStep(1)), "the optimizer _OwnStep"),
    ]:
        with pytest.raises(TypeError, match=f"{name}.* cannot run without Python"):
            trainer.export(path, np.ones((2, 3)), [0, 1])
    assert not path.exists()


def test_too_many_sizes_are_refused(tmp_path):
    x = nn.Input((None, None, 1))
    trainer = nn.Trainer(nn.Model(x, nn.Dense(2)(nn.GlobalAvgPool2D()(x))))
    with pytest.raises(ValueError, match="can have 9 × 1000 × 1000 sizes"):
        trainer.export(tmp_path / "net.nnacl", np.broadcast_to(1, (9, 1000, 1000, 1)), [0] * 9)
