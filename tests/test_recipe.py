"""Augmentation, patience, keeping the best weights and parameter groups."""

import copy
import pickle

import numpy as np
import pytest

import nnacl_py as nn

from .support import assert_close, assert_same_arrays, import_peer, small_data, small_model
from .test_distributed import mpi
from .test_files import VERSION_2


class Spy:
    """A user's wrapper, which notes each row as it was last read."""

    def __init__(self, x):
        self.x, self.seen, self.batches = x, {}, []

    def __len__(self):
        return len(self.x)

    def __getitem__(self, rows):
        batch = self.x[rows]
        self.seen |= zip(rows.tolist(), batch)
        self.batches.append(rows.tolist())
        return batch

    def rows(self):
        return np.stack([self.seen[row] for row in range(len(self))])


def seen_in_fit(x, y, epochs=1, seed=0, **settings):
    spy = Spy(x)
    nn.Trainer(small_model(), seed=seed).fit(spy, y, epochs, progress=False, **settings)
    return spy.rows()


def moves_of(image, reach):
    padded = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "symmetric")
    size, places = len(image), range(2 * reach + 1)
    return {
        padded[top : top + size, left : left + size][:, ::step].tobytes(): (top, left, step)
        for top in places
        for left in places
        for step in (1, -1)
    }


@pytest.mark.parametrize(
    ("flip", "crop", "kinds"), [(True, 1, 18), (False, 0.2, 9), (True, 0, 2), (False, None, 1)]
)
def test_each_image_is_flipped_and_cropped_and_every_move_occurs(flip, crop, kinds):
    x, y = small_data(300)
    found = seen_in_fit(nn.data.Augmented(x, flip=flip, crop=crop), y)
    moves = {moves_of(image, 1)[moved.tobytes()] for image, moved in zip(x, found)}
    assert len(moves) == kinds and (1, 1, 1) in moves


def test_a_row_follows_the_seed_and_the_epoch_but_not_its_batch():
    x, y = small_data()
    x = nn.data.Normalized(nn.data.Augmented(x), 0, 1)
    first = seen_in_fit(x, y)
    assert np.array_equal(first, seen_in_fit(x, y, batch_size=7, shuffle=False))
    assert not np.array_equal(first, seen_in_fit(x, y, epochs=2))
    assert not np.array_equal(first, seen_in_fit(x, y, seed=1))


def test_only_training_sees_augmented_images():
    x, y = small_data()
    trainer, augmented = nn.Trainer(small_model()), nn.data.Augmented(x)
    history = trainer.fit(augmented, y, validation=(augmented, y), progress=False)
    assert trainer.evaluate(augmented, y) == trainer.evaluate(x, y)
    assert history["val_loss"] == [trainer.evaluate(x, y, 32)["loss"]]
    assert np.array_equal(trainer.model.predict(augmented), trainer.model.predict(x))
    assert str(trainer.report(augmented, y)) == str(trainer.report(x, y))


def test_indexing_draws_anew_from_the_data_sets_own_seed():
    x = small_data()[0]
    augmented = nn.data.Augmented(x, seed=3)
    first = augmented[:]
    assert not np.array_equal(first, augmented[:])
    assert np.array_equal(first, nn.data.Augmented(x, seed=3)[:])
    assert augmented.shape == x.shape and augmented[[]].shape == (0, 6, 6, 2)
    assert augmented[-1].tobytes() in moves_of(x[-1], 1)
    assert np.isin(nn.data.Augmented(x, crop=100)[3], x[3]).all()


