"""What saved folders and files hold, and what they must not."""

import errno
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._base import system

from .commands import nnacl  # noqa: F401
from .pretrained_folders import (
    batch,
    change_json,
    change_tensors,
    disturb,
    write_folder,
    write_json,
)
from .support import assert_close, import_peer
from .test_files import rewritten
from .test_pretrained import files_of, write_shards
from .tokenizer_files import VOCABULARY, write_wordpiece

# ruff: noqa: F811

TEXTS = ["The film was very, very good.", "bad", "The book was awful, and the film was poor!"]
TRAIN = "train --data reviews.csv --epochs 1"


def write_bert(folder):
    folder.parent.mkdir(exist_ok=True)
    return write_wordpiece(
        write_folder(folder, "bert", vocab_size=len(VOCABULARY), num_hidden_layers=1)
    )


def write_reviews():
    rows = [f"{letter} was {word},{word}\n" for letter in "abcdef" for word in ("good", "bad")]
    Path("reviews.csv").write_text("text,label\n" + "".join(rows))


def write_modules(folder, pooling="1_Pooling"):
    write_json(folder / "modules.json", [{"path": ""}, {"path": pooling}, {"path": "2_Normalize"}])
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 6})
    (folder / pooling).mkdir()
    write_json(folder / pooling / "config.json", {"pooling_mode_cls_token": True})
    return folder


def test_no_file_has_the_base_models_path(nnacl, tmp_path):
    base = write_bert(tmp_path / "client" / "bert")
    change_json(base / "config.json", _name_or_path=str(base))
    write_wordpiece(base, tokenizer_file="C:\\client\\tokenizer.json", name_or_path=str(base))
    change_json(base / "tokenizer_config.json", do_lower_case=False, mask_token="/")
    write_reviews()
    (out := tmp_path / "out").mkdir()
    nnacl(f"{TRAIN} --model {base} --lora 2 --output {out}/folder --checkpoint {out}/checkpoint")
    nnacl(f"{TRAIN} --model {base} --output {out}/model.safetensors")
    nnacl(f"{TRAIN} --model {out}/model.safetensors --output {out}/again.safetensors")
    nn.onnx.export(nn.load_model(out / "again.safetensors"), out / "model.onnx")
    files = files_of(out)
    assert [
        name for name, data in files.items() if b"client" in data or bytes(tmp_path) in data
    ] == []
    config = json.loads(files["folder/adapter/adapter_config.json"])
    assert config["base_model_name_or_path"] == "./bert"
    kept = json.loads(files["folder/tokenizer_config.json"])
    assert (kept["do_lower_case"], kept["mask_token"]) == (False, "/")


def test_the_path_in_an_older_file_is_not_passed_on(tmp_path):
    def with_path(description, tensors):
        description["model"]["origin"]["source"] = "/home/client/bert"

    nn.from_pretrained(write_bert(tmp_path / "bert"), "features").save(tmp_path / "new")
    nn.load_model(rewritten(tmp_path / "new", tmp_path / "old", with_path)).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "new").read_bytes()


def test_an_earlier_model_leaves_no_file_to_pass_for_the_new_ones(tmp_path):
    out = write_modules(write_bert(tmp_path / "out"))
    nn.lora.save(nn.lora.add(nn.from_pretrained(out, "features")), out)
    for name in ("README.md", "pytorch_model.bin", "generation_config.json"):
        (write_shards(out) if name == "README.md" else out).joinpath(name).write_text("{}")
    model = nn.from_pretrained(write_folder(tmp_path / "vit", "vit"), "classify")
    model.save_pretrained(tmp_path / "fresh")
    model.save_pretrained(out)
    assert files_of(out) == files_of(tmp_path / "fresh") | {"README.md": b"{}"}


def test_a_tokenizer_that_the_user_adds_stays(tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path / "base", "bert"), "features")
    out = write_wordpiece(tmp_path / "out")
    for _ in range(2):
        model.save_pretrained(out)
        assert (out / "vocab.txt").exists()


