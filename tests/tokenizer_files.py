"""Small tokenizers, in the files that checkpoints have."""

import json
import string
from pathlib import Path

from nnacl_py._text.tokenizer import Tokenizer

from .pretrained_folders import write_json

WORDS = "good fine great bad awful poor film book was the very".split()  # noqa: SIM905
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *WORDS,
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *",.!",
]
CHARACTERS = ["<s>", "<end>", "?", *string.ascii_lowercase, *" \n:.0123456789"]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_wordpiece(folder, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def write_characters(folder, template=TEMPLATE):
    """A token for each character."""
    folder.mkdir(exist_ok=True)
    added = [added_token(CHARACTERS[n]) | {"id": n} for n in (0, 1)]
    ids = {token: number for number, token in enumerate(CHARACTERS)}
    model = {"type": "BPE", "vocab": ids, "merges": [], "unk_token": "?"}
    absent = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor"))
    write_json(
        folder / "tokenizer.json",
        {"version": "1.0", "added_tokens": added, "model": model, "decoder": {"type": "Fuse"}}
        | absent,
    )
    settings = {"eos_token": {"content": "<end>"}, "chat_template": template}
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def read_tokenizer(folder):
    paths = (p for p in Path(folder).iterdir() if p.suffix in (".json", ".txt", ".jinja"))
    return Tokenizer({path.name: path.read_text() for path in paths}, "it")


def added_token(content, special=True, **flags):
    unset = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    return {"content": content, "special": special, "normalized": not special} | unset | flags


def _byte_characters():
    """Byte-level vocabularies write the bytes that cannot be printed as characters from 256 on."""
    printed = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in (*printed, *range(256, 512 - len(printed)))]


def _byte_level_steps():
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {"normalizer": None, "pre_tokenizer": level, "post_processor": None, "decoder": level}


def _sentencepiece_steps(ids):
    """As Llama 2's file has them."""

    def replacing(old, new):
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    spacing = [{"type": "Prepend", "prepend": "▁"}, replacing(" ", "▁")]
    stripping = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, stripping]
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "normalizer": {"type": "Sequence", "normalizers": spacing},
        "pre_tokenizer": None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, start, second],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [ids["<s>"]], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def write_bpe(folder, kind, special=(), ordinary=(), **settings):
    """A "byte-level" or a "sentencepiece" tokenizer, with those tokens added to a few merges.

    A setting of ``...`` is left out.
    """
    is_bytes = kind == "byte-level"
    space, line = ("Ġ", "Ċ") if is_bytes else ("▁", "<0x0A>")
    merges = [["t", "e"], ["a", "l"], ["te", "al"], [space, "teal"], ["1", "2"], [space, "12"]]
    merges += [[space, space], [space, "a"], [space, "["], *[[line, line], [".", line]] * is_bytes]
    bytes_ = [f"<0x{code:02X}>" for code in range(256)]
    letters = _byte_characters() if is_bytes else [*bytes_, space, *map(chr, range(33, 127))]
    first = ["<unk>", "<s>", "</s>"]
    tokens = [*first, *letters, *map("".join, merges)]
    ids = {token: number for number, token in enumerate(tokens)}
    added = [added_token(token) | {"id": ids[token]} for token in first]
    for number, token in enumerate([*special, *ordinary], len(ids)):
        added.append(added_token(token, token in special) | {"id": number})
    model = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": not is_bytes}
    steps = _byte_level_steps() if is_bytes else _sentencepiece_steps(ids)
    folder.mkdir(exist_ok=True)
    write_json(
        folder / "tokenizer.json", {"version": "1.0", "added_tokens": added, "model": model} | steps
    )
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    given = {key: value for key, value in (usual | settings).items() if value is not ...}
    write_json(folder / "tokenizer_config.json", given)
    return folder
