"""Pretrained models whose large matrices are held as bfloat16 or int8."""

import copy
import pickle

import numpy as np
import pytest
import safetensors

import nnacl_py as nn
from nnacl_py._files import tensors
from nnacl_py._graph.compact_parameter import CompactParameter
from nnacl_py._model.model import network_of

from .pretrained_folders import batch, change_tensors, disturb, write_folder
from .support import assert_close, assert_same_arrays, needs_linux, needs_plain_build, python
from .test_hostile_files import scrambled
from .test_hostile_pretrained import outcomes

pytestmark = pytest.mark.filterwarnings("error")

TASKS = {"llama": "generate", "gpt2": "generate", "bert": "classify", "vit": "classify"}
TABLE, QUERY = "model.embed_tokens.weight", "model.layers.0.self_attn.q_proj"
# Each keeps the length of a file's header.
SWAPS = [
    (b'\\"trainable\\": false', b'\\"trainable\\":  true'),
    (b'\\"storage\\"', b'\\"storace\\"'),
    (b"int8", b"int4"),
    (b'"BF16"', b' "F16"'),
    (b'"I8"', b'"U8"'),
    (b"_scales", b"_scalez"),
]


@pytest.fixture(params=["bfloat16", "int8"])
def storage(request):
    return request.param


@pytest.fixture
def llama(tmp_path):
    return write_folder(tmp_path / "llama", "llama", num_hidden_layers=1)


def compact_names(model):
    parameters = network_of(model).parameters(frozen=True).items()
    return [name for name, parameter in parameters if isinstance(parameter, CompactParameter)]


def float_twin(model, folder, task):
    twin = nn.from_pretrained(folder, task, dropout=0)
    twin.load_state_dict(model.state_dict())
    return twin


@pytest.mark.parametrize("kind", TASKS)
def test_which_weights_are_rounded_and_how_far(kind, storage, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 300)
    folder = write_folder(tmp_path, kind, num_hidden_layers=1)
    exact = nn.from_pretrained(folder, TASKS[kind]).params
    model = nn.from_pretrained(folder, TASKS[kind], weights=storage)
    small = ("classifier", "position", "wpe", "token_type")
    large = [k for k, a in exact.items() if a.ndim == 2 and not any(part in k for part in small)]
    assert compact_names(model) == large
    assert list(model.params) == list(model.state_dict()) == list(exact)
    assert not set(large) & set(model.grads)
    for name, value in model.params.items():
        is_table = isinstance(model.get_layer(name.rpartition(".")[0]), nn.Embedding)
        bound = np.abs(exact[name]) * (name in large) / 256
        if storage == "int8" and name in large:
            bound = np.abs(exact[name]).max(int(is_table), keepdims=True) / 253.9
        assert (np.abs(value - exact[name]) <= bound).all(), name
        assert value.flags.writeable == (name not in large)


def test_bfloat16_loses_nothing_of_such_a_checkpoint_and_keeps_nan(llama):
    def change(tensors):
        cut = {k: (a.view(np.uint32) >> 16 << 16) for k, a in tensors.items()}
        cut[TABLE][0, :2] = 0x7FFFFFFF, 0x7F800001
        return {name: bits.view(np.float32) for name, bits in cut.items()}

    change_tensors(llama / "model.safetensors", change)
    found = nn.from_pretrained(llama, "generate", weights="bfloat16").state_dict()
    np.testing.assert_equal(found, nn.from_pretrained(llama, "generate").state_dict())
    assert np.isnan(found[TABLE][0, :2]).all()
    with pytest.raises(ValueError, match="embed_tokens: int8 cannot hold"):
        nn.from_pretrained(llama, "generate", weights="int8")


def test_training_such_a_weight_is_an_error_that_changes_nothing(llama, storage):
    model = nn.from_pretrained(llama, "generate", weights=storage)
    model.trainable = False
    for part in (model, model.get_layer("model"), model.get_layer(QUERY)):
        with pytest.raises(ValueError, match=rf"as {storage}, which cannot be trained; use lora"):
            part.trainable = True
    assert not any(layer.trainable for layer in network_of(model).layers.values())
    assert not model.get_layer(QUERY).grads


def test_loading_a_state_rounds_it_all_or_nothing(llama, storage):
    model, twin = (nn.from_pretrained(llama, "generate", weights=storage) for _ in "ab")
    exact = nn.from_pretrained(llama, "generate").state_dict()
    model.load_state_dict({name: -2 * array for name, array in exact.items()})
    assert_same_arrays(
        {name: array + 0 for name, array in model.state_dict().items()},
        {name: -2 * array + 0 for name, array in twin.state_dict().items()},
    )
    if storage == "int8":
        before = model.state_dict()
        with pytest.raises(ValueError, match=r"lm_head\.weight: int8 cannot hold"):
            model.load_state_dict(exact | {"lm_head.weight": exact["lm_head.weight"] * np.nan})
        assert_same_arrays(model.state_dict(), before)


