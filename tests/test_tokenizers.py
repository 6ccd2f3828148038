"""Token ids, from whatever a checkpoint's files say of its tokenizer."""

import json

import pytest

import nnacl_py as nn

from .gguf_models import DIGITS, change_steps, of_class, write_model
from .pretrained_folders import change_json, write_json
from .support import import_peer
from .tokenizer_files import (
    VOCABULARY,
    added_token,
    read_tokenizer,
    write_bpe,
    write_characters,
    write_wordpiece,
)

TEXTS = [
    "The film was GOOD, very good!",
    "  Naïve cafe\u0301 —\tdéjà vu\n\n12 again.\n",
    "東京で 1234.5 🙂 [SEP] <s> [MASK]<mask>",
    "teal<s>[teal]</s>teal <new> a<NEW>b<|endoftext|> <old>",
    "a " * 40 + "the end",
    "",
]


def framed(tokenizer, texts, longest=16):
    return [row.tolist() for row in tokenizer.encode_framed(texts, longest)[0]]


def assert_as_in_transformers(folder):
    ours = read_tokenizer(folder)
    theirs = import_peer("transformers").AutoTokenizer.from_pretrained(folder)
    for longest in (8, 200):
        expected = theirs(TEXTS[:-1], truncation=True, max_length=longest)["input_ids"]
        assert framed(ours, TEXTS[:-1], longest) == expected
    assert ours.special_tokens == theirs.special_tokens_map
    return ours, theirs


def test_a_vocabulary_alone_makes_berts_tokenizer(tmp_path):
    tokenizer = read_tokenizer(write_wordpiece(tmp_path))
    rows, cut = tokenizer.encode_framed(["Góod films!", "", "the the the the the"], 6)
    assert [" ".join(VOCABULARY[n] for n in row) for row in rows] == [
        "[CLS] good film ##s ! [SEP]",
        "[CLS] [SEP]",
        "[CLS] the the the the [SEP]",
    ]
    assert cut == 1
    cased = read_tokenizer(write_wordpiece(tmp_path, do_lower_case=False))
    assert framed(cased, ["Good good"]) == [[2, 1, 5, 3]]


def test_truncation_on_the_left_keeps_the_end_within_its_frame(tmp_path):
    tokenizer = read_tokenizer(write_wordpiece(tmp_path, truncation_side="left"))
    (row,) = framed(tokenizer, ["the film was good"], 4)
    assert [VOCABULARY[n] for n in row] == ["[CLS]", "was", "good", "[SEP]"]


def test_a_tokenizers_own_padding_and_length_are_not_used(tmp_path):
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    change_json(write_characters(tmp_path) / "tokenizer.json", truncation=truncation)
    assert framed(read_tokenizer(tmp_path), ["abcd", ""]) == [[3, 4, 5, 6], [1]]


