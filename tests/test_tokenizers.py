"""Token ids, chat templates, and the tokens that count in a language model's loss."""

import json
from pathlib import Path

import pytest

from nnacl_py._text import examples
from nnacl_py._text.chat import Chat
from nnacl_py._text.files import Record
from nnacl_py._text.tokenizer import Tokenizer

from .pretrained_folders import write_json
from .support import import_peer
from .tokenizer_files import CHARACTERS, VOCABULARY, write_characters, write_wordpiece

TEXTS = [
    "The film was GOOD, very good!",
    "  Naïve café —\tdéjà vu\n\nagain ",
    "東京で 1234.5 🙂 [SEP] <s> [MASK]",
    "a " * 40,
]
MESSAGES = [
    {"role": role, "content": content}
    for role, content in zip(["user", "assistant"] * 2, ["hi", "yes", "why", "so"])
]


def read(folder):
    return Tokenizer(
        {
            p.name: p.read_text()
            for p in Path(folder).iterdir()
            if p.suffix in (".json", ".txt", ".jinja")
        },
        "it",
    )


def framed(tokenizer, texts, longest=16):
    return [row.tolist() for row in tokenizer.encode_framed(texts, longest)[0]]


def counted(folder, fields, longest=100):
    """An example's text, with the tokens that are predicted in capitals; and whether it was cut."""
    (example,) = examples.examples([Record("line 1", fields)], "text", read(folder), longest)
    tokens = [CHARACTERS[n] for n in example.ids]
    for place, target in enumerate(example.targets, 1):
        if target != examples.IGNORED:
            assert tokens[place : place + 1] in ([], [CHARACTERS[target]])
            tokens[place : place + 1] = [CHARACTERS[target].upper()]
    return "".join(tokens), example.was_cut


def test_a_vocabulary_alone_makes_berts_tokenizer(tmp_path):
    tokenizer = read(write_wordpiece(tmp_path))
    rows, cut = tokenizer.encode_framed(["Góod films!", "", "the the the the the"], 6)
    assert [" ".join(VOCABULARY[n] for n in row) for row in rows] == [
        "[CLS] good film ##s ! [SEP]",
        "[CLS] [SEP]",
        "[CLS] the the the the [SEP]",
    ]
    assert cut == 1
    cased = read(write_wordpiece(tmp_path, do_lower_case=False))
    assert framed(cased, ["Good good"]) == [[2, 1, 5, 3]]


def test_decoding_leaves_out_special_tokens(tmp_path):
    tokenizer = read(write_characters(tmp_path))
    assert tokenizer.decode(tokenizer.encode(["<s>ab c<end>"])[0]) == "ab c"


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
        read(tmp_path)


def test_only_answers_count(tmp_path):
    whole = "<s>u:hi<end>\n<s>a:YES<END>\n<s>u:why<end>\n<s>a:SO<END>"
    assert counted(write_characters(tmp_path), {"messages": MESSAGES}) == (whole, False)
    assert counted(tmp_path, {"messages": MESSAGES[:3]}) == (whole[:26], False)
    assert counted(tmp_path, {"prompt": "hi", "completion": "yes"}) == (whole[:26], False)
    assert counted(tmp_path, {"messages": MESSAGES}, 11) == (whole[:20], True)
    assert counted(tmp_path, {"messages": MESSAGES}, 13) == (whole[:26], True)


def test_without_a_template_a_completion_follows_its_prompt(tmp_path):
    write_characters(tmp_path, template=None)
    assert counted(tmp_path, {"prompt": "hi:", "completion": "yes"}) == ("hi:YES<END>", False)
    assert counted(tmp_path, {"text": "yes"}) == ("yES<END>", False)
    with pytest.raises(ValueError, match="it has no chat template"):
        counted(tmp_path, {"messages": MESSAGES})


def test_blocks_predict_each_token_of_a_document_once(tmp_path):
    text = "some words\n" * 1000
    ids = examples.running_text(text, read(write_characters(tmp_path)))
    blocks = examples.blocks(ids, 64)
    assert "".join(CHARACTERS[n] for block in blocks for n in block.ids) == text
    assert "".join(CHARACTERS[n] for block in blocks for n in block.targets) == text[1:] + "<end>"


def test_a_template_has_what_transformers_gives_it(tmp_path):
    template = (
        "{% for m in messages %}\n  {% generation %}{{ m | tojson }}{%- endgeneration %}"
        "{% break %}{% endfor %}"
    )
    write_characters(tmp_path, [{"name": "default", "template": template}])
    assert Chat(read(tmp_path)).render([{"content": "<é>"}]) == '{"content": "<é>"}'
    (tmp_path / "chat_template.jinja").write_text("{{ eos_token }}")
    assert Chat(read(tmp_path)).render([]) == "<end>"


@pytest.mark.parametrize(
    ("template", "messages", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", MESSAGES, "line 1: .* unsafe"),
        ("{{ messages.clear() }}", MESSAGES, "unsafe"),
        ("{% include 'other' %}", MESSAGES, "the chat template of it fails"),
        ("{{ raise_exception('roles must alternate') }}", MESSAGES, "roles must alternate"),
        ("{% for %}", MESSAGES, "cannot read the chat template"),
        ("{{ messages[-1].content }}", MESSAGES, "rewrites what comes before message 2"),
        (" " * 100_001, MESSAGES, "more than 100,000 characters"),
        ("a", MESSAGES[:1], "line 1: no message is an assistant's answer"),
        ("a", [{"role": "gpt", "content": ""}], "the role of message 1 must be one of"),
        ("a", [{"role": "user"}], "the content of message 1 must be text"),
        ("a", "hi", "messages must be a list"),
    ],
    ids=range(11),
)
def test_chats_that_cannot_be_used(template, messages, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        counted(write_characters(tmp_path, template), {"messages": messages})


def test_a_tokenizers_own_padding_and_truncation_are_not_used(tmp_path):
    description = json.loads((write_characters(tmp_path) / "tokenizer.json").read_text())
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    write_json(tmp_path / "tokenizer.json", description | {"truncation": truncation})
    assert framed(read(tmp_path), ["abcd", ""]) == [[3, 4, 5, 6], [1]]


def published(name):
    folder = import_peer("huggingface_hub").snapshot_download(
        name, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*"
    )
    return read(folder), import_peer("transformers").AutoTokenizer.from_pretrained(folder)


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",  # has only vocab.txt
        "dslim/bert-base-NER",  # likewise, and cased
        "FacebookAI/roberta-base",
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_ids_are_those_of_transformers(name):
    ours, theirs = published(name)
    assert framed(ours, TEXTS, 32) == theirs(TEXTS, truncation=True, max_length=32)["input_ids"]


@pytest.mark.downloads
def test_a_chat_has_the_ids_of_transformers():
    ours, theirs = published("HuggingFaceTB/SmolLM2-135M-Instruct")
    ids, is_answer = Chat(ours).encode(MESSAGES, 512)
    assert ids.tolist() == theirs.apply_chat_template(MESSAGES)["input_ids"]
    assert theirs.decode(ids[is_answer]) == "yes<|im_end|>so<|im_end|>"
