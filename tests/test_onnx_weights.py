"""An imported model trains the weights that the exported network had: no more, and no fewer."""

import copy

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py import functional as F

from .layer_cases import randomized
from .onnx_files import loaded_as_written, written
from .support import assert_close, import_peer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def torch():
    torch = import_peer("torch")
    torch.manual_seed(0)
    return torch


def trained_values(model):
    return sum(array.size for array in model.grads.values())


ROWS, IMAGES, SIGNALS = "float[N,4] x", "float[N,4,6,5] x", "float[N,4,7] x"
KERNEL, VECTORS = {"w": (4, 4, 3, 2)}, {"g": (4,), "b": (4,), "c": (4,)}
SHARED = {
    "a matrix": (ROWS, "a = MatMul(x, w) y = MatMul(a, w)", {"w": (4, 4)}),
    "a matrix and its transpose": (ROWS, "a = Gemm(x, w) y = Gemm<transB=1>(a, w)", {"w": (4, 3)}),
    "a matrix with two biases": (
        ROWS,
        "a = Gemm(x, w, b) m = MatMul(a, w) y = Add(m, c)",
        {"w": (4, 4), "b": (4,), "c": (4,)},
    ),
    "a bias": (ROWS, "a = Gemm(x, w, b) y = Gemm(a, v, b)", {"w": (4, 4), "v": (4, 4), "b": (4,)}),
    "one bias for all units": (ROWS, "y = Gemm(x, w, b)", {"w": (4, 4), "b": (1,)}),
    "a computed matrix": (ROWS, "w = Mul(g, v) y = MatMul(x, w)", {"g": (4,), "v": (4, 4)}),
    "slopes": (ROWS, "a = PRelu(x, g) n = Neg(a) y = PRelu(n, g)", {"g": (4,)}),
    "one slope": (IMAGES, "y = PRelu(x, g)", {"g": (1,)}),
    "a layer scale": (IMAGES, "a = Conv(x, w) y = Mul(a, g)", KERNEL | {"g": (4, 1, 1)}),
    "a kernel": (IMAGES, "a = Conv(x, w) y = Conv(a, w)", KERNEL),
    "a kernel with two biases": (
        IMAGES,
        "a = Conv(x, w, b) d = Conv(a, w, c) y = Conv<pads=[0,0,0,0]>(d, v)",
        KERNEL | {"b": (4,), "c": (4,), "v": (2, 4, 1, 1)},
    ),
    "a kernel at two dilations": (
        IMAGES,
        "a = Conv<group=2, dilations=[2,1], pads=[2,0,2,1]>(x, w)"
        "y = Conv<group=2, strides=[2,3], pads=[1,0,0,2]>(a, w)",
        {"w": (4, 2, 3, 2)},
    ),
    "a tied autoencoder": (
        IMAGES,
        "a = Conv<strides=[2,2]>(x, w)"
        "d = ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]>(a, w, b)"
        'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(d, w)',
        KERNEL | {"b": (4,)},
    ),
    "a signal's kernel": (SIGNALS, "a = Conv(x, w) y = Conv<strides=[2]>(a, w)", {"w": (4, 4, 2)}),
    "a norm's scale": (
        ROWS,
        "a = LayerNormalization(x, g, b) y = LayerNormalization(a, g, c)",
        VECTORS,
    ),
    "a norm at two epsilons": (
        IMAGES,
        "a = InstanceNormalization(x, g, b) t = Tanh(a)"
        "d = InstanceNormalization<epsilon=0.5>(t, g, b)"
        "y = InstanceNormalization(d, c, b)",
        VECTORS,
    ),
    "a scale that broadcasts": (IMAGES, "y = LayerNormalization(x, g)", {"g": (6, 1)}),
}


@pytest.mark.parametrize("case", SHARED)
def test_each_initializer_is_one_weight_with_its_whole_gradient(case, rng, path):
    """Without knowing our layouts: the gradient's length is that of finite differences."""
    port, body, shapes = SHARED[case]
    text = f"({port}) => (float[] y) {{ {body} }}"
    x = rng.standard_normal((2, *map(int, port[8:-3].split(","))), np.float32)
    weights = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    model = loaded_as_written(written(path, text, weights), x)
    assert trained_values(model) == sum(array.size for array in weights.values())

    dy = rng.standard_normal(model.forward(x, training=True).shape, np.float32)
    model.backward(dy)
    gradients = {name: array.copy() for name, array in model.grads.items()}
    length = np.sqrt(sum((array**2).sum() for array in gradients.values()))
    start, ends = model.state_dict(), []
    for step in (1e-3, -1e-3):
        model.load_state_dict({k: start[k] + step * gradients[k] / length for k in start})
        ends.append((model.predict(x) * dy).sum(dtype=np.float64))
    assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(length, rel=0.02)


