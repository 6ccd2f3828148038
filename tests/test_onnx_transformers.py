"""Transformers as PyTorch's two exporters write them."""

import numpy as np
import pytest

import nnacl_py as nn

from .onnx_files import assert_same_results, loaded_as_written, run_file
from .support import assert_close, compiled_calls, import_peer

torch = import_peer("torch")
T = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Attention(T.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.norm = T.Linear(16, 48), T.Linear(16, 16), T.LayerNorm(16)
        self.gain = T.Parameter(torch.rand(16))

    def forward(self, x, mask=None):
        rows, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(rows, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        y = T.functional.scaled_dot_product_attention(q, k, v, mask)
        return x + self.out(y.transpose(1, 2).reshape(rows, length, width)) * self.gain


def encoder_layer():
    return T.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)


class Encoder(T.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = T.Embedding(20, 16), T.Parameter(torch.randn(1, 12, 16))
        self.attention, self.layer, self.head = Attention(), encoder_layer(), T.Linear(16, 3)

    def forward(self, ids, mask):
        x = self.attention(self.embed(ids) + self.positions[:, : ids.shape[1]], mask[:, None, None])
        x = self.layer(x, src_key_padding_mask=~mask) * mask[..., None]
        return self.head(x.sum(1) / mask.sum(1, keepdim=True))


class Vision(T.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = T.Conv2d(3, 16, 4, 4), T.Parameter(torch.randn(1, 1, 16))
        self.attention, self.layer, self.head = Attention(), encoder_layer(), T.Linear(16, 3)

    def forward(self, x):
        x = torch.cat(
            [self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1
        )
        return self.head(self.layer(self.attention(x))[:, 0])


def randomized(network):
    torch.manual_seed(0)
    for weight in network.parameters():
        T.init.normal_(weight, std=0.3)
    return network.eval()


def tokens(rng, rows, length):
    mask = np.arange(length) < rng.integers(1, length + 1, (rows, 1))
    return {"ids": rng.integers(20, size=(rows, length)), "mask": mask}


FREE = {0: "batch", 1: "length"}
EXPORTERS = {
    "traced": {"dynamo": False, "opset_version": 14, "dynamic_axes": {"ids": FREE, "mask": FREE}},
    "dynamo": {"dynamo": True, "dynamic_shapes": (FREE, FREE)},
}


@pytest.mark.parametrize("exporter", ["traced", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_an_encoder_of_any_length_matches_trains_and_is_saved(exporter, rng, tmp_path):
    network, example, path = randomized(Encoder()), tokens(rng, 3, 5), tmp_path / "m.onnx"
    if exporter == "traced":  # which writes the example's length into PyTorch's own layer
        network.layer.forward = lambda x, **_: network.layer.linear2(network.layer.linear1(x))
    arguments = tuple(map(torch.tensor, example.values()))
    torch.onnx.export(
        network, arguments, path, input_names=list(example), verbose=False, **EXPORTERS[exporter]
    )
    model = loaded_as_written(path, example, tokens(rng, 1, 12), batch := tokens(rng, 6, 7))
    assert (model.input_shape, model.output_shape) == ({"ids": (None,), "mask": (None,)}, (3,))
    named = {"embed.weight", "positions.weight", "attention.gain", "attention.qkv.weight"}
    assert named <= set(model.params)

    with compiled_calls() as calls:
        model.forward(batch, training=True)
    assert {call.action for call in calls} & {"attention", "softmax"} == {"attention"}
    model.backward(np.ones((6, 3)))
    network(*map(torch.tensor, batch.values())).sum().backward()
    assert_close(model.grads["embed.weight"], network.embed.weight.grad, 1e-4)
    assert_close(model.grads["positions.weight"], network.positions.grad, 1e-4)
    trainer = nn.Trainer(model, optimizer=nn.Adam(1e-2))
    losses = [trainer.step(batch, np.arange(6) % 3) for _ in range(30)]
    assert losses[-1] < losses[0] / 4

    model.save(tmp_path / "m.safetensors")
    nn.onnx.export(model, tmp_path / "ours.onnx")
    for again in (nn.load_model(tmp_path / "m.safetensors"), nn.onnx.load(tmp_path / "ours.onnx")):
        assert_same_results(again.predict(example), model.predict(example))


@pytest.mark.parametrize("rows", [1, 2])
def test_a_vision_transformer_for_a_fixed_batch_takes_any(rows, rng, tmp_path):
    network, path = randomized(Vision()), tmp_path / "m.onnx"
    example = (torch.randn(rows, 3, 8, 12),)
    torch.onnx.export(network, example, path, dynamo=False, do_constant_folding=False)
    x, model = rng.standard_normal((6, 3, 8, 12), np.float32), nn.onnx.load(path)
    expected = np.concatenate([run_file(path, part) for part in np.split(x, 6 // rows)])
    assert_close(model.predict(np.moveaxis(x, 1, -1)), expected, 1e-4)
    assert "token.weight" in model.params
