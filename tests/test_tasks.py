"""Regression, several labels and pairs of texts, and how the kind of task is chosen."""

import csv
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py._predicting.text_models import token_batches, tokenizer_of
from nnacl_py.data._label_sets import LabelSets
from nnacl_py.data._numbers import Notation
from nnacl_py.data._rows.record import Record

from .commands import nnacl, refusal  # noqa: F401
from .support import assert_close, import_peer
from .test_command_line_text import REVIEWS, write_bert, write_llama, write_table
from .test_meaning import pipeline_scores, sigmoid
from .test_resuming import assert_resumes, stopped  # noqa: F401
from .tokenizer_files import write_json_lines

# ruff: noqa: F811

TEXT = "train --model bert --lr 0.004 --batch-size 8"
STARS = [
    (text, 1000 + 300.5 * (label == "praise") + 40 * ("film" in text)) for text, label in REVIEWS
]
TAGS = [(text, ";".join(word for word in ("film", "very") if word in text)) for text, _ in REVIEWS]
PAIRS = [
    {"text": thing, "text_pair": text, "label": int((thing == "film") == (label == "praise"))}
    for text, label in REVIEWS
    for thing in ("film", "book")
]
TEXTS = ["the film was very good", "the book was poor"]


def table_of(result):
    return list(csv.reader(io.StringIO(result.out)))


def score_of(result, name):
    return float(result.out.splitlines()[-1].removeprefix(f"test {name} "))


def write_numbers(labels, name="label"):
    rng = np.random.default_rng(0)
    write_table("t.csv", zip(rng.random(len(labels)).round(6), labels), f"x,{name}")


def in_onnxruntime(nnacl, model, texts):
    nnacl(f"export --model {model} m.onnx")
    opened = nn.Predictor(model).model
    x = token_batches(texts, tokenizer_of(opened, model), 48, opened)[0][np.arange(len(texts))]
    session = onnxruntime.InferenceSession("m.onnx")
    types = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": bool}
    return session.run(
        None, {p.name: x[p.name].astype(types[p.type]) for p in session.get_inputs()}
    )[0]


@pytest.mark.parametrize(
    ("labels", "name", "expected"),
    [
        (["a", "b"] * 20, "label", "accuracy"),
        ([1, 2, 3, 4, 5] * 8, "label", "accuracy"),
        (list(range(30)) * 3, "label", "accuracy"),
        (list(range(18, 48)) * 3, "label", "rmse"),
        ([-1, *range(30)] * 3, "label", "accuracy"),
        ([-1, *range(100, 120)] * 3, "label", "accuracy"),
        ([-1, *range(18, 48)] * 3, "label", "rmse"),
        ([-1, ""] * 30 + [*range(3, 29)] * 3, "label", "rmse"),
        ([f"1.2.{n}" for n in range(30)] * 3, "label", "accuracy"),
        ([n / 7 for n in range(40)], "label", "rmse"),
        (["a;b", "a", ""] * 9, "labels", "f1"),
        ([0.5, 1, 1.5] * 9, "label", "--task classify or --task regress"),
        ([17 * n for n in range(2, 12)], "label", "--task classify or --task regress"),
        ([*range(3, 29)] * 4, "label", "--task classify or --task regress"),
        (["a|b", "a"] * 9, "label", "--task classify or --task multilabel"),
        (["a", "b"] * 9, "labels", "has one label; join several"),
    ],
)
def test_the_labels_settle_the_kind_only_where_one_fits(labels, name, expected, nnacl):
    write_numbers(labels, name)
    if " " in expected:
        assert expected in refusal(nnacl, "train --data t.csv")
    else:
        assert nnacl("train --data t.csv --epochs 0").out.startswith(f"test {expected} ")


def test_a_regression_is_not_scored_on_a_part_that_has_only_minus_one(nnacl):
    def rows(split, labels):
        return [(n / 50, f"{label},{split}") for n, label in enumerate(labels)]

    train = rows("train", [n / 7 for n in range(40)]) + rows("val", [2.5, 3.5] * 4)
    write_table("t.csv", train, "x,label,split")
    expected = nnacl("train --data t.csv --epochs 0").out
    write_table("t.csv", train + rows("test", [-1.0] * 9), "x,label,split")
    assert nnacl("train --data t.csv --epochs 0").out == expected


