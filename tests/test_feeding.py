"""Photos are decoded once and ahead of the step, and a frozen backbone runs once."""

import pickle
import threading

import numpy as np
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._training import features
from nnacl_py.data import _images

from .support import Scale, assert_close, assert_same_arrays, small_data


@pytest.fixture
def folder(tmp_path, rng):
    for i in range(12):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        pixels = rng.integers(256, size=(9, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "ab"[i % 2] / f"{i:02}.png")
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    """Fills with the path of each image that is read."""
    paths, read = [], _images.read_image
    monkeypatch.setattr(_images, "read_image", lambda p, size: paths.append(p) or read(p, size))
    return paths


def fitted(x, y, **settings):
    trainer = nn.Trainer(nn.Sequential([nn.Flatten(), nn.Dense(2)], (6, 6, 3)))
    trainer.fit(nn.data.Normalized(nn.data.Augmented(x)), y, 3, 4, progress=False, **settings)
    return trainer.model.state_dict()


@pytest.mark.parametrize(("cache_bytes", "kept"), [(1 << 20, 12), (2100, 5), (0, 0)])
@pytest.mark.parametrize("threads", [1, 3])
def test_images_are_read_once_within_the_limit(folder, decoded, cache_bytes, kept, threads):
    nn.set_num_threads(threads)
    photos = nn.data.ImageFolder(folder, 6, cache_bytes=cache_bytes)
    found = fitted(photos, photos.labels)
    assert len(decoded) == 3 * 12 - 2 * kept + 3 * (kept == 0)  # fit's checks read the first row
    assert_same_arrays(found, fitted(photos[:], photos.labels))
    assert not [t for t in threading.enumerate() if t.name.startswith("nnacl_py")]


def test_the_cache_is_neither_lent_nor_pickled(folder):
    photos = nn.data.ImageFolder(folder, 6)
    size, first = len(pickle.dumps(photos)), photos[:]
    photos[0][...] = photos[[1, 1]][...] = 0
    assert np.array_equal(photos[:], first) and len(pickle.dumps(photos)) == size
    part = photos.subset(np.array([7, 2]))
    assert np.array_equal(part[:], first[[7, 2]]) and part.labels.tolist() == [1, 0]


def test_the_next_batch_is_decoded_during_a_step(folder, monkeypatch):
    photos, read, arrived = nn.data.ImageFolder(folder, 6), _images.read_image, threading.Event()

    def noting(path, size):
        if path == photos.paths[4]:
            arrived.set()
        return read(path, size)

    def loss(prediction, target):
        assert arrived.wait(60)
        return nn.SoftmaxCrossEntropy()(prediction, target)

    monkeypatch.setattr(_images, "read_image", noting)
    trainer = nn.Trainer(nn.Sequential([nn.Flatten(), nn.Dense(2)], (6, 6, 3)), loss)
    trainer.fit(photos, photos.labels, 1, 4, shuffle=False, progress=False)


def test_a_broken_image_is_named_after_the_steps_before_it(folder):
    photos = nn.data.ImageFolder(folder, 6)
    (folder / "b" / "07.png").write_bytes(b"not a picture")
    trainer = nn.Trainer(nn.Sequential([nn.Flatten(), nn.Dense(2)], (6, 6, 3)))
    with pytest.raises(ValueError, match=r"cannot read the image .*07\.png"):
        trainer.fit(photos, photos.labels, 1, 4, shuffle=False, progress=False)
    assert trainer.steps == 2


class Unknown:
    """A user's data set, which might augment."""

    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, rows):
        return self.x[rows]


def backbone(x, between=lambda x: x):
    layers = [nn.Conv2D(8, 3, name="stem"), nn.BatchNorm(activation="relu"), nn.Conv2D(8, 3)]
    for layer in layers:
        layer.trainable = False
    return nn.GlobalAvgPool2D()(layers[2](between(layers[1](layers[0](x)))))


HEADS = {
    "dropout in the head": lambda x: nn.Dense(3)(nn.Dropout(0.3)(backbone(x))),
    "a norm and NumPy": lambda x: nn.Dense(3)(Scale()(nn.BatchNorm()(backbone(x)))),
    "a trained branch first": lambda x: nn.Dense(3)(
        F.concat([nn.Dropout(0.5)(nn.Dense(4)(x[:, 0, 0])), backbone(x)], 1)
    ),
    "dropout in the backbone": lambda x: nn.Dense(3)(backbone(x, nn.Dropout(0.3))),
    "noise in the backbone": lambda x: nn.Dense(3)(
        backbone(x, lambda x: x + F.random_normal_like(x))
    ),
    "a backbone that mixes rows": lambda x: nn.Dense(3)(backbone(x, lambda x: x - F.mean(x, 0))),
}


