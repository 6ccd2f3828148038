import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn

from .conftest import slow_on_other_isas
from .numpy_reference import finite_differences
from .support import assert_close, assert_same_arrays, run_bare, small_data, small_model

pytestmark = pytest.mark.usefixtures("isa")


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def definitions(rng, shape, reduction):
    """Each loss, a target, and its terms in float64."""
    labels, soft, real = (
        rng.integers(shape[-1], size=shape[:-1]),
        rng.dirichlet(np.ones(shape[-1]), shape[:-1]),
        rng.normal(size=shape),
    )
    smoothed = 0.8 * np.eye(shape[-1])[labels] + 0.2 / shape[-1]
    return [
        (
            nn.SoftmaxCrossEntropy(0.2, reduction=reduction),
            labels,
            lambda p: -(smoothed * log_softmax(p)).sum(-1),
        ),
        (
            nn.SoftmaxCrossEntropy(reduction=reduction),
            soft,
            lambda p: -(soft * log_softmax(p)).sum(-1),
        ),
        (nn.BinaryCrossEntropy(reduction=reduction), soft, lambda p: np.logaddexp(0, p) - p * soft),
        (nn.MeanSquaredError(reduction=reduction), real, lambda p: (p - real) ** 2),
        (
            nn.Huber(2, reduction=reduction),
            real,
            lambda p: np.where(abs(p - real) < 2, (p - real) ** 2 / 2, 2 * abs(p - real) - 2),
        ),
    ]


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@slow_on_other_isas
def test_values_and_gradients_at_every_tail(reduction, rng):
    for shape in [*((3, classes) for classes in range(2, 35)), (20, 3, 10)]:
        p = 3 * rng.standard_normal(shape, np.float32).astype(float)
        for loss, target, terms in definitions(rng, shape, reduction):
            value, dy = loss(p, target)
            reference = lambda: getattr(terms(p), reduction)()  # noqa: B023, E731
            assert value == pytest.approx(reference(), 1e-6)
            assert_close(dy, finite_differences(reference, p, 1e-6))


def test_extreme_logits():
    value, dy = nn.SoftmaxCrossEntropy()([[1000, 0]], [1])
    assert (value, dy.tolist()) == (1000, [[1, -1]])
    assert nn.SoftmaxCrossEntropy()([[0, -np.inf, 0]], [0])[0] == pytest.approx(np.log(2))
    assert np.isnan(nn.SoftmaxCrossEntropy()([[0, np.nan]], [0])[0])
    assert nn.BinaryCrossEntropy()([1000, -1000, 1000], [0, 0, 1])[0] == pytest.approx(1000 / 3)


def test_targets_never_broadcast_but_may_gain_or_lose_a_last_axis():
    column, flat = np.ones((4, 1)), np.arange(4)
    assert nn.MeanSquaredError()(column, flat)[0] == nn.MeanSquaredError()(flat, column)[0] == 1.5
    assert nn.MeanSquaredError()(column, flat)[1].shape == (4, 1)
    assert (
        nn.SoftmaxCrossEntropy()(np.eye(4), flat[:, None])[0]
        == nn.SoftmaxCrossEntropy()(np.eye(4), 1.0 * flat)[0]
    )
    for loss in (
        nn.MeanSquaredError(),
        nn.Huber(),
        nn.BinaryCrossEntropy(),
        nn.SoftmaxCrossEntropy(),
    ):
        with pytest.raises(ValueError, match="target must"):
            loss(np.ones((4, 3)), np.ones(3))
    with pytest.raises(ValueError, match="row 2 must be between 0 and 1"):
        nn.BinaryCrossEntropy()(column, flat)


@pytest.mark.parametrize("label", [3, -1, 2**32, 0.5, np.nan])
def test_a_bad_label_changes_nothing(label):
    (x, y), trainers = small_data(8), [nn.Trainer(small_model()) for _ in range(2)]
    bad = [*y[:5], label, *y[6:]]
    for trainer in trainers:
        trainer.step(x, y)
    with pytest.raises(ValueError, match="row 5"):
        trainer.step(x, bad)
    with pytest.raises(ValueError, match="row 5"):
        trainer.fit(x, bad, batch_size=2)
    assert trainers[0].step(x, y) == trainers[1].step(x, y)
    assert_same_arrays(*(t.model.state_dict() for t in trainers))


