import copy
import gc
import pickle
import tracemalloc
import warnings
import weakref

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py._model.model import runner_of

from .layer_cases import case_model, each_case
from .support import (
    Scale,
    assert_close,
    assert_same_arrays,
    run_bare,
    small_data,
    small_model,
    uses,
)

X, Y = small_data(8)


def test_names_count_within_each_model():
    for _ in range(2):
        layers = [
            nn.Conv2D(1, 1),
            nn.Conv2D(1, 1),
            nn.Conv2DTranspose(1, 1),
            nn.MaxPool2D(1),
            nn.PReLU(),
            nn.Dense(1),
            nn.Dense(1, name="dense"),
        ]
        model = nn.Sequential(layers, (2, 2, 1))
        assert [layer.name for layer in model.layers] == [
            "conv2d",
            "conv2d_1",
            "conv2d_transpose",
            "max_pool2d",
            "prelu",
            "dense_1",
            "dense",
        ]
    assert model.get_layer("dense_1") is layers[5]


def test_seeds():
    assert_same_arrays(small_model(1).state_dict(), small_model(1).state_dict())
    assert not np.array_equal(
        small_model(1).params["dense.weight"], small_model(2).params["dense.weight"]
    )


def side_by_side(*blocks):
    x = nn.Input((8,))
    return nn.Model(x, nn.Add()([block(x) for block in blocks]))


def test_blocks_that_differ_or_are_not_random_may_stand_side_by_side():
    class Ramp(Scale):
        def build(self, input_shape, rng):
            return {"weight": np.arange(8)}

    def block(seed):
        return nn.Sequential([nn.Dense(8), nn.BatchNorm(), Ramp()], (8,), seed=seed)

    loaded = block(0)
    loaded.load_state_dict(block(2).state_dict())
    for other in (block(1), loaded):
        assert len(side_by_side(block(0), other).layers) == 7


def test_a_layers_name_finds_it_in_every_model_that_has_it():
    blocks = [nn.Sequential([nn.Dense(8), nn.Dense(8)], (8,), seed=seed) for seed in (1, 2)]
    outer = nn.Sequential([nn.Dense(8), *blocks], (8,))
    tail = nn.Model(outer.get_tensor("dense_1"), outer.output)
    assert [f"{layer.name}.bias" for layer in outer.layers] == list(outer.params)[1::2]
    assert list(blocks[1].params)[1::2] == ["dense.bias", "dense_1.bias"]
    assert blocks[1].get_layer("dense_1") is tail.get_layer("dense_2") is outer.layers[-1]
    for model in (*blocks, outer, tail, *pickle.loads(pickle.dumps((blocks[0], outer)))):
        assert [model.get_layer(layer.name) for layer in model.layers] == model.layers
    outer.layers[0].name = "stem"
    assert outer.get_layer("stem") is outer.layers[0]


def test_a_new_head_shares_the_backbone():
    base = small_model()
    before = base.state_dict()
    model = nn.Model(base.input, nn.Dense(5)(base.get_tensor("flatten")), seed=9)
    assert_same_arrays(base.state_dict(), before)
    assert model.params["conv2d.weight"] is base.params["conv2d.weight"]
    base.trainable = False
    assert model.trainable and list(model.grads) == ["dense.weight", "dense.bias"]
    nested = nn.Sequential([base, nn.Softmax()], base.input_shape)
    assert_close(
        np.log(nested.predict(X)), (y := base.predict(X)) - np.log(np.exp(y).sum(1, keepdims=True))
    )


def test_bad_graphs():
    x, layer = nn.Input((3,)), nn.Dense(3)

    class Louder(nn.Dense):
        def forward(self, training):
            super().forward(training)

    for error, message, make in [
        (
            ValueError,
            r"weight of shape \(3, 3\) .* needs \(2, 3\)",
            lambda: nn.Model(x, layer(layer(x)[:, :2])),
        ),
        (ValueError, "other than input", lambda: nn.Model(x, nn.Add()([x, nn.Input((3,))]))),
        (
            ValueError,
            "names must differ",
            lambda: nn.Sequential([nn.Dense(1, name="a"), nn.Dense(1, name="a")], (3,)),
        ),
        (ValueError, "keep the batch axis", lambda: nn.Mean(0, keepdims=True)(x)),
        (ValueError, "do not broadcast", lambda: nn.Add()([x, nn.Dense(2)(x)])),
        (ValueError, "4 axes", lambda: nn.Conv2D(1, 1)(x)),
        (ValueError, "a list of 2 inputs", lambda: nn.Add()(x)),
        (ValueError, "no activation is set", lambda: nn.Sequential([nn.Activation()], (3,))),
        (ValueError, "no layer is named", lambda: small_model().get_layer("fc")),
        (TypeError, "builds a graph", lambda: layer(np.ones((1, 3)))),
        (TypeError, r"layers\[0\]", lambda: nn.Sequential([nn.Flatten], (3,))),
        (TypeError, "overrides", lambda: nn.Sequential([Louder(1)], (3,))),
    ]:
        with pytest.raises(error, match=message):
            make()
    assert not layer.params