def test_a_model_settles_what_the_labels_leave_open(nnacl):
    write_numbers([1, 2, 3] * 9)
    nnacl("train --data t.csv --task regress --epochs 1 --checkpoint run")
    assert nnacl("train --data t.csv --model run --epochs 0").out.startswith("test rmse")
    assert nnacl("train --data t.csv --checkpoint run --resume --epochs 2").out.startswith(
        "test rmse"
    )
    assert "needs a language model" in refusal(nnacl, "train --data t.csv --task generate")
    assert "only one class for each image" in refusal(nnacl, "train --task regress")
    write_numbers([1e9, 1e9 + 64] * 9)
    assert "differ within" in refusal(nnacl, "train --data t.csv --task regress")


@pytest.mark.parametrize(("scale", "shift"), [(2.0**20, 2.0**22), (2.0**-20, 0)])
def test_a_regression_trains_as_on_standardised_labels(scale, shift, nnacl, rng):
    """Adam's steps on the plain, standardised problem are the reference."""
    x = rng.random((64, 3)).astype(np.float32)
    y = x @ [1, -2, 0.5]
    y = (y - y.mean()) / y.std()
    np.savez("a.npz", x=x, y=y * scale + shift)
    nnacl("train --data a.npz --test-fraction 0 --batch-size 16 --epochs 3 --output m.safetensors")
    trainer = nn.Trainer(nn.models.mlp((3,), 1), nn.MeanSquaredError(), nn.Adam())
    trainer.fit(x, y, 3, 16, progress=False)
    found = nn.load_model("m.safetensors").predict(x)
    assert_close((found - shift) / scale, trainer.model.predict(x), 1e-3)


def test_the_unit_of_a_squared_error(rng):
    prediction, target = rng.normal(size=(2, 5, 3))
    value, gradient = nn.MeanSquaredError(unit=4)(prediction, target)
    assert_close(value, np.mean((prediction - target) ** 2) / 16)
    assert_close(gradient, 2 * (prediction - target) / 16 / 15)


def test_texts_get_a_number(nnacl):
    write_bert(Path("bert"))
    write_table("t.csv", STARS, "text,stars")
    trained = nnacl(
        f"{TEXT} --data t.csv --label-column stars --task regress --epochs 15 --output m"
    )
    assert score_of(trained, "rmse") < 50
    assert nnacl("evaluate --model m --data t.csv").out.endswith(trained.out)
    header, row = table_of(nnacl(f"predict --model m --text '{TEXTS[0]}'"))
    assert header == ["input", "stars"] and abs(float(row[1]) - 1340) < 60
    assert_close(in_onnxruntime(nnacl, "m", TEXTS), nn.Predictor("m").predict(TEXTS))


def test_texts_get_several_labels(nnacl):
    write_bert(Path("bert"))
    write_table("t.csv", TAGS, "text,labels")
    trained = nnacl(f"{TEXT} --data t.csv --epochs 25 --output m")
    assert trained.out == "test f1 1.0000\n"
    assert nnacl("evaluate --model m --data t.csv").out.endswith(trained.out)
    header, *rows = table_of(nnacl(f"predict --model m --text '{TEXTS[0]}' --text '{TEXTS[1]}'"))
    assert header == ["input", "labels", "film", "very"]
    assert [row[1] for row in rows] == ["film|very", ""]
    assert_close(sigmoid(in_onnxruntime(nnacl, "m", TEXTS)), nn.Predictor("m").predict(TEXTS))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a; b", "b|c|", "", None], [["a", "b"], ["b", "c"], [], None]),
        ([["a", "b;c"], [], [3, 17.0]], [["a", "b;c"], [], ["3", "17"]]),
        (["['a', 'b']", "['a' 'b c']", "[]", "[a, b]"], [["a", "b"], ["a", "b c"], [], ["a", "b"]]),
        ([[0, 1.0, 1], "[1 0 0]", None], [["1", "2"], ["0"], None]),
        (["", ""], [None, None]),
    ],
)
def test_labels_are_lists_however_they_were_saved(cells, expected):
    records = [Record("line", {"labels": cell}) for cell in cells]
    assert LabelSets().of_records(records, "labels", None, "t", Notation()) == expected


