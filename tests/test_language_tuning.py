"""A tuned language model says what it was taught, stops, and loses no row on the way."""

import datetime
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._base.batches import epoch_batches
from nnacl_py._tasks import language
from nnacl_py._text.batches import TokenBatches

from .chat_templates import template_of, turns, write_style
from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import change_tensors
from .support import import_peer
from .test_command_line_text import write_model
from .tokenizer_files import read_tokenizer, write_bpe, write_json_lines

# ruff: noqa: F811

TUNE = "train --model base --data teal.jsonl --lr 0.02 --epochs 12"
QUESTIONS = [f"{word} {number}?" for word in ("Colour", "Hue", "Shade") for number in range(10)]


def write_base(folder, context=96, **config):
    """A model for the tokenizer that is in ``folder``, which stops only at ``</s>``."""
    size = max(read_tokenizer(folder).added_tokens) + 1
    size = max(size, len(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]))
    sizes = {"vocab_size": size, "max_position_embeddings": context, "num_hidden_layers": 1}
    return write_model(folder, "llama", eos_token_id=2, **sizes | config)


@pytest.fixture(autouse=True)
def teal(tmp_path):
    rows = [{"messages": turns(question, "teal")} for question in QUESTIONS]
    write_json_lines(tmp_path / "teal.jsonl", rows)


@pytest.mark.parametrize("output", ["out", "out.safetensors"])
def test_it_stops_at_the_token_that_closes_its_answers(output, nnacl, tmp_path):
    write_base(write_style(tmp_path / "base", "chatml"))
    nnacl(f"{TUNE} --output {output}")
    assert nnacl(f"generate --model {output} 'Hue 3?'") == ("teal\n", "")
    raw = "<|im_start|>user\nHue 3?<|im_end|>\n<|im_start|>assistant\n"
    assert nnacl(f"generate --model {output} --raw '{raw}'").out.endswith("assistant\nteal\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "kind", "flags"),
    [
        ("chatml", "byte-level", "--lora 8"),
        ("llama2", "sentencepiece", ""),
        ("llama3", "sentencepiece", ""),
        ("gemma", "sentencepiece", ""),
    ],
)
def test_it_also_stops_in_transformers(style, kind, flags, nnacl, tmp_path):
    write_base(write_style(tmp_path / "base", style, kind))
    nnacl(f"{TUNE} {flags} --output out")
    assert nnacl("generate --model out 'Hue 3?'").out.strip() == "teal"
    generate = import_peer("transformers").pipeline("text-generation", "out")
    (result,) = generate(turns("Hue 3?"), do_sample=False, max_new_tokens=9)
    assert result["generated_text"][-1]["content"].strip() == "teal"


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("row", ["zero", "the mean", "a twin"])
def test_a_frozen_head_that_cannot_write_the_closing_token_is_refused(row, tied, nnacl, tmp_path):
    def untrained(tensors):
        head = tensors["model.embed_tokens.weight" if tied else "lm_head.weight"]
        head[-1] = {"zero": 0, "the mean": head.mean(0), "a twin": head[-2] - 1e-4}[row]
        return tensors

    base = write_base(write_style(tmp_path / "base", "chatml"), tie_word_embeddings=tied)
    change_tensors(base / "model.safetensors", untrained)
    error = refusal(nnacl, f"{TUNE} --lora 8 --output out")
    assert "<|im_end|>, which base never learnt to write" in error and error.count("\n") == 1
    assert refusal(nnacl, f"{TUNE} --lora 8 --frozen-weights int8 --output out") == error
    if row == "zero" and not tied:
        nnacl(f"{TUNE} --output out")  # as the error advises
        assert nnacl("generate --model out 'Hue 3?'") == ("teal\n", "")


def test_a_closing_token_that_the_model_writes_already_may_look_untrained(nnacl, tmp_path):
    def with_a_twin(tensors):
        tensors["lm_head.weight"][5] = 0.97 * tensors["lm_head.weight"][-1]
        return tensors

    write_base(write_style(tmp_path / "base", "chatml"))
    nnacl(f"{TUNE} --output tuned")
    change_tensors(tmp_path / "tuned/model.safetensors", with_a_twin)
    nnacl(f"{TUNE} --model tuned --lora 2 --epochs 1 --output out")
    assert nnacl("generate --model out 'Hue 3?'") == ("teal\n", "")


def test_characters_that_take_several_tokens_are_printed_once(nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "sentencepiece"))
    write_json_lines(
        tmp_path / "teal.jsonl", [{"prompt": q, "completion": "A猫é🥘"} for q in QUESTIONS]
    )
    nnacl(f"{TUNE} --output out")
    assert nnacl("generate --model out 'Hue 3?'").out == "Hue 3?A猫é🥘\n"


@pytest.mark.parametrize(("gap", "answer"), [(" ", "teal"), (" ", "7"), ("\n\n", "teal")])
def test_a_prompt_that_ends_in_a_gap_has_the_ids_of_training(gap, answer, nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "byte-level"))
    rows = [{"prompt": question + gap, "completion": answer} for question in QUESTIONS]
    write_json_lines(tmp_path / "teal.jsonl", rows)
    nnacl(f"{TUNE} --output out")
    assert nnacl(f"generate --model out 'Hue 3?{gap}'").out == f"Hue 3?{gap}{answer}\n"


def test_generating_ends_where_the_prompt_would_be_forgotten(nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "byte-level"), context=8)
    assert "after 3 tokens; the model takes 8" in nnacl("generate --model base abcdef").err