def test_results_are_the_callers_to_keep_at_any_batch_size():
    model = small_model()
    first = model.forward(X[:2])
    kept = first.copy()
    for size in [8, *range(1, 40)]:
        assert_close(
            model.forward(small_data(40)[0][:size]), model.predict(small_data(40)[0])[:size]
        )
    assert_array_equal(first, kept)


@pytest.fixture
def tracing():
    """The test starts it."""
    yield
    tracemalloc.stop()


@pytest.mark.slow
def test_predicting_with_resnet50_takes_under_400_megabytes(tracing):
    """The first batch is enough: it is the largest."""

    class Photos:
        batches = 0

        def __len__(self):
            return 1000

        def __getitem__(self, rows):
            self.batches += 1
            if self.batches > 1:
                raise EOFError
            assert len(rows) < 100  # rather than taking gigabytes to fail
            return np.zeros((len(rows), 224, 224, 3), np.float32)

    model = nn.models.resnet50((224, 224, 3), 1000)
    weights = sum(array.nbytes for array in model.params.values())
    tracemalloc.start()
    with pytest.raises(EOFError):
        model.predict(Photos())
    peak = tracemalloc.get_traced_memory()[1]
    assert weights + peak < 300e6  # the rest is for the interpreter


def test_a_large_batch_is_predicted_in_parts(rng, tracing):
    model = nn.Sequential([nn.Conv2D(1024, 1), nn.GlobalAvgPool2D(), nn.Dense(3)], (32, 32, 1))
    x, y = rng.standard_normal((70, 32, 32, 1), np.float32), np.arange(70) % 3
    expected = model.predict(x, batch_size=7)
    tracemalloc.start()
    assert_close(model.predict(x), expected)
    assert_close(model.forward(x), expected)
    assert nn.Trainer(model).evaluate(x, y)["accuracy"] == np.mean(expected.argmax(1) == y)
    peak = tracemalloc.get_traced_memory()[1]
    assert peak < 150e6  # all rows at once would take 294 MB


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@each_case
def test_dropped_models_and_bare_layers_are_freed_at_once(case, rng, no_collector):
    model, x = case_model(case, rng)
    model.backward(model.forward(x, training=True), input_grad=True)
    model.predict(x)
    first = copy.deepcopy(model.layers[0])
    count, listed = len(uses(model)[0].inputs), uses(model)[0].listed
    y, _ = run_bare(first, [x] * count if listed else x)
    arrays = [y, *first.params.values(), *model.params.values()]
    references = [weakref.ref(thing) for thing in (model, first, *model.layers, *arrays)]
    del model, first, y, arrays
    assert [reference() for reference in references] == [None] * len(references)


def test_nothing_of_a_model_with_a_custom_layer_waits_for_the_collector(no_collector, tracing):
    def use():
        model = nn.Sequential([Scale(), small_model()], (6, 6, 2))
        model.backward(model.forward(np.ones((2000, 6, 6, 2)), training=True))
        run_bare(Scale(), np.ones((2000, 72)))

    use()
    tracemalloc.start()
    use()
    kept = tracemalloc.get_traced_memory()[0]
    assert kept < 200e3  # the batch alone has 576 kB


NCHW = r"convert NCHW with numpy\.moveaxis\(%s, 1, -1\)"


