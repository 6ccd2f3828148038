"""The kind `embed`: its loss, its reader, and its vectors beside sentence-transformers'."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nnacl_py as nn
from nnacl_py._text.sentences import Match, MatchTargets
from nnacl_py._training.contrastive import in_batch_negatives
from nnacl_py.data._matches import COLUMNS, match_rows
from nnacl_py.data._texts import read_part

from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import change_json, write_json
from .support import assert_close, import_peer
from .test_command_line_text import write_bert, write_llama
from .test_resuming import assert_resumes, stopped  # noqa: F401
from .tokenizer_files import WORDS, write_json_lines

# ruff: noqa: F811

PAIRS = [
    {"anchor": f"{word} {letter}", "positive": answer}
    for word, answer in zip(WORDS, "abcdef")
    for letter in "ghijklmnopqrstu"
]
TRAIN = "train --data pairs.jsonl --model bert --lr 0.004 --epochs 5 --batch-size 8"
TEXTS = ["The film was very good.", "bad", "A poor book, and awful! " * 9, ""]


@pytest.fixture
def files(nnacl):
    write_bert(Path("bert"))
    write_json_lines(Path("pairs.jsonl"), PAIRS)


def loss_of(vectors, *matches):
    rows = MatchTargets([Match(*match) for match in matches])[np.arange(len(matches))]
    return nn.GraphLoss(in_batch_negatives)(vectors[rows["text"]], rows)


def cross_entropy(vectors, anchor, positive, *negatives):
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = 20 * units[[positive, *negatives]] @ units[anchor]
    return np.log(np.exp(scores).sum()) - scores[0]


def test_the_loss_and_its_gradient(rng):
    def expected(v):
        return (cross_entropy(v, 0, 1, 2, 4) + cross_entropy(v, 3, 4, 1, 2)) / 2

    vectors, change = rng.normal(size=(2, 5, 6))
    value, gradient = loss_of(vectors, (0, 1, [2]), (3, 4, []))
    assert value == pytest.approx(expected(vectors), 1e-5)
    slope = (expected(vectors + 1e-6 * change) - expected(vectors - 1e-6 * change)) / 2e-6
    assert (gradient * change).sum() == pytest.approx(slope, 1e-4)


@pytest.mark.parametrize(
    "second",
    [(0, 1, []), (2, 1, []), (0, 2, []), (1, 0, [])],
    ids=["the same pair", "the same positive", "the same anchor", "the reverse"],
)
def test_a_right_answer_is_no_negative(second, rng):
    value, gradient = loss_of(rng.normal(size=(3, 6)), (0, 1, []), second)
    assert value == 0 and not gradient.any()


def test_negatives_are_columns_or_a_list_and_copies_share_a_key(tmp_path):
    rows = [
        {"Anchor": "a", "positive": "b", "negative": ["c", "d"], "negative_2": "e"},
        {"anchor": "b", "positive": "a", "negative": None},
        {"anchor": "A ", "positive": "f"},
        {"anchor": "g", "positive": "f"},
    ]
    found = match_rows(read_part([str(write_json_lines(tmp_path / "a", rows))], COLUMNS, None))
    assert found.x == [[*"abcde"], [*"ba"], ["A ", "f"], [*"gf"]]
    assert (found.keys == found.keys[0]).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"positive": " "}, "its positive is empty"),
        ({"negative": "a"}, "its positive is also its negative"),
        ({"negative": [3]}, "negative must be text"),
        ({"score": 0}, "it has a 'score', but each row is learnt as a match"),
    ],
)
def test_a_bad_row_is_named(change, message, files, nnacl):
    write_json_lines(Path("pairs.jsonl"), [PAIRS[0], PAIRS[0] | change])
    assert f"pairs.jsonl, line 2: {message}" in refusal(nnacl, TRAIN)


@pytest.mark.slow
def test_from_a_file_to_vectors(files, nnacl):
    trained = nnacl(f"{TRAIN} --max-length 12 --output finder --plot run.png")
    before = float(trained.err.split("before training, the test recall is ")[1].split()[0])
    assert before < 0.6 and trained.out == "test recall 1.0000\n"
    scored = nnacl("evaluate --model finder --data pairs.jsonl")
    assert scored.out.endswith(trained.out) and "18 anchors choose among 6" in scored.out

    Path("texts.txt").write_text("\n".join(TEXTS))
    written = nnacl("predict --model finder texts.txt --output vectors.npy")
    assert written.out.splitlines()[:3:2] == ["input,row", "bad,1"] and "1 of 3" in written.err
    predictor = nn.Predictor("finder")
    assert_close(np.load("vectors.npy")[:2], predictor.predict(TEXTS[:2]))
    assert predictor.predict([]).shape == (0, 32)
    assert "exists" in refusal(nnacl, "predict --model finder texts.txt --output vectors.npy")
    assert "give --output" in refusal(nnacl, "predict --model finder texts.txt")

    nnacl("export --model finder finder.onnx")
    nnacl("predict --model finder.onnx texts.txt --output again.npy")
    assert_close(np.load("again.npy"), np.load("vectors.npy"))
    ids = np.array([[2, 14, 11, 3], [2, 8, 3, 0]], np.int32)
    x = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    (vectors,) = onnxruntime.InferenceSession("finder.onnx").run(None, x)
    assert_close(vectors, predictor.model.predict(x))
    assert nn.from_pretrained("finder", "features").output_shape == (None, 32)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits(files, nnacl, stopped):
    moments = ["before the first step", "within a step"]
    assert_resumes(nnacl, stopped, f"{TRAIN} --epochs 2 --patience 3", moments)
    nnacl(f"{TRAIN} --epochs 1 --checkpoint kept")
    assert "resuming after step 9" in nnacl(f"{TRAIN} --epochs 2 --checkpoint kept --resume").err


def test_training_gives_up_a_test_pair_that_it_has_reversed(files, nnacl):
    Path("parts").mkdir()
    write_json_lines(Path("parts/train.jsonl"), PAIRS[:5])
    reverse = {"anchor": PAIRS[0]["positive"], "positive": PAIRS[0]["anchor"]}
    write_json_lines(Path("parts/test.jsonl"), [reverse, PAIRS[1]])
    assert "3 training rows and 2 test rows" in nnacl(f"{TRAIN} --data parts --epochs 0").err


def test_vectors_that_are_all_alike_find_nothing(files, nnacl):
    model = nn.from_pretrained("bert", "embed")
    for weight in model.params.values():
        weight[...] = 0
    model.save("flat.safetensors")
    assert nnacl("evaluate --model flat.safetensors --data pairs.jsonl").out.endswith(" 0.0000\n")


def test_settings_that_are_not_followed_are_refused(files):
    nn.from_pretrained("bert", "embed").save_pretrained(folder := Path("source"))
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "very "}})
    with pytest.raises(ValueError, match="no prompt 'title', only query, document"):
        nn.Predictor(folder, prompt_name="title")
    change_json(folder / "1_Pooling/config.json", include_prompt=False)
    with pytest.raises(ValueError, match="include_prompt = false is not implemented"):
        nn.from_pretrained(folder, "embed")
    write_json(folder / "sentence_bert_config.json", {"query_length": 4})
    with pytest.raises(ValueError, match="query_length = 4 is not implemented"):
        nn.from_pretrained(folder, "embed")
    modules = json.loads((folder / "modules.json").read_text())
    write_json(folder / "modules.json", [*modules, {"path": "2", "type": "own.Normalize"}])
    with pytest.raises(ValueError, match=r"own\.Normalize"):
        nn.from_pretrained(folder, "embed")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were cut to")
@pytest.mark.parametrize(
    "pooling", ["mean", ("weightedmean", "cls", "max", "lasttoken", "mean_sqrt_len_tokens")]
)
def test_a_source_and_its_tuned_folder_give_sentence_transformers_vectors(pooling, files, nnacl):
    library = import_peer("sentence_transformers")
    parts = import_peer("sentence_transformers.models")
    modules = [parts.Transformer("bert", max_seq_length=20), parts.Pooling(32, pooling)]
    settings = {"prompts": {"query": "very ", "document": "the "}}
    if pooling == "mean":
        modules += [parts.Dense(32, 9, use_residual=True), parts.Normalize()]
        settings |= {"default_prompt_name": "query", "truncate_dim": 7}
    library.SentenceTransformer(modules=modules, **settings).save("source", create_model_card=False)
    nnacl(f"{TRAIN} --model source --epochs 1 --max-length 9 --lora 2 --output tuned")
    nnacl("export --model tuned tuned.onnx")
    for source, folder in [("source", "source"), ("tuned", "tuned"), ("tuned.onnx", "tuned")]:
        peer = library.SentenceTransformer(folder)
        for name in (None, "document"):
            found = nn.Predictor(source, prompt_name=name).predict(TEXTS)
            assert_close(found, peer.encode(TEXTS, prompt_name=name), 1e-4)
    assert peer.max_seq_length == 9


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_bert, write_llama])
def test_a_plain_checkpoint_is_pooled_as_sentence_transformers_does_it(write, nnacl):
    write(Path("plain"))
    if write is write_llama:
        change_json(Path("plain/config.json"), architectures=["LlamaForCausalLM"])
        change_json(Path("plain/tokenizer_config.json"), pad_token="<s>", eos_token="<end>")
        change_json(Path("plain/tokenizer_config.json"), chat_template=None)
    (model := nn.from_pretrained("plain", "embed")).save_pretrained("saved")
    for folder in ("plain", "saved"):
        expected = (
            import_peer("sentence_transformers").SentenceTransformer(folder).encode(TEXTS[:2])
        )
        assert_close(nn.Predictor(model).predict(TEXTS[:2]), expected, 1e-4)


@pytest.mark.downloads
def test_a_published_model_gives_its_vectors():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = import_peer("sentence_transformers").SentenceTransformer(name).encode(TEXTS)
    assert_close(nn.Predictor(name).predict(TEXTS), expected, 1e-4)
