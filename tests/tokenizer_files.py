"""Small tokenizers, in the files that checkpoints have."""

import json
import string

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
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [flags | {"id": n, "content": CHARACTERS[n], "special": True} for n in (0, 1)]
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
