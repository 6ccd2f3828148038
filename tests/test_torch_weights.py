"""load_torch_weights gives PyTorch's outputs, or says that it cannot; and its inverse."""

import numpy as np
import pytest

import nnacl_py as nn

from .support import Scale, assert_close, assert_same_arrays, import_peer

torch = import_peer("torch")

SHAPE = (4, 6, 2)
X = np.random.default_rng(0).standard_normal((5, *SHAPE))
NCHW = torch.tensor(X).permute(0, 3, 1, 2).contiguous()


class Pair:
    """Builds one network twice. A value is our tensor together with PyTorch's output for X."""

    def __init__(self):
        torch.manual_seed(0)
        self.modules, self.x = torch.nn.ModuleList(), (nn.Input(SHAPE), NCHW)

    def weighted(self, layer, module, x):
        layer.name = str(len(self.modules))
        self.modules.append(module.double().eval())
        for key, array in module.state_dict().items():
            if array.ndim == 1:
                array.uniform_(0.5 if key == "running_var" else -1.5, 1.5)
        return layer(x[0]), module(x[1])

    def conv(self, x, filters):
        module = torch.nn.Conv2d(x[1].shape[1], filters, 3, padding=1)
        return self.weighted(nn.Conv2D(filters, 3, padding=1), module, x)

    def dense(self, x, units=3):
        return self.weighted(nn.Dense(units), torch.nn.Linear(x[1].shape[-1], units), x)

    def flat(self, filters):
        return flatten(self.conv(self.x, filters))

    def featurewise(self, x):
        size = x[1].shape[1]
        x = self.weighted(nn.BatchNorm(), torch.nn.BatchNorm1d(size), x)
        x = self.weighted(nn.PReLU(), torch.nn.PReLU(size), x)
        x = self.weighted(nn.LayerNorm(), torch.nn.LayerNorm(size), x)
        return nn.Dropout(0.5)(nn.Activation("tanh")(x[0])), x[1].tanh()

    def group_norm(self, x, groups):
        return self.weighted(nn.GroupNorm(groups), torch.nn.GroupNorm(groups, x[1].shape[1]), x)

    def model(self, y):
        return nn.Model(self.x[0], y[0])


def assert_gives_back(model, twin, **settings):
    found, expected = model.torch_weights(**settings), twin.state_dict()
    assert sorted(found) == sorted(expected)
    for key, tensor in expected.items():
        assert found[key].flags.c_contiguous and np.array_equal(found[key], tensor.float()), key


def flatten(x):
    return nn.Flatten()(x[0]), x[1].flatten(1)


def image(x, *shape):
    return nn.Reshape(shape)(x[0]), x[1].reshape(len(X), shape[-1], *shape[:-1])


def rows(x, *shape):
    return nn.Reshape(shape)(x[0]), x[1].reshape(len(X), *shape)


def tokens(x):
    return nn.Reshape((-1, x[1].shape[1]))(x[0]), x[1].flatten(2).transpose(1, 2)


def untokens(x):
    return nn.Reshape((4, 6, -1))(x[0]), x[1].transpose(1, 2).unflatten(2, (4, 6))


def concatenate(*parts):
    ours, theirs = zip(*parts)
    return nn.Concatenate()(ours), torch.cat(theirs, 1)


def joined(kind, a, b):
    functions = {nn.Add: torch.add, nn.Subtract: torch.sub, nn.Multiply: torch.mul}
    return kind()([a[0], b[0]]), functions[kind](a[1], b[1])


def softmax(x):
    return nn.Softmax()(x[0]), x[1].softmax(1)


def mean(x, ours, theirs):
    return nn.Mean(ours)(x[0]), x[1].mean(theirs)


def resized(x):
    ours = nn.functional.resize(nn.UpSampling2D()(x[0]), (4, 3))
    return ours, torch.nn.Upsample((4, 3))(torch.nn.Upsample(scale_factor=2)(x[1]))


def custom(x):
    class Doubling(Scale):
        def build(self, input_shape, rng):
            return {}

        def forward(self, training):
            self.output[...] = 2 * self.input

    return Doubling()(x[0]), 2 * x[1]


def mixer(p):
    x = tokens(p.conv(p.x, 3))
    return p.dense(flatten(joined(nn.Add, x, p.dense(x))))