@pytest.mark.parametrize("save", [nn.Model.save_pretrained, nn.lora.save])
def test_a_full_disk_leaves_the_old_folder_whole(save, tmp_path, monkeypatch):
    def fill_disk_after(syncs):
        def fsync(descriptor):
            if next(count) == syncs:
                raise OSError(errno.ENOSPC, "No space left on device")

        count = itertools.count()
        monkeypatch.setattr(system, "sync_file", fsync)

    base, out = write_bert(tmp_path / "base"), tmp_path / "out"
    old, new = (nn.lora.add(nn.from_pretrained(base, "classify", classes=n)) for n in (2, 4))
    save(old, out)
    save(new, tmp_path / "new")
    before, after = files_of(out), files_of(tmp_path / "new")
    for written in range(len(after)):
        fill_disk_after(written)
        with pytest.raises(OSError, match="No space left on device") as caught:
            save(new, out)
        assert caught.value.filename.startswith(f"{out}{os.sep}")
        assert files_of(out) == before
    save(new, out)
    assert files_of(out) == after


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_adapters_may_lie_only_beside_their_base(weights, tmp_path):
    base, x = write_folder(tmp_path / "base", "qwen2"), batch("qwen2")
    tuned = disturb(nn.lora.add(nn.from_pretrained(base, "generate", weights=weights)))
    tuned.save_pretrained(tmp_path / "merged")
    with pytest.raises(ValueError, match="other than the adapters' base"):
        nn.lora.save(tuned, tmp_path / "merged")
    nn.lora.save(tuned, tmp_path / "adapters")
    with pytest.raises(ValueError, match="holds adapters"):
        tuned.save_pretrained(tmp_path / "adapters")
    expected = nn.lora.load(nn.from_pretrained(base, "generate"), tmp_path / "adapters").predict(x)
    nn.lora.save(tuned, base)
    found = nn.from_pretrained(base, "generate", weights=weights).predict(x)
    assert_close(found, expected, 1e-4 if weights == "float32" else 0.2)


def test_the_first_releases_adapters_mean_what_they_meant(tmp_path):
    """They named a tied embedding alone, and could lie beside weights that had them merged in."""
    model, x = (
        nn.from_pretrained(write_folder(tmp_path / "base", "qwen2"), "generate"),
        batch("qwen2"),
    )
    fresh, tuned = nn.from_pretrained(tmp_path / "base", "generate"), nn.lora.add(model)
    tuned.get_layer("model.embed_tokens").trainable = True
    nn.lora.save(disturb(tuned), adapters := tmp_path / "adapters")
    (adapters / "adapter_meaning.json").unlink()
    config = json.loads((adapters / "adapter_config.json").read_text())
    del config["ensure_weight_tying"], config["modules_to_save"][1]
    write_json(adapters / "adapter_config.json", config)
    head = "base_model.model.lm_head.weight"
    change_tensors(
        adapters / "adapter_model.safetensors", lambda t: {k: t[k] for k in t if k != head}
    )
    assert np.array_equal(nn.lora.load(fresh, adapters).predict(x), tuned.predict(x))
    tuned.save_pretrained(merged := tmp_path / "merged")
    for path in adapters.iterdir():
        path.rename(merged / path.name)
    assert_close(nn.from_pretrained(merged, "generate").predict(x), tuned.predict(x), 1e-4)


def test_sentence_transformers_files_travel_with_the_model(tmp_path):
    base = write_modules(write_bert(tmp_path / "base"))
    nn.from_pretrained(base, "features").save(tmp_path / "model")
    nn.load_model(tmp_path / "model").save_pretrained(tmp_path / "out")
    given, written = files_of(base), files_of(tmp_path / "out")
    for name in ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"):
        assert written[name] == given[name]
    write_json(base / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    for classes, is_carried in [(None, True), (2, False)]:
        nn.from_pretrained(base, "classify", classes=classes).save_pretrained(tmp_path / "out")
        assert (tmp_path / "out/modules.json").exists() == is_carried
    write_json(base / "modules.json", [{"path": ""}, {"path": "../out"}])
    with pytest.raises(ValueError, match=r"modules\.json: .* in folders there"):
        nn.from_pretrained(base, "features")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("safe", [True, False])
def test_sentence_transformers_gives_the_sources_embeddings(safe, nnacl, tmp_path):
    library, parts = (
        import_peer("sentence_transformers"),
        import_peer("sentence_transformers.models"),
    )
    body = parts.Transformer(str(write_bert(tmp_path / "bert")), max_seq_length=6)
    modules = [body, parts.Pooling(16, "max"), parts.Dense(16, 5), parts.Normalize()]
    prompt = {"prompts": {"query": "very "}, "default_prompt_name": "query"}
    source = library.SentenceTransformer(modules=modules, **prompt)
    source.save("source", create_model_card=False)
    if not safe:
        Path("source/2_Dense/model.safetensors").unlink()
        modules[2].save("source/2_Dense", safe_serialization=False)
    nn.from_pretrained("source", "features").save_pretrained("saved")
    write_reviews()
    nnacl(f"{TRAIN} --model source --freeze --output trained")
    for folder in ("saved", "trained"):
        assert_close(library.SentenceTransformer(folder).encode(TEXTS), source.encode(TEXTS))
    logits = library.CrossEncoder("trained").predict([TEXTS[:2]])
    assert logits.shape == (1, 2)


@pytest.mark.downloads
def test_a_published_sentence_transformer(tmp_path):
    name, library = "sentence-transformers/all-MiniLM-L6-v2", import_peer("sentence_transformers")
    nn.from_pretrained(name, "features").save_pretrained(tmp_path)
    found, expected = (library.SentenceTransformer(source) for source in (str(tmp_path), name))
    assert found.max_seq_length == expected.max_seq_length == 256
    assert_close(found.encode(TEXTS), expected.encode(TEXTS))
