"""What carries over from a module to its model, and what is refused."""

import copy
import pickle
import re

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._compiler.passes import before_gradients
from nnacl_py._graph.graph import Graph
from nnacl_py._model.model import runner_of

from .device import Device
from .support import ROOT, assert_close, assert_same_arrays, import_peer, python

torch = import_peer("torch")
T, TF, Dim = torch.nn, torch.nn.functional, torch.export.Dim

from .torch_twins import (  # noqa: E402
    arrays_of,
    assert_learns_alike,
    assert_same_outputs,
    assert_same_state,
    functions_in,
    reloaded,
)
from .torch_zoo import ZOO, loss  # noqa: E402

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(T.Module):
    """``forward(self, *inputs)`` with these parts. A plain tensor becomes a buffer."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            is_buffer = type(part) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)

    def forward(self, *inputs):
        return self.run(self, *inputs)


def after_linear(function, **parts):
    return Net(lambda m, x: function(m, m.first(x)), first=T.Linear(6, 6), **parts)


def parameter(*shape):
    return T.Parameter(torch.randn(shape))


def checked(module, *shapes, dynamic_shapes=None):
    batches = [[torch.randn(rows, *shape) for shape in shapes or [(4, 6)]] for rows in (3, 5)]
    model = nn.from_torch(module, batches[0], dynamic_shapes)
    assert_learns_alike(model, module, batches, loss)
    return model


def small_cnn():
    return T.Sequential(
        *(T.Conv2d(3, 4, 3), T.BatchNorm2d(4), T.ReLU(True), T.MaxPool2d(2), T.Flatten()),
        *(T.BatchNorm1d(24), T.Linear(24, 5)),
    )


# Writes in place, and views


def write_to_a_slice(m, y):
    before, row = y * 2, y[:, 1]
    y[:, :2, ::2] = m.first(before)[:, 2:, :3]
    y.transpose(1, 2)[:, 0].mul_(3).add_(1)
    return before, row + 0, y


def write_through_a_reshape(m, y):
    view, copied = y.reshape(-1, 24), y.transpose(1, 2).reshape(-1, 24)
    same, other = y.contiguous(), y.transpose(1, 2).contiguous()
    view.mul_(2)
    copied += 1
    return y, copied, same * 1, other, y.float().sigmoid_() * 1


def write_to_parts(m, y):
    a, b = y[..., :3], y[..., 3:]
    a += b.clone()
    y.select(1, 3).zero_()
    y.narrow(1, 0, 2).movedim(1, 2).sub_(1)
    return y, a * 2


def fill_zeros(m, y):
    table, rows = torch.zeros(4, 6), y.new_zeros(y.shape)
    half = table[:2]
    half += 3
    table[1] = y.mean((0, 1))
    for i in range(3):
        rows[:, i] = y[:, i + 1] + half[i % 2]
    return rows + table


def write_after_a_dropout_that_is_off(m, y):
    TF.dropout(y, 0.5, training=False).mul_(2)
    return y.clone().unsqueeze_(1).transpose_(2, 3) + y.mT[:, None]


def recurrent_cells(m, y):
    state = last = None
    for step in y.unbind(1):
        state = m.lstm(step, state)
        last = m.gru(state[0], last)
    return m.both(last, y[:, 0])


# Gradients


def straight_through(m, y):
    return y + (y.round() - y).detach()


def without_gradient(m, y):
    with torch.no_grad():
        scale = m.other(y).abs()
        scale += 1
        same = y.contiguous()
    return same * scale


# Types


def promotion(m, y):
    signs, whole = y > 0, (y * 3).long()
    return (
        y * signs + whole / 2 + (whole // 2) * 0.5 + whole % 3 + signs.sum(1, keepdim=True),
        y * torch.tensor(2.0, dtype=torch.float64) + torch.arange(6).double().sqrt().float(),
        signs | ~signs.flip(1),
        whole.clamp(-1, 1).masked_fill(signs, 2.7),
    )


# Modes


def differing_modes(m, y):
    y = m.other(y * 2 if m.training else y.tanh())
    return m.first(y + 1) if m.training else y - 1


CASES = {
    "slice": lambda: after_linear(write_to_a_slice),
    "reshape": lambda: after_linear(write_through_a_reshape),
    "parts": lambda: after_linear(write_to_parts),
    "zeros": lambda: after_linear(fill_zeros),
    "dropout off": lambda: after_linear(write_after_a_dropout_that_is_off),
    "input": lambda: Net(lambda m, x: m.first(x.relu_()) + x, first=T.Linear(6, 6)),
    "detach": lambda: after_linear(straight_through),
    "no_grad": lambda: after_linear(without_gradient, other=T.Linear(6, 6)),
    "promotion": lambda: after_linear(promotion),
    "modes": lambda: after_linear(differing_modes, other=T.Linear(6, 6)),
    "unused": lambda: after_linear(lambda m, y: y, other=T.Linear(2, 2), norm=T.BatchNorm1d(3)),
    "buffer": lambda: after_linear(lambda m, y: y * m.scale[1], scale=torch.randn(2, 6)),
    "scalar": lambda: after_linear(
        lambda m, y: y * m.gain + m.shift, gain=parameter(), shift=parameter(6)
    ),
    "transposed tie": lambda: after_linear(lambda m, y: TF.linear(y, m.first.weight.t())),
    "dict": lambda: after_linear(lambda m, y: {"a": y, "b": y.sum(1)}),
    "no statistics": lambda: after_linear(
        lambda m, y: m.norm(y), norm=T.BatchNorm1d(4, track_running_stats=False)
    ),
    "norm twice": lambda: after_linear(
        lambda m, y: m.norm(m.first(m.norm(y))), norm=T.BatchNorm1d(4)
    ),
    "norm in eval": lambda: after_linear(lambda m, y: m.norm(y), norm=T.BatchNorm1d(4).eval()),
    "frozen norm": lambda: after_linear(
        lambda m, y: m.norm(y), norm=T.BatchNorm1d(4).requires_grad_(False)
    ),
    "frozen": lambda: after_linear(
        lambda m, y: m.other(y), other=T.Linear(6, 2).requires_grad_(False)
    ),
    "weight norm": lambda: after_linear(
        lambda m, y: m.conv(y), conv=T.utils.parametrizations.weight_norm(T.Conv1d(4, 2, 3))
    ),
    "cells": lambda: after_linear(
        recurrent_cells, lstm=T.LSTMCell(6, 5), gru=T.GRUCell(5, 3), both=T.Bilinear(3, 6, 2)
    ),
    "gru": lambda: after_linear(
        lambda m, y: m.gru(y, y[None, :, 0].repeat(4, 1, 1))[1].transpose(0, 1),
        gru=T.GRU(6, 6, 2, batch_first=True, bidirectional=True),
    ),
    "cross attention": lambda: after_linear(
        lambda m, y: m.heads(y[:, :2], y, y), heads=T.MultiheadAttention(6, 2, batch_first=True)
    ),
}
QUICK = ("slice", "detach", "modes", "frozen")


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=slow) for n in CASES])
def test_values_gradients_and_buffers_are_the_modules(name):
    checked(CASES[name]())


@slow
@pytest.mark.parametrize("name", ZOO)
def test_five_steps_of_the_zoo(name, tmp_path):
    case = ZOO[name]()
    model = reloaded(nn.from_torch(case.module, case.batch()), tmp_path)
    batches = [case.batch(3 + step // 4, step) for step in range(5)]
    assert_learns_alike(model, case.module, batches, loss)
    assert_same_in_onnx(model, case.batch(2), tmp_path)


def assert_same_in_onnx(model, batch, folder):
    nn.onnx.export(model, folder / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "model.onnx")
    arrays = [x.numpy() if x.is_floating_point() else x.int().numpy() for x in batch]
    found = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays)})
    assert_same_outputs(model.predict(arrays_of(batch)), [*map(torch.from_numpy, found)])


def test_an_image_model_is_an_ordinary_one(tmp_path):
    module, x, y = small_cnn(), torch.randn(8, 3, 8, 6), np.arange(8) % 5
    before = copy.deepcopy(module.state_dict())
    model = nn.from_torch(module, (x[:1],))
    assert module.training and all(map(torch.equal, before.values(), module.state_dict().values()))
    assert isinstance(model.get_layer("0"), nn.Conv2D)
    assert functions_in(model).count("permute_dims") == 1  # of the input
    trainer, optimizer = (
        nn.Trainer(model, optimizer=nn.SGD(0.1)),
        torch.optim.SGD(module.parameters(), 0.1),
    )
    trainer.export(tmp_path / "net.nnacl", x.numpy(), y)
    device = Device(tmp_path / "net.nnacl")
    for _ in range(3):
        optimizer.zero_grad()
        (expected := TF.cross_entropy(module(x), torch.from_numpy(y))).backward()
        optimizer.step()
        assert (
            trainer.step(x.numpy(), y)
            == device.step(x.numpy(), y)
            == pytest.approx(expected.item(), 1e-4)
        )
    device.save(tmp_path / "learnt.nnacl")
    twins = reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))
    for each in (model, *twins, nn.load_model(tmp_path / "learnt.nnacl")):
        assert_same_state(each, module)
    assert_same_in_onnx(model, [x], tmp_path)


@slow
def test_weights_go_back_in(tmp_path):
    def build():
        return Net(
            lambda m, x: m.cnn(x) * m.scale,
            cnn=small_cnn(),
            scale=torch.arange(5.0),
            spare=torch.randn(2),
        )

    model, other = nn.from_torch(build(), (x := torch.randn(4, 3, 8, 6),)), build()
    other(x)
    assert model.load_torch_weights(other.state_dict()) == []
    assert_same_state(model, other, 0)
    assert_same_outputs(model.predict(x.numpy()), other.eval()(x))
    model.save_torch_weights(tmp_path / "weights.safetensors")
    assert model.load_torch_weights(tmp_path / "weights.safetensors") == []
    before, state = model.torch_weights(), build().state_dict()
    with pytest.raises(ValueError, match="the buffer scale is a constant of this model"):
        model.load_torch_weights(state | {"scale": torch.ones(5)})
    with pytest.raises(ValueError, match=r"wrong shape: .*cnn\.6\.bias"):
        model.load_torch_weights(state | {"cnn.6.bias": torch.ones(6)})
    assert_same_arrays(model.torch_weights(), before)


@slow
def test_adapters_merge_back_into_the_modules_weights():
    module, x = small_cnn(), torch.randn(8, 3, 8, 6)
    tuned = nn.lora.add(nn.from_torch(module, (x,)), 2, targets=["6"])
    nn.Trainer(tuned, optimizer=nn.Adam(0.1)).step(x.numpy(), np.arange(8) % 5)
    state = nn.lora.merge(tuned).torch_weights()
    module.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
    assert_same_outputs(tuned.predict(x.numpy()), module.eval()(x))


@slow
def test_a_padding_row_a_tied_head_and_a_frozen_bias():
    table, head = T.Embedding(5, 4, padding_idx=0), T.Linear(4, 5)
    tied = Net(
        lambda m, ids: m.head(m.table(ids)) + m.other(m.table(ids)),
        table=table,
        head=head,
        other=T.Linear(4, 5),
    )
    head.weight, tied.other.bias.requires_grad = table.weight, False
    batches = [[torch.randint(5, (rows, 6))] for rows in (2, 3)]
    model = nn.from_torch(tied, batches[0])
    assert_learns_alike(model, tied, batches, loss)
    assert sorted(model.grads) == ["head.bias", "other.weight", "table.weight"]


@slow
def test_dropout_drops_in_training_unless_the_module_says_otherwise():
    def forward(m, x):
        return m.drop(x), m.off(x), TF.dropout(x, 0.25), m.planes(x), x * m.gain

    module = Net(
        forward,
        drop=T.Dropout(0.25),
        off=T.Dropout(0.25).eval(),
        planes=T.Dropout1d(0.25),
        gain=parameter(),
    )
    model, x = nn.from_torch(module, (torch.ones(2, 50, 4),)), np.ones((40, 50, 4), np.float32)
    for training, shares in (True, [0.25, 0, 0.25, 0.25]), (False, [0, 0, 0.25, 0]):
        *ys, _ = model.forward(x, training)
        assert [(y == 0).mean() for y in ys] == pytest.approx(shares, abs=0.03)
        assert [y.mean() for y in ys] == pytest.approx([1] * 4, abs=0.05)
        assert (ys[3] == ys[3][..., :1]).all()
    assert not module.off.training and module.drop.training


@slow
def test_modes_that_differ_in_dropout_alone_share_one_graph():
    module = T.TransformerEncoderLayer(6, 2, 8, dropout=0.5, batch_first=True).eval()
    model = nn.from_torch(module, (x := torch.randn(3, 4, 6),))
    assert not {"in_training", "permute_dims"} & set(functions_in(model))
    assert_same_outputs(model.predict(x.numpy()), module(x))
    assert np.abs(model.forward(x.numpy(), training=True) - model.predict(x.numpy())).max() > 0.1
    assert not module.training


@slow
def test_other_free_axes(tmp_path):
    case = ZOO["gpt"]()
    model = nn.from_torch(case.module, (case.batch()[0][:, :5],), ({1: Dim("length", max=12)},))
    batches = [[case.batch(rows)[0][:, :length]] for rows, length in ((1, 12), (4, 1), (2, 7))]
    assert_learns_alike(reloaded(model, tmp_path), case.module, batches, loss)
    with pytest.raises(ValueError, match=r"the traced sizes need inputs\[0\].shape\[1\] <= 12"):
        model.predict(np.zeros((2, 13), int))


@slow
def test_free_images_and_a_branch_on_their_size():
    def forward(m, x):
        y = TF.interpolate(TF.max_pool2d(m.conv(x), 2), scale_factor=2, mode="bilinear")
        return (y if x.shape[2] > 9 else -y).flatten(2).mean(2)

    module = Net(forward, conv=T.Conv2d(3, 4, 3, stride=2, padding=1))
    model = nn.from_torch(
        module, (torch.randn(2, 3, 16, 16),), {"inputs": [{2: Dim.AUTO, 3: Dim.AUTO}]}
    )
    assert_learns_alike(model, module, [[torch.randn(3, 3, 13, 22)]], loss)
    with pytest.raises(ValueError, match="the traced sizes need"):
        model.predict(np.zeros((2, 3, 8, 16), np.float32))


@slow
def test_integers_that_need_64_bits_are_an_error():
    module = Net(lambda m, ids: m.table(ids * 1_000_003 % 5), table=T.Embedding(5, 2))
    model = nn.from_torch(module, (ids := torch.tensor([[1, 2000], [3, 4]]),))
    assert_close(model.predict(ids.numpy()), module(ids).detach())
    with pytest.raises((ValueError, IndexError), match="int64 must stay within 32 bits"):
        model.predict(ids.numpy() * 2)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, dy: -dy)


def test_one_error_lists_all_that_is_unsupported():
    def forward(m, y):
        m.total.add_(1.5)
        y = Reversal.apply(m.volume(m.pool(y)[:, None, None]))
        return y.double().float() * np.random.rand(), torch.linalg.inv(y[..., :4])

    module = after_linear(
        forward, volume=T.Conv3d(1, 1, 1), pool=T.MaxPool1d(2, 1, dilation=2), total=torch.zeros(())
    )
    module.first.bias.register_hook(lambda gradient: -gradient)
    with pytest.raises(ValueError, match="not supported") as raised:
        nn.from_torch(module, (torch.randn(2, 4, 6),))
    for part in (
        *("the autograd.Function Reversal", "random numbers from Python or NumPy", "of float64"),
        *(r"conv3d.*, in volume \(Conv3d\)", r"with a dilation, in pool \(MaxPool1d\)"),
        *("linalg_inv", r"a hook on the gradient of first\.bias", "writing to total"),
    ):
        assert re.search(part, str(raised.value)), part


def write_unseen(m, y):
    with torch.no_grad():
        y.clamp_(0, 1)
    return y * 2


@slow
@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (write_unseen, "under no_grad, of a tensor that may need a gradient"),
        (lambda m, y: y.detach().mul_(2) + y, "on a view that is expanded, detached"),
        (lambda m, y: y[y > 0].sum() * y, "with a size that depends on values"),
        (lambda m, y: y if y.sum() > 0 else -y, "torch.export cannot trace"),
        (lambda m, y: y.view(2, 24), "with a free batch axis"),
        (lambda m, y: (y, y) if m.training else y, "in training mode, but"),
        (lambda m, y: m.norm(y) * m.norm.running_var[0], "running statistics that serve others"),
        (lambda m, y: TF.scaled_dot_product_attention(y, y, y, dropout_p=0.1), "in eval mode"),
        (lambda m, y: y.half().float(), "of float16"),
    ],
)
def test_what_would_differ_is_refused(forward, cause):
    module = after_linear(forward, norm=T.BatchNorm1d(4))
    with pytest.raises(ValueError, match=cause):
        nn.from_torch(module, (torch.randn(2, 4, 6),))
    assert all(part.training and not part._forward_hooks for part in module.modules())


def test_bad_arguments():
    module, x = T.Linear(2, 2), torch.zeros(3, 2)
    for arguments, cause in (
        ((len, (x,)), "module must be a torch.nn.Module"),
        ((module, ()), "example_inputs must be a tuple of tensors"),
        ((module, (x.numpy(),)), r"example_inputs\[0\] must be a torch.Tensor"),
        ((module, (x.double(),)), "must be float32"),
        ((module, (x[0, 0],)), "must be a batch with rows first"),
        ((module, (x, x[:1])), "must share their first axis"),
        ((module, (x,), {"y": None}), "dynamic_shapes names y"),
        ((module, (x,), (None, None)), "2 entries for 1 inputs"),
        ((T.Linear(2, 2).double(), (x,)), "weight is float64"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            nn.from_torch(*arguments)


@slow
def test_the_manuals_example():
    page = (ROOT / "docs/pytorch.md").read_text().partition("## `from_torch`")[2]
    exec(re.search(r"```py\n(.*?)```", page, re.S)[1], names := {})
    assert names["module"][1].num_batches_tracked == runner_of(names["model"]).counter[1] > 0


def test_pytorch_is_loaded_only_by_the_call():
    source = "import sys, nnacl_py as nn; nn.from_torch; assert 'torch' not in sys.modules"
    assert python(source).returncode == 0


@slow
def test_a_dcgan_with_its_two_optimizers():
    cases = ZOO["dcgan_generator"](), ZOO["dcgan_discriminator"]()
    modules, models = [c.module for c in cases], [nn.from_torch(c.module, c.batch()) for c in cases]
    (forger, judge), optimizers = models, [torch.optim.SGD(m.parameters(), 0.01) for m in modules]

    def learn(index, expected, model, gradients):
        optimizers[index].zero_grad()
        expected.backward()
        optimizers[index].step()
        for name, gradient in gradients.items():
            model.params[name][...] -= 0.01 * gradient

    def judged(images, target):
        """The gradients of the mean squared error: for the images, and for the judge's weights."""
        scores = judge.forward(images, training=True)
        dx = judge.backward(2 * (scores - target) / scores.size, input_grad=True)
        return dx, copy.deepcopy(dict(judge.grads))

    def error(images, target):
        return (modules[1](images) - target).square().mean()

    for step in range(5):
        (noise,), (real,) = (case.batch(4, step) for case in cases)
        theirs, ours = modules[0](noise), forger.forward(noise.numpy(), training=True)
        (_, a), (_, b) = judged(real.numpy(), 1), judged(ours, 0)
        learn(1, error(real, 1) + error(theirs.detach(), 0), judge, {k: a[k] + b[k] for k in a})
        forger.backward(judged(ours, 1)[0])
        learn(0, error(theirs, 1), forger, forger.grads)
        for model, module in zip(models, modules):
            assert_same_state(model, module)