def test_nchw_batches_are_told_their_conversion():
    trainer, x = nn.Trainer(small_model()), np.moveaxis(X, -1, 1)
    for call in (
        lambda: trainer.model.predict(x),
        lambda: trainer.model.forward(x, training=True),
        lambda: trainer.step(x, Y),
        lambda: trainer.evaluate(x, Y),
        lambda: trainer.fit(x, Y, progress=False),
        lambda: trainer.fit(X, Y, validation=(x, Y), progress=False),
    ):
        with pytest.raises(ValueError, match=NCHW % "x"):
            call()
    model = nn.Sequential([nn.Conv2D(3, 1)], (4, 4, 1))
    with pytest.raises(ValueError, match=r"x\[\.\.\., None\]"):
        model.predict(np.ones((2, 4, 4)))
    model.forward(np.ones((2, 4, 4, 1)), training=True)
    with pytest.raises(ValueError, match=NCHW % "dy"):
        model.backward(np.ones((2, 3, 4, 4)))


def test_a_channels_first_input_shape_is_told_its_conversion():
    with pytest.raises(ValueError, match="does not fit.*" + NCHW % "x"):
        nn.Sequential([nn.Conv2D(4, 3)], (1, 28, 28))
    with pytest.warns(UserWarning, match=r"use \(32, 32, 3\).*" + NCHW % "x"):
        nn.models.resnet20((3, 32, 32), 10)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert nn.Sequential([nn.Conv2D(4, (1, 3))], (1, 28, 28)).output_shape == (1, 26, 4)


def test_inputs_are_cast_never_scaled():
    model, pixels = small_model(), (X * 40).clip(0, 255).astype(np.uint8)
    expected = model.forward(pixels.astype(np.float32))
    for x in (pixels, pixels.tolist(), np.asfortranarray(pixels, float)):
        assert_array_equal(model.predict(x), expected)


def test_backward_belongs_to_the_latest_training_forward():
    model, dy = small_model(), np.ones((8, 3))
    for between in (
        lambda: model.forward(X),
        lambda: model.predict(X),
        lambda: nn.Trainer(model).step(X, Y),
    ):
        model.forward(X, training=True)
        assert model.backward(dy) is None
        between()
        with pytest.raises(RuntimeError, match="must directly follow"):
            model.backward(dy)
    model.forward(X, training=True)
    with pytest.raises(ValueError, match="dy must have shape"):
        model.backward(dy[:2])
    with pytest.raises(ValueError, match=r"x must have shape \(batch, 6, 6, 2\)"):
        model.forward(X[0])
    model.backward(dy)


def test_dx_through_a_frozen_start_counts_the_batch_once():
    frozen, free, dy = small_model(), small_model(), np.ones((8, 3))
    frozen.layers[0].trainable = False
    results = []
    for model in (frozen, free):
        model.forward(X, training=True)
        results.append(model.backward(dy, input_grad=True))
    assert_array_equal(*results)
    assert_same_arrays(frozen.state_dict(), free.state_dict())


def planned_bytes(model, run):
    run(model)
    return runner_of(model).arena.memory.nbytes


@pytest.mark.parametrize(
    "train", [lambda m, x: nn.Trainer(m).step(x, Y), lambda m, x: m.backward(m.forward(x, True))]
)
def test_a_frozen_backbone_costs_only_its_forward_pass(train):
    x = np.ones((8, 32, 32, 3))
    free, frozen, served = (nn.models.resnet20(x.shape[1:], 3) for _ in range(3))
    for layer in frozen.layers[:-1]:
        layer.trainable = False
    predicting = planned_bytes(served, lambda m: m.predict(x))
    assert planned_bytes(frozen, lambda m: train(m, x)) < 1.2 * predicting
    assert planned_bytes(free, lambda m: train(m, x)) > 5 * predicting
    assert list(frozen.grads) == ["fc.weight", "fc.bias"]
    flops = [
        sum(row.flops for row in nn.Trainer(m).profile(x, Y, 1).layers) for m in (frozen, free)
    ]
    assert flops[0] < flops[1] / 2.9


def test_a_step_is_one_call_into_c_and_smaller_batches_share_its_memory():
    trainer = nn.Trainer(small_model())
    trainer.step(X, Y)
    memory = runner_of(trainer.model).arena.memory
    trainer.step(X[:5], Y[:5])
    assert runner_of(trainer.model).arena.memory is memory
    ((plan,),) = runner_of(trainer.model).arena._plans.values()
    assert not plan._python_calls


