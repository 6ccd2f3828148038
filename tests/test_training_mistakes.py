"""Programs that would run, and be wrong: each gets an error or a warning."""

import warnings

import numpy as np
import pytest
from PIL import Image

import nnacl_py as nn

from .support import Scale

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).standard_normal((40, 4))
Y = np.arange(40) % 3
QUIET = {"progress": False}


def chain(*layers):
    return nn.Sequential(layers, (4,))


@pytest.mark.parametrize("y", [Y[:, None] % 2 * 1.0, Y % 2, 0 * Y, X[:, :1]])
def test_one_output_under_the_default_loss_is_an_error(y):
    trainer = nn.Trainer(chain(nn.Dense(1)))
    for call in (trainer.fit, trainer.step, trainer.evaluate):
        with pytest.raises(ValueError, match=r"BinaryCrossEntropy.*MeanSquaredError"):
            call(X, y)
    assert trainer.steps == 0


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0], [0.2, 0.2, 0.2]])
def test_rows_that_are_not_probabilities_are_refused(row):
    trainer, y = nn.Trainer(chain(nn.Dense(3))), np.eye(3)[Y]
    y[37] = row
    for call in (trainer.fit, trainer.step, trainer.evaluate):
        with pytest.raises(ValueError, match=r"row 37 must be probabilities .* whose sum is 1"):
            call(X, y)
    assert trainer.steps == 0


def test_rounded_probabilities_are_taken():
    assert nn.SoftmaxCrossEntropy()([[0, 0, 0]], [[0.33] * 3])[0] == pytest.approx(0.99 * np.log(3))


def schedule_warnings(schedule, *runs, batch_size=2, **aids):
    """At 20 batches to an epoch."""
    trainer = nn.Trainer(chain(nn.Dense(3)), schedule=schedule, **aids)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epochs in runs:
            trainer.fit(X, Y, epochs, batch_size, **QUIET)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("schedule", "runs"),
    [
        (nn.CosineDecay(5), [5]),
        (nn.CosineDecay(5), [1] * 5),
        (nn.CosineDecay(5, warmup=1, floor=0.1), [5]),
        (nn.CosineDecay(60), [5]),
        (nn.StepDecay([2, 4]), [5]),
        (nn.Warmup(2), [5]),
    ],
)
def test_a_schedule_that_counts_epochs_warns_once(schedule, runs):
    (message,) = schedule_warnings(schedule, *runs)
    assert "counts updates, not epochs: multiply epochs by 20" in message


def test_schedules_that_count_updates_do_not_warn():
    for schedule in (nn.CosineDecay(100), nn.CosineDecay(95), nn.StepDecay([50, 75]), nn.Warmup(9)):
        assert schedule_warnings(schedule, 2, 3) == []
    assert schedule_warnings(nn.CosineDecay(25), 5, accumulate=4) == []
    assert schedule_warnings(nn.CosineDecay(5), 5, batch_size=40) == []


@pytest.fixture
def folder(tmp_path):
    def make(names, **options):
        for name in names:
            (tmp_path / names / name).mkdir(parents=True, exist_ok=True)
            for number in range(2):
                Image.new("L", (2, 2), ord(name)).save(tmp_path / names / name / f"{number}.png")
        return nn.data.ImageFolder(tmp_path / names, 2, **options)

    return make


def classifier():
    return nn.Trainer(nn.Sequential([nn.Flatten(), nn.Dense(3)], (2, 2, 3)))


@pytest.mark.parametrize("wrap", [lambda x: x, nn.data.Normalized])
@pytest.mark.parametrize("encode", [lambda y: y, list, lambda y: np.eye(3)[y]])
def test_folders_that_number_their_classes_differently_are_an_error(wrap, encode, folder, tmp_path):
    training, other = ((wrap(f), encode(f.labels)) for f in (folder("abc"), folder("bc")))
    trainer, message = classifier(), "has the classes b, c, but training has a, b, c.*classes="
    with pytest.raises(ValueError, match=f"validation x {message}"):
        trainer.fit(*training, validation=other)
    assert trainer.steps == 0
    trainer.fit(*training, checkpoint=tmp_path / "run", **QUIET)
    noted = classifier()
    noted.model.metadata["classes"] = ["a", "b", "c"]
    for judge in (trainer, nn.Trainer.load(tmp_path / "run"), noted):
        with pytest.raises(ValueError, match=message):
            judge.evaluate(*other)


def test_labels_that_agree_are_taken(folder):
    trainer, training, other = classifier(), folder("abc"), folder("bc")
    trainer.fit(training, training.labels, **QUIET)
    fixed, first_two = folder("bc", classes=training.classes), folder("ab")
    assert trainer.evaluate(fixed, fixed.labels) == trainer.evaluate(other, other.labels + 1)
    assert "accuracy" in trainer.evaluate(first_two, first_two.labels)
    trainer.fit(other, other.labels, validation=(other, other.labels), **QUIET)
    assert trainer.epoch == 2


def twins(layer=lambda: nn.Dense(4)):
    return [chain(layer(), nn.Dense(4)) for _ in range(2)]


class Gain(nn.Layer):
    def build(self, input_shape, rng):
        return {"weight": rng.random(4)}

    def call(self, x):
        return x * self.weight("weight")


@pytest.mark.parametrize("layer", [lambda: nn.Dense(4), Scale, Gain, nn.LayerNorm])
def test_models_from_one_seed_side_by_side_are_an_error(layer):
    x, (a, b) = nn.Input((4,)), twins(layer)
    for output in (a(x) + b(x), [a(x), b(x * 1)]):
        with pytest.raises(ValueError, match=r"(\w+) and \1_\d have identical weights.*seed=1"):
            nn.Model(x, output)


def test_twins_that_will_part_or_are_meant_are_taken():
    x, other, (a, b) = nn.Input((4,)), nn.Input((4,)), twins()
    nn.Model(x, a(x) + a(x))
    for model, inputs in [
        (nn.Model(x, b(a(x))), X),
        (nn.Model([x, other], a(x) + b(other)), [X, -X]),
    ]:
        b.load_state_dict(a.state_dict())
        nn.Trainer(model).step(inputs, Y)
        assert not np.array_equal(a.params["dense.weight"], b.params["dense.weight"])
    a, b = twins()
    b.trainable = False
    nn.Model(x, a(x) + b(x))
    b.trainable = True
    b.load_state_dict(a.state_dict())
    nn.Model(x, a(x) + b(x))
