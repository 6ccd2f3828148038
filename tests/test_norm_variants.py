"""A layer norm without a bias, and an RMS norm whose weight is centred on zero."""

import numpy as np
import pytest

import nnacl_py as nn

from .support import assert_close


@pytest.mark.parametrize(
    "kind, options, shift",
    [(nn.LayerNorm, {"use_bias": False}, 0), (nn.RMSNorm, {"zero_centered": True}, 1)],
)
def test_it_is_the_usual_norm_with_other_weights(kind, options, shift, rng, tmp_path):
    x, (values, dy) = nn.Input((5,)), rng.standard_normal((2, 3, 5), np.float32)
    model, usual = (nn.Model(x, kind(name="norm", **given)(x)) for given in (options, {}))
    assert list(model.params) == ["norm.weight"]
    assert_close(model.predict(values), usual.predict(values))
    model.params["norm.weight"][...] = weight = rng.standard_normal(5)
    usual.params["norm.weight"][...] = weight + shift
    assert_close(model.forward(values, training=True), usual.forward(values, training=True))
    assert_close(model.backward(dy, input_grad=True), usual.backward(dy, input_grad=True))
    assert_close(model.grads["norm.weight"], usual.grads["norm.weight"])
    model.save(tmp_path / "model.safetensors")
    loaded = nn.load_model(tmp_path / "model.safetensors")
    assert_close(loaded.predict(values), usual.predict(values))