def dense(size):
    layer = nn.Dense(size, use_bias=False)
    run_bare(layer, np.ones((1, 1)))
    layer.params["weight"][...] = 0
    return layer, layer.params["weight"], layer.grads["weight"]


def test_adams_epsilon():
    layer, weight, grad = dense(19)
    grad[...] = 1e-8
    nn.Adam(1e-3, eps=1e-8).step(layer)
    assert_close(weight, np.full((1, 19), -5e-4), 1e-6)


def test_moments_flush_to_zero_while_numpy_keeps_its_denormals():
    (layer, _, grad), optimizer = dense(19), nn.Adam()
    for _ in range(2000):
        optimizer.step(layer)
        grad[...] = 0
    (state,) = optimizer.parameter_states.values()
    assert all(
        mean == 0 or np.finfo(np.float32).tiny <= mean < 1e-30 for mean in state["mean"].flat
    )
    assert np.float32(1e-40) * np.float32(0.5) > 0


def test_each_array_counts_its_own_steps_and_settings_may_change():
    (early, _, _), (late, weight, _), optimizer = dense(3), dense(3), nn.Adam(0.5)
    for _ in range(5):
        optimizer.step(early)
    optimizer.lr = 0.25
    optimizer.step(late)
    assert_close(weight, np.full((1, 3), -0.25))


def test_momentum_can_start_later():
    (layer, weight, _), optimizer = dense(3), nn.SGD(1)
    optimizer.step(layer)
    optimizer.momentum = 0.5
    optimizer.step(layer)
    optimizer.step(layer)
    assert_array_equal(weight, [[-3.5] * 3])


@pytest.mark.parametrize(
    "make",
    [lambda: nn.AdamW(weight_decay=0.5), lambda: nn.SGD(0.1, momentum=0.9, weight_decay=0.5)],
)
def test_frozen_layers_are_left_alone(make):
    trainer = nn.Trainer(model := small_model(), optimizer=make())
    trainer.step(*small_data())
    for layer in model.layers[:2]:
        layer.trainable = False
    before = model.state_dict()
    trainer.step(*small_data())
    assert [key for key, a in model.state_dict().items() if (a != before[key]).any()] == [
        "dense.weight",
        "dense.bias",
    ]
    assert len(trainer.optimizer.parameter_states) == len(model.grads) == 2 < len(model.params)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("lr must be at least 0", lambda: nn.SGD(-1)),
        ("lr must be a number", lambda: setattr(nn.Adam(), "lr", np.nan)),
        ("nesterov", lambda: nn.SGD(1, nesterov=True)),
        ("betas must be below 1", lambda: nn.Adam(betas=(0.9, 1))),
        ("reduction", lambda: nn.Huber(reduction="none")),
        ("delta must be above 0", lambda: nn.Huber(0)),
        ("label_smoothing", lambda: nn.SoftmaxCrossEntropy(2)),
        ("warmup", lambda: nn.CosineDecay(5, warmup=5)),
    ],
)
def test_bad_settings(message, make):
    with pytest.raises(ValueError, match=message):
        make()


def test_reprs():
    assert repr(nn.AdamW()) == "AdamW(lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.01)"


def test_schedules():
    assert [nn.Warmup(4)(step) for step in (0, 1, 3, 9)] == [0.25, 0.5, 1, 1]
    assert [
        nn.CosineDecay(6, warmup=2, floor=0.2)(step) for step in (0, 2, 4, 6, 9)
    ] == pytest.approx([0.5, 1, 0.6, 0.2, 0.2])
    assert [nn.StepDecay([2, 4], 0.5)(step) for step in range(5)] == [1, 1, 0.5, 0.5, 0.25]


def test_state_starts_afresh_after_every_freeze():
    (layer, weight, grad), optimizer = dense(3), nn.SGD(1, momentum=0.5)
    for trainable in (False, True, False, True, False, True):
        layer.trainable = trainable
        optimizer.step(layer)
    assert_array_equal(weight, -3 * grad)
