"""Losses that are written as functions of tensors."""

import copy

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import assert_close, assert_same_arrays, import_peer
from .test_graph_models import Ragged, data, two_headed


def absolute_error(outputs, targets):
    return F.mean(F.abs(outputs - targets))


def both_heads(outputs, targets):
    (logits, values), (labels, wanted) = outputs, targets
    chosen = F.equal(labels[:, None], F.arange(3))
    return absolute_error(values, wanted) - F.mean(F.sum(F.log_softmax(logits) * chosen, 1))


def test_it_takes_arrays_as_other_losses_do(rng):
    loss = nn.GraphLoss(absolute_error)
    for shape in ((4, 3), (2, 5), (1, 2, 3), (6,)):
        prediction, target = rng.standard_normal((2, *shape))
        value, dy = loss(prediction, target)
        assert_close(value, abs(prediction - target).mean())
        assert_close(dy, np.sign(prediction - target) / prediction.size)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_it_trains_and_evaluates_as_the_built_in_loss_that_it_spells(reduction, rng):
    spelt = nn.GraphLoss(lambda y, t: getattr(F, reduction)((y - t) ** 2), reduction=reduction)
    ours, theirs = (
        nn.Trainer(nn.Sequential([nn.Dense(2)], (3,)), loss, nn.SGD(0.01), accumulate=2)
        for loss in (spelt, nn.MeanSquaredError(reduction=reduction))
    )
    x, y = rng.standard_normal((23, 3)), rng.standard_normal((23, 2))
    found, expected = (t.fit(x, y, 3, 5, validation=(x, y), progress=False) for t in (ours, theirs))
    for key, values in expected.items():
        assert_close(found[key], values)


def test_it_may_mix_rows_and_needs_no_targets(rng):
    torch = import_peer("torch")

    def contrastive(outputs, _):
        scores, rows = (
            F.log_softmax(outputs["a"] @ outputs["b"].T),
            F.arange(F.size(outputs["a"], 0)),
        )
        return -F.sum(scores * F.equal(rows[:, None], rows)) / F.size(scores, 0)

    inputs, tower = {key: nn.Input((4,)) for key in "ab"}, nn.Dense(3, use_bias=False)
    model = nn.Model(inputs, {key: tower(x) for key, x in inputs.items()})
    trainer = nn.Trainer(model, nn.GraphLoss(contrastive))
    for rows in (5, 1, 8, 3):
        x = dict(zip("ab", rng.standard_normal((2, rows, 4))))
        weight = torch.tensor(tower.params["weight"].astype(float), requires_grad=True)
        a, b = (torch.tensor(x[key]) @ weight for key in "ab")
        expected = torch.nn.functional.cross_entropy(a @ b.T, torch.arange(rows))
        expected.backward()
        assert_close(trainer.evaluate(x, None)["loss"], expected.item())
        assert_close(trainer.step(x, None), expected.item())
        assert_close(tower.grads["weight"], weight.grad.numpy())
    assert len(trainer.fit(x, None, 2, progress=False)["loss"]) == 2


def test_its_function_runs_once_for_all_lengths():
    calls = []
    loss = nn.GraphLoss(lambda *arguments: calls.append(arguments) or both_heads(*arguments))
    trainer = nn.Trainer(two_headed(), loss)
    for length in (5, 3, 1, 9):
        trainer.step(*data(length=length))
    ((outputs, targets),) = calls
    assert [y.shape for y in outputs] == [(None, 3), (None, None, 1)]
    assert [(t.shape, t.dtype) for t in targets] == [
        ((None,), "int32"),
        ((None, None, 1), "float32"),
    ]


def test_it_may_be_one_of_several_losses():
    model, (x, y) = two_headed(), data()
    losses = [nn.SoftmaxCrossEntropy(), nn.GraphLoss(absolute_error)]
    apart = nn.Trainer(copy.deepcopy(model), losses)
    together = nn.Trainer(model, nn.GraphLoss(both_heads))
    for _ in range(3):
        assert_close(apart.step(x, y), together.step(x, y))


def test_it_may_penalize_the_models_weights(rng):
    model, x = nn.Sequential([dense := nn.Dense(2)], (3,)), rng.standard_normal((4, 3))
    loss = nn.GraphLoss(lambda y, _: F.sum(y) + F.sum(dense.weight("weight") ** 2))
    expected = x.sum(0)[:, None] + 2 * dense.params["weight"]
    nn.Trainer(model, loss).step(x, None)
    assert_close(dense.grads["weight"], expected)


def test_it_may_call_another_model_which_is_not_trained(rng):
    critic, model = (nn.Sequential([nn.Dense(3)], (3,), seed=seed) for seed in (1, 2))
    before, x = critic.state_dict(), rng.standard_normal((4, 3))
    nn.Trainer(model, nn.GraphLoss(lambda y, _: F.sum(critic(y)))).step(x, None)
    assert_close(model.grads["dense.bias"], 4 * before["dense.weight"].sum(1))
    assert_same_arrays(critic.state_dict(), before)


def test_a_saved_trainer_goes_on_without_the_function(tmp_path):
    trainer, (x, y) = (
        nn.Trainer(two_headed(noisy=True), nn.GraphLoss(both_heads)),
        map(Ragged, data()),
    )
    trainer.fit(x, y, batch_size=5, checkpoint=tmp_path / "run", progress=False)
    loaded = nn.Trainer.load(tmp_path / "run")
    found, expected = (t.fit(x, y, batch_size=7, progress=False) for t in (loaded, trainer))
    assert found == expected
    assert_same_arrays(loaded.model.state_dict(), trainer.model.state_dict())


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda y, t: y - t, ValueError, r"must return a scalar, not the shape \(None, 2\)"),
        (lambda y, t: 0.5, TypeError, "must return a tensor, not float"),
        (lambda y, t: F.sum(y @ t), ValueError, r"GraphLoss.*matmul: the shapes"),
        (lambda y, t: F.sum(y + nn.Input((2,))), ValueError, "depends on an Input"),
    ],
)
def test_a_mistake_in_it_is_named_before_anything_changes(function, error, message):
    trainer = nn.Trainer(nn.Sequential([nn.BatchNorm()], (2,)), nn.GraphLoss(function))
    before = trainer.model.state_dict()
    with pytest.raises(error, match=message):
        trainer.step(np.ones((3, 2)), np.ones((3, 2)))
    assert_same_arrays(trainer.model.state_dict(), before)