def test_state_dicts():
    model, other = small_model(0), small_model(1)
    state, live = other.state_dict(), model.params["dense.bias"]
    assert list(state)[1:5] == [
        f"batch_norm.{k}" for k in ("weight", "bias", "running_mean", "running_var")
    ]
    before = model.state_dict()
    for error, message, bad in [
        (ValueError, "unknown: extra", state | {"extra": 1}),
        (ValueError, "missing: conv2d.weight", dict(list(state.items())[1:])),
        (ValueError, "wrong shape: dense.bias", state | {"dense.bias": [1]}),
        (TypeError, "dense.bias must hold real numbers", state | {"dense.bias": ["a"] * 3}),
    ]:
        with pytest.raises(error, match=message):
            model.load_state_dict(bad)
    with pytest.raises(ValueError, match="none of the weights fit"):
        model.load_state_dict({"extra": 1}, strict=False)
    assert_same_arrays(model.state_dict(), before)
    assert model.load_state_dict(state | {"extra": 1, "dense.bias": [1]}, strict=False) == [
        "extra",
        "dense.bias",
    ]
    assert model.load_state_dict(state) == []
    assert_array_equal(live, state["dense.bias"])


@pytest.mark.parametrize("view", [np.asarray, memoryview])
def test_a_state_dict_may_swap_the_live_arrays(view):
    model = nn.Sequential([nn.Dense(2, use_bias=False) for _ in range(2)], (2,))
    before = list(model.state_dict().values())
    model.load_state_dict(dict(zip(model.params, map(view, list(model.params.values())[::-1]))))
    assert_array_equal(list(model.params.values()), before[::-1])


def test_summary(capsys):
    text = nn.models.cnn((28, 28, 1), 10).summary()
    assert capsys.readouterr().out == text + "\n"
    assert "conv2d_1 Conv2D (None, 14, 14, 64) 18,496 7,225,344" in " ".join(text.split())
    assert "Parameters: 421,642" in text and "MB to train" in text


def test_parameter_counts_are_the_published_ones():
    counts = {"resnet18": 11_689_512, "resnet50": 25_557_032, "mobilenet_v2": 3_504_872}
    for name, count in counts.items():
        assert f"{count:,} parameters" in repr(getattr(nn.models, name)((32, 32, 3), 1000))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_trains_on_alike_and_apart(clone):
    trainer = nn.Trainer(nn.Sequential([Scale(), small_model()], (6, 6, 2)), accumulate=2)
    for _ in range(3):
        trainer.step(X, Y)
    twin = clone(trainer)
    assert [twin.step(X, Y) for _ in range(4)] == [trainer.step(X, Y) for _ in range(4)]
    assert_same_arrays(twin.model.state_dict(), trainer.model.state_dict())


def test_a_deep_model_needs_no_recursion():
    model = nn.Sequential([nn.Dense(2) for _ in range(1200)], (2,))
    assert_array_equal(
        copy.deepcopy(model).predict(np.ones((1, 2))), model.predict(np.ones((1, 2)))
    )


def test_joblib_workers_can_train_on_read_only_maps():
    trainer = nn.Trainer(small_model())
    trainer.step(X, Y)
    losses = joblib.Parallel(2, max_nbytes=0)(joblib.delayed(trainer.step)(X, Y) for _ in range(2))
    assert losses == [trainer.step(X, Y)] * 2


def test_a_custom_layer_keeps_its_arrays_and_the_callers_float_mode():
    class Watchful(nn.TrainableFunction):
        def __init__(self):
            self.checks = []

        def output_shape(self, input_shape):
            return input_shape[0]

        def forward(self, training):
            self.output[...] = self.input[0] * self.input[1]
            self.seen = copy.deepcopy([*self.input, self.output])

        def backward(self):
            self.checks += (
                *map(np.array_equal, self.seen, [*self.input, self.output]),
                np.float32(1e-40) / 2 > 0,
            )
            for dx, other in zip(self.back_prop_input, self.input[::-1]):
                dx[...] = self.back_prop_output * other

    x, own = nn.Input((6, 6, 2)), Watchful()
    models = [
        nn.Model(x, small_model()(nn.Activation("tanh")(product([nn.Dense(2)(x), x]))))
        for product in (own, nn.Multiply())
    ]
    for model in models:
        nn.Trainer(model).step(X, Y)
    assert own.checks == [True] * 4
    assert_close(models[0].grads["dense.weight"], models[1].grads["dense.weight"])


def test_a_custom_layer_that_rebinds_its_output_is_told_so():
    class Careless(Scale):
        def forward(self, training):
            self.output = self.input * 2

    with pytest.raises(RuntimeError, match=r"self\.output\[\.\.\.\]"):
        nn.Sequential([Careless()], (3,)).predict(np.ones((1, 3)))
