"""From a row of data to token ids, and the tokens among them that count in the loss."""

import datetime
import json

import numpy as np
import pytest

from nnacl_py._text import examples
from nnacl_py._text.chat_template import ChatTemplate
from nnacl_py.data._rows.record import Record

from .chat_templates import STYLES, template_of, turns, write_style
from .pretrained_folders import write_json
from .support import import_peer
from .tokenizer_files import CHARACTERS, read_tokenizer, write_bpe, write_characters

MESSAGES = turns("hi", "yes", "why", "so")
WHOLE = "<s>u:hi<end>\n<s>a:YES<END>\n<s>u:why<end>\n<s>a:SO<END>"
SYSTEM = {"role": "system", "content": "Be brief."}
CALL = {"type": "function", "function": {"name": "look", "arguments": {"city": "Tromsø <N>"}}}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "It's <this> & é"}}]
USING_TOOLS = [
    *turns("Cold?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "-3"},
    {"role": "assistant", "content": "Yes."},
]
KINDS = ["byte-level", "sentencepiece"]


def rows_of(folder, fields, longest=1000, column="text", today=None):
    """Each example's ids, with the last target; which of them count; and whether it was cut."""
    records, rows = [Record("line 1", fields)], []
    for row in examples.examples(records, column, read_tokenizer(folder), longest, today):
        ids, counts = np.r_[row.ids, row.targets[-1:]], np.r_[False, row.targets >= 0]
        assert (ids[1:] == row.targets)[counts[1:]].all()
        rows.append((ids.tolist(), counts[: len(ids)].tolist(), row.was_cut))
    return rows


def in_capitals(folder, fields, longest=100):
    """The text of each example, with the tokens that are predicted in capitals."""
    return [
        "".join(CHARACTERS[n].upper() if c else CHARACTERS[n] for n, c in zip(ids, counts))
        + "…" * was_cut
        for ids, counts, was_cut in rows_of(folder, fields, longest)
    ]


def in_brackets(folder, fields):
    """Likewise for a byte-level tokenizer, with what is predicted between « and »."""
    tokenizer, texts = read_tokenizer(folder), []
    for ids, counts, _ in rows_of(folder, fields):
        edges = np.diff(counts, prepend=0, append=0)
        text = "".join(("", "«", "»")[edge] + tokenizer.token(n) for n, edge in zip(ids, edges))
        texts.append(text.replace("Ġ", " ").replace("Ċ", "\n") + "»")
    return texts


def assert_as_in_transformers(rows, theirs, messages, template, **variables):
    expected = theirs.apply_chat_template(
        messages, chat_template=template, return_assistant_tokens_mask=True, **variables
    )
    end = np.flatnonzero(expected["assistant_masks"])[-1] + 1  # what follows teaches nothing
    assert rows == [(expected["input_ids"][:end], expected["assistant_masks"][:end], False)]


def peer_tokenizer(folder):
    write_json(folder / "config.json", {"model_type": "llama"})
    return import_peer("transformers").AutoTokenizer.from_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("kind", "name"),
    [("byte-level", "GPT2Tokenizer"), ("sentencepiece", "LlamaTokenizer"), ("sentencepiece", ...)],
)
def test_ids_and_masks_are_those_of_transformers(style, kind, name, tmp_path):
    theirs = peer_tokenizer(write_style(tmp_path, style, kind, tokenizer_class=name))
    marked = template_of(style, marked=True)
    for messages in (
        turns("Which colour?", "teal"),
        [SYSTEM, *turns(" 7+5=\n", "12 猫é🥘.", "<b>And?", "<b>teal</b>\n\n1. x", "teal", "teal")],
    ):
        assert_as_in_transformers(
            rows_of(tmp_path, {"messages": messages}), theirs, messages, marked
        )


@pytest.mark.slow
def test_all_that_a_row_gives_its_template_is_as_in_transformers(tmp_path):
    start = "{{ documents | tojson(indent=1) }}{{ tone }}{{ pad_token }}{{ messages[1].thinking }}"
    named = {"default": start + template_of("chatml", marked=True)}
    named["tool_use"] = "With tools" + named["default"]
    templates = [{"name": name, "template": template} for name, template in named.items()]
    theirs = peer_tokenizer(write_style(tmp_path, "chatml", chat_template=templates))
    no_calls = [message | {"tool_calls": None, "name": None} for message in MESSAGES]
    for messages, variables in [
        (USING_TOOLS, {"tools": TOOLS}),
        (no_calls, {"documents": [{"title": "é", "text": "<a>"}]}),
    ]:
        row = {"messages": messages, "system": "Be brief.", "chat_template_kwargs": {"tone": "dry"}}
        found = rows_of(tmp_path, row | variables)
        assert_as_in_transformers(found, theirs, [SYSTEM, *messages], None, tone="dry", **variables)


