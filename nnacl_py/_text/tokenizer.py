"""A checkpoint's tokenizer, on either interface of the tokenizers package."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.extras import needs_extra
from .files import parse_json
from .wordpiece import BERT_TOKENS, wordpiece_tokenizer

TEXTS_AT_ONCE = 1024  # the package's encodings take far more memory than their ids


class Tokenizer:
    """Made from the contents of a checkpoint's files, by name. ``source`` is for messages."""

    def __init__(self, files: Mapping[str, str], source: str, end_ids: Sequence[int] = ()) -> None:
        with needs_extra("text", "tokenizers"):
            import tokenizers
        if "tokenizer.json" not in files and "vocab.txt" not in files:
            raise ValueError(
                f"{source} has neither tokenizer.json nor vocab.txt; "
                "transformers writes the first, with tokenizer.save_pretrained(folder)"
            )
        self.files, self.source, self._models_end_ids = files, source, end_ids
        self.config = self._json("tokenizer_config.json")
        try:
            self.special_tokens = self._special_tokens()
            if "tokenizer.json" in files:
                description = self._json("tokenizer.json")
            else:
                settings = self.config | BERT_TOKENS | self.special_tokens
                added = self._json("added_tokens.json")
                description = wordpiece_tokenizer(files["vocab.txt"], settings, added)
            unpadded = json.dumps(description | {"truncation": None, "padding": None})
            made = tokenizers.Tokenizer.from_str(unpadded)
            self._engine = made.compile() if hasattr(made, "compile") else made  # from 1.0 on
            self.prefix, self.suffix = self._frame()
        except Exception as error:  # the package raises nothing more specific
            raise ValueError(f"cannot read the tokenizer of {source}: {error}") from None

    def _json(self, name: str) -> dict[str, Any]:
        path = f"{name} of {self.source}"
        if not isinstance(value := parse_json(self.files.get(name, "{}"), path), dict):
            raise ValueError(f"{path} must hold a JSON object")
        return value

    def _special_tokens(self) -> dict[str, str]:
        """By their roles, such as ``eos_token``."""
        settings = [*self._json("special_tokens_map.json").items(), *self.config.items()]
        tokens = [(k, v.get("content") if isinstance(v, dict) else v) for k, v in settings]
        return {k: v for k, v in tokens if k.endswith("_token") and isinstance(v, str)}

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text."""
        bare, framed = self.encode(["a"])[0].tolist(), self._engine.encode("a").ids
        start = next(n for n in range(len(framed) + 1) if framed[n : n + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]

    @property
    def end_ids(self) -> list[int]:
        """The tokens that end a text, the usual one first."""
        token = self.special_tokens.get("eos_token")
        ids = [token and self._engine.token_to_id(token), *self._models_end_ids]
        return [number for number in ids if isinstance(number, int)]

    def encode(self, texts: Sequence[str]) -> list[Array]:
        """Adds no special tokens."""
        return [
            np.array(encoding.ids, np.int32)
            for start in range(0, len(texts), TEXTS_AT_ONCE)
            for encoding in self._engine.encode_batch(
                list(texts[start : start + TEXTS_AT_ONCE]), add_special_tokens=False
            )
        ]

    def encode_framed(self, texts: Sequence[str], longest: int) -> tuple[list[Array], int]:
        """As an encoder reads them, and how many were cut short."""
        if (room := longest - len(self.prefix) - len(self.suffix)) < 1:
            raise ValueError(f"a length of {longest} leaves no room beside the special tokens")
        rows = self.encode(texts)
        nothing = self.end_ids[:1] or [0]  # a row needs a token
        framed = [[*self.prefix, *row[:room].tolist(), *self.suffix] or nothing for row in rows]
        return [np.array(row, np.int32) for row in framed], sum(len(row) > room for row in rows)

    def decode(self, ids: Sequence[int]) -> str:
        """Leaves out special tokens."""
        return self._engine.decode([int(number) for number in ids], skip_special_tokens=True)