def test_the_f1_pools_all_labels(nnacl):
    model = nn.Sequential([nn.Dense(2)], (2,))
    model.load_state_dict({"dense.weight": np.eye(2), "dense.bias": [-0.5, -0.5]})
    model.metadata["task"] = "multilabel"
    model.save("m.safetensors")
    np.savez(
        "a.npz", x=[[0.9, 0.9], [0.9, 0], [0, 0], [0.9, 0.1]], y=[[1, 0], [1, 0], [0, 1], [1, 0]]
    )
    result = nnacl("evaluate --model m.safetensors --data a.npz")
    assert result.out.endswith("mean of the labels' f1 0.5000\ntest f1 0.7500\n")


def test_pairs_are_learnt_and_then_required(nnacl):
    write_bert(Path("bert"))
    write_json_lines(Path("t.jsonl"), PAIRS)
    trained = nnacl(f"{TEXT} --data t.jsonl --epochs 2 --output m")
    assert "each row is the pair of text and text_pair" in trained.err
    assert trained.out.removeprefix("test ") in nnacl("evaluate --model m --data t.jsonl").out
    pairs = [("film", text) for text in TEXTS]
    expected = nn.Predictor("m").predict(pairs)
    header, *rows = table_of(
        nnacl(f"predict --model m --text film --text-pair '{TEXTS[0]}' --text-pair '{TEXTS[1]}'")
    )
    assert header == ["input", "pair", "label", "probability"]
    assert [tuple(row[:2]) for row in rows] == pairs
    assert_close([float(row[3]) for row in rows], expected.max(1), 1e-4)
    assert len(table_of(nnacl("predict --model m t.jsonl"))) == 1 + len(PAIRS)
    odds = np.exp(in_onnxruntime(nnacl, "m", pairs))
    assert_close(odds / odds.sum(1, keepdims=True), expected)
    assert "trained on pairs" in refusal(nnacl, "predict --model m --text film")
    write_table("t.csv", REVIEWS)
    nnacl(f"{TEXT} --data t.csv --epochs 0 --output single")
    assert "cannot take pairs" in refusal(nnacl, "predict --model single t.jsonl")


@pytest.mark.parametrize("names", [(0, 1), ("other", "match")])
def test_a_single_logit_is_tuned_as_it_is(names, nnacl):
    write_bert(Path("bert"))
    nn.from_pretrained("bert", "classify", classes=["match"]).save_pretrained("ranker")
    write_json_lines(Path("t.jsonl"), [row | {"label": names[row["label"]]} for row in PAIRS])
    trained = nnacl("train --model ranker --data t.jsonl --epochs 0 --balance --output m")
    before, after = (nn.Predictor(name) for name in ("ranker", "m"))
    assert (after.task, after.classes) == ("classify", list(map(str, names)))
    assert_close(after.predict([TEXTS])[:, 1:], before.predict([TEXTS]))
    assert trained.out.removeprefix("test ") in nnacl("evaluate --model m --data t.jsonl").out


def test_a_trained_head_is_brought_to_the_labels_units(nnacl):
    write_bert(Path("bert"))
    nn.from_pretrained("bert", "classify", classes=1).save_pretrained("ranker")
    texts = [text for text, _ in REVIEWS]
    logits = nn.Predictor("ranker", task="regress").predict(texts)[:, 0]
    write_table("t.csv", zip(texts, 70 + 9 * (logits - logits.mean()) / logits.std()))
    assert score_of(nnacl("train --model ranker --data t.csv --epochs 0"), "rmse") < 0.1


def write_listed_photos():
    Path("set/images").mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    for number in range(60):
        red, blue = rng.choice([20, 230], 2) + rng.integers(20, size=2)
        Image.new("RGB", (9, 8), (red, number, blue)).save(f"set/images/{number}.png")
        tags = "|".join(name for name, level in (("red", red), ("blue", blue)) if level > 128)
        rows.append(f"images/{number}.png,{red / 10},{tags}")
    Path("set/list.csv").write_text("\n".join(["image,redness,labels", *rows]))


