"""Reading checkpoints as they are published, and what their models then do."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._files import tensors
from nnacl_py._model.model import network_of
from nnacl_py._pretrained.families import FAMILIES
from nnacl_py.layers._builtin import BuiltinLayer

from .pretrained_folders import (
    CONFIGS,
    LONGEST,
    batch,
    change_json,
    change_tensors,
    disturb,
    write_folder,
    write_json,
)
from .support import assert_close, assert_same_arrays, needs_linux, needs_plain_build, python

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def bert(tmp_path):
    return write_folder(tmp_path / "bert", "bert")


@pytest.fixture
def llama(tmp_path):
    return write_folder(tmp_path / "llama", "llama")


def weights_of(folder, task="classify", **options):
    return nn.from_pretrained(folder, task, **options).state_dict()


def old_names(name):
    return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {name.removeprefix("bert."): array for name, array in t.items()},
        lambda t: {old_names(name): array for name, array in t.items()},
        lambda t: {f"module._orig_mod.{name}": array for name, array in t.items()},
        lambda t: {name: array.astype(np.float64) for name, array in t.items()},
        lambda t: t | {"bert.embeddings.position_ids": np.arange(5), "cls.bias": np.ones(3)},
    ],
)
def test_spellings_of_one_checkpoint(change, bert):
    expected = weights_of(bert)
    change_tensors(bert / "model.safetensors", change)
    assert_same_arrays(weights_of(bert), expected)


def write_shards(folder, count=3):
    whole = safetensors.numpy.load_file(folder / "model.safetensors")
    places = {name: f"model-{i % count}.safetensors" for i, name in enumerate(whole)}
    for file in set(places.values()):
        part = {name: array for name, array in whole.items() if places[name] == file}
        safetensors.numpy.save_file(part, folder / file)
    (folder / "model.safetensors").unlink()
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    return folder


@pytest.mark.parametrize("kind", ["llama", "vit"])
def test_shards_of_half_precision_that_are_read_in_blocks(kind, tmp_path, monkeypatch):
    folder = write_folder(tmp_path / kind, kind)
    expected = {k: a.astype(np.float16).astype(np.float32) for k, a in weights_of(folder).items()}
    change_tensors(folder / "model.safetensors", lambda t: {k: t[k].astype(np.float16) for k in t})
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 100)
    assert_same_arrays(weights_of(write_shards(folder)), expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_an_editor_has_saved(encoding, bert):
    config = json.loads((bert / "config.json").read_text()) | {"id2label": {0: "é", 1: "b", 2: "c"}}
    text = json.dumps(config, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (bert / "config.json").write_bytes(text.encode(encoding))
    assert nn.from_pretrained(bert, "classify").metadata["classes"] == ["é", "b", "c"]


def test_a_tied_head_under_either_name_or_both(tmp_path):
    folder = write_folder(tmp_path, "qwen2")
    path, table = folder / "model.safetensors", "model.embed_tokens.weight"
    expected = weights_of(folder, "generate")
    change_tensors(path, lambda t: t | {"lm_head.weight": t[table].copy()})
    assert_same_arrays(weights_of(folder, "generate"), expected)
    change_tensors(path, lambda t: {name: t[name] for name in t if name != table})
    assert_same_arrays(weights_of(folder, "generate"), expected)
    change_tensors(path, lambda t: t | {table: t["lm_head.weight"] + 1})
    assert_close(weights_of(folder, "generate")["lm_head.weight"], expected[table].T)


def test_rope_theta_is_read_in_either_place(tmp_path):
    def logits(**config):
        folder = write_folder(tmp_path, "llama", **config)
        return nn.from_pretrained(folder, "generate").predict(batch("llama")).tobytes()

    inside = logits(rope_parameters={"rope_theta": 7.0, "rope_type": "default"})
    assert inside == logits(rope_parameters=None, rope_scaling=None, rope_theta=7)
    assert inside != logits(rope_parameters=None)


@pytest.mark.parametrize(
    "kind, name, value",
    [
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "quick_gelu"),
        ("bert", "pruned_heads", {"0": [1]}),
        ("bert", "auto_map", {"AutoModel": "own.Model"}),
        ("bert", "model_type", "t5"),
        ("gpt2", "add_cross_attention", True),
        ("llama", "rope_scaling", {"factor": 32.0, "rope_type": "longrope"}),
        ("llama", "rope_scaling", {"factor": 2.0, "type": "dynamic"}),
        ("llama", "rope_parameters", {"rope_theta": 5.0, "rope_type": "yarn"}),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "quantization_config", {"bits": 4}),
        ("llama", "sliding_window", 4),
        ("llama", "is_causal", False),
        ("llama", "per_layer_config", {"0": {"intermediate_size": 8}}),
        ("bert", "transformers_weights", "tuned.safetensors"),
        ("qwen3", "layer_types", ["full_attention", "chunked_attention"]),
        ("mistral", "layer_types", ["full_attention", "sliding_attention"] * 16),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("gemma3_text", "attn_logit_softcapping", 50.0),
        ("gemma3_text", "rope_parameters", {"rope_theta": 5.0}),
        ("modernbert", "classifier_pooling", "max"),
        ("dinov2", "use_swiglu_ffn", True),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(kind, name, value, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": kind, name: value})
    with pytest.raises(ValueError, match=rf"config\.json: .*{name} .* is not implemented"):
        nn.from_pretrained(tmp_path, "features")


@pytest.mark.parametrize(
    "kind, changes, message",
    [
        ("qwen3", {"layer_types": ["sliding_attention"] * 2}, "no sliding_window is in use"),
        ("smollm3", {"no_rope_layers": [1]}, "an entry for each of the 2 layers"),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "factor": 2}}, "low_freq_factor in"),
        ("gemma3_text", {"query_pre_attn_scalar": 0}, "must be above 0"),
        ("mpnet", {"relative_attention_num_buckets": 8}, "must be at least 32"),
    ],
)
def test_settings_that_cannot_work(kind, changes, message, tmp_path):
    write_json(tmp_path / "config.json", CONFIGS[kind] | {"model_type": kind} | changes)
    with pytest.raises(ValueError, match=message):
        nn.from_pretrained(tmp_path, "features")


def test_tensors_that_the_config_has_no_place_for(bert):
    change_json(bert / "config.json", num_hidden_layers=1)
    with pytest.raises(ValueError, match=r"no place for the tensors bert\.encoder\.layer\.1\."):
        nn.from_pretrained(bert, "features")
    change_json(bert / "config.json", num_hidden_layers=3)
    with pytest.raises(ValueError, match=r"bert\.encoder\.layer\.2\..* is missing"):
        nn.from_pretrained(bert, "features")


@pytest.mark.parametrize(
    "kind, task, name",
    [
        ("llama", "features", "model.layers.0.self_attn.q_proj.bias"),
        ("llama", "features", "layers.0.self_attn.q_norm.weight"),
        ("llama", "features", "model.projector.weight"),
        ("llama", "classify", "score.bias"),
        ("qwen2", "generate", "lm_head.bias"),
    ],
)
def test_a_tensor_that_would_be_left_out_of_the_answer(kind, task, name, tmp_path):
    path = write_folder(tmp_path, kind) / "model.safetensors"
    change_tensors(path, lambda t: t | {name: np.ones(16, np.float32)})
    with pytest.raises(ValueError, match=f"no place for the tensors {name};"):
        nn.from_pretrained(tmp_path, task)


def test_which_head_a_classifier_gets(bert):
    own = weights_of(bert)["classifier.weight"]
    for classes, names, kept in [
        (None, ["no", "yes", "maybe"], True),
        (3, ["no", "yes", "maybe"], True),
        (("no", "yes", "maybe"), ["no", "yes", "maybe"], True),
        (["yes", "no", "other"], ["yes", "no", "other"], False),
        (2, ["LABEL_0", "LABEL_1"], False),
    ]:
        model = nn.from_pretrained(bert, "classify", classes=classes)
        assert model.metadata["classes"] == names
        assert np.array_equal(model.params["classifier.weight"], own) == kept
    first, again, other = (weights_of(bert, classes=40, seed=seed) for seed in (0, 0, 1))
    assert_same_arrays(first, again)
    assert [k for k in first if not np.array_equal(first[k], other[k])] == ["classifier.weight"]
    assert 0.015 < first["classifier.weight"].std() < 0.025
    write_json(bert / "config.json", CONFIGS["bert"] | {"model_type": "bert"})
    model = nn.from_pretrained(bert, "classify", classes=["a", "b", "c"])
    assert np.array_equal(model.params["classifier.weight"], own)
    change_json(bert / "config.json", architectures=["BertForTokenClassification"])
    with pytest.raises(ValueError, match="pass classes="):
        nn.from_pretrained(bert, "classify")


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"task": "fill"}, ValueError, "task must be"),
        ({"task": "generate"}, ValueError, "is for decoders"),
        ({"task": "features", "classes": 2}, ValueError, "classes is for"),
        ({"classes": 0}, ValueError, "classes must be at least"),
        ({"classes": "ab"}, TypeError, "classes must be"),
        ({"classes": ["a", "a"]}, ValueError, "must differ"),
        ({"dropout": 2}, ValueError, "dropout must be"),
        ({"weights": "int4"}, ValueError, "weights must be"),
        ({"source": 3}, TypeError, "source must be"),
        ({"source": "./no/such/folder"}, FileNotFoundError, "No such folder"),
        ({"source": __file__}, NotADirectoryError, "not a file"),
    ],
)
def test_bad_arguments(arguments, error, message, bert):
    with pytest.raises(error, match=message):
        nn.from_pretrained(**{"source": bert, "task": "classify"} | arguments)


def test_a_name_downloads_only_what_it_needs(llama, tmp_path, monkeypatch):
    hub, cache = pytest.importorskip("huggingface_hub"), tmp_path / "commit"
    expected = weights_of(llama)
    (write_shards(llama) / "pytorch_model.bin").write_text("a pickle")
    (llama / "vocab.txt").write_text("a\nb\n")

    def download(name, revision, allow_patterns, tqdm_class):
        assert (name, revision) == ("some/model", "commit" if cache.exists() else None)
        cache.mkdir(exist_ok=True)
        for file in {path.name for path in llama.iterdir()} & set(allow_patterns):
            shutil.copy(llama / file, cache)
        return str(cache)

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert_same_arrays(weights_of("some/model"), expected)
    assert {p.name for p in llama.iterdir()} - {p.name for p in cache.iterdir()} == {
        "pytorch_model.bin"
    }


def test_loading_draws_no_weights(llama, monkeypatch):
    monkeypatch.delattr(BuiltinLayer, "_adopt")  # which takes what a layer has drawn
    assert "lm_head.weight" in weights_of(llama, "generate")


@needs_plain_build
@pytest.mark.slow
@needs_linux
def test_loading_and_saving_need_little_beyond_the_weights(tmp_path):
    folder = write_folder(tmp_path / "large", "qwen2", vocab_size=2_000_000)  # 128 MB in one tensor
    script = """
        import re, sys, nnacl_py as nn
        status = lambda: open("/proc/self/status").read()
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", status())[1]) / 1e3
        load, before = nn.from_pretrained, peak()
        load(sys.argv[1], "generate").save_pretrained(sys.argv[2])
        print(peak() - before)
    """
    assert float(python(script, folder, tmp_path / "again").stdout) < 160


@pytest.mark.parametrize("kind", FAMILIES)
def test_dropout_replaces_every_rate(kind, tmp_path):
    folder, x = write_folder(tmp_path, kind), batch(kind)
    calm, noisy = (nn.from_pretrained(folder, "classify", dropout=rate) for rate in (0, 0.3))
    assert_close(calm.forward(x, training=True), expected := noisy.predict(x))
    assert np.abs(noisy.forward(x, training=True) - expected).max() > 1e-2


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_large_batch_can_be_predicted_in_parts(kind, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, kind), "classify", dropout=0.1)
    assert network_of(model).keeps_rows_apart()


def test_inputs_that_may_be_left_out(bert, llama):
    model, ids = nn.from_pretrained(bert, "features"), batch("bert")["input_ids"]
    whole = {"input_ids": ids, "attention_mask": ids >= 0, "token_type_ids": 0 * ids}
    expected = model.predict(whole)
    new = nn.Input((None,), dtype="int32")
    around = [nn.Model(model.input, model.output * 1), nn.Model(new, model({"input_ids": new}))]
    for other in [model, copy.copy(model), *around]:
        assert_close(other.predict(ids), expected)
    for x in [{"input_ids": ids}, whole | {"attention_mask": None}, ids.tolist()]:
        assert_close(model.predict(x, batch_size=2), expected)
        assert_close(model.forward(x), expected)
    for x in [{"attention_mask": ids}, {"input_ids": ids, "mask": ids}]:
        with pytest.raises(ValueError, match="keys 'input_ids' and perhaps 'attention_mask', "):
            model.predict(x)
    model = nn.from_pretrained(llama, "features")
    assert_close(model.predict(whole), model.predict(ids))


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2"])
def test_the_longest_row(kind, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, kind), "features")
    assert np.isfinite(model.predict(np.full((1, LONGEST), 3))).all()
    with pytest.raises(ValueError, match=f"rows of {LONGEST + 1} tokens.* positions for {LONGEST}"):
        model.predict(np.full((1, LONGEST + 1), 3))


def test_channels_first_pictures_of_any_size_get_the_conversion(tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, "dinov2"), "features")
    with pytest.raises(ValueError, match="moveaxis"):
        model.predict(np.zeros((1, 3, 20, 24)))


def saved_and_loaded(trainer, path):
    trainer.save(path)
    return nn.Trainer.load(path)


def files_of(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.mark.parametrize("with_adapters", [False, True])
@pytest.mark.parametrize(
    "kind, duplicate",
    [
        ("bert", saved_and_loaded),
        pytest.param("dinov2", saved_and_loaded, marks=pytest.mark.slow),
        pytest.param("gpt2", saved_and_loaded, marks=pytest.mark.slow),
        ("roberta", lambda trainer, path: pickle.loads(pickle.dumps(trainer))),
        ("qwen2", lambda trainer, path: copy.deepcopy(trainer)),
    ],
)
def test_a_copy_goes_on_alike_and_needs_no_folder(kind, duplicate, with_adapters, tmp_path):
    folder = write_folder(tmp_path / "given", kind, **{"num_hidden_layers": 1})
    (folder / "vocab.txt").write_bytes(b"[PAD]\r\n\xff")
    task = "generate" if FAMILIES[kind].generate else "classify"
    model, x = nn.from_pretrained(folder, task, dropout=0.1), batch(kind, rows=6)
    model = nn.lora.add(model, 2, dropout=0.1) if with_adapters else model
    shutil.rmtree(folder)
    y = np.where(x["attention_mask"], 3, -100) if task == "generate" else np.arange(6) % 3
    x = {"input_ids": x["input_ids"]} if isinstance(x, dict) else x
    trainer = nn.Trainer(model, nn.SoftmaxCrossEntropy(ignore_index=-100), nn.AdamW(1e-2))
    trainer.fit(x, y, batch_size=3, progress=False)
    written = []
    for one in [duplicate(trainer, tmp_path / "checkpoint"), trainer]:
        one.fit(x, y, batch_size=3, progress=False)
        one.model.save_pretrained(out := tmp_path / str(len(written)))
        if with_adapters:
            nn.lora.save(one.model, out / "adapter")
            assert_close(nn.lora.merge(one.model).predict(x), one.model.predict(x))
        written.append(files_of(out))
    assert written[0] == written[1]
    assert written[0]["vocab.txt"] == b"[PAD]\r\n\xff"
    assert_close(nn.from_pretrained(out, task).predict(x), model.predict(x))


def test_a_body_is_saved_with_what_was_learnt_around_it(bert, tmp_path):
    body, x = nn.from_pretrained(bert, "features"), batch("bert")
    model = nn.Model(body.input, F.mean(body.output, 1))
    nn.Trainer(model, nn.MeanSquaredError()).step(x, np.ones((4, 16)))
    with pytest.raises(TypeError, match="that model's save_pretrained"):
        model.save_pretrained(tmp_path / "out")
    body.save_pretrained(tmp_path / "out")
    assert_same_arrays(weights_of(tmp_path / "out", "features"), model.state_dict())
    pooler = "bert.pooler.dense.weight"
    assert_close(weights_of(tmp_path / "out", classes=2)[pooler], weights_of(bert)[pooler])


def test_a_refused_save_changes_no_file(bert):
    model, before = disturb(nn.from_pretrained(bert, "classify")), files_of(bert)
    model.metadata["classes"] = ["one"]
    with pytest.raises(ValueError, match="list of 3 names"):
        model.save_pretrained(bert)
    del model.metadata["classes"]
    (bert / "config.json").chmod(0o444)
    with pytest.raises(PermissionError):
        model.save_pretrained(bert)
    assert files_of(bert) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_classifier_runs_in_onnxruntime(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = disturb(nn.lora.add(nn.from_pretrained(write_folder(tmp_path, kind), "classify")))
    nn.onnx.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in [batch(kind), batch(kind, rows=2, length=5)]:
        if isinstance(x, dict):
            feed = {k: x.get(k, 0 * x["input_ids"]).astype(t.dtype) for k, t in model.input.items()}
        else:
            feed = {"input": x.transpose(0, 3, 1, 2)}
        assert_close(session.run(None, feed)[0], model.predict(x), 1e-4)