def test_a_tied_table_keeps_its_name(path):
    text = """(int64[N,L] ids) => (float[] y) {
        e = Gather(table, ids)  a = MatMul(e, w)
        turned = Transpose(table)  y = MatMul(a, turned) }"""
    model = loaded_as_written(
        written(path, text, {"table": (9, 4), "w": (4, 4)}), np.array([[1, 8]])
    )
    assert set(model.params) == {"table.weight", "dense.weight"}


def test_batch_norms_that_share_only_some_weights_are_refused(path):
    body = "a = BatchNormalization(x, g, b, c, v) y = BatchNormalization(a, g, c, b, v)"
    written(path, f"({ROWS}) => (float[] y) {{ {body} }}", VECTORS | {"v": np.ones(4, "f4")})
    with pytest.raises(ValueError, match=r"BatchNormalization \(sharing only some weights"):
        nn.onnx.load(path)


def test_keras_s_merged_zeros_are_parted_unless_the_kernel_is_shared(path):
    body = "a = Gemm(x, w, b) c = MatMul(a, v) d = Add(c, b) e = MatMul(d, v) y = Add(e, b)"
    weights = {"w": (4, 4), "v": (4, 4), "b": np.zeros(4, "f4")}
    proto = onnx.load(written(path, f"({ROWS}) => (float[] y) {{ {body} }}", weights))
    proto.producer_name = "tf2onnx"
    onnx.save(proto, path)
    assert trained_values(loaded_as_written(path, np.ones((2, 4), "f4"))) == 2 * 20


def test_our_own_ties_and_constants_come_back(rng, path):
    x, norm, rnn, conv = nn.Input((5, 4)), nn.BatchNorm(), nn.GRU(4), nn.Conv1D(4, 1)
    y = rnn(norm(conv(x))) @ np.eye(4) + np.arange(4)
    early = F.sum(x, 1) * norm.weight("weight") @ conv.weight("weight")[0]
    model = randomized(nn.Model(x, early + y @ rnn.weight("weight_hh")[:, :4]), rng)
    nn.onnx.export(model, path)
    again, batch = nn.onnx.load(path), rng.standard_normal((3, 5, 4))
    assert_close(again.predict(batch), model.predict(batch))
    assert set(again.grads) == set(model.grads)


def test_our_own_softmax_across_rows_comes_back(rng, path):
    x = nn.Input((2, 3))
    nn.onnx.export(model := nn.Model(x, F.softmax(x, 0)), path)
    batch = rng.standard_normal((4, 2, 3))
    assert_close(nn.onnx.load(path).predict(batch), model.predict(batch))