@pytest.mark.parametrize(
    ("flags", "name", "best"), [("--label-column redness", "rmse", 0), ("", "f1", 1)]
)
def test_photos_get_a_number_or_labels_from_a_table(flags, name, best, nnacl):
    write_listed_photos()
    command = f"train --data set/list.csv --size 8 --batch-size 8 --output m.safetensors {flags}"
    trained = nnacl(f"{command} --plot run.svg")
    assert abs(score_of(trained, name) - best) <= (2 if name == "rmse" else 0)
    assert nnacl("evaluate --model m.safetensors --data set").out.endswith(trained.out)
    assert len(table_of(nnacl("predict --model m.safetensors set"))) == 61
    assert re.search("Predicted redness|yes, rightly", Path("run.svg").read_text())
    Path("set/images/3.png").unlink()
    assert f"list.csv, line 5: there is no photo set{os.sep}images/3.png" in refusal(nnacl, command)


@pytest.mark.parametrize(
    "flags",
    [
        "--data set/list.csv --size 8 --label-column redness --augment",
        "--data t.csv --model bert --task regress --lora 2",
        "--data numbers.csv",
    ],
)
def test_these_kinds_resume_to_the_same_bits(flags, nnacl, stopped):
    write_listed_photos()
    write_bert(Path("bert"))
    write_table("t.csv", STARS)
    write_table("numbers.csv", [(n, "a;b"[: n % 2 * 2 + 1]) for n in range(3, 40)], "x,labels")
    assert_resumes(nnacl, stopped, f"train {flags} --batch-size 8 --epochs 2", ["within a step"])


@pytest.mark.slow
def test_a_decoders_head_has_no_bias_and_still_gives_the_labels_units(nnacl):
    write_llama(Path("base"))
    write_table("t.csv", STARS)
    trained = nnacl(
        "train --model base --data t.csv --task regress --lr 0.004 --epochs 20 --output m"
    )
    assert score_of(trained, "rmse") < 200
    theirs = import_peer("transformers").AutoModelForSequenceClassification.from_pretrained("m")
    ids = import_peer("torch").tensor([[7, 9, 8]])
    ours = nn.Predictor("m").model.predict({"input_ids": ids.numpy()})
    assert_close(ours, theirs(ids).logits.detach().numpy(), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "flags"),
    [(STARS, "--task regress"), (STARS, "--task regress --lora 2"), (TAGS, "--task multilabel")],
)
def test_transformers_gives_the_same_answers(rows, flags, nnacl):
    write_bert(Path("base"))
    write_table("t.csv", rows)
    nnacl(f"train --model base --data t.csv --epochs 1 --output m {flags}")
    predictor = nn.Predictor("m")
    assert_close(predictor.predict(TEXTS), pipeline_scores("m", TEXTS, predictor.classes), 1e-4)
    assert json.loads(Path("m/config.json").read_text())["problem_type"][:5] in flags


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name",
    [
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_pairs_get_transformers_ids(name):
    from nnacl_py._pretrained.folders import local_folder
    from nnacl_py._text.text_pairs import encode_pairs
    from nnacl_py._text.tokenizer import Tokenizer

    theirs = import_peer("transformers").AutoTokenizer.from_pretrained(name)
    paths = [p for p in local_folder(name).iterdir() if p.suffix in (".json", ".txt")]
    ours = Tokenizer({path.name: path.read_text() for path in paths}, name)
    pairs = [("what " * a + "is it?", "A " + "wok " * b) for a in (0, 4, 9) for b in (0, 5, 10)]
    for length in (15, 16, 64):
        expected = theirs(*map(list, zip(*pairs)), truncation=True, max_length=length)
        rows, starts, _ = encode_pairs(ours, pairs, length)
        assert [row.tolist() for row in rows] == expected["input_ids"]
        types = [(np.arange(len(row)) >= start).tolist() for row, start in zip(rows, starts)]
        assert types == expected.get("token_type_ids", [[0] * len(row) for row in rows])


@pytest.mark.downloads
def test_a_published_reranker_scores_pairs_as_in_sentence_transformers(nnacl):
    name, peer = "cross-encoder/ms-marco-MiniLM-L6-v2", import_peer("sentence_transformers")
    pairs = [("what is a wok?", text) for text in ("A wok is a round pan.", "It may rain.")]
    write_json_lines(Path("t.jsonl"), PAIRS[::4] + PAIRS[1::4])
    nnacl(f"train --model {name} --data t.jsonl --epochs 1 --output tuned")
    for source in (name, "tuned"):
        expected = sigmoid(peer.CrossEncoder(source).predict(pairs))
        assert_close(nn.Predictor(source).predict(pairs)[:, -1], expected, 1e-4)
        assert expected[0] > 0.5 > expected[1]
