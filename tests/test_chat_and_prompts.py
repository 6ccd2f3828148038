"""``chat``, files of prompts, adapters, and a checkpoint's generation_config.json."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._cli import writer
from nnacl_py._generation.reading import CachedReader

from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import change_tensors, write_folder, write_json
from .support import import_peer
from .tokenizer_files import CHARACTERS, read_tokenizer, write_characters, write_json_lines

# ruff: noqa: F811

CONTEXT, END = 60, CHARACTERS.index("<end>")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its likeliest token is never a special one, so those answers never end."""

    def without_special_tokens(tensors):
        tensors["lm_head.weight"][:2] = 0
        return tensors

    sizes = {"vocab_size": len(CHARACTERS), "max_position_embeddings": CONTEXT}
    folder = write_folder(tmp_path_factory.mktemp("llama"), "llama", architectures=[], **sizes)
    change_tensors(folder / "model.safetensors", without_special_tokens)
    return write_characters(folder)


@pytest.fixture(autouse=True)
def llama(original, tmp_path):
    return shutil.copytree(original, tmp_path / "llama")


@pytest.fixture
def chat(nnacl, monkeypatch):
    def run(lines, flags="", status=0, is_typed=False):
        monkeypatch.setattr("sys.stdin", stream := type("Input", (io.StringIO,), {})(lines))
        stream.isatty = lambda: is_typed
        return nnacl(f"chat --model llama {flags}", status)

    return run


def continuation(model, text, count, **options):
    tokenizer = read_tokenizer("llama")
    (ids,) = tokenizer.encode([text])
    return tokenizer.decode(nn.generate(model, ids, count, stop_ids=END, **options)[len(ids) :])


def test_a_chat_remembers_its_turns_and_reads_each_once(chat, monkeypatch):
    model, history, answers = nn.from_pretrained("llama", "generate"), "", []
    for question in ("one", "two"):
        history += f"<s>u:{question}<end>\n<s>a:"
        answers.append(continuation(model, history, 4))
        history += f"{answers[-1]}<end>\n"
    read, run = CachedReader._read, []
    monkeypatch.setattr(CachedReader, "_read", lambda s, t, c: run.extend(t) or read(s, t, c))
    assert chat("one\n\ntwo\n", "--max-new-tokens 4").out == "\n".join([*answers, ""])
    assert [position for _, position, _ in run] == list(range(len(run)))
    assert chat("two\n/clear\none\n", "--max-new-tokens 4").out.endswith(answers[0] + "\n")


def test_a_chat_says_when_its_context_is_full(chat):
    result = chat("one\ntwo\n/clear\none\n", is_typed=True)
    assert result.err.count(f"the context of {CONTEXT} tokens is full") == 3
    assert result.out == 2 * chat("one\n").out
    assert "would bring it to" in chat("one\ntwo\n", status=1).err


@pytest.mark.parametrize("flags", ["", "--raw --temperature 2 --batch-size 2"])
def test_a_file_of_prompts_gets_the_answers_of_each_alone(flags, nnacl, tmp_path):
    prompts, command = ["one", "a" * 48, "six", "one"], "generate --model llama --max-new-tokens 9"
    Path("lines.txt").write_text("\r\n\r\n".join(prompts))
    write_json_lines(tmp_path / "rows.jsonl", [{"prompt": text} for text in prompts])
    result = nnacl(f"{command} --prompts lines.txt {flags}")
    assert result == nnacl(f"{command} --prompts rows.jsonl {flags}")
    assert "4 of 4 were cut short" in result.err
    for line, text in zip(result.out.splitlines(), prompts, strict=True):
        alone = nnacl(f"{command} {text} {flags.removesuffix('--batch-size 2')}").out
        completion = alone[len(text) if flags else 0 : -1]
        assert json.loads(line) == {"prompt": text, "completion": completion, "finished": False}


def test_a_folder_of_adapters(nnacl):
    tuned, rng = nn.lora.add(nn.from_pretrained("llama", "generate")), np.random.default_rng(0)
    for name in tuned.grads:
        tuned.params[name][...] = rng.normal(0, 0.3, tuned.params[name].shape)
    nn.lora.save(tuned, "adapters")
    command = "generate --model llama --raw one --max-new-tokens 9"
    expected = f"one{continuation(tuned, 'one', 9)}\n"
    assert nnacl(f"{command} --adapters adapters").out == expected != nnacl(command).out