@pytest.mark.parametrize("kind", ["gpt2", "llama", pytest.param("bert", marks=pytest.mark.slow)])
def test_adapters_get_the_gradients_that_floats_give(kind, storage, tmp_path, rng):
    folder, task, x = write_folder(tmp_path, kind, num_hidden_layers=1), TASKS[kind], batch(kind)
    model = nn.from_pretrained(folder, task, weights=storage, dropout=0)
    tuned, twin = (disturb(nn.lora.add(m)) for m in (model, float_twin(model, folder, task)))
    assert_close(tuned.forward(x, training=True), y := twin.forward(x, training=True))
    tuned.backward(dy := rng.standard_normal(y.shape))
    twin.backward(dy)
    for name, expected in twin.grads.items():
        assert_close(tuned.grads[name], expected, 1e-4, name=name)
    assert_close(nn.lora.merge(tuned).predict(x), y, 1e-4)
    nn.lora.save(tuned, tmp_path / "adapters")
    assert np.array_equal(nn.lora.load(model, tmp_path / "adapters").predict(x), tuned.predict(x))
    tuned.save_pretrained(tmp_path / "merged")
    assert_close(nn.from_pretrained(tmp_path / "merged", task).predict(x), y, 1e-4)


def test_copies_and_checkpoints_stay_small_and_go_on_alike(llama, storage, tmp_path):
    tuned = nn.lora.add(nn.from_pretrained(llama, "generate", weights=storage), 2, dropout=0.1)
    trainer, ids = nn.Trainer(tuned), batch("llama")["input_ids"]
    trainer.fit(ids, ids, progress=False, checkpoint=(path := tmp_path / "checkpoint"))
    with safetensors.safe_open(path, "numpy") as file:
        assert file.get_slice(TABLE).get_dtype() == {"bfloat16": "BF16", "int8": "I8"}[storage]
    twins = [nn.Trainer.load(path), copy.deepcopy(trainer), pickle.loads(pickle.dumps(trainer))]
    for one in [trainer, *twins]:
        one.fit(ids, ids, progress=False)
        assert compact_names(one.model) == compact_names(tuned)
        assert_same_arrays(network_of(one.model).live_arrays(), network_of(tuned).live_arrays())


@pytest.mark.slow
def test_a_frozen_body_under_a_head_trains_and_exports(storage, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, x = write_folder(tmp_path, "distilbert"), batch("distilbert")
    model = nn.from_pretrained(folder, "classify", weights=storage, dropout=0)
    model.get_layer("distilbert").trainable = False
    losses = nn.Trainer(model).fit(x, [0, 1, 2, 0], epochs=3, progress=False)["loss"]
    assert losses[-1] < losses[0]
    twin = float_twin(model, folder, "classify")
    assert_same_arrays(model.torch_weights(), twin.torch_weights())
    nn.onnx.export(model, tmp_path / "model.onnx")
    feed = {key: x[key].astype(tensor.dtype) for key, tensor in model.input.items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_close(found, twin.predict(x), 1e-4)


def test_damaged_files(llama, storage, tmp_path):
    nn.from_pretrained(llama, "generate", weights=storage).save(path := tmp_path / "model")

    def damage(content, choose):
        content = bytearray(content)
        header = int.from_bytes(content[:8], "little")
        if choose.random() < 0.3:  # among the tensors' entries, which end the header
            at = header - 1500
            return content[:at] + scrambled(content[at:], choose, 1500)
        old, new = choose.choice(SWAPS)
        starts = [i for i in range(header) if content.startswith(old, i)] or [0]
        at = choose.choice(starts)
        return content[:at] + content[at:].replace(old, new, 1)

    assert outcomes(25, path, damage, lambda: nn.load_model(path)) == {"loaded", "refused"}


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_folder_gets_the_same_values_block_by_block(kind, storage, tmp_path, monkeypatch):
    monkeypatch.setattr("nnacl_py._graph.compact_parameter.BLOCK_VALUES", 50)
    model = nn.from_pretrained(write_folder(tmp_path / "given", kind), "generate", weights=storage)
    model.save_pretrained(tmp_path / "saved")
    saved = nn.from_pretrained(tmp_path / "saved", "generate")
    assert_same_arrays(saved.state_dict(), model.state_dict())


@needs_plain_build
@pytest.mark.slow
@needs_linux
def test_loading_and_saving_never_hold_floats(storage, tmp_path):
    folder = write_folder(tmp_path / "large", "qwen2", vocab_size=500_000, hidden_size=64)  # 128 MB
    script = """
        import re, sys, nnacl_py as nn
        status = lambda: open("/proc/self/status").read()
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", status())[1]) / 1e3
        load, before = nn.from_pretrained, peak()
        repr(model := nn.lora.add(load(sys.argv[1], "generate", weights=sys.argv[2])))
        model.save_pretrained(sys.argv[1] + "-saved")
        print(peak() - before)
    """
    assert float(python(script, folder, storage).stdout) < {"bfloat16": 85, "int8": 55}[storage]
