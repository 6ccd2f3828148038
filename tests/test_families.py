"""What every family gets: small weights, adapters, saving in its own type, and ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import nnacl_py as nn
from nnacl_py._pretrained.families import FAMILIES

from .pretrained_folders import LLAMA_3_ROTARY, batch, change_tensors, disturb, write_folder
from .support import assert_close, assert_same_arrays, slow

CHANGES = {
    "llama": {"head_dim": 16, "rope_parameters": LLAMA_3_ROTARY},
    **{kind: {} for kind in ("qwen3", "mistral", "smollm3", "gemma3_text", "modernbert", "mpnet")},
}
QUICK = ("llama", "gemma3_text", "modernbert")


@pytest.mark.parametrize("kind", [kind if kind in QUICK else slow(kind) for kind in CHANGES])
def test_adapters_on_small_weights_learn_and_are_saved(kind, tmp_path):
    folder, x = write_folder(tmp_path / "given", kind, **CHANGES[kind]), batch(kind)
    task = "generate" if FAMILIES[kind].generate else "classify"
    whole, small = (
        nn.from_pretrained(folder, task, dropout=0, weights=form) for form in ("float32", "int8")
    )
    assert_close(small.predict(x), whole.predict(x), 0.1)
    assert not [name for name in small.grads if "tok" in name or "word" in name]
    y = np.where(x["attention_mask"], x["input_ids"], -100) if task == "generate" else [0, 1, 2, 0]
    tuned = nn.lora.add(small, 2)
    trainer = nn.Trainer(tuned, nn.SoftmaxCrossEntropy(ignore_index=-100), nn.Adam(0.003))
    first, *_, last = (trainer.step(x, y) for _ in range(5))
    assert last < first

    expected = tuned.predict(x)
    tuned.save(tmp_path / "tuned.safetensors")
    assert np.array_equal(nn.load_model(tmp_path / "tuned.safetensors").predict(x), expected)
    tuned.save_pretrained(tmp_path / "merged")
    assert_close(nn.from_pretrained(tmp_path / "merged", task).predict(x), expected, 1e-4)
    nn.onnx.export(tuned, tmp_path / "tuned.onnx")
    feed = {name: x[name].astype(port.dtype) for name, port in tuned.input.items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, feed)
    assert_close(found, expected, 1e-4)
    assert_close(nn.onnx.load(tmp_path / "tuned.onnx").predict(feed), expected, 1e-4)


def test_a_new_head_starts_its_norm_at_one(tmp_path):
    nn.from_pretrained(write_folder(tmp_path, "modernbert"), "features").save_pretrained(tmp_path)
    model = nn.from_pretrained(tmp_path, "classify", classes=2)
    assert (model.params["head.norm.weight"] == 1).all()
    assert model.params["head.dense.weight"].std() == pytest.approx(0.02, rel=0.2)


def test_a_checkpoint_keeps_its_type_until_it_has_learnt(tmp_path):
    def saved(model):
        model.save_pretrained(tmp_path / "saved")
        config = json.loads((tmp_path / "saved/config.json").read_text())
        tensors = safetensors.numpy.load_file(tmp_path / "saved/model.safetensors")
        assert {tensor.dtype.name for tensor in tensors.values()} == {config["torch_dtype"]}
        again = nn.from_pretrained(tmp_path / "saved", "generate")
        assert_same_arrays(again.state_dict(), model.state_dict())
        return config["torch_dtype"]

    folder = write_folder(tmp_path / "given", "qwen3", torch_dtype="bfloat16")  # which is untrue
    assert saved(nn.from_pretrained(folder, "generate")) == "float32"
    change_tensors(folder / "model.safetensors", lambda t: {k: t[k].astype("f2") for k in t})
    nn.from_pretrained(folder, "generate").save(tmp_path / "own.safetensors")
    assert saved(model := nn.load_model(tmp_path / "own.safetensors")) == "float16"
    assert saved(nn.lora.merge(disturb(nn.lora.add(model)))) == "float32"