def test_labels_of_pixels_move_with_their_images(rng):
    masks = rng.integers(3, size=(10, 8, 5))
    x, y = Spy(nn.data.Augmented(masks[..., None])), Spy(nn.data.Augmented(masks))
    trainer = nn.Trainer(nn.Sequential([nn.Conv2D(3, 1)], (8, 5, 1)))
    trainer.fit(x, y, progress=False)
    assert np.array_equal(x.rows()[..., 0], y.rows()) and not np.array_equal(y.rows(), masks)
    with pytest.raises(ValueError, match="wrap y in Augmented too"):
        trainer.fit(nn.data.Normalized(x.x), masks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 1.5}, "crop"),
        ({"crop": -1}, "crop"),
        ({"crop": "4"}, "crop"),
        ({"flip": 2}, "flip"),
    ],
)
def test_bad_augmentation(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.data.Augmented(np.ones((2, 4, 4, 1)), **settings)


def test_rows_that_are_no_images_are_not_augmented():
    with pytest.raises(ValueError, match=r"needs images.*\(4,\)"):
        nn.data.Augmented(np.ones((2, 4)))[:1]


class ByBatchSize(Spy):
    def _epoch_order(self, rng, batch_size):
        batches = np.arange(len(self)).reshape(-1, batch_size)
        return rng.permutation(batches).ravel()


class Interrupting(nn.Trainer):
    stop_at = None

    def step(self, x, y):
        if self.steps == self.stop_at:
            raise KeyboardInterrupt
        return super().step(x, y)


def test_a_data_sets_own_order_survives_resuming_with_another_batch_size(tmp_path):
    x, y = small_data()
    x, trainer = ByBatchSize(x), Interrupting(small_model())
    trainer.stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(x, y, batch_size=8, progress=False)
    trained = x.batches[1:3]
    assert all(batch == list(range(batch[0], batch[0] + 8)) for batch in trained)
    trainer.save(tmp_path / "run")
    x.batches.clear()
    nn.Trainer.load(tmp_path / "run").fit(x, y, batch_size=4, progress=False)
    assert sorted(np.concatenate([*trained, *x.batches[1:]])) == list(range(40))


def test_an_epochs_loss_is_the_mean_over_the_tokens_that_count(rng, tmp_path):
    x, y = rng.standard_normal((12, 5, 4)), rng.integers(3, size=(12, 5))
    y[:4, 1:] = y[4:8] = -100
    loss = nn.SoftmaxCrossEntropy(ignore_index=-100, class_weights=[1, 2, 5])
    trainer = Interrupting(nn.Sequential([nn.Dense(3)], (None, 4)), loss, nn.SGD(0), accumulate=2)
    trainer.stop_at, settings = 1, {"batch_size": 4, "shuffle": False, "progress": False}
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(x, y, **settings)
    trainer.save(tmp_path / "run")
    history = nn.Trainer.load(tmp_path / "run").fit(x, y, **settings)
    logits, labels = trainer.model.predict(x).astype(float)[y >= 0], y[y >= 0]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    assert_close(history["loss"], [np.average(losses, weights=np.array([1, 2, 5])[labels])])


def test_precision_and_the_memory_limit_are_saved(tmp_path):
    trainer = nn.Trainer(small_model(), precision="bfloat16", memory_limit=10**8)
    trainer.save(tmp_path / "run")
    for twin in nn.Trainer.load(tmp_path / "run"), pickle.loads(pickle.dumps(trainer)):
        assert (twin.precision, twin.memory_limit) == ("bfloat16", 10**8)
    older = nn.Trainer.load(VERSION_2)
    assert (older.precision, older.memory_limit, older.history["loss"]) == ("float32", None, [])


def overfitting(kind=nn.Trainer):
    """Its validation loss falls, and then rises."""
    groups = {"batch_norm.*": {"weight_decay": 0}, "conv2d.*": {"lr_factor": 0.5}}
    x, y = small_data(24)
    x_test, y_test = small_data(24, seed=1)
    y_test[::4] = 0
    settings = {"batch_size": 8, "validation": (x_test, y_test), "progress": False}
    trainer = kind(small_model(), optimizer=nn.AdamW(0.03, groups=groups))
    return trainer, (nn.data.Augmented(x), y), settings


@pytest.fixture(scope="module")
def unwatched():
    """The validation losses and the weights of 30 epochs."""
    trainer, data, settings = overfitting()
    weights = []
    history = trainer.fit(
        *data, 30, **settings, callback=lambda *_: weights.append(trainer.model.state_dict())
    )
    return history["val_loss"], weights


def best_and_last(losses, patience):
    last = next(n for n in range(1, len(losses)) if n - 1 - np.argmin(losses[:n]) == patience)
    return int(np.argmin(losses[:last])) + 1, last


@pytest.mark.parametrize("keep_best", [False, True])
def test_patience_stops_and_the_best_weights_are_kept(unwatched, keep_best, tmp_path, capsys):
    losses, weights = unwatched
    best, last = best_and_last(losses, 3)
    trainer, data, settings = overfitting()
    settings |= {"progress": True, "checkpoint": tmp_path / "run"}
    history = trainer.fit(*data, 30, **settings, patience=3, keep_best=keep_best)
    assert history["val_loss"] == losses[:last] and trainer.best_epoch == best > 1
    for model in trainer.model, nn.load_model(tmp_path / "run"):
        assert_same_arrays(model.state_dict(), weights[(best if keep_best else last) - 1])
    said = capsys.readouterr().err
    assert f"stopped after epoch {last}" in said
    assert (f"kept the weights of epoch {best}" in said) == keep_best


def test_a_run_that_is_resumed_anywhere_ends_alike(unwatched, tmp_path):
    losses, weights = unwatched
    (best, last), path = best_and_last(losses, 3), tmp_path / "run"

    def finish(trainer):
        trainer.fit(*data, 30, **settings)
        assert trainer.history["val_loss"] == losses[:last]
        assert trainer.history["epoch"] == list(range(1, last + 1))
        assert_same_arrays(trainer.model.state_dict(), weights[best - 1])

    for epochs in best - 1, best + 1:
        trainer, data, settings = overfitting()
        settings |= {"patience": 3, "keep_best": True}
        trainer.fit(*data, epochs, **settings, checkpoint=path)
        for twin in nn.Trainer.load(path), pickle.loads(pickle.dumps(trainer)), trainer:
            finish(twin)

    trainer = overfitting(Interrupting)[0]
    trainer.stop_at = 3 * (best + 1) + 1
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(*data, 30, **settings)
    trainer.save(path)
    finish(resumed := nn.Trainer.load(path))
    with pytest.warns(UserWarning, match=f"patience ran out at epoch {last}"):
        finish(resumed)
    trainer.fit(*data, 0, **settings)  # fetches the best weights of an interrupted run
    assert_same_arrays(trainer.model.state_dict(), weights[best - 1])


def test_a_new_phase_starts_from_the_best_weights_and_may_return_to_them():
    trainer, data, settings = overfitting()
    settings |= {"patience": 2, "keep_best": True}
    trainer.model.get_layer("conv2d").trainable = False
    trainer.fit(*data, 30, **settings)
    best, epoch, seen = trainer.model.state_dict(), trainer.epoch, []
    trainer.model.trainable, trainer.optimizer.lr = True, 30.0
    trainer.fit(*data, 30, **settings, callback=lambda *_: seen.append(trainer.model.state_dict()))
    assert trainer.epoch == epoch + 2
    assert not np.array_equal(seen[0]["conv2d.weight"], best["conv2d.weight"])
    assert_same_arrays(trainer.model.state_dict(), best)


@pytest.mark.parametrize("change", ["validation", "weights", "loss"])
def test_a_best_of_other_circumstances_is_forgotten(change):
    trainer, data, settings = overfitting()
    trainer.fit(*data, 6, **settings, keep_best=True)
    x, y = settings["validation"]
    if change == "validation":
        settings["validation"] = x, (y + 1) % 3
    elif change == "weights":
        trainer.model.params["dense.bias"][0] = 50
    else:
        trainer.loss = nn.SoftmaxCrossEntropy(0.9)
    trainer.fit(*data, **settings, keep_best=True)
    assert trainer.best_epoch == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patience": 2, "validation": None}, "patience follows the validation loss"),
        ({"keep_best": True, "validation": None}, "keep_best follows the validation loss"),
        ({"patience": -1}, "patience must be at least 0"),
        ({"patience": True}, "patience must be an integer"),
        ({"keep_best": "val_loss"}, "keep_best must be True or False"),
    ],
)
def test_bad_watching(settings, message):
    trainer, data, usual = overfitting()
    with pytest.raises((ValueError, TypeError), match=message):
        trainer.fit(*data, **usual | settings)
    assert trainer.steps == 0