FOLLOWED = {
    "two flattens": lambda p: p.dense(concatenate(p.flat(3), p.flat(2))),
    "a flatten among others": lambda p: p.dense(
        concatenate(p.dense(p.flat(2)), p.flat(3), mean(p.x, (1, 2), (2, 3)))
    ),
    "nested joins": lambda p: p.dense(
        p.featurewise(concatenate(concatenate(p.flat(2), flatten(p.x)), p.flat(3)))
    ),
    "a sum of flattens": lambda p: p.dense(joined(nn.Add, p.flat(3), p.flat(3))),
    "dense minus flatten": lambda p: p.dense(
        joined(nn.Subtract, p.featurewise(p.dense(p.flat(2), 72)), p.flat(3))
    ),
    "a residual dense": lambda p: p.dense(joined(nn.Add, x := p.flat(3), p.dense(x, 72))),
    "a gate of one value": lambda p: p.dense(joined(nn.Multiply, p.dense(p.flat(2), 1), p.flat(3))),
    "a gate on a join": lambda p: p.dense(
        joined(nn.Multiply, x := concatenate(p.flat(2), p.flat(3)), p.dense(x, 120))
    ),
    "softmax": lambda p: p.dense(softmax(p.flat(3))),
    "one group": lambda p: p.dense(p.group_norm(p.flat(3), 1)),
    "a group for each flatten": lambda p: p.dense(
        p.group_norm(concatenate(p.flat(2), p.flat(2)), 2)
    ),
    "flatten in two steps": lambda p: p.dense(flatten(image(p.conv(p.x, 3), 24, 3))),
    "flatten and back": lambda p: p.dense(flatten(image(p.featurewise(p.flat(3)), 4, 6, 3))),
    "a mean over rows": lambda p: p.dense(flatten(mean(p.conv(p.x, 3), 1, 2))),
    "a mean over channels": lambda p: p.dense(flatten(mean(p.conv(p.x, 3), 3, 1))),
    "joined grey images": lambda p: p.dense(flatten(concatenate(p.conv(p.x, 1), p.conv(p.x, 1)))),
    "a decoder": lambda p: p.conv(image(p.featurewise(p.dense(p.flat(2), 30)), 2, 3, 5), 2),
    "a decoder with a skip": lambda p: p.conv(
        concatenate(image(p.dense(p.flat(2), 72), 4, 6, 3), p.x), 3
    ),
    "an autoencoder": lambda p: image(p.dense(p.dense(flatten(p.x)), 48), *SHAPE),
    "rows that are no image": lambda p: p.dense(flatten(rows(p.dense(p.flat(2), 24), 2, 3, 4))),
    "a transposed convolution": lambda p: p.weighted(
        nn.Conv2DTranspose(3, (2, 3)), torch.nn.ConvTranspose2d(2, 3, (2, 3)), p.x
    ),
    "a resized image": lambda p: p.dense(flatten(resized(p.conv(p.x, 3)))),
    "tokens": mixer,
    "tokens and back": lambda p: p.conv(untokens(p.dense(tokens(p.conv(p.x, 3)), 5)), 2),
    "a custom layer on an image": lambda p: p.dense(flatten(custom(p.conv(p.x, 3)))),
    "a custom layer on grey": lambda p: p.dense(custom(p.flat(1))),
}
LOST = {
    "add": lambda p: p.dense(joined(nn.Add, p.flat(4), concatenate(p.flat(2), p.flat(2)))),
    "multiply": lambda p: joined(nn.Multiply, p.flat(4), concatenate(p.flat(2), p.flat(2))),
    "1": lambda p: p.dense(p.group_norm(p.flat(3), 3)),
    "doubling": lambda p: p.dense(custom(p.flat(3))),
    "reshape": lambda p: p.conv(image(p.flat(3), 6, 6, 2), 2),
    "reshape of an image": lambda p: p.dense(rows(p.conv(p.x, 3), 4, 18)),
    "concatenate": lambda p: p.conv(
        image(concatenate(p.dense(p.flat(2), 4), p.dense(p.flat(2), 8)), 2, 2, 3), 2
    ),
}


@pytest.mark.parametrize("network", FOLLOWED.values(), ids=FOLLOWED)
def test_the_order_of_features_is_followed(network):
    pair = Pair()
    model = pair.model(y := network(pair))
    assert model.load_torch_weights(pair.modules.state_dict()) == []
    assert_close(model.predict(X), y[1].movedim(1, -1).detach())
    assert_gives_back(model, pair.modules)


@pytest.mark.parametrize("culprit", LOST)
def test_an_order_that_cannot_be_followed_is_an_error(culprit):
    pair = Pair()
    model = pair.model(LOST[culprit](pair))
    before = model.state_dict()
    for strict in (True, False):
        with pytest.raises(ValueError, match=f"cannot be followed through {culprit.split()[0]}:"):
            model.load_torch_weights(pair.modules.state_dict(), strict)
    assert_same_arrays(model.state_dict(), before)
    with pytest.raises(ValueError, match="cannot be followed"):
        model.torch_weights()