def module(torch, forward, **parts):
    network = type("Network", (torch.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(network, name, part)
    return network.eval()


def levels(torch):
    def forward(m, x):
        fine, coarse = m.conv(x), torch.nn.functional.avg_pool2d(m.conv(x.flip(2)), 2)
        y = (m.norm(fine).relu() * m.scale).mean((2, 3)) + m.norm(coarse).relu().mean((2, 3))
        return m.head(y + m.act(m.other(m.plain(fine.tanh()))).mean((2, 3)))

    T = torch.nn
    norms = {"norm": T.GroupNorm(2, 4), "other": T.GroupNorm(2, 4), "plain": T.InstanceNorm2d(4)}
    parts = {"conv": T.Conv2d(3, 4, 3), "scale": T.Parameter(torch.ones(4, 1, 1)), "act": T.PReLU()}
    return module(torch, forward, **norms, **parts, head=T.Linear(4, 2)), torch.randn(2, 3, 8, 8)


def fresh_encoder(torch):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 3).eval(), torch.randn(2, 5, 16)


def language_model(torch):
    def forward(m, ids):
        y = m.twin(m.rnn(m.rnn(m.embed(ids))[0])[0])[0]
        return m.head(m.plain(m.norm(m.mix(m.mix(y).tanh())).tanh()))

    T = torch.nn
    parts = {"embed": T.Embedding(7, 4), "rnn": T.GRU(4, 4, batch_first=True)}
    parts |= {"twin": copy.deepcopy(parts["rnn"]), "mix": T.Linear(4, 4)}
    parts |= {"norm": T.LayerNorm(4, bias=False), "plain": T.LayerNorm(4, elementwise_affine=False)}
    network = module(torch, forward, **parts, head=T.Linear(4, 7, bias=False))
    network.head.weight = network.embed.weight
    return network, torch.randint(7, (2, 3))


def fused(torch):
    """The default exporter joins the pad to the convolution, and the sum to the product."""

    def forward(m, x):
        y = m.conv(torch.nn.functional.pad(x, (0, 1, 1, 0))).mean((2, 3))
        return (y @ m.matrix + m.offset) * 0.5

    T = torch.nn
    weights = {"matrix": T.Parameter(torch.randn(4, 2)), "offset": T.Parameter(torch.randn(2))}
    return module(torch, forward, conv=T.Conv2d(3, 4, 3), **weights), torch.randn(2, 3, 5, 5)


EXPORTERS = {
    "traced": {"dynamo": False},
    "traced without folding": {"dynamo": False, "do_constant_folding": False},
    "default": {},
    "default without optimizing": {"optimize": False},
}


def exported(torch, network, x, path, exporter="default"):
    torch.onnx.export(network, (x,), path, verbose=False, **EXPORTERS[exporter])
    return path


@pytest.mark.parametrize("make", [levels, fresh_encoder, language_model, fused])
@pytest.mark.parametrize(
    "exporter", [pytest.param(e, marks=[pytest.mark.slow] * ("default" in e)) for e in EXPORTERS]
)
def test_a_step_is_pytorch_s_step(make, exporter, torch, path):
    network, x = make(torch)
    model = nn.onnx.load(exported(torch, network, x, path, exporter), layout="NHWC")
    assert trained_values(model) == sum(map(torch.numel, network.parameters()))

    dy = torch.randn_like(network(x))
    (network(x) * dy).sum().backward()
    torch.optim.SGD(network.parameters(), 0.02).step()
    model.forward(x.numpy(), training=True)
    model.backward(dy.numpy())
    for name, gradient in model.grads.items():
        model.params[name][...] -= 0.02 * gradient
    assert_close(model.predict(x.numpy()), network(x).detach(), 1e-3)


@pytest.mark.slow
def test_the_default_exporter_tells_parameters_from_buffers(torch, path):
    def forward(m, x):
        blurred = torch.nn.functional.conv2d(x - m.offset, m.blur)
        return blurred * m.gain.view(1, 3, 1, 1) * m.temperature

    parameters = {"gain": torch.rand(3), "temperature": torch.tensor(2.0)}
    network = module(torch, forward, **{k: torch.nn.Parameter(v) for k, v in parameters.items()})
    network.register_buffer("offset", torch.rand(3, 1, 1))
    network.register_buffer("blur", torch.rand(3, 3, 2, 2))
    exported(torch, network, x := torch.randn(2, 3, 4, 4), path)
    assert trained_values(loaded_as_written(path, x.numpy())) == 4


@pytest.mark.slow
def test_parameters_that_are_merged_past_repair_are_refused(torch, path):
    norms = {"a": torch.nn.LayerNorm(4), "b": torch.nn.LayerNorm(4)}
    network = module(torch, lambda m, x: m.a(x).relu() + m.b(x).tanh(), **norms)
    with pytest.raises(ValueError, match=r"b\.bias.*optimize=False"):
        nn.onnx.load(exported(torch, network, torch.randn(2, 4), path))
    exported(torch, network, torch.randn(2, 4), path, "default without optimizing")
    assert trained_values(nn.onnx.load(path)) == 16


@pytest.mark.slow
def test_a_repeated_call_beside_an_unused_parameter_is_no_merger(torch, path):
    parts = {"norm": torch.nn.LayerNorm(4), "spare": torch.nn.Sequential(torch.nn.Linear(4, 4))}
    network = module(torch, lambda m, x: m.norm(x).relu() + m.norm(x).tanh(), **parts)
    assert trained_values(nn.onnx.load(exported(torch, network, torch.randn(2, 4), path))) == 8


FLATTENINGS = {
    "the input": lambda m, x: m.fc(x.view(-1, 60)),
    "a convolution": lambda m, x: m.fc(m.norm(m.conv(x).flatten(1))),
    "channels last": lambda m, x: m.fc(m.conv(x).permute(0, 2, 3, 1).flatten(1)),
    "twice": lambda m, x: m.fc(m.conv(x).flatten(1)) + m.fc(x.flatten(1)),
}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("flattening", FLATTENINGS)
def test_torch_weights_are_those_that_came_in(flattening, layout, torch, path):
    T = torch.nn
    parts = {"conv": T.Conv2d(3, 3, 1), "norm": T.LayerNorm(60), "fc": T.Linear(60, 2)}
    network = module(torch, FLATTENINGS[flattening], **parts)
    T.init.normal_(network.norm.weight)
    exported(torch, network, x := torch.randn(2, 3, 4, 5), path, "traced")
    nn.onnx.load(path, layout=layout).save(path.with_suffix(".safetensors"))
    model = nn.load_model(path.with_suffix(".safetensors"))
    found = model.torch_weights()
    assert "fc.weight" in found
    for name, array in found.items():
        assert_array_equal(array, network.state_dict()[name], name)
    model.load_torch_weights(found)
    ours = x.numpy() if layout == "NHWC" else x.movedim(1, -1).numpy()
    assert_close(model.predict(ours), network(x).detach())