def tuner(head="dropout in the head", shape=(6, 6, 2)):
    x = nn.Input(shape)
    return nn.Trainer(
        nn.Model(x, HEADS[head](x)), optimizer=nn.SGD(0.1, momentum=0.9), accumulate=2
    )


@pytest.fixture
def passes(monkeypatch):
    """Fills with the shape of each data set's features."""
    shapes, compute = [], features._computed

    def noting(*arguments):
        shapes.append((found := compute(*arguments)).parts[-1].shape)
        return found

    monkeypatch.setattr(features, "_computed", noting)
    return shapes


def assert_trains_as_without_features(make, x, y, callback=lambda trainer, x: None):
    runs = []
    for wrap in (lambda x: x), Unknown:
        trainer, own = make(), x.copy()
        history = trainer.fit(
            wrap(own),
            y,
            3,
            16,
            validation=(wrap(own[:10]), y[:10]),
            progress=False,
            callback=lambda *_, t=trainer, own=own: callback(t, own),
        )
        runs.append(trainer.model.state_dict() | history)
    for key, expected in runs[1].items():
        assert_close(runs[0][key], expected, name=key)


@pytest.mark.parametrize("head", HEADS)
def test_features_are_computed_once_as_far_as_they_cannot_vary(head, passes):
    assert_trains_as_without_features(lambda: tuner(head), *small_data())
    row = (4, 4, 8) if "backbone" in head else (8,)
    assert passes == [(40, *row), (10, *row)]


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_frozen_attention_runs_once_unless_it_drops(dropout, passes, rng):
    def make():
        frozen = [nn.Embedding(50, 8), nn.MultiHeadAttention(2, dropout=dropout), nn.Mean(1)]
        for layer in frozen:
            layer.trainable = False
        model = nn.Sequential([*frozen, nn.Dense(3)], (None,), dtype="int32")
        return nn.Trainer(model, optimizer=nn.SGD(0.1))

    assert_trains_as_without_features(make, rng.integers(50, size=(40, 5)), small_data()[1])
    assert passes == ([] if dropout else [(40, 8), (10, 8)])


def test_images_of_free_size_have_features_too(passes):
    assert_trains_as_without_features(lambda: tuner(shape=(None, None, 2)), *small_data())
    assert passes == [(40, 8), (10, 8)]


@pytest.mark.parametrize(
    "callback",
    [
        lambda trainer, x: setattr(trainer.model, "trainable", True),
        lambda trainer, x: trainer.model.params["stem.weight"].__imul__(0.5),
        lambda trainer, x: x.__imul__(0.5),
        lambda trainer, x: setattr(trainer, "loss", nn.SoftmaxCrossEntropy(0.5)),
    ],
    ids=["thaws", "changes frozen weights", "changes the data", "changes the loss"],
)
def test_features_follow_a_callback(callback):
    assert_trains_as_without_features(tuner, *small_data(), callback)


def test_a_callback_that_changes_nothing_costs_no_second_pass(passes):
    tuner().fit(*small_data(), 3, progress=False, callback=lambda *_: None)
    assert passes == [(40, 8)]


def test_augmented_rows_and_too_many_features_are_not_kept(passes, monkeypatch):
    x, y = small_data()
    tuner().fit(nn.data.Normalized(nn.data.Augmented(x), 0, 1), y, progress=False)
    monkeypatch.setattr(features, "MOST_FEATURE_BYTES", 39 * 8 * 4)
    tuner().fit(x, y, progress=False)
    assert passes == []


def test_resuming_on_features_is_exact(tmp_path):
    data, whole = small_data(43), tuner()
    whole.fit(*data, 3, 8, progress=False)
    tuner().fit(*data, 1, 8, checkpoint=tmp_path / "run", progress=False)
    resumed = nn.Trainer.load(tmp_path / "run")
    resumed.fit(*data, 2, 8, progress=False)
    assert_same_arrays(resumed.model.state_dict(), whole.model.state_dict())