@slow
def test_attention_that_is_spelt_out_becomes_one_operation():
    case = ZOO["gpt"]()
    runner = runner_of(nn.from_torch(case.module, case.batch()))
    _, ys = runner.operations((2,), training=True)
    kinds = [type(node.op).__name__ for node in Graph(before_gradients(ys)).nodes]
    assert (kinds.count("Attend"), kinds.count("Softmax")) == (2, 0)


@slow
def test_stochastic_depth_is_only_in_training(tmp_path):
    def forward(m, y):
        branch = m.other(y)
        if m.training:
            branch = branch * y.new_empty(y.shape[0], 1, 1).bernoulli_(0.75).div_(0.75)
        return m.first(y + branch)

    module = after_linear(forward, other=T.Linear(6, 6))
    model = nn.from_torch(module, (x := torch.randn(1, 4, 6).repeat(400, 1, 1),))
    assert functions_in(model).count("in_training") == 1
    skipped = module.first(module.first(x)).detach().numpy()
    is_skipped = np.abs(model.forward(x.numpy(), training=True) - skipped).max((1, 2)) < 1e-5
    assert is_skipped.mean() == pytest.approx(0.25, abs=0.07)
    assert_same_outputs(model.predict(x.numpy()), module.eval()(x))
    assert_same_in_onnx(model, [x], tmp_path)
    assert b"Random" not in (tmp_path / "model.onnx").read_bytes()


@slow
def test_memory_limits_precisions_and_checkpoints(tmp_path):
    case = ZOO["convnext"]()
    model, x, y = (
        nn.from_torch(case.module, case.batch()),
        case.batch(32)[0].numpy(),
        np.arange(32) % 10,
    )
    options = {}, {"memory_limit": 2_000_000}, {"precision": "int16"}, {"precision": "bfloat16"}
    trainers = [nn.Trainer(copy.deepcopy(model), **each) for each in options]
    plain, limited, *rounded = ([trainer.step(x, y) for _ in range(3)] for trainer in trainers)
    assert limited == plain and rounded == [pytest.approx(plain, 0.01)] * 2
    trainers[0].save(tmp_path / "checkpoint.safetensors")
    resumed = nn.Trainer.load(tmp_path / "checkpoint.safetensors")
    assert_same_arrays(resumed.model.torch_weights(), trainers[0].model.torch_weights())
    assert list(resumed.model.torch_weights()) == list(case.module.state_dict())
