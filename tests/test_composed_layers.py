"""Layers that users compose of others, and NumPy layers in graphs."""

import copy
import pickle

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import Scale, assert_close, assert_same_arrays, import_peer, run_bare


class Block(nn.Layer):
    def __init__(self, width, name=None):
        super().__init__(name=name)
        self.up, self.down = nn.Dense(4 * width, activation="gelu"), nn.Dense(width)

    def build(self, input_shape, rng):
        return {"gain": np.ones(input_shape[-1])}

    def call(self, x):
        return x + self.down(self.up(x)) * self.weight("gain")


class Tagger(nn.Layer):
    """Holds layers in every way, and has a tied head."""

    def __init__(self):
        super().__init__()
        self.blocks = [Block(4), Block(4)]
        self.extras = {"norm": nn.LayerNorm()}
        self.tail = nn.Sequential([nn.Dense(4, name="mix")], (None, 4), seed=7)

    def build(self, input_shape, rng):
        return {"table": rng.standard_normal((6, 4))}

    def call(self, ids):
        x = F.take(self.weight("table"), ids, 0)
        for block in self.blocks:
            x = block(x)
        return self.tail(self.extras["norm"](x)) @ self.weight("table").T


def tagger(seed=0):
    return nn.Sequential([Tagger()], (None,), dtype="int32", seed=seed)


def changed_by_a_step(model, rng):
    before, ids = model.state_dict(), rng.integers(6, size=(3, 5))
    nn.Trainer(model).step(ids, ids)
    return {key for key, array in model.state_dict().items() if (array != before[key]).any()}


def test_inner_layers_are_named_by_their_attributes():
    model = tagger()
    inner = [
        "blocks.0.up",
        "blocks.0.down",
        "blocks.1.up",
        "blocks.1.down",
        "extras.norm",
        "tail.mix",
    ]
    keys = [f"{name}.{key}" for name in inner for key in ("weight", "bias")]
    keys += ["table", "blocks.0.gain", "blocks.1.gain"]
    (layer,) = model.layers
    assert set(layer.params) == set(layer.grads) == set(keys)
    assert set(model.params) == set(model.state_dict()) == {f"tagger.{key}" for key in keys}
    assert model.get_layer("tagger.blocks.1.up") is layer.blocks[1].up
    assert model.params["tagger.blocks.1.gain"] is layer.blocks[1].params["gain"]
    assert f"{sum(array.size for array in model.params.values()):,}" in model.summary(show=False)


def test_the_seed_decides_the_weights():
    first, same, other = (tagger(seed).state_dict() for seed in (0, 0, 1))
    assert_same_arrays(first, same)
    assert (first["tagger.table"] != other["tagger.table"]).all()
    assert (first["tagger.blocks.0.up.weight"] != first["tagger.blocks.1.up.weight"]).all()


def test_freezing_reaches_inner_layers_and_may_be_undone_for_one(rng):
    model = tagger()
    everything, block = set(model.params), model.get_layer("tagger.blocks.0")
    assert changed_by_a_step(model, rng) == everything
    block.trainable = False
    assert changed_by_a_step(model, rng) == {key for key in everything if "blocks.0" not in key}
    model.trainable, block.up.trainable = False, True
    trained = {"tagger.blocks.0.up.weight", "tagger.blocks.0.up.bias"}
    assert changed_by_a_step(model, rng) == set(model.grads) == trained