def test_what_follows_the_loaded_layers_may_have_any_order():
    pair = Pair()
    features = custom(pair.flat(3))
    state = pair.modules.state_dict()
    assert pair.model(features).load_torch_weights(state) == []
    tuned = pair.model(pair.dense(features))
    assert tuned.load_torch_weights(state, strict=False) == ["1.weight", "1.bias"]


def test_flat_input_rows_that_become_images_are_an_error():
    model = nn.Sequential([nn.Reshape(SHAPE), nn.Conv2D(3, 1, name="0")], (48,))
    before, network = model.state_dict(), torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1))
    for call in (lambda: model.load_torch_weights(network.state_dict()), model.torch_weights):
        with pytest.raises(ValueError, match=r"as HWC images.*input_shape of \(\d, \d, 2\)"):
            call()
    assert np.array_equal(model.params["0.weight"], before["0.weight"])


def classifier(prefix=""):
    torch.manual_seed(0)
    t = torch.nn
    network = t.Sequential(
        t.Conv2d(2, 3, 3), t.BatchNorm2d(3), t.PReLU(init=0.6), t.Flatten(), t.Linear(24, 2)
    )
    layers = [nn.Conv2D(3, 3), nn.BatchNorm(), nn.PReLU(), nn.Flatten(), nn.Dense(2)]
    for index, layer in enumerate(layers):
        layer.name = f"{prefix}{index}"
    return nn.Sequential(layers, SHAPE), network.eval()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_state_dict_of_any_float_type_with_a_single_slope(dtype):
    model, network = classifier()
    assert model.load_torch_weights(network.to(getattr(torch, dtype)).state_dict()) == []
    assert_close(model.predict(X), network.double()(NCHW).detach())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("", "module."),
        ("", "_orig_mod."),
        ("", "_orig_mod.module."),
        ("", "module._orig_mod."),
        ("module.", "module."),
        ("module.", "module.module."),
        ("body.", "module.body._orig_mod."),
    ],
)
def test_the_prefixes_of_wrappers_are_dropped(ours, theirs, tmp_path):
    model, network = classifier(ours)
    state = network.state_dict(prefix=theirs)
    import_peer("safetensors.torch").save_file(state, tmp_path / "weights")
    for weights in (state, tmp_path / "weights"):
        model = classifier(ours)[0]
        assert model.load_torch_weights(weights) == []
        assert_close(model.predict(X), network.double()(NCHW).detach())


@pytest.mark.parametrize(
    "name",
    ["resnet20", *(pytest.param(n, marks=pytest.mark.slow) for n in ("resnet18", "mobilenet_v2"))],
)
def test_a_network_tuned_here_loads_into_its_twin(name, tmp_path, rng):
    from benchmarks.torch_networks import network

    x, model = rng.standard_normal((8, 32, 32, 3)), getattr(nn.models, name)((32, 32, 3), 4)
    nn.Trainer(model, optimizer=nn.SGD(1e-3)).step(x, np.arange(8) % 4)
    model.save_torch_weights(tmp_path / "tuned")
    twin = network(name, (32, 32, 3), 4).eval()
    twin.load_state_dict(import_peer("safetensors.torch").load_file(tmp_path / "tuned"))
    assert_close(model.predict(x), twin(torch.tensor(x).float().permute(0, 3, 1, 2)).detach(), 1e-4)


def test_the_weights_for_pytorch_are_copies():
    model = classifier()[0]
    before = model.state_dict()
    for array in model.torch_weights().values():
        array[...] = 7
    assert_same_arrays(model.state_dict(), before)


def randomized(**modules):
    torch.manual_seed(0)
    twin = torch.nn.ModuleDict(modules).double().eval()
    for parameter in twin.parameters():
        parameter.data.uniform_(-0.7, 0.7)
    return twin