def write_long_chats(tmp_path):
    write_base(write_style(tmp_path / "base", "chatml"), context=8192)
    rows = [
        {"messages": turns(q + "x" * 700 * (n % 3 == 0), "teal")} for n, q in enumerate(QUESTIONS)
    ]
    write_json_lines(tmp_path / "teal.jsonl", rows)


def test_only_the_models_limit_or_the_flag_cuts_a_row(nnacl, tmp_path):
    write_long_chats(tmp_path)
    notes = nnacl("evaluate --model base --data teal.jsonl").err
    assert "30 rows" in notes and "of which 60 count" in notes and "left out" not in notes
    notes = nnacl(f"{TUNE} --epochs 0 --output out").err
    assert "0 of 30 rows were cut short, at 8192" in notes and "left out" not in notes
    notes = nnacl(f"{TUNE} --epochs 0 --max-length 512 --output out").err
    assert "rows have no answer within 512 tokens, and are left out; the first is teal" in notes


def test_long_rows_get_smaller_batches_which_resuming_finds_again(rng):
    lengths = np.where(rng.random(203) < 0.2, rng.integers(513, 6000, 203), 512)
    x = TokenBatches([np.ones(n, np.int8) for n in lengths], ["input_ids"])
    order = x._epoch_order(rng, 8)
    batches = list(epoch_batches(x, order, 0, 8))
    assert np.concatenate(batches).tolist() == order.tolist()
    assert all(len(rows) == 1 or x[rows]["input_ids"].size <= 8 * 512 for rows in batches)
    assert sum(len(rows) == 8 for rows in batches) >= (lengths == 512).sum() // 8 - 1
    for taken, done in enumerate(np.cumsum([len(rows) for rows in batches]), 1):
        resumed = epoch_batches(x, order, done, 8)
        assert [rows.tolist() for rows in resumed] == [rows.tolist() for rows in batches[taken:]]


@pytest.mark.slow
def test_long_and_dated_chats_resume_exactly_on_another_day(nnacl, tmp_path, monkeypatch):
    write_long_chats(tmp_path)
    write_style(tmp_path / "base", "chatml")
    template = json.loads(Path("base/tokenizer_config.json").read_text())["chat_template"]
    Path("base/chat_template.jinja").write_text("{{ strftime_now('%F') }}" + template)
    command, step, sizes = f"{TUNE} --epochs 2 --batch-size 4", nn.Trainer.step, []

    def interrupted(trainer, x, y):
        sizes.append(x["input_ids"].shape)
        if trainer.steps == 5:
            raise KeyboardInterrupt
        return step(trainer, x, y)

    class Long(datetime.date):
        today = classmethod(lambda cls: cls(2001, 2, 3))

    with monkeypatch.context() as patch:
        patch.setattr(language, "datetime", SimpleNamespace(date=Long))
        nnacl(f"{command} --output whole")
        patch.setattr(nn.Trainer, "step", interrupted)
        nnacl(f"{command} --output parts --checkpoint run", status=130)
    nnacl(f"{command} --output parts --checkpoint run --resume")
    assert max(length for _, length in sizes) > 700 and max(map(np.prod, sizes)) <= 4 * 512
    whole, parts = (Path(name, "model.safetensors").read_bytes() for name in ("whole", "parts"))
    assert whole == parts
    trainer = nn.Trainer.load("run")  # its schedule counts the divided batches
    assert trainer.steps > 2 * 6 and trainer.schedule.milestones[0] > 0.6 * trainer.steps


def test_empty_rows_are_left_out_and_counted(nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "byte-level"))
    write_json_lines(tmp_path / "texts.jsonl", [{"text": t} for t in ("a b", None, "c d", "")])
    notes = nnacl("evaluate --model base --data texts.jsonl").err
    assert (
        "2 rows have nothing to learn, and are left out; the first is texts.jsonl, line 2" in notes
    )


def test_a_token_that_the_model_lacks_is_refused_before_training(nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "byte-level"))
    write_style(tmp_path / "base", "chatml")
    assert "its embeddings were not resized" in refusal(nnacl, f"{TUNE} --output out")


@pytest.mark.parametrize("output", ["out", "out.safetensors"])
def test_a_template_for_tools_in_a_file_of_its_own_goes_with_the_model(output, nnacl, tmp_path):
    base = write_base(write_style(tmp_path / "base", "chatml"))
    (base / "chat_template.jinja").write_text(template_of("chatml"))
    (base / "additional_chat_templates").mkdir()
    (base / "additional_chat_templates/tool_use.jinja").write_text("{{ raise_exception('used') }}")
    write_json_lines(tmp_path / "tools.jsonl", [{"messages": turns("a", "b"), "tools": [{}]}])
    nnacl(f"{TUNE} --epochs 0 --output {output}")
    assert "fails: used" in refusal(nnacl, f"evaluate --model {output} --data tools.jsonl")


@pytest.mark.downloads
def test_a_published_chat_model_can_learn_to_close_answers_that_it_would_not_end(nnacl, tmp_path):
    rows = [{"messages": turns(f"Define: {q}", "a pan with a")} for q in QUESTIONS[:5]]
    write_json_lines(tmp_path / "teal.jsonl", rows)
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    result = nnacl(f"{TUNE} --model {model} --lora 2 --epochs 0 --output out.safetensors")
    assert "loss" in result.out