def test_decoding_leaves_out_special_tokens(tmp_path):
    tokenizer = read_tokenizer(write_characters(tmp_path))
    assert tokenizer.decode(tokenizer.encode(["<s>ab c<end>"])[0]) == "ab c"


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_characters_of_several_tokens_come_once(kind, tmp_path):
    tokenizer = read_tokenizer(write_bpe(tmp_path, kind))
    (ids,) = tokenizer.encode(["A猫é🥘 teal"])
    assert [p for p in tokenizer.decode_as_they_come(ids) if p] == ["A", "猫", "é", "🥘", " teal"]
    assert "".join(tokenizer.decode_as_they_come(ids[:-2])) == "A猫é\ufffd"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.txt", "a\nb\n", r"vocab.txt lacks \[UNK\]"),
        ("tokenizer.json", "{}", "cannot read the tokenizer of it"),
        ("tokenizer.json", "{", "tokenizer.json of it, line 1"),
        ("tokenizer_config.json", "[]", "must hold a JSON object"),
        ("tokenizer_config.json", '{"tokenizer_class": "BertJapaneseTokenizer"}', "needs a"),
    ],
)
def test_a_damaged_tokenizer(name, content, message, tmp_path):
    (write_wordpiece(tmp_path) / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_tokenizer(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"split_special_tokens": True},
        {"fast_tokenizer_files": ["tokenizer.4.0.0.json"]},
        {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
        {"init_inputs": [1]},
        {"truncation_side": "middle"},
        {"do_lower_case": True, "tokenizer_class": "T5Tokenizer"},
        {"add_prefix_space": True, "tokenizer_class": "GPTNeoXTokenizer"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_settings_that_are_refused_by_name(settings, tmp_path):
    with pytest.raises(ValueError, match=next(iter(settings))):
        read_tokenizer(write_bpe(tmp_path, "byte-level", **settings))


def test_gpt2s_class_keeps_the_split_that_the_model_learnt_with(tmp_path):
    change_steps(folder := write_model(tmp_path / "given", **of_class("GPT2")), DIGITS)
    nn.from_pretrained(folder, "generate").save_pretrained(tmp_path / "saved")
    for tokenizer in map(read_tokenizer, (folder, tmp_path / "saved")):
        whole, before, digit = (ids.tolist() for ids in tokenizer.encode(["a  1", "a  ", "1"]))
        assert whole == before + digit and len(before) == 2
        assert tokenizer.special_tokens["unk_token"] == "<|endoftext|>"


@pytest.mark.downloads
def test_smollm2_keeps_its_digits_apart_also_in_transformers_once_saved(tmp_path):
    model = nn.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", "generate")
    model.save_pretrained(tmp_path / "saved")
    ours, theirs = assert_as_in_transformers(tmp_path / "saved")
    assert list(map(ours.token, ours.encode([":\n\n1."])[0])) == [":", "ĊĊ", "1", "."]
    assert list(theirs("a")) == ["input_ids", "attention_mask"]


def test_random_merges_are_refused(tmp_path):
    path = write_bpe(tmp_path, "byte-level") / "tokenizer.json"
    change_json(path, model=json.loads(path.read_text())["model"] | {"dropout": 0.1})
    with pytest.raises(ValueError, match=r"dropout in tokenizer\.json"):
        read_tokenizer(tmp_path)


def _listing(*tokens):
    return {"added_tokens_decoder": {str(1000 + n): token for n, token in enumerate(tokens)}}


LEFT = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
# The changes to tokenizer_config.json, and to other files by their names.
SETTINGS = [
    {},
    {"truncation_side": "left"},
    {"tokenizer.json": {"truncation": LEFT}},
    {"add_prefix_space": True, "legacy": True, "do_lower_case": False, "strip_accents": True},
    {"add_prefix_space": False, "tokenize_chinese_chars": False},
    {"add_bos_token": True, "add_eos_token": True, "padding_side": "left"},
    _listing(added_token("<new>", special=False)),
    _listing(added_token("<new>", lstrip=True, rstrip=True), added_token("al", single_word=True)),
    _listing(added_token("<s>", rstrip=True)) | {"added_tokens.json": {"<old>": 2000}},
    {"added_tokens.json": {"<new>": 2001, "<old>": 2000}},
    {"pad_token": "<new>", "image_token": "<old>"},
    {"additional_special_tokens": ["<old>", "<new>"]},
    {"extra_special_tokens": {"tool_token": "<new>"}},
    {"eos_token": "<old>", "special_tokens_map.json": {"eos_token": "<new>"}},
    {"eos_token": "<old>", "special_tokens_map.json": {"eos_token": "<new>"}} | _listing(),
    {"special_tokens_map.json": {"additional_special_tokens": ["<new>"]}},
]
UNNAMED = {"tokenizer_class": ..., "bos_token": ..., "eos_token": ...}
# The kind of vocabulary, the model's type, and the settings that choose a class.
CLASSES = [
    ("wordpiece", "bert", {}),
    ("wordpiece", "distilbert", {"tokenizer_class": "DistilBertTokenizerFast"}),
    ("byte-level", "llama", {}),
    ("byte-level", "llama", {"tokenizer_class": "LlamaTokenizerFast"}),
    ("byte-level", "gpt2", UNNAMED),
    ("byte-level", "roberta", UNNAMED),
    ("byte-level", "qwen2", {"tokenizer_class": "LlamaTokenizerFast"}),
    ("sentencepiece", "llama", {}),
    ("sentencepiece", "llama", {"tokenizer_class": ...}),
    ("sentencepiece", "llama", UNNAMED | {"tokenizer_class": "LlamaTokenizer"}),
    ("sentencepiece", "llama", {"tokenizer_class": "GemmaTokenizer"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "model_type", "naming"), CLASSES)
def test_each_setting_gives_the_ids_of_transformers(kind, model_type, naming, tmp_path):
    for number, changes in enumerate(SETTINGS):
        folder = tmp_path / str(number)
        settings = naming | {key: value for key, value in changes.items() if "." not in key}
        if kind == "wordpiece":
            write_wordpiece(folder, **settings)
        else:
            write_bpe(folder, kind, ["<|endoftext|>"], **settings)
        write_json(folder / "config.json", {"model_type": model_type})
        for name in (key for key in changes if "." in key):
            if name != "tokenizer.json":
                write_json(folder / name, changes[name])
            elif kind != "wordpiece":
                change_json(folder / name, **changes[name])
        ours, theirs = assert_as_in_transformers(folder)
        (ids,) = ours.encode(TEXTS[3:4])
        assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True), changes


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",  # has only vocab.txt
        "dslim/bert-base-NER",  # likewise, and cased
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilgpt2",
    ],
)
def test_published_tokenizers_give_the_ids_of_transformers(name):
    download = import_peer("huggingface_hub").snapshot_download
    assert_as_in_transformers(
        download(name, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*")
    )