@pytest.mark.downloads
def test_a_published_template():
    folder = import_peer("huggingface_hub").snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json", ignore_patterns="*/*"
    )
    theirs = import_peer("transformers").AutoTokenizer.from_pretrained(folder)
    ((ids, counts, _),) = rows_of(folder, {"messages": MESSAGES})
    assert ids == theirs.apply_chat_template(MESSAGES)["input_ids"][:-1]
    assert theirs.decode(np.array(ids)[counts]) == "yes<|im_end|>so<|im_end|>"


def test_only_answers_count(tmp_path):
    assert in_capitals(write_characters(tmp_path), {"messages": MESSAGES}) == [WHOLE]
    assert in_capitals(tmp_path, {"messages": MESSAGES[:3]}) == [WHOLE[:26]]
    assert in_capitals(tmp_path, {"prompt": "hi", "completion": "yes"}) == [WHOLE[:26]]


def test_long_rows_are_cut_on_the_tokenizers_side(tmp_path):
    assert in_capitals(write_characters(tmp_path), {"messages": MESSAGES}, 11) == [WHOLE[:20] + "…"]
    assert in_capitals(tmp_path, {"messages": MESSAGES}, 13) == [WHOLE[:26] + "…"]
    assert in_capitals(tmp_path, {"messages": MESSAGES[:2]}, 13) == [WHOLE[:26]]
    settings = json.loads((path := tmp_path / "tokenizer_config.json").read_text())
    write_json(path, settings | {"truncation_side": "left"})
    assert in_capitals(tmp_path, {"messages": MESSAGES}, 5) == ["<s>a:SO<END>…"]


@pytest.mark.parametrize("key", ["weight", "train", "loss"])
def test_an_answer_may_be_only_read(key, tmp_path):
    messages = [MESSAGES[0], MESSAGES[1] | {key: 0}, MESSAGES[2], MESSAGES[3] | {key: 1}]
    expected = [WHOLE[:26].lower() + WHOLE[26:]]
    assert in_capitals(write_characters(tmp_path), {"messages": messages}) == expected
    assert in_capitals(tmp_path, {"prompt": MESSAGES[:3], "completion": MESSAGES[3:]}) == expected
    assert in_capitals(tmp_path, {"messages": messages[:2]}) == [""]


def test_every_answer_counts_where_the_last_is_written_in_its_own_way(tmp_path):
    assert in_brackets(write_style(tmp_path, "qwen3"), {"messages": MESSAGES}) == [
        "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n«yes<|im_end|>»\n"
        "<|im_start|>user\nwhy<|im_end|>\n<|im_start|>assistant\n"
        "«<think>\n\n</think>\n\nso<|im_end|>»"
    ]
    assert in_brackets(write_style(tmp_path, "r1"), {"messages": MESSAGES}) == [
        "<s><|User|>hi<|Assistant|>«yes<|end▁of▁turn|>»<|User|>why<|Assistant|>«so<|end▁of▁turn|>»"
    ]


def test_reasoning_that_a_template_drops_is_learnt_whole(tmp_path):
    thinking = turns("hi", "<think>\nhm\n</think>\n\nyes", "why", "<think>ah</think>so")
    asked = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    expected = [
        asked + "«<think>\nhm\n</think>\n\nyes<|im_end|>»",
        asked + "yes<|im_end|>\n<|im_start|>user\nwhy<|im_end|>\n<|im_start|>assistant\n"
        "«<think>\nah\n</think>\n\nso<|im_end|>»",
    ]
    assert in_brackets(write_style(tmp_path, "qwen3"), {"messages": thinking}) == expected
    apart = [MESSAGES[0], MESSAGES[1] | {"reasoning": "hm"}, MESSAGES[2]]
    apart.append(MESSAGES[3] | {"thinking": "ah"})
    assert in_brackets(tmp_path, {"messages": apart}) == expected
    assert in_brackets(write_style(tmp_path, "r1"), {"messages": thinking}) == [
        "<s><|User|>hi<|Assistant|><think>\n«hm\n</think>\n\nyes<|end▁of▁turn|>»",
        "<s><|User|>hi<|Assistant|>\n\nyes<|end▁of▁turn|><|User|>why<|Assistant|><think>\n"
        "«ah</think>so<|end▁of▁turn|>»",
    ]
    with pytest.raises(ValueError, match=r"line 1: .* drops the reasoning of message 2"):
        rows_of(tmp_path, {"messages": apart})


def test_a_question_that_is_rewritten_once_answered_is_learnt_as_it_is_asked(tmp_path):
    template = (
        "{% for m in messages %}{% if loop.last and m.role == 'user' %}now:{% endif %}"
        "{{ m.content }}{{ eos_token }}{% endfor %}"
    )
    assert in_capitals(write_characters(tmp_path, template), {"messages": MESSAGES}) == [
        "now:hi<end>YES<END>",
        "hi<end>yes<end>now:why<end>SO<END>",
    ]


def test_without_a_closing_token_an_answer_ends_as_a_text_does(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}..{% endfor %}"
        "{{ 'a:' if add_generation_prompt }}"
    )
    found = in_capitals(write_characters(tmp_path, template), {"messages": MESSAGES})
    assert found == ["u:hi..a:YES<END>", "u:hi..a:yes..u:why..a:SO<END>"]


def test_what_a_template_marks_is_learnt_and_also_the_closing_token(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role[0] }}{% generation %}:{{ m.content }}{% endgeneration %}"
        "x<end>{% endfor %}{{ 'a:' if add_generation_prompt }}"
    )
    found = in_capitals(write_characters(tmp_path, template), {"messages": MESSAGES[:2]})
    assert found == ["u:hix<end>a:YESx<END>"]


def test_a_template_has_the_end_token_of_its_tokenizers_class(tmp_path):
    unnamed = dict.fromkeys(("tokenizer_class", "bos_token", "eos_token"), ...)
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    write_bpe(tmp_path, "byte-level", ["<|endoftext|>"], chat_template=template, **unnamed)
    write_json(tmp_path / "config.json", {"model_type": "gpt2"})
    found = in_brackets(tmp_path, {"messages": MESSAGES[:2]})
    assert found == ["hi<|endoftext|>«yes<|endoftext|>»"]


def test_a_template_has_what_transformers_gives_it(tmp_path):
    template = (
        "{% for m in messages %}\n  {% generation %}{% set m = m | tojson %}{{ m }}"
        "{%- endgeneration %}{{ m.content }}{% break %}{% endfor %}{{ strftime_now('%d %b') }}"
    )
    tokenizer = read_tokenizer(write_characters(tmp_path, template))
    found = ChatTemplate(tokenizer, datetime.date(2020, 2, 3)).render([{"content": "<é>"}] * 2, {})
    assert found == '{"content": "<é>"}<é>03 Feb'
    (tmp_path / "chat_template.jinja").write_text("{{ eos_token }}")
    assert ChatTemplate(read_tokenizer(tmp_path)).render([], {}) == "<end>"


def test_without_a_template_a_completion_follows_its_prompt(tmp_path):
    write_characters(tmp_path, template=None)
    assert in_capitals(tmp_path, {"prompt": "hi:", "completion": "yes"}) == ["hi:YES<END>"]
    assert in_capitals(tmp_path, {"text": "yes"}) == ["yES<END>"]
    with pytest.raises(ValueError, match="it has no chat template"):
        in_capitals(tmp_path, {"messages": MESSAGES})


@pytest.mark.parametrize("name", ["LlamaTokenizer", ...])
@pytest.mark.parametrize("start", ["", "<s>"])
@pytest.mark.parametrize("end", ["", "</s>", "</s>\n"])
def test_a_text_has_the_ids_of_its_joined_parts_and_each_mark_once(name, start, end, tmp_path):
    tokenizer = read_tokenizer(write_bpe(tmp_path, "sentencepiece", tokenizer_class=name))
    space = [] if start and name is not ... else ["▁"]  # that class starts no word after a token
    expected = ["<s>", *space, *"7+5=", "12", "</s>"]
    ((ids, counts, _),) = rows_of(tmp_path, {"prompt": f"{start}7+5=", "completion": f"12{end}"})
    assert list(map(tokenizer.token, ids)) == expected and counts[-3:] == [False, True, True]
    assert rows_of(tmp_path, {"text": f"{start}7+5=12{end}"})[0][0] == ids
    assert examples.running_text(f"{start}7+5=12{end}", tokenizer).tolist() == ids


def test_a_token_that_spans_prompt_and_completion_counts(tmp_path):
    found = in_brackets(write_bpe(tmp_path, "byte-level"), {"prompt": "Is te", "completion": "al"})
    assert found == ["Is« teal</s>»"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_document_has_the_ids_that_it_would_have_in_one_piece(
    kind, rng, monkeypatch, tmp_path
):
    monkeypatch.setattr(examples, "PASSAGE_CHARACTERS", 5)
    text = "".join(rng.choice(["teal", "12", " ", " ", "\n", ".", "猫", "<s>"], 2000)) + "."
    tokenizer = read_tokenizer(write_bpe(tmp_path, kind))
    expected = [*tokenizer.begun(tokenizer.encode([text])[0]), tokenizer.end_id()]
    assert examples.running_text(text, tokenizer).tolist() == expected


def test_blocks_predict_each_token_of_a_document_once(tmp_path):
    text = "some words\n" * 1000
    ids = examples.running_text(text, read_tokenizer(write_characters(tmp_path)))
    blocks = examples.blocks(ids, 64)
    assert "".join(CHARACTERS[n] for block in blocks for n in block.ids) == text
    assert "".join(CHARACTERS[n] for block in blocks for n in block.targets) == text[1:] + "<end>"


def _shared_by_sharegpt(messages):
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    return [{"from": names[m["role"]], "value": m["content"]} for m in messages]


def _in_parts(message):
    parts = [{"type": "text", "text": letter, "image": None} for letter in message["content"]]
    return message | {"content": parts}


ASKED = [SYSTEM, *turns("Add\n\n7 5", "12")]
LAYOUTS = {
    "alpaca": {"system": "Be brief.", "instruction": "Add", "input": "7 5", "output": 12},
    "alpaca and its text": {"instruction": "Add\n\n7 5", "input": "", "output": "12", "text": "#"}
    | {"system": "Be brief."},
    "dolly": {
        "system_prompt": "Be brief.",
        "instruction": "Add",
        "context": "7 5",
        "response": "12",
    },
    "sharegpt": {"conversations": _shared_by_sharegpt(ASKED), "id": 7},
    "trl": {"prompt": ASKED[:2], "completion": ASKED[2:]},
    "a prompt of messages": {"prompt": ASKED[:2], "completion": "12"},
    "a prompt": {"system": "Be brief.", "prompt": "Add\n\n7 5", "completion": "12"},
    "parts": {"messages": list(map(_in_parts, ASKED))},
    "capitals": {"messages": [m | {"role": m["role"].title()} for m in ASKED]},
    "filled in": {"messages": [m | {"tool_calls": [], "weight": None} for m in ASKED]}
    | {"tools": None, "system": "", "chosen": None, "images": [], "prompt": float("nan")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_cell", [None, json.dumps, repr])
def test_each_layout_gives_the_examples_of_messages(layout, as_cell, tmp_path):
    row = {k: as_cell(v) if as_cell and type(v) is list else v for k, v in LAYOUTS[layout].items()}
    write_style(tmp_path, "chatml")
    assert rows_of(tmp_path, row) == rows_of(tmp_path, {"messages": ASKED})


def test_histories_and_calls_in_other_layouts(tmp_path):
    row = {"history": [["hi", "yes"]], "instruction": "why", "output": "so"}
    assert in_capitals(write_characters(tmp_path), row) == [WHOLE]
    roles = ("human", "function_call", "observation", "gpt")
    values = ("Cold?", json.dumps(CALL["function"]), "-3", "Yes.")
    row = {"conversations": [{"from": role, "value": value} for role, value in zip(roles, values)]}
    expected = rows_of(write_style(tmp_path, "chatml"), {"messages": USING_TOOLS, "tools": TOOLS})
    assert rows_of(tmp_path, row | {"tools": json.dumps(TOOLS)}) == expected


def test_arguments_that_are_json_already_are_not_quoted_again(tmp_path):
    arguments = json.dumps(CALL["function"]["arguments"])  # with an escape for its ø
    call = CALL | {"function": {"name": "look", "arguments": arguments}}
    row = {"messages": [*USING_TOOLS[:1], USING_TOOLS[1] | {"tool_calls": [call]}]}
    expected = rows_of(write_style(tmp_path, "chatml"), {"messages": USING_TOOLS[:2]})
    assert rows_of(tmp_path, row) == expected

    joined = "'look ' + turn.tool_calls[0].function.arguments"
    template = template_of("chatml").replace("turn.tool_calls | tojson", f"({joined})")
    (text,) = in_brackets(write_style(tmp_path, "chatml", chat_template=template), row)
    assert f"<call>look {arguments}</call>" in text


def test_a_named_column_is_read_whatever_else_a_row_has(tmp_path):
    row, expected = {"chosen": MESSAGES, "rejected": MESSAGES[:2]}, {"messages": MESSAGES}
    assert rows_of(write_characters(tmp_path), row, column="Chosen") == rows_of(tmp_path, expected)


@pytest.mark.parametrize(
    "row",
    [{"text": None}, {"text": " "}, {"messages": []}, {"prompt": "a", "completion": ""}],
    ids=str,
)
def test_an_empty_row_teaches_nothing(row, tmp_path):
    assert in_capitals(write_characters(tmp_path), row) == [""]


def _answer(**fields):
    return {"messages": [MESSAGES[0], MESSAGES[1] | fields]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"prompt": "a", "chosen": "b", "rejected": "c"},
            "'chosen', but preferences need",
        ),
        (_answer() | {"rejected": MESSAGES}, "'rejected'"),
        ({"prompt": "a", "completion": "b", "label": False}, "its label is false"),
        (_answer() | {"images": ["a.jpg"]}, "'images', but the model takes only text"),
        (_answer() | {"input_ids": [1]}, "'input_ids'"),
        (_answer() | {"functions": TOOLS}, "'functions'"),
        (_answer() | {"weight": 2}, "rows cannot be weighted"),
        (_answer() | {"tools": "look"}, "its tools must be a list of objects"),
        (_answer() | {"chat_template_kwargs": 3}, "chat_template_kwargs must be an object"),
        ({"messages": [SYSTEM, *MESSAGES], "system": "Be long."}, "another system message"),
        ({"text": "a", "system": "b"}, "'system' has no place"),
        ({"prompt": "a", "input": "b", "completion": "c"}, "beside its prompt"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "its history must be"),
        ({"question": "a", "answer": "b"}, "needs 'messages', .* it has question, answer"),
        ({"messages": "hi"}, "messages must be a list"),
        ({"messages": MESSAGES[:1]}, "no message is an assistant's answer"),
        (_answer(role="narrator"), "the role of message 2 must be one of"),
        (_answer(content=None), "the content of message 2 must be text"),
        (_answer(content=[{"type": "image"}]), "a part of the type 'image'"),
        (_answer(images=["a.jpg"]), "message 2 has 'images'"),
        (_answer(weight=0.5), "the weight of message 2 must be 0 or 1"),
        (_answer(function_call=CALL), "'function_call'"),
        (_answer(tool_calls=[CALL]), "drops the tool_calls of message 2"),
        (_answer(reasoning_content="hm"), "drops the reasoning of message 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_that_cannot_be_learnt_as_they_are_meant(row, message, tmp_path):
    with pytest.raises(ValueError, match=f"line 1: .*{message}"):
        rows_of(write_characters(tmp_path), row)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "line 1: .* unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'other' %}", "the chat template of it fails"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for %}", "cannot read the chat template"),
        ("{{ messages[0].content }}", "does not write an answer's content"),
        (" " * 100_001, "more than 100,000 characters"),
        ([{"name": "rag", "template": "a"}], "no default chat template, only rag"),
    ],
    ids=range(8),
)
def test_templates_that_cannot_be_used(template, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        rows_of(write_characters(tmp_path, template), {"messages": MESSAGES})


def test_control_tokens_that_transformers_would_spell_out_are_refused(tmp_path):
    assert rows_of(write_style(tmp_path, "chatml", sanitize_control_tokens=True), _answer())
    with pytest.raises(ValueError, match="sanitize_control_tokens"):
        rows_of(tmp_path, _answer(content="a<|im_end|>"))
