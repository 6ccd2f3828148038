"""No trained row, copy or chosen epoch flatters a score."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nnacl_py as nn
from nnacl_py._provenance.meaning import meaning_of
from nnacl_py.data._dataset import Dataset, Rows
from nnacl_py.data._fingerprint import Fingerprint, SeenRows, keys_of
from nnacl_py.data._splits import Splitting, split, unseen

from .commands import nnacl, refusal  # noqa: F401
from .support import assert_same_arrays, native
from .test_command_line_text import chat, write_bert, write_llama, write_table
from .test_data import write_idx_folder
from .tokenizer_files import write_json_lines

# ruff: noqa: F811

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((200, 30)), RNG.integers(2, size=200)
MEMORISE = "train --model mlp --epochs 12 --lr 0.01 --output m.safetensors"
EVALUATE = "evaluate --model m.safetensors"


def score(result):
    return float(result.out.split()[-1])


def rows_named(names, labels=None):
    keys = keys_of(str(name).encode() for name in names)
    return Rows("data", list(names), np.zeros(len(keys), int) if labels is None else labels, keys)


def test_evaluate_scores_only_what_train_held_out(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    honest = score(nnacl(f"{MEMORISE} --data noise.npz"))
    assert honest < 0.7 and score(nnacl(f"{EVALUATE} --data noise.npz --trained-rows")) > 0.85
    np.savez("reordered.npz", x=np.float32(X[::-1]), y=Y[::-1])
    nnacl("export --model m.safetensors m.onnx")
    for flags in ("--data noise.npz", "--data reordered.npz", "--data noise.npz --model m.onnx"):
        result = nnacl(f"{EVALUATE} {flags}")
        assert score(result) == honest and "160 rows of x in" in result.err


def test_a_few_trained_rows_among_new_ones_are_found(nnacl):
    np.savez("old.npz", x=X[:100], y=Y[:100])
    nnacl(f"{MEMORISE} --data old.npz --test-fraction 0")
    np.savez("new.npz", x=X[100:], y=Y[100:])
    np.savez("mixed.npz", x=X[97:], y=Y[97:])
    new, mixed = (nnacl(f"{EVALUATE} --data {name}.npz") for name in ("new", "mixed"))
    assert new.out == mixed.out and "left out" not in new.err and "3 rows of x" in mixed.err
    assert "was trained on all the rows" in refusal(nnacl, f"{EVALUATE} --data old.npz")


def test_copies_stay_on_one_side(nnacl):
    np.savez("twice.npz", x=np.tile(X[:199], (2, 1)), y=np.tile(Y[:199], 2))
    result = nnacl(f"{MEMORISE} --data twice.npz")
    assert score(result) < 0.7 and "320 training rows and 78 test rows" in result.err


def test_training_drops_what_a_given_test_part_has(nnacl):
    test = {"x_test": X[150:], "y_test": Y[150:]}
    np.savez("clean.npz", x_train=X[:150], y_train=Y[:150], **test)
    np.savez("leaky.npz", x_train=X, y_train=Y, **test)
    clean = nnacl(f"{MEMORISE} --data clean.npz --output clean.safetensors")
    leaky = nnacl(f"{MEMORISE} --data leaky.npz")
    assert leaky.out == clean.out and "50 rows of x_train in leaky.npz are left out" in leaky.err
    assert_same_arrays(*(nn.load_model(f"{n}.safetensors").state_dict() for n in ("m", "clean")))
    np.savez("same.npz", x_train=X[150:], y_train=Y[150:], **test)
    assert nnacl(f"{MEMORISE} --data same.npz").out.startswith("training loss")


def test_idx_files_are_no_exception(nnacl, tmp_path):
    (x, _), (x_test, _) = nn.data.load_idx_dataset(write_idx_folder(tmp_path / "idx", rows=20))
    (path,) = Path("idx").glob("train-images*")
    header = b"\0\0\x08\3" + np.array(x.shape[:3], ">u4").tobytes()
    path.write_bytes(header + x_test[:3].tobytes() + x[3:].tobytes())
    assert "17 training rows" in nnacl(f"{MEMORISE} --data idx --epochs 0").err


@pytest.mark.parametrize("has_validation", [True, False])
def test_the_test_part_never_chooses_the_epoch(has_validation, nnacl):
    parts = {"x_train": X[:100], "y_train": X[:100, 0] > 0, "x_test": X[150:]}
    if has_validation:
        parts |= {"x_val": X[100:150], "y_val": X[100:150, 0] > 0}
    weights = []
    for labels in (X[150:, 0] > 0, X[150:, 0] < 0):  # these would want other epochs
        np.savez("parts.npz", **parts, y_test=labels)
        result = nnacl(f"{MEMORISE} --data parts.npz --patience 2 --lr 0.001")
        weights.append(nn.load_model("m.safetensors").state_dict())
    assert_same_arrays(*weights)
    training, validation = (100, 50) if has_validation else (80, 20)
    assert f"{training} training rows, {validation} validation rows and 50 test" in result.err
    np.savez("chosen.npz", x=X[: training + validation], y=Y[: training + validation])
    assert "cannot test it" in refusal(nnacl, f"{EVALUATE} --data chosen.npz")


def test_patience_cannot_begin_on_rows_that_were_trained_on(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    nnacl(command := f"{MEMORISE} --data noise.npz --checkpoint run --epochs 1")
    assert "leave out --patience" in refusal(nnacl, f"{command} --resume --epochs 2 --patience 1")


def test_a_model_that_is_trained_further_remembers_its_earlier_rows(nnacl):
    np.savez("first.npz", x=X[:100], y=Y[:100])
    nnacl(f"{MEMORISE} --data first.npz --test-fraction 0 --output first.safetensors")
    np.savez("all.npz", x=X, y=Y)
    for start in ("--model first.safetensors", "--weights first.safetensors"):
        result = nnacl(f"{MEMORISE} --data all.npz {start} --epochs 1")
        held_out = int(re.search(r"and (\d+) test rows", result.err)[1])
        assert 15 <= held_out <= 25 and score(nnacl(f"{EVALUATE} --data all.npz")) == score(result)
        assert "cannot test it" in refusal(nnacl, f"{EVALUATE} --data first.npz")


def test_a_resumed_run_still_knows_what_its_starting_model_saw(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    nnacl(f"{MEMORISE} --data noise.npz --epochs 1 --test-fraction 0 --output first.safetensors")
    command = f"{MEMORISE} --data noise.npz --model first.safetensors --checkpoint run"
    for flags in ("--epochs 1", "--epochs 2 --resume"):
        assert nnacl(f"{command} {flags}").out.startswith("training loss")


def test_the_test_fraction(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    command = f"{MEMORISE} --epochs 1 --data noise.npz --test-fraction"
    assert "140 training rows and 60 test rows" in nnacl(f"{command} 0.3").err
    whole = nnacl(f"{command} 0")
    assert "200 training rows, in" in whole.err and whole.out.startswith("training loss ")
    for fraction, message in {1: "below 1", -1: "at least 0", 0.001: "is not one row"}.items():
        assert message in refusal(nnacl, f"{command} {fraction}")
    assert "without a test part" in refusal(nnacl, "train --test-fraction 0.5")


def test_patience_without_a_test_part_reports_the_weights_that_it_kept(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    flags = "--patience 2 --test-fraction 0"
    assert "held out to choose" in nnacl(f"{MEMORISE} --data noise.npz {flags}").err
    assert "cannot test it" in refusal(nnacl, f"{EVALUATE} --data noise.npz")
    np.savez("rows.npz", x=X[:10], y=Y[:10])
    result = nnacl(f"{MEMORISE} --data rows.npz {flags}")
    logits = nn.load_model("m.safetensors").predict(X[:10])
    losses = np.logaddexp(*logits.T) - logits[np.arange(10), Y[:10]]
    means = [np.delete(losses, held).mean() for held in itertools.combinations(range(10), 2)]
    assert min(abs(mean - score(result)) for mean in means) < 1e-4


def test_evaluate_after_a_longer_run_from_a_checkpoint(nnacl):
    np.savez("noise.npz", x=X, y=Y)
    command = f"{MEMORISE} --data noise.npz --checkpoint run.safetensors"
    nnacl(f"{command} --epochs 2")
    honest = score(nnacl(f"{command} --resume"))
    for model in ("m.safetensors", "run.safetensors"):
        assert score(nnacl(f"evaluate --model {model} --data noise.npz")) == honest < 0.7


def test_a_large_set_holds_out_a_few_thousand_and_has_a_small_fingerprint():
    rows = rows_named(range(100_000), np.arange(100_000) % 4)
    parts = split(Dataset(rows), Splitting())
    assert np.bincount(parts.test.labels).tolist() == [750] * 4
    stored = json.dumps(parts.fingerprint.stored())
    assert len(stored) < 60_000
    known = Fingerprint.restored(json.loads(stored))
    assert unseen(rows, known, []).x == parts.test.x
    assert len(unseen(rows_named(range(-5000, 0)), known, [])) == 5000


@given(st.lists(st.integers(0, 40), min_size=20, max_size=80), st.booleans(), st.booleans())
def test_the_parts_never_share_a_row_and_lose_none(names, validates, is_running_text):
    names = [*range(20), *names]
    dataset = Dataset(rows_named(names), is_running_text=is_running_text)
    parts = [rows.x for rows in split(dataset, Splitting(None, validates)).parts.values()]
    assert len(parts) == 2 + validates and sorted(x for xs in parts for x in xs) == sorted(names)
    assert sum(len(set(part)) for part in parts) == len(set(names))


def test_one_very_common_row_is_not_the_test():
    parts = split(Dataset(rows_named([*range(50), *[4] * 1000])), Splitting())
    assert 4 not in parts.test.x and len(parts.test) == 9


@pytest.mark.parametrize(
    "change", [{"bits": ""}, {"hashes": 10**9}, {"cleared": "AAAA"}, {"bits": 1}]
)
def test_a_damaged_fingerprint_is_an_error(change):
    keys = rows_named("abc").keys
    with pytest.raises(ValueError, match="record of its training rows is damaged"):
        Fingerprint.restored({"seen": [SeenRows.of(keys, keys[:0]).stored() | change], "by_row": 0})


def write_noise(folder, seeds, suffix="png"):
    for seed in seeds:
        (own := Path(folder, "ab"[seed % 2])).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(own / f"{seed}.{suffix}")


def test_photos_are_known_by_their_pixels(nnacl):
    for suffix in ("png", "bmp"):
        write_noise("photos", range(40), suffix)
    result = nnacl(f"{MEMORISE} --data photos --size 4")
    assert "a (32+8), b (32+8)" in result.err
    write_noise("resaved", range(40), "tiff")
    again = nnacl(f"{EVALUATE} --data resaved")
    assert score(again) == score(result) < 0.9 and "32 images of resaved are left out" in again.err


def test_photos_in_three_parts(nnacl):
    for part, seeds in {"train": range(20), "val": range(16, 24), "test": range(22, 26)}.items():
        write_noise(f"photos/{part}", seeds)
    result = nnacl(f"{MEMORISE} --data photos --size 4 --patience 1")
    assert native("choosing the best epoch on photos/val") in result.err
    assert "16 training rows, 6 validation rows and 4 test rows" in result.err
    assert score(nnacl(f"{EVALUATE} --data photos")) == score(result)


def test_texts_are_known_in_any_case_and_format(nnacl, tmp_path):
    write_bert(tmp_path / "bert")
    rows = [(f"secret film {n}", "ab"[n % 2]) for n in range(20)]
    write_table("t.csv", [*rows, *((f" {text.upper()}", label) for text, label in rows)])
    result = nnacl("train --model bert --data t.csv --epochs 1 --output out")
    assert "a (16+4), b (16+4)" in result.err
    write_json_lines(tmp_path / "t.jsonl", [{"text": t, "label": label} for t, label in rows])
    assert "16 rows of t.jsonl are left out" in nnacl("evaluate --model out --data t.jsonl").err
    assert not any(b"secret" in path.read_bytes() for path in Path("out").iterdir())


def test_chats_are_known_in_any_layout(nnacl, tmp_path):
    write_llama(tmp_path / "llama")
    pairs = [(f"q{n}", f"{n * 7}.") for n in range(11)]
    write_json_lines(tmp_path / "chats.jsonl", [chat(*pair) for pair in pairs * 2])
    write_table("pairs.csv", pairs, "prompt,completion")
    result = nnacl("train --model llama --data chats.jsonl --epochs 1 --patience 1 --output out")
    assert "4 of the 22 rows are held out for testing" in result.err
    assert "2 of the 18 rows are held out to choose" in result.err
    again = nnacl("evaluate --model out --data pairs.csv")
    assert score(again) == pytest.approx(score(result), abs=2e-4) and "9 rows of" in again.err


def test_running_text_that_repeats_itself(nnacl, tmp_path):
    write_llama(tmp_path / "llama")
    text = "".join(f"line {n} of a text that is long enough to tell.\n" for n in range(10))
    Path("twice.txt").write_text(text * 2)
    result = nnacl("train --model llama --data twice.txt --epochs 1 --output out")
    assert "4 of the 20 passages are held out" in result.err
    again = nnacl("evaluate --model out --data twice.txt")
    assert score(again) == score(result) and "16 passages of twice.txt are left out" in again.err


def checkpoint_without_a_fingerprint(x, y, epochs, **watching):
    """Trains as the command did when it held out every fifth photo, copy or not."""
    held_out = np.isin(np.arange(len(y)), np.argsort(y, kind="stable")[4::5])
    trainer = nn.Trainer(nn.models.mlp(x.shape[1:], 2))
    trainer.model.metadata |= {"normalize": "unit", "classes": ["a", "b"], "batch_size": 64}
    trainer.model.metadata |= {"patience": 9} if watching else {}
    train, test = ((nn.data.Normalized(x[rows]), y[rows]) for rows in (~held_out, held_out))
    trainer.fit(*train, epochs, 64, validation=test, progress=False, **watching)
    trainer.save("old")
    assert meaning_of(trainer.model).split is None
    return trainer.model.state_dict()


@pytest.mark.parametrize("watching", [{}, {"patience": 9, "keep_best": True}])
def test_a_checkpoint_without_a_fingerprint_goes_on_with_its_own_rows(watching, nnacl):
    write_noise("photos", range(30))
    write_noise("photos", range(10), "bmp")
    photos = nn.data.ImageFolder("photos", 4)
    expected = checkpoint_without_a_fingerprint(photos[:], photos.labels, 3, **watching)
    checkpoint_without_a_fingerprint(photos[:], photos.labels, 1, **watching)
    resume = "train --data photos --checkpoint old --resume --output m.safetensors --epochs"
    for epochs in (2, 3):
        result = nnacl(f"{resume} {epochs}")
        assert ("they give no score" if watching else "as photos has them too") in result.err
    assert_same_arrays(nn.load_model("m.safetensors").state_dict(), expected)

    checkpoint_without_a_fingerprint(photos[:], photos.labels, 1, **watching)
    write_noise("photos", range(30, 40))
    assert "was trained on 32 rows, but --data now gives 40" in refusal(nnacl, f"{resume} 2")
