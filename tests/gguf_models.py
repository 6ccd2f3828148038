"""Small language models with the tokenizers that published ones have, for GGUF."""

import json

from nnacl_py._text.tokenizer_classes import QWEN2_WORDS

from .chat_templates import STYLES, THINKING, template_of
from .pretrained_folders import change_json, write_folder, write_json
from .tokenizer_files import write_bpe

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
DIGITS = [{"type": "Digits", "individual_digits": True}, BYTES]
SIZES = {"vocab_size": 384, "eos_token_id": 2}
DECODER = SIZES | {"hidden_size": 64, "intermediate_size": 96, "max_position_embeddings": 256}
GPT2 = SIZES | {"n_embd": 64, "n_positions": 256}


def split_by(words):
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    return [split, BYTES | {"use_regex": False}]


def change_steps(folder, steps=None, **model):
    file = json.loads((path := folder / "tokenizer.json").read_text())
    if steps:
        file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    write_json(path, file | {"model": file["model"] | model})


def add_word_without_merges(folder):
    """Only a tokenizer with ``ignore_merges`` finds it. It takes the place of a rare byte."""
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    change_steps(folder, vocab={"in" if t == "ÿ" else t: n for t, n in vocabulary.items()})


def write_model(folder, kind="llama", style="chatml", pieces=False, tokenizer=(), **config):
    write_folder(folder, kind, **(GPT2 if kind == "gpt2" else DECODER) | config)
    change_json(folder / "config.json", architectures=None)
    settings = {"chat_template": template_of(style), **dict(tokenizer)}
    vocabulary, ordinary = ("sentencepiece", ()) if pieces else ("byte-level", THINKING)
    return write_bpe(folder, vocabulary, STYLES[style].special, ordinary, **settings)


def of_class(name, **settings):
    return {"tokenizer": {"tokenizer_class": f"{name}Tokenizer", **settings}}


# Each with the name that llama.cpp has for it, how the model is written, and its steps.
TOKENIZERS = {
    "plain": ("gpt-2", {}, {}),
    "digits": ("smollm", {}, {"steps": DIGITS}),
    "digits beside GPT-2's class": ("smollm", of_class("GPT2"), {"steps": DIGITS}),
    "qwen2's class": ("qwen2", of_class("Qwen2"), {}),
    "qwen2's steps": ("qwen2", {}, {"steps": split_by(QWEN2_WORDS)}),
    "llama3": ("llama-bpe", {}, {"steps": split_by(LLAMA3_WORDS), "ignore_merges": True}),
    "llama3 with all merges": ("dbrx", {}, {"steps": split_by(LLAMA3_WORDS)}),
    "no merges": ("gpt-2", {}, {"merges": []}),
    "llama2": ("default", {"pieces": True, "style": "llama2"}, {}),
    "llama's class": ("default", of_class("Llama", add_prefix_space=False) | {"pieces": True}, {}),
    "gemma": ("default", of_class("Gemma") | {"pieces": True, "style": "gemma"}, {}),
}


def write_with_tokenizer(folder, name):
    _, settings, steps = TOKENIZERS[name]
    change_steps(write_model(folder, **settings), **steps)
    add_word_without_merges(folder)
    return folder