def test_it_trains_as_its_twin_in_pytorch_does(rng):
    torch = import_peer("torch")

    class TorchBlock(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = torch.nn.Linear(4, 16), torch.nn.Linear(16, 4)
            self.gain = torch.nn.Parameter(torch.rand(4))

        def forward(self, x):
            return x + self.down(torch.nn.functional.gelu(self.up(x))) * self.gain

    torch.manual_seed(0)
    twin = torch.nn.ModuleDict({"block": TorchBlock(), "head": torch.nn.Linear(8, 3)}).double()
    block, x = Block(4), nn.Input((None, 4))
    hidden = block(block(x))
    model = nn.Model(x, nn.Dense(3, name="head")(F.concat([F.mean(hidden, 1), hidden[:, 0]], 1)))
    model.load_torch_weights({key: array.numpy() for key, array in twin.state_dict().items()})
    trainer = nn.Trainer(model, optimizer=nn.Adam(0.01))
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for length in (5, 1, 9, 2, 9):
        values, labels = rng.standard_normal((6, length, 4)), rng.integers(3, size=6)
        hidden = twin.block(twin.block(torch.tensor(values)))
        logits = twin.head(torch.cat([hidden.mean(1), hidden[:, 0]], 1))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert_close(trainer.step(values, labels), loss.item())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_layer_has_weights_of_its_own(duplicate, rng):
    model, ids = tagger(), rng.integers(6, size=(3, 5))
    twin = nn.Sequential([duplicate(model.layers[0])], (None,), dtype="int32", seed=5)
    np.testing.assert_array_equal(twin.forward(ids), expected := model.forward(ids))
    assert changed_by_a_step(twin, rng) == set(model.params)
    np.testing.assert_array_equal(model.forward(ids), expected)


def test_copies_of_an_unbuilt_layer_start_differently():
    block = Block(4)
    weights = nn.Sequential([copy.deepcopy(block) for _ in range(2)], (4,)).params
    assert (weights["block.up.weight"] != weights["block_1.up.weight"]).all()


def test_call_may_take_settings_and_give_several_results(rng):
    class Split(nn.Layer):
        def call(self, x, mask=None, *, at=1):
            x = x if mask is None else x * mask
            return {"head": x[:, :at], "tail": x[:, at:]}

    x, mask, split = nn.Input((5,)), nn.Input((5,), "bool"), Split()
    model = nn.Model([x, mask], [split(x)["head"], split(x, mask=mask, at=3)["tail"]])
    values = rng.standard_normal((2, 5), np.float32)
    head, tail = model.forward([values, values > 0])
    np.testing.assert_array_equal(head, values[:, :1])
    np.testing.assert_array_equal(tail, np.maximum(values[:, 3:], 0))


def test_bare_it_gives_what_it_gives_in_a_model(rng):
    block, (x, dy) = Block(4), rng.standard_normal((2, 3, 5, 4))
    y, dx = run_bare(block, x, dy)
    grads = {f"block.{key}": array.copy() for key, array in block.grads.items()}
    model = nn.Sequential([block], (None, 4))
    assert_close(model.forward(x, training=True), y)
    assert_close(model.backward(dy, input_grad=True), dx)
    for key, array in model.grads.items():
        assert_close(array, grads[key], name=key)


def test_bare_it_learns_from_integers_with_an_optimizer():
    layer, ids = Tagger(), np.arange(6, dtype=np.int32).reshape(2, 3)
    y, dy = np.empty((2, 2, 3, 6), np.float32)
    layer.configure(ids, y)
    layer.configureBackward(ids, None, dy)
    optimizer, loss = nn.Adam(0.03), nn.SoftmaxCrossEntropy()
    for _ in range(60):
        layer.forward(True)
        dy[...] = loss(y, 5 - ids)[1]
        layer.backward()
        optimizer.step(layer)
    assert (y.argmax(-1) == 5 - ids).all()


def test_a_mistake_in_call_names_the_layers_and_both_shapes():
    with pytest.raises(ValueError, match=r"Block\(.*\): multiply: .*\(None, 4\) and \(5,\)"):
        Block(4)(nn.Input((5,)))
    x, block = nn.Input((4,)), Block(4)
    with pytest.raises(ValueError, match=r"Block\(.*'gane'; it has gain"):
        block(x) * block.weight("gane")
    dense = nn.Dense(2)
    with pytest.raises(ValueError, match=r"Dense\(2\).*\(4, 2\).*\(None, 3\)"):
        nn.Model(x, dense(x) + dense(x[:, 1:]))


def test_a_shared_batch_norm_learns_from_each_call(rng):
    a, b, norm = nn.Input((3,)), nn.Input((3,)), nn.BatchNorm(momentum=0.5)
    xs = list(rng.standard_normal((2, 8, 3)))
    nn.Model([a, b], norm(a) - norm(b)).forward(xs, training=True)
    assert_close(norm.state["running_mean"], xs[0].mean(0) / 4 + xs[1].mean(0) / 2)


class Pick(nn.TrainableFunction):
    """One place of each row, squared. It keeps values between its passes."""

    def output_shape(self, shapes):
        return (shapes[0][0], shapes[0][2])

    def forward(self, training):
        x, places = self.input
        self.picked = x[np.arange(len(x)), places]
        self.output[...] = self.picked**2

    def backward(self):
        dx, places = self.back_prop_input[0], self.input[1]
        dx[...] = 0
        dx[np.arange(len(dx)), places] = 2 * self.picked * self.back_prop_output


def test_numpy_layers_may_be_shared_and_take_free_axes_and_integers(rng):
    x, places, scale, pick = nn.Input((None, 3)), nn.Input((), "int32"), Scale(), Pick()
    model = nn.Model([x, places], pick([scale(scale(x)), places]) + pick([x, 0 * places]))
    weight = scale.params["weight"]
    for length in (4, 1, 7):
        values, chosen = rng.standard_normal((5, length, 3)), rng.integers(length, size=5)
        picked, expected = values[np.arange(5), chosen], np.zeros_like(values)
        y = model.forward([values, chosen], training=True)
        assert_close(y, weight**4 * picked**2 + values[:, 0] ** 2)
        dx, none = model.backward(np.ones((5, 3)), input_grad=True)
        expected[np.arange(5), chosen] = 2 * weight**4 * picked
        expected[:, 0] += 2 * values[:, 0]
        assert none is None
        assert_close(dx, expected)
        assert_close(scale.grads["weight"], 4 * weight**3 * (picked**2).sum(0))


class Cut(nn.TrainableFunction):
    def __init__(self, length):
        self.length = length

    def output_shape(self, shape):
        return (shape[0], self.length(shape[1]))

    def forward(self, training):
        self.output[...] = self.input[:, : self.output.shape[1]]


@pytest.mark.parametrize(
    "length", [lambda n: n - 1, lambda n: (n + 1) // 2, lambda n: min(n, 300), lambda n: 2]
)
def test_a_numpy_layer_may_resize_a_free_axis(length, rng):
    model = nn.Sequential([Cut(length)], (None,))
    for size in (9, 4, 600):
        x = rng.standard_normal((2, size), np.float32)
        np.testing.assert_array_equal(model.forward(x), x[:, : length(size)])


def test_an_axis_that_only_seemed_fixed_is_an_error():
    model = nn.Sequential([Cut(lambda n: min(n, 6))], (None,))
    assert model.forward(np.ones((2, 9))).shape == (2, 6)
    with pytest.raises(ValueError, match="gives axis 1 the size 4 for this batch, but gave 6"):
        model.forward(np.ones((2, 4)))


def test_a_numpy_layer_may_compare_rows(rng):
    class Double(Cut):
        def forward(self, training):
            self.output[...] = 2 * self.input

    x, values = nn.Input((3,)), rng.standard_normal((5, 3))
    assert_close(nn.Model(x, Double(int)(x @ x.T)).forward(values), 2 * values @ values.T)


def test_a_layer_that_is_made_at_each_call_is_an_error():
    class Forgetful(nn.Layer):
        def call(self, x):
            return nn.Dense(3)(nn.Flatten()(x))

    with pytest.raises(ValueError, match=r"call\(\) makes Dense\(3\), so each"):
        nn.Sequential([Forgetful()], (3,))


def test_a_summary_names_the_free_size_that_does_not_fit():
    x = nn.Input((None,))
    model = nn.Model(x, x + nn.functional.asarray(np.ones(9))[: nn.functional.size(x, 1)])
    with pytest.raises(ValueError, match="free_size=64"):
        model.summary()
    assert "free axes of 9" in model.summary(free_size=9, show=False)


class Ends(nn.Layer):
    def __init__(self):
        super().__init__()
        self.input, self.output = {"dense": nn.Dense(4)}, nn.Dense(2)

    def call(self, x):
        return self.output(self.input["dense"](x))


def test_inner_layers_may_be_called_input_and_output(tmp_path, rng):
    layer, x = Ends(), rng.random((3, 5))
    model = nn.Sequential([layer], (5,))
    assert list(model.params)[::2] == ["ends.input.dense.weight", "ends.output.weight"]
    y, dx = run_bare(layer, x)
    assert_close(y, model.forward(x, training=True))
    assert_close(dx, model.backward(np.ones((3, 2)), input_grad=True))
    twin = pickle.loads(pickle.dumps(layer))
    assert_close(run_bare(twin, x)[0], y)
    model.save(tmp_path / "model")
    loaded = nn.load_model(tmp_path / "model")
    assert loaded.get_layer("ends").output is loaded.get_layer("ends.output")
