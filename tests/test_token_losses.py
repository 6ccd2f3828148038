"""Labels that are ignored or weighted, and a vocabulary head that is joined with its loss."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import heads
from nnacl_py._model.model import runner_of

from .support import assert_close, assert_same_arrays, compiled_calls
from .torch_functions import Theirs, torch, widened

TORCH = torch.nn.functional
WEIGHTS = [0.5, 0, 2, 1, 3]


def check_loss(loss, prediction, target, theirs):
    expected = theirs(logits := widened(prediction).requires_grad_(), widened(target))
    expected.backward()
    value, gradient = loss(prediction, target)
    assert_close(value, expected.item())
    assert_close(gradient, logits.grad.numpy())


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize(("ignored", "weights"), [(-100, None), (2, WEIGHTS), (None, WEIGHTS)])
def test_cross_entropy_is_pytorchs(reduction, smoothing, ignored, weights, isa, rng):
    logits, labels = 3 * rng.standard_normal((4, 6, 5)), rng.integers(5, size=(4, 6))
    labels[0, :4] = 0 if ignored is None else ignored
    loss = nn.SoftmaxCrossEntropy(
        smoothing, ignore_index=ignored, class_weights=weights, reduction=reduction
    )

    def theirs(logits, target):
        return TORCH.cross_entropy(
            logits.flatten(0, 1),
            target.flatten(0, 1),
            weights and widened(weights),
            ignore_index=-100 if ignored is None or target.ndim > 2 else ignored,
            reduction=reduction,
            label_smoothing=smoothing,
        )

    check_loss(loss, logits, labels, theirs)
    check_loss(loss, logits, rng.dirichlet(np.ones(5), (4, 6)), theirs)


@pytest.mark.parametrize("weight", [3.0, [1.0, 0.0, 7.0]])
def test_pos_weight_and_the_absolute_error_are_pytorchs(weight, isa, rng):
    logits, target = 5 * rng.standard_normal((200, 3)), rng.random((200, 3))
    check_loss(
        nn.BinaryCrossEntropy(pos_weight=weight),
        logits,
        target,
        lambda *pair: TORCH.binary_cross_entropy_with_logits(*pair, pos_weight=widened(weight)),
    )
    logits[0] = target[0]
    check_loss(nn.MeanAbsoluteError(), logits, target, TORCH.l1_loss)


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: nn.SoftmaxCrossEntropy(class_weights=[1, 2]), [0], "2 numbers, but there are 3"),
        (lambda: nn.SoftmaxCrossEntropy(class_weights=[1, -2, 1]), [0], "class_weights must be"),
        (lambda: nn.SoftmaxCrossEntropy(class_weights=2), [0], "one number for each class"),
        (lambda: nn.SoftmaxCrossEntropy(ignore_index=-100), [-1], "from 0 to 2, or -100, not -1"),
        (lambda: nn.BinaryCrossEntropy(pos_weight=[1, 2]), [[0, 1, 0]], "pos_weight has 2 numbers"),
    ],
)
def test_refusals(make, target, message):
    with pytest.raises(ValueError, match=message):
        make()(np.zeros((1, 3)), target)


def tagger():
    """Its logits are its input, and a weight of 1 on them."""
    model = nn.Sequential([nn.Dense(2, use_bias=False)], (None, 2))
    model.params["dense.weight"][...] = np.eye(2)
    return model


def with_losses(*losses):
    """Logits for which label 0 has these losses."""
    return [[0, np.log(np.expm1(loss))] for loss in losses]


X = np.array([with_losses(4, 9, 9), with_losses(1, 1, 1)])
Y = np.array([[0, -100, -100], [0, 0, 0]])
IGNORING = nn.SoftmaxCrossEntropy(ignore_index=-100)


def test_a_batch_whose_labels_are_all_ignored():
    for accumulate in (1, 2):
        trainer = nn.Trainer(tagger(), IGNORING, nn.SGD(1), accumulate=accumulate)
        assert [trainer.step(X, Y * 0 - 100) for _ in range(2)] == [0, 0]
        assert not trainer.model.grads["dense.weight"].any()
        assert (trainer.model.params["dense.weight"] == np.eye(2)).all()
    assert trainer.evaluate(X, Y * 0 - 100) == {"loss": 0, "accuracy": 0}


def test_batches_weigh_as_much_as_their_tokens(tmp_path):
    whole = nn.Trainer(tagger(), IGNORING, nn.SGD(1))
    assert whole.evaluate(X, Y, batch_size=1)["loss"] == pytest.approx(1.75)
    assert whole.evaluate([with_losses(0.1, 9, 0.1)], [[0, 0, -100]])["accuracy"] == 0.5
    assert whole.step(X, Y) == pytest.approx(1.75)
    parts = nn.Trainer(tagger(), IGNORING, nn.SGD(1), accumulate=2)
    parts.step(X[:1], Y[:1])
    parts.save(tmp_path / "run.safetensors")
    parts = nn.Trainer.load(tmp_path / "run.safetensors")
    parts.step(X[1:], Y[1:])
    assert_close(parts.model.params["dense.weight"], whole.model.params["dense.weight"])
    unpadded = nn.Trainer(tagger(), optimizer=nn.SGD(1), accumulate=2)
    unpadded.step(X[:1, :1], Y[:1, :1])
    unpadded.step(X[1:], Y[1:])
    assert_close(unpadded.model.params["dense.weight"], whole.model.params["dense.weight"])


def test_a_loss_of_ones_own_keeps_the_accuracy(rng):
    model, x = nn.Sequential([nn.Dense(3)], (4,)), rng.standard_normal((50, 4))
    labels = rng.integers(3, size=50)
    expected = nn.Trainer(model).evaluate(x, labels)["accuracy"]

    class Subclass(nn.SoftmaxCrossEntropy):
        def __call__(self, prediction, target):
            return super().__call__(prediction, target)

    own = [lambda y, _: (0.0, y), nn.GraphLoss(lambda y, _: F.mean(y)), Subclass(ignore_index=7)]
    for loss in own:
        for y in (labels, np.eye(3)[labels]):
            assert nn.Trainer(model, loss).evaluate(x, y, 16)["accuracy"] == expected
    assert list(nn.Trainer(model, own[0]).evaluate(x, x[:, :3])) == ["loss"]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("share", [0, 0.6, 1])
def test_a_vocabulary_head_joins_its_loss(tied, share, isa, rng):
    classes, ids = heads.FEWEST_CLASSES + 3, nn.Input((None,), "int32")
    tokens, dense = nn.Embedding(classes, 5), nn.Dense(classes)
    model = nn.Model(ids, tokens.attend(tokens(ids)) if tied else dense(tokens(ids)))
    x, y = rng.integers(classes, size=(2, 3, 200))
    y[:, ::2] = model.predict(x).argmax(-1)[:, ::2]
    y[rng.random(y.shape) >= share] = -100
    theirs = Theirs()
    hidden = theirs.call(tokens, widened(x))
    logits = hidden @ theirs.weight(tokens, "weight").T if tied else theirs.call(dense, hidden)
    counted = max((y >= 0).sum(), 1)
    loss = (
        TORCH.cross_entropy(logits.flatten(0, 1), widened(y).flatten(), reduction="sum") / counted
    )
    loss.backward()

    trainer = nn.Trainer(model, IGNORING, nn.SGD(0))
    with compiled_calls() as calls:
        scores, value = trainer.evaluate(x, y), trainer.step(x, y)
    assert not {"matmul", "cross_entropy"} & {call.action for call in calls}
    assert_close([scores["loss"], value], [loss.item()] * 2)
    assert scores["accuracy"] == (model.predict(x).argmax(-1) == y).sum() / counted
    for parameter, weight in theirs.weights.items():
        assert_close(parameter.grad, weight.grad.numpy())
    found = {key: grad.copy() for key, grad in model.grads.items()}
    nn.set_num_threads(3)
    trainer.step(x, y)
    assert_same_arrays(model.grads, found)


def test_the_logits_of_a_batch_never_exist_at_once():
    model = nn.Sequential([nn.Dense(2500)], (None, 2))
    nn.Trainer(model).step(np.ones((30, 100, 2)), np.zeros((30, 100), int))
    assert runner_of(model).arena.memory.size < 3000 * 2500 / 10