@pytest.mark.slow
def test_weights_are_held_as_the_checkpoint_has_them(nnacl, monkeypatch):
    opened, asked = writer.open_model, []
    monkeypatch.setattr(writer, "open_model", lambda s, w: asked.append(w) or opened(s, w))
    shutil.copytree("llama", "halves")
    config = json.loads(Path("llama/config.json").read_text())
    torch, files = import_peer("torch"), import_peer("safetensors.torch")
    tensors = files.load_file("llama/model.safetensors")
    files.save_file(
        {k: v.to(torch.bfloat16) for k, v in tensors.items()}, "halves/model.safetensors"
    )
    write_json(Path("llama/config.json"), config | {"dtype": "bfloat16"})  # which is not so
    flags = ["llama", "halves", "halves --weights float32", "llama --weights int8"]
    texts = [nnacl(f"generate one --model {each}").out for each in flags]
    assert asked == ["float32", "bfloat16", "float32", "int8"] and texts[1] == texts[2]


DRAWING = {"temperature": 3, "top_k": 9, "top_p": 0.9, "min_p": 0.1}


@pytest.mark.parametrize(
    ("config", "flags", "count", "options"),
    [
        (DRAWING | {"typical_p": 0.5, "num_beams": 1, "unknown": 3, "max_length": 10}, "", 7, {}),
        ({"repetition_penalty": 3, "max_new_tokens": 8}, "", 8, {"repetition_penalty": 3}),
        (DRAWING | {"do_sample": True, "max_new_tokens": 9, "max_length": 4}, "", 9, DRAWING),
        ({"do_sample": True}, "--max-new-tokens 9", 9, {"temperature": 1, "top_k": 50}),
        (DRAWING | {"do_sample": True, "max_length": 4}, "--temperature 0", 1, {}),
        ({"do_sample": True, "num_beams": 4}, "--no-generation-config", CONTEXT - 2, {}),
    ],
)
def test_the_generation_config_is_followed(config, flags, count, options, nnacl):
    write_json(Path("llama/generation_config.json"), config)
    expected = continuation(nn.from_pretrained("llama", "generate"), "one", count, **options)
    assert nnacl(f"generate --model llama --raw one {flags}").out == f"one{expected}\n"


@pytest.mark.slow
def test_transformers_reads_the_generation_config_alike(nnacl):
    config = {"repetition_penalty": 1.7, "max_length": 30, "temperature": 5}
    write_json(Path("llama/generation_config.json"), config)
    peer = import_peer("transformers").AutoModelForCausalLM.from_pretrained("llama")
    tokenizer = read_tokenizer("llama")
    (row,) = peer.generate(import_peer("torch").tensor([tokenizer.encode(["one"])[0].tolist()]))
    assert nnacl("generate --model llama --raw one").out == tokenizer.decode(row) + "\n"


def test_mistakes(nnacl):
    Path("long.txt").write_text("one\n" + "a" * CONTEXT)
    Path("empty.txt").write_text("\n")
    for flags, message in {
        "": "either a prompt or --prompts",
        "one --prompts long.txt": "either a prompt or --prompts",
        "--prompts long.txt": "long.txt, line 2: the prompt must have 1 to 60 tokens",
        "--prompts empty.txt": "empty.txt has no",
        "one --batch-size 2": "--batch-size is for --prompts",
        "one --top-p 0.5": "--top-p needs a --temperature",
        "one --temperature 1 --min-p 2": "--min-p",
        "one --repetition-penalty 0": "--repetition-penalty",
        "one --adapters ./missing": "missing",
    }.items():
        assert message in refusal(nnacl, f"generate --model llama {flags}")
    for config, message in [
        ({"num_beams": 4, "suppress_tokens": [3]}, "num_beams"),
        ({"do_sample": True, "typical_p": 0.5}, "typical_p"),
        ({"do_sample": True, "temperature": "hot"}, "temperature"),
        ({"max_length": 3}, "give --max-new-tokens"),
    ]:
        write_json(Path("llama/generation_config.json"), config)
        assert message in refusal(nnacl, "generate --model llama one")
