"""A model that ends in a softmax or a sigmoid trains on the logits before it."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .commands import nnacl, rows_of  # noqa: F401
from .support import assert_close, assert_same_arrays

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).standard_normal((40, 4))
Y = np.eye(3)[X[:, :3].argmax(1)]
LOSSES = [nn.SoftmaxCrossEntropy(), nn.BinaryCrossEntropy()]


class Head(nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.dense = nn.Dense(3, activation=activation)

    def call(self, x):
        return self.dense(x)


def halves(z, function):
    return F.concat([function(z[:, :1]), function(z[:, 1:])], 1)


# Each gives the output with its last function, or for False without it.
ENDINGS = {
    "a layer": lambda x, ends: (nn.Softmax() if ends else F.asarray)(nn.Dense(3)(x)),
    "a logarithm": lambda x, ends: (F.log_softmax if ends else F.asarray)(nn.Dense(3)(x)),
    "an argument": lambda x, ends: nn.Dense(3, activation="sigmoid" if ends else None)(x),
    "a layer's part": lambda x, ends: Head("sigmoid" if ends else None)(x),
    "flattened": lambda x, ends: nn.Flatten()(Head("hsigmoid" if ends else None)(x[:, None])),
    "dropped": lambda x, ends: nn.Dropout(0.2)(Head("sigmoid" if ends else None)(x)),
    "joined": lambda x, ends: halves(nn.Dense(3)(x), F.sigmoid if ends else F.asarray),
}


def run(model, loss, y=Y):
    trainer = nn.Trainer(model, loss, nn.SGD(0.5))
    history = trainer.fit(X, y, 3, validation=(X, y), progress=False)
    return trainer, history


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("name", ENDINGS)
def test_training_and_scores_are_those_of_the_model_without_it(name, loss):
    x = nn.Input((4,))
    (ours, history), (plain, expected) = (
        run(nn.Model(x, ENDINGS[name](x, ends)), loss) for ends in (True, False)
    )
    assert history == expected
    assert_same_arrays(ours.model.state_dict(), plain.model.state_dict())
    assert np.array_equal(ours.report(X, Y).confusion, plain.report(X, Y).confusion)
    assert not np.allclose(ours.model.predict(X), plain.model.predict(X))


def test_the_loss_is_the_cross_entropy_of_the_models_probabilities():
    trainer, _ = run(nn.Sequential([nn.Dense(3), nn.Softmax()], (4,)), LOSSES[0])
    expected = -np.log(trainer.model.predict(X)[Y == 1]).mean()
    assert_close([trainer.evaluate(X, Y)["loss"], trainer.step(X, Y)], [expected] * 2)


def test_a_probability_that_rounds_to_zero_keeps_its_loss():
    model = nn.Sequential([nn.Activation("sigmoid")], (1,))
    assert nn.Trainer(model, LOSSES[1]).evaluate([[-200]], [1]) == {"loss": 200, "accuracy": 0}


def test_a_vocabulary_too():
    labels, scores = np.arange(40), []
    for ending in ([nn.Softmax()], []):
        scores.append(run(nn.Sequential([nn.Dense(2048), *ending], (4,)), LOSSES[0], labels)[1])
    assert scores[0] == scores[1]


def test_other_losses_and_outputs_get_the_probabilities():
    x = nn.Input((4,))
    model = nn.Model(x, [y := F.sigmoid(nn.Dense(3)(x)), y])
    trainer, p = nn.Trainer(model, [nn.MeanSquaredError(), LOSSES[1]]), model.predict(X)[0]
    expected = np.mean((p - Y) ** 2) - np.log(np.where(Y, p, 1 - p)).mean()
    assert_close([trainer.evaluate(X, [Y, Y])["loss"], trainer.step(X, [Y, Y])], [expected] * 2)


def test_a_frozen_branch_keeps_its_logits_in_fit():
    x, frozen = nn.Input((4,)), nn.Dense(3, activation="sigmoid")
    frozen.trainable = False
    model = nn.Model(x, [y := frozen(x), nn.Dense(3)(y)])
    trainer, history = run(model, LOSSES[1], [Y, Y])
    assert_close(history["val_loss"][-1], trainer.evaluate(X, [Y, Y])["loss"])


@pytest.mark.parametrize(("units", "key"), [(1, ...), (2, np.s_[:, 1:]), (2, np.s_[:, 1])])
def test_one_probability_of_a_softmax_has_no_logit(units, key):
    x = nn.Input((4,))
    model = nn.Model(x, F.softmax(nn.Dense(units)(x))[key])
    trainer = nn.Trainer(model, LOSSES[1])
    for call in (trainer.fit, trainer.step, trainer.evaluate):
        with pytest.raises(ValueError, match=r"softmax.*end it in Dense\(1\)"):
            call(X, Y[:, 0])


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("name", ["a layer", "a logarithm", "an argument", "flattened", "joined"])
def test_answers_are_those_of_the_model_without_it(name, loss, nnacl):  # noqa: F811
    pytest.importorskip("onnx")
    x, answers = nn.Input((4,)), []
    np.save("rows.npy", X)
    np.savez("rows.npz", x=X, y=Y)
    for ends in (False, True):
        trainer, _ = run(nn.Model(x, ENDINGS[name](x, ends)), loss)
        trainer.save("checkpoint.safetensors")
        trainer.model.save("model.safetensors")
        nn.onnx.export(trainer.model, "model.onnx")
        for path in ("checkpoint.safetensors", "model.safetensors", "model.onnx"):
            lines = nnacl(f"predict --model {path} rows.npy").out.splitlines()[1:]
            rows = [line.split(",") for line in lines]
            answers.append((rows, nnacl(f"evaluate --model {path} --data rows.npz").out))
    (first, scores), *others = answers
    for rows, found in others:
        assert found == scores and [row[1] for row in rows] == [row[1] for row in first]
        assert np.allclose(*[np.float32([row[2:] for row in r]) for r in (rows, first)], atol=2e-4)


@pytest.mark.parametrize("ending", ["softmax", "sigmoid"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_predictor_gives_what_the_loss_saw(ending, loss):
    photo, x = pytest.importorskip("PIL.Image").new("L", (2, 2), 255), nn.Input((2, 2, 1))
    model = nn.Model(x, getattr(F, ending)(logits := nn.Dense(3)(nn.Flatten()(x))))
    nn.Trainer(model, loss).step(X.reshape(-1, 2, 2, 1), Y)
    odds = np.exp(nn.Model(x, logits).predict(np.ones((1, 2, 2, 1))))
    expected = odds / (odds.sum() if loss is LOSSES[0] else 1 + odds)
    assert_close(nn.Predictor(model, normalize="unit").predict([photo]), expected)