@pytest.mark.parametrize(
    ("name", "settings", "special"),
    [
        ("SGD", {"weight_decay": 0.1}, {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1}, {"betas": (0.5, 0.9)}),
        ("AdamW", {"weight_decay": 0.3}, {"eps": 0.1}),
    ],
)
def test_groups_follow_pytorchs(name, settings, special, rng):
    torch = import_peer("torch")
    model = nn.Sequential([nn.Dense(4, name=f"layer{i}") for i in (1, 2)] + [nn.Dense(2)], (3,))
    twins = {key: torch.tensor(a, dtype=torch.float64) for key, a in model.params.items()}
    groups = {"*.bias": {"weight_decay": 0}, "layer*": {"lr_factor": 0.1, **special}}
    ours = getattr(nn, name)(0.05, **settings, groups=groups)
    theirs = [
        {"params": [twins[key] for key in twins if key.endswith("bias")], "weight_decay": 0},
        {"params": [twins["layer1.weight"], twins["layer2.weight"]], "lr": 0.005, **special},
        {"params": [twins["dense.weight"]]},
    ]
    theirs = getattr(torch.optim, name)(theirs, 0.05, **settings)
    for _ in range(4):
        for key, grad in model.grads.items():
            grad[...] = rng.standard_normal(grad.shape)
            twins[key].grad = torch.tensor(grad, dtype=torch.float64)
        ours.step(model)
        theirs.step()
    for key, array in model.params.items():
        assert_close(array, twins[key].numpy(), name=key)


