"""Attention's window and bias, and rotary positions with given frequencies."""

import numpy as np
import onnxruntime
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import assert_close, assert_same_arrays, compiled_calls
from .torch_functions import Theirs, torch, widened

HEADS = [(4, 8), (2, 8), (2, 5)]


def both_passes(model, xs, dy):
    y = model.forward(xs, training=True)
    gradients = model.backward(dy, input_grad=True)[:-1]  # the mask has none
    return dict(zip(("y", "dq", "dk", "dv", "dbias"), (y, *gradients)))


def attention_model(bias_shape=None, **settings):
    q, k, v = (nn.Input((None, *shape)) for shape in HEADS)
    mask, bias = nn.Input((None,), "bool"), nn.Input(bias_shape or (1, 1, 1))
    y = F.attention(q, k, v, mask=mask, bias=bias if bias_shape else None, **settings)
    return nn.Model([q, k, v, *[bias] * bool(bias_shape), mask], y)


def arrays(rng, queries, keys):
    lengths = (queries, keys, keys)
    xs = [rng.standard_normal((2, n, *shape), np.float32) for n, shape in zip(lengths, HEADS)]
    return xs, rng.random((2, keys)) < [[0.6], [1]]


@pytest.mark.parametrize(
    "queries, keys, causal, window, bias_shape",
    [
        (5, 5, True, 1, None),
        (300, 300, True, 70, None),
        (300, 300, False, 3, None),
        (200, 30, False, 17, (4, 200, 30)),
        (30, 200, False, 2**31 - 1, (1, 30, 200)),
        (130, 130, True, None, (4, 1, 130)),
    ],
)
def test_both_passes_agree_with_pytorch(queries, keys, causal, window, bias_shape, isa, rng):
    xs, mask = arrays(rng, queries, keys)
    xs += [rng.standard_normal((2, *bias_shape), np.float32)] if bias_shape else []
    theirs = [widened(x).requires_grad_() for x in xs]
    bias = theirs[3] if bias_shape else None
    y = Theirs().attention(*theirs[:3], widened(mask), causal, window=window, bias=bias)
    dy = rng.standard_normal(y.shape, np.float32)
    model = attention_model(bias_shape, causal=causal, window=window)
    nn.set_num_threads(1)
    found = both_passes(model, [*xs, mask], dy)
    for name, expected in zip(found, (y, *torch.autograd.grad(y, theirs, widened(dy)))):
        assert_close(found[name], expected.detach().numpy(), floor=0.5, name=name)
    nn.set_num_threads(16)  # more than there are heads, so that keys and queries are cut
    assert_same_arrays(both_passes(model, [*xs, mask], dy), found)


class Biased(nn.Layer):
    """Its rows share a learnt bias."""

    def build(self, input_shape, rng):
        self.inner, self.outer = nn.Dense(8), nn.Dense(3)
        return {"bias": rng.standard_normal((2, 70, 70))}

    def call(self, x, mask):
        heads = F.reshape(self.inner(x), (None, None, 2, 4))
        turned = F.rope(heads, frequencies=[0.5, 0.01])
        mixed = F.attention(turned, turned, heads, mask=mask, window=9, bias=self.weight("bias"))
        return self.outer(F.reshape(mixed, (None, None, 8)))


@pytest.mark.parametrize("first_alone", [False, True])
def test_packed_rows_and_a_lone_query_keep_their_places(first_alone, rng, tmp_path):
    x, mask = nn.Input((70, 3)), nn.Input((70,), "bool")
    y = (layer := Biased())(x, mask)
    model = nn.Model([x, mask], y[:, 0] if first_alone else F.where(mask[:, :, None], y, 0))
    given = [rng.standard_normal((3, 70, 3), np.float32), rng.random((3, 70)) < 0.7]
    with compiled_calls() as calls:
        found = model.forward(given, training=True)
    (call,) = [call.arguments for call in calls if call.action == "attention"]
    assert call["queries"] == 1 if first_alone else call["packed"]
    model.backward(dy := rng.standard_normal(found.shape))

    w = {name: widened(weight).requires_grad_() for name, weight in model.params.items()}
    inner, inner_bias, outer, outer_bias, bias = (
        w[f"{layer.name}.{name}"]
        for name in ("inner.weight", "inner.bias", "outer.weight", "outer.bias", "bias")
    )
    heads, real = (widened(given[0]) @ inner + inner_bias).reshape(3, 70, 2, 4), widened(given[1])
    turned = Theirs().rope(heads, frequencies=np.array([0.5, 0.01]))
    y = Theirs().attention(turned, turned, heads, real, window=9, bias=bias)
    y = y.flatten(2) @ outer + outer_bias
    y = y[:, 0] if first_alone else y * real[:, :, None]
    y.backward(widened(dy))
    assert_close(found, y.detach().numpy())
    for name, weight in w.items():
        assert_close(model.grads[name], weight.grad.numpy(), 2e-5, name=name)
    model.save(tmp_path / "model.safetensors")
    assert_close(nn.load_model(tmp_path / "model.safetensors").predict(given), found)


def test_onnx_hides_the_same_keys(rng, tmp_path):
    xs, mask = arrays(rng, 12, 7)
    bias = np.where(rng.random((2, 1, 12, 7)) < 0.5, -np.inf, 1).astype(np.float32)
    nn.onnx.export(model := attention_model((1, None, None), window=3), tmp_path / "model.onnx")
    session, given = onnxruntime.InferenceSession(tmp_path / "model.onnx"), [*xs, bias, mask]
    nchw = [x.transpose(0, 3, 1, 2) if x.ndim == 4 else x for x in given]
    (found,) = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), nchw)})
    assert_close(found := found.transpose(0, 2, 3, 1), model.predict(given))
    assert found[:, :9].any() and not found[:, 9:].any()  # those queries see no key


def test_values_far_outside_the_window_are_never_read(rng):
    (q, k, v), mask = arrays(rng, 400, 400)
    model = attention_model(causal=True, window=10)
    expected = model.predict([q, k, v, mask])
    v[:, :200] = np.nan
    assert_close(model.predict([q, k, v, mask])[:, 256:], expected[:, 256:])


@pytest.mark.parametrize(
    "settings, error, message",
    [
        ({"window": 0}, ValueError, "window must be"),
        ({"window": 2.5}, TypeError, "window must be"),
        ({"bias": np.ones((3, 5, 5))}, ValueError, "bias must broadcast to"),
        ({"bias": np.ones((1, 1, 1, 1, 1))}, ValueError, "bias must broadcast to"),
        ({"bias": np.ones((5, 5), bool)}, TypeError, "bias must hold numbers"),
        ({"frequencies": [1.0]}, ValueError, "frequencies must be 2 finite numbers"),
        ({"frequencies": [1.0, np.nan]}, ValueError, "frequencies must be 2 finite numbers"),
        ({"frequencies": nn.Input((2,))}, TypeError, "frequencies must be fixed numbers"),
    ],
)
def test_refusals(settings, error, message):
    x = nn.Input((5, 2, 4))
    with pytest.raises(error, match=message):
        F.rope(x, **settings) if "frequencies" in settings else F.attention(x, x, x, **settings)
