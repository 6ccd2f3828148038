"""The kind `tag`: its readers, its words and windows, and the commands."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nnacl_py as nn
from nnacl_py._base.tags import as_bio, entities_in
from nnacl_py._predicting.text_models import tokenizer_of
from nnacl_py._text.words import windows_of, words_of
from nnacl_py.data._tagged_texts import COLUMNS, tagged_rows
from nnacl_py.data._texts import read_part

from .commands import nnacl, refusal  # noqa: F401
from .support import assert_close, import_peer
from .test_command_line_text import write_bert, write_llama
from .test_resuming import assert_resumes, stopped  # noqa: F401
from .tokenizer_files import read_tokenizer, write_json_lines, write_wordpiece

# ruff: noqa: F811

SENTENCES = [
    {
        "tokens": f"the {thing} was {very}{word} {stop}".split(),
        "tags": f"O B-THING O {'B-VIEW I-VIEW' if very else 'B-VIEW'} {'O' * bool(stop)}".split(),
    }
    for thing in ("film", "book", "ox", "x.y")
    for word in ("good", "fine", "great", "bad", "awful", "poor")
    for very in ("", "very ")
    for stop in ("", "!")
]
TRAIN = "train --data tags.jsonl --model bert --lr 0.004 --epochs 4 --batch-size 8"
EXPECTED = [(["Ann", "Lee", "#", "ran"], ["B-PER", "I-PER", "O", "O"]), (["Rome"], ["B-LOC"])]


@pytest.fixture
def files(nnacl):
    write_bert(Path("bert"))
    write_json_lines(Path("tags.jsonl"), SENTENCES)


def read(path, content):
    path.write_text(content)
    return tagged_rows(read_part([str(path)], COLUMNS, None), COLUMNS[0]).x


def spans(text, entities):
    return [(text[entity["start"] : entity["end"]], entity["label"]) for entity in entities]


@pytest.mark.parametrize(
    "tags",
    ["B-A I-A B-A O B-B", "I-A I-A B-A O I-B", "B-A E-A S-A O S-B", "B-A L-A U-A O U-B"],
)
def test_every_scheme_marks_the_same_entities(tags):
    assert entities_in(tags.split()) == [("A", 0, 2), ("A", 2, 3), ("B", 4, 5)]
    assert as_bio(tags.split()) == ["B-A", "I-A", "B-A", "O", "B-B"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "-DOCSTART- -X- O\n\nAnn N I-PER\nLee N I-PER\n# S O\nran V O\n\nRome N I-LOC"),
        ("a.tsv", "word\ttag\nAnn\tB-PER\nLee\tE-PER\n#\tO\nran\tO\n\t\n\t\nRome\tS-LOC\n"),
        ("a.conll", "# id = 1\nAnn  B-PER \nLee i-per\n# O\nran o\n\n# text\nRome B_LOC\n"),
        ("a.csv", "Tokens;Tags\nAnn Lee # ran;B-PER I-PER O O\nRome;B-LOC\n"),
    ],
)
def test_each_form_gives_the_same_sentences(name, content, tmp_path):
    assert read(tmp_path / name, content) == EXPECTED


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.conll", "Ann B-PER\nran\n", "line 2: it must have 2 columns"),
        ("a.conll", "Ann B-PER\n\nran 0\nup O\n", "line 3: the word 'ran' has the tag '0'"),
        ("a.conll", "1 Ann B-PER\n2 ran O\n3 up O\n", "its first column numbers the words"),
        ("a.txt", "Ann NOUN\nran VERB\n", "end its name in .conll"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: it has 2 tokens, but 1"),
        ("a.jsonl", '{"tokens": ["a"], "tags": [3]}', "line 1: its tags are numbers"),
        ("a.jsonl", '{"tokens": [null], "tags": ["O"]}', r"tokens\[0\] must be text"),
        ("a.csv", "tokens,tags\na,O\nb,B-X\nc,O\n", "has a single word"),
        ("a.csv", "tokens,tags\n['a'],['O']\n", "line 2: tokens must be a JSON list"),
    ],
)
def test_a_bad_row_is_named(name, content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name, content)


def test_words_have_their_places_among_the_characters_and_the_tokens(tmp_path):
    tokenizer = read_tokenizer(write_wordpiece(tmp_path))
    text = "  The\u00a0ox,was \u200b 猫狗\n good!"
    (words,) = words_of([text], tokenizer)
    assert np.array_equal(words.ids, tokenizer.encode([text])[0])
    found = [text[start:end] for start, end in zip(words.starts, words.ends)]
    assert found == ["The", "ox", ",", "was", "猫", "狗", "good", "!"]
    assert words.firsts.tolist() == [0, 1, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("longest", [3, 9, 20, 500])
def test_each_word_is_answered_by_one_window(longest, tmp_path, rng):
    tokenizer = read_tokenizer(write_wordpiece(tmp_path))
    (words,) = words_of([" ".join("x" * n for n in rng.integers(1, 12, 40))], tokenizer)
    windows = list(windows_of(words, tokenizer, longest))
    assert [n for w in windows for n in range(40)[w.words]] == list(range(40))
    for window in windows:
        assert len(window.ids) <= longest
        assert np.array_equal(window.ids[window.places], words.ids[words.firsts[window.words]])


@pytest.mark.slow
def test_from_a_file_to_entities(files, nnacl):
    trained = nnacl(f"{TRAIN} --max-length 9 --output tagger --plot run.png")
    assert trained.out == "test f1 1.0000\n" and "long rows go in windows" in trained.err
    scored = nnacl("evaluate --model tagger --data tags.jsonl")
    assert scored.out.endswith(trained.out) and "testing on 19 sentences" in scored.err

    text = "The  x.y was very good"
    rows = nnacl(f"predict --model tagger --text ! --text '{text}'").out.splitlines()
    assert rows[0] == "input,entity,label,start,end,score"
    assert [row.split(",")[:5] for row in rows if row[0] == "2"] == [
        ["2", "x.y", "THING", "5", "8"],
        ["2", "very good", "VIEW", "13", "22"],
    ]
    predictor = nn.Predictor("tagger")
    found, nothing = predictor.predict([text, ""])
    assert predictor.classes == ["THING", "VIEW"] and nothing == predictor.predict([]) == []
    assert spans(text, found) == [("x.y", "THING"), ("very good", "VIEW")]

    nnacl("export --model tagger tagger.onnx")
    assert spans(text, *nn.Predictor("tagger.onnx").predict([text])) == spans(text, found)
    ids = np.array([[2, 14, 11, 3]], np.int32)
    x = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    (logits,) = onnxruntime.InferenceSession("tagger.onnx").run(None, x)
    assert_close(logits, predictor.model.predict(x))


def test_the_score_counts_whole_entities(files, nnacl):
    nnacl(f"{TRAIN} --output tagger")
    Path("new.conll").write_text("the O\nfilm B-thing\nwas B-NEW\nvery O\ngood B-VIEW\n")
    scored = nnacl("evaluate --model tagger --data new.conll --trained-rows")
    assert scored.out.endswith("test f1 0.4000\n") and "no tags for NEW" in scored.err


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits(files, nnacl, stopped):
    assert_resumes(nnacl, stopped, f"{TRAIN} --epochs 2 --max-length 9", ["within a step"])


def test_a_language_model_cannot_tag(files, nnacl):
    write_llama(Path("llama"))
    assert "is for encoders of text" in refusal(nnacl, f"{TRAIN} --model llama --task tag")
    assert "needs a --model that reads text" in refusal(nnacl, "train --data tags.jsonl")


@pytest.mark.slow
def test_adapters_and_the_saved_folder_give_the_pipelines_entities(files, nnacl):
    nnacl(f"{TRAIN} --lora 4 --output tagger")
    text = "The ox was very good, the film bad!"
    (found,) = nn.Predictor("tagger").predict([text])
    pipeline = import_peer("transformers").pipeline("ner", "tagger", aggregation_strategy="first")
    assert_same_entities(found, pipeline(text))
    classes = list(json.loads(Path("tagger/config.json").read_text())["id2label"].values())
    adapted = nn.lora.load(nn.from_pretrained("bert", "tag", classes=classes), "tagger/adapter")
    assert_same_entities(*nn.Predictor(adapted).predict([text]), pipeline(text))


def assert_same_entities(found, expected):
    assert [(e["label"], e["start"], e["end"]) for e in found] == [
        (e["entity_group"], e["start"], e["end"]) for e in expected
    ]
    assert found and np.allclose(*[[e["score"] for e in own] for own in (found, expected)], 1e-3)


@pytest.mark.downloads
def test_a_published_tagger_gives_the_pipelines_entities():
    name = "dslim/bert-base-NER"
    texts = [
        "My name is Wolfgang, and I live in Berlin.",
        "  Zoë O'Connor-Ångström left the U.S. for São Paulo\n(Brazil) with the Red Cross.",
        "Tencent (腾讯) paid €5m to Nvidia's Jensen Huang 🙂 at the Olympic Games.",
    ]
    predictor = nn.Predictor(name)
    pipeline = import_peer("transformers").pipeline("ner", name, aggregation_strategy="first")
    for found, expected in zip(predictor.predict(texts), pipeline(texts), strict=True):
        assert_same_entities(found, expected)

    long = "It rained all day, and nothing else happened. " * 52 + texts[0]
    assert len(tokenizer_of(predictor.model, name).encode([long])[0]) > 512
    assert spans(long, *predictor.predict([long])) == [("Wolfgang", "PER"), ("Berlin", "LOC")]