def test_groups_take_the_schedule_and_may_be_replaced_and_copied():
    x, y = small_data()
    optimizer = nn.SGD(1, groups={"dense.*": {"lr_factor": 0.5}})
    trainer = nn.Trainer(small_model(), optimizer=optimizer, schedule=lambda update: 0.25)

    def rates(trainer):
        before, model = trainer.model.state_dict(), trainer.model
        trainer.step(x, y)
        keys = ("conv2d.weight", "dense.weight")
        moves = [
            np.abs(before[k] - model.params[k]).sum() / abs(model.grads[k]).sum() for k in keys
        ]
        return pytest.approx(moves, 1e-4)

    assert rates(trainer) == [0.25, 0.125]
    with pytest.raises(TypeError):
        optimizer.groups["dense.*"]["lr_factor"] = 1  # the kernels would never learn of it
    optimizer.groups = {"conv*": {"lr_factor": 0}}
    assert rates(trainer) == [0, 0.25] and rates(copy.deepcopy(trainer)) == [0, 0.25]


def test_a_glob_that_matches_nothing_is_pointed_out():
    trainer = nn.Trainer(small_model(), optimizer=nn.Adam(groups={"dense": {"lr_factor": 0}}))
    with pytest.warns(UserWarning, match=r"'dense', which no parameter.*conv2d\.weight"):
        trainer.step(*small_data())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([{"params": []}], "groups must map globs to settings"),
        ({"*": 0.1}, "groups must map globs to settings"),
        ({"*": {"lr": 0.1}}, "has 'lr', but a group may set only lr_factor, momentum"),
        ({"*": {"lr_factor": -1}}, r"groups\['\*'\]\['lr_factor'\] must be at least 0"),
        ({"*": {"nesterov": True}}, "needs a momentum"),
        ({str(i): {} for i in range(257)}, "256 globs"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.SGD(0.1, groups=groups)


@pytest.mark.slow
def test_the_recipe_on_two_ranks_matches_one_process_and_resumes_exactly(tmp_path):
    assert mpi(2, "-m", "tests.mpi_recipe", tmp_path).returncode == 0