@pytest.mark.parametrize(("context_width", "bias"), [(8, True), (8, False), (5, True)])
def test_embeddings_norms_and_attention(context_width, bias, tmp_path, rng):
    t, widths = torch.nn, {"kdim": context_width, "vdim": context_width}
    twin = randomized(
        tokens=t.Embedding(11, 8),
        norm=t.RMSNorm(8, 1e-6),
        attention=t.MultiheadAttention(8, 2, bias=bias, batch_first=True, **widths),
    )
    ids, context = nn.Input((None,), "int32"), nn.Input((None, context_width))
    x = nn.RMSNorm(name="norm")(nn.Embedding(11, 8, name="tokens")(ids))
    y = nn.MultiHeadAttention(2, use_bias=bias, name="attention")(x, context=context)
    nn.Model([ids, context], y).save(tmp_path / "model")
    model = nn.load_model(tmp_path / "model")
    assert model.load_torch_weights(twin.state_dict()) == []
    ids, context = rng.integers(11, size=(3, 4)), rng.standard_normal((3, 6, context_width))
    keys = torch.tensor(context)
    expected, _ = twin.attention(twin.norm(twin.tokens(torch.tensor(ids))), keys, keys)
    assert_close(model.predict([ids, context]), expected.detach())
    assert_gives_back(model, twin, pack_attention=True)
    unpacked, before = model.torch_weights(), model.state_dict()
    assert np.array_equal(unpacked["attention.key.weight"], before["attention.key.weight"].T)
    model.load_torch_weights(unpacked)
    assert_same_arrays(model.state_dict(), before)


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
def test_recurrent_layers_after_a_convolution(cell, bidirectional, sequences, rng):
    t, width = torch.nn, 4 * (1 + bidirectional)
    twin = randomized(
        conv=t.Conv1d(2, 6, 3, groups=2),
        rnn=getattr(t, cell)(6, 4, batch_first=True, bidirectional=bidirectional),
        fc=t.Linear(width * (5 if sequences else 1), 3),
    )
    rnn = getattr(nn, cell)(4, return_sequences=sequences, bidirectional=bidirectional, name="rnn")
    layers = [nn.Conv1D(6, 3, groups=2, name="conv"), rnn, nn.Flatten(), nn.Dense(3, name="fc")]
    model, x = nn.Sequential(layers, (7, 2)), rng.standard_normal((3, 7, 2))
    assert model.load_torch_weights(twin.state_dict(prefix="module.")) == []
    steps, last = twin.rnn(twin.conv(torch.tensor(x).mT).mT)
    features = steps if sequences else (last[0] if cell == "LSTM" else last).transpose(0, 1)
    assert_close(model.predict(x), twin.fc(features.flatten(1)).detach())
    assert_gives_back(model, twin)


def test_a_stack_of_recurrent_layers_is_not_taken_for_one():
    model = nn.Sequential([nn.GRU(4, name="rnn")], (None, 4))
    with pytest.raises(ValueError, match=r"unknown: rnn\.weight_ih_l1"):
        model.load_torch_weights(randomized(rnn=torch.nn.GRU(4, 4, 2)).state_dict())


@pytest.mark.parametrize("pools", [False, True])
def test_a_flattened_signal_has_its_channels_first(pools, rng):
    t = torch.nn
    twin = randomized(
        tokens=t.Embedding(9, 2),
        conv=t.Conv1d(2, 3, 3),
        norm=t.BatchNorm1d(3),
        fc=t.Linear(9 if pools else 18, 2),
    )
    layers = [nn.Embedding(9, 2, name="tokens"), nn.Conv1D(3, 3, name="conv")]
    layers += [nn.BatchNorm(name="norm"), *[nn.MaxPool1D(2)] * pools, nn.Flatten()]
    model = nn.Sequential([*layers, nn.Dense(2, name="fc")], (8,), dtype="int32")
    assert model.load_torch_weights(twin.state_dict()) == []
    ids = rng.integers(9, size=(4, 8))
    features = t.MaxPool1d(1 + pools)(twin.norm(twin.conv(twin.tokens(torch.tensor(ids)).mT)))
    assert_close(model.predict(ids), twin.fc(features.flatten(1)).detach())
    assert_gives_back(model, twin)


def test_embeddings_that_are_flattened_or_of_one_id_keep_their_order(rng):
    t = torch.nn
    twin = randomized(words=t.Embedding(9, 3), user=t.Embedding(5, 4), fc=t.Linear(10, 2))
    words, user = nn.Input((2,), "int32"), nn.Input((), "int32")
    parts = [nn.Flatten()(nn.Embedding(9, 3, name="words")(words))]
    parts.append(nn.Embedding(5, 4, name="user")(user))
    model = nn.Model([words, user], nn.Dense(2, name="fc")(nn.Concatenate()(parts)))
    assert model.load_torch_weights(twin.state_dict()) == []
    words, user = torch.randint(9, (4, 2)), torch.randint(5, (4,))
    expected = twin.fc(torch.cat([twin.words(words).flatten(1), twin.user(user)], 1))
    assert_close(model.predict([words, user]), expected.detach())
    assert_gives_back(model, twin)
