"""A checkpoint's tokenizer, on either interface of the tokenizers package."""

import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from .._base.arrays import Array
from .._base.extras import needs_extra
from .tokenizer_settings import CONFIG, TokenizerSettings

TEXTS_AT_ONCE = 1024  # the package's encodings take far more memory than their ids
INCOMPLETE = "\ufffd"  # what a part of a character is decoded as
# Settings that a class which we do not know may act on, with two texts that they make alike.
ALIKE_UNDER = {"do_lower_case": ("A", "a"), "add_prefix_space": (" a", "a")}


class Tokenizer:
    """Gives transformers' ids, from the contents of a checkpoint's files by name.

    ``source`` is for messages, and ``end_ids`` are the tokens at which the model stops.
    """

    def __init__(self, files: Mapping[str, str], source: str, end_ids: Sequence[int] = ()) -> None:
        with needs_extra("text", "tokenizers"):
            import tokenizers
        if "tokenizer.json" not in files and "vocab.txt" not in files:
            raise ValueError(
                f"{source} has neither tokenizer.json nor vocab.txt; "
                "transformers writes the first, with tokenizer.save_pretrained(folder)"
            )
        self.files, self.source, self._models_end_ids = files, source, end_ids
        try:
            settings = TokenizerSettings(files, source)
            made = tokenizers.Tokenizer.from_str(json.dumps(settings.steps))
            made.add_tokens([tokenizers.AddedToken(**token) for token in settings.added_tokens])
            if hasattr(made, "compile"):  # from 1.0 on
                self._engine = made.compile()
                self.added_tokens = self._engine.added_tokens  # by id
            else:
                self._engine, self.added_tokens = made, made.get_added_tokens_decoder()
            self.config, self.special_tokens = settings.config, settings.special_tokens
            self.keeps_ends = settings.keeps_ends  # of the texts that are cut short
            self.prefix, self.suffix = self._frame(settings.frame)
            self.gives_types = settings.gives_types  # which tell the two texts of a pair apart
            self._between = self.suffix * settings.separators if settings.frame else None
            if settings.is_of_unknown_class:
                self._check_settings_hold()
        except Exception as error:  # the package raises nothing more specific
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read the tokenizer of {source}: {cause}") from None

    def _frame(self, tokens: Sequence[str] | None) -> tuple[list[int], list[int]]:
        """Returns the special tokens around a text: these two, or else ``tokenizer.json``'s."""
        if tokens:
            return [self._engine.token_to_id(tokens[0])], [self._engine.token_to_id(tokens[1])]
        bare, framed = self.encode(["a"])[0].tolist(), self._engine.encode("a").ids
        start = next(n for n in range(len(framed) + 1) if framed[n : n + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]

    def pair_frame(self) -> tuple[list[int], list[int], list[int], int | None]:
        """Gives the special tokens before, between and after two texts.

        The last number is how many of those between are still of type 0, if any token is not.
        """
        if self._between is not None:
            return self.prefix, self._between, self.suffix, 1 if self.gives_types else None
        bare, framed = self.encode(["a"])[0].tolist(), self._engine.encode("a", "a")
        ids, types, size = list(framed.ids), list(framed.type_ids), len(bare)
        first = next(n for n in range(len(ids)) if ids[n : n + size] == bare)
        second = next(n for n in range(first + size, len(ids)) if ids[n : n + size] == bare)
        kept = types.index(1) - first - size if self.gives_types and 1 in types else None
        return ids[:first], ids[first + size : second], ids[second + size :], kept

    def _check_settings_hold(self) -> None:
        for key, texts in ALIKE_UNDER.items():
            first, second = self.encode(texts)
            if self.config.get(key) and not np.array_equal(first, second):
                raise ValueError(
                    f"{CONFIG} has {key}, which tokenizer.json lacks, and which is not implemented "
                    "for its tokenizer_class"
                )

    @property
    def end_ids(self) -> list[int]:
        """Gives the tokens that end a text, the usual one first."""
        token = self.special_tokens.get("eos_token")
        ids = [token and self._engine.token_to_id(token), *self._models_end_ids]
        return list(dict.fromkeys(number for number in ids if isinstance(number, int)))

    def end_id(self) -> int:
        """Returns the token that is learnt at the end of a text."""
        if not self.end_ids:
            raise ValueError(
                f"{self.source} names no token that ends a text, so it could not learn to stop; "
                f"set eos_token in its {CONFIG}"
            )
        return self.end_ids[0]

    def token(self, number: int) -> str:
        return self._engine.id_to_token(number)

    def encode(self, texts: Sequence[str]) -> list[Array]:
        """Gives each text's ids, and adds no special tokens."""
        return [
            np.array(encoding.ids, np.int32)
            for start in range(0, len(texts), TEXTS_AT_ONCE)
            for encoding in self._engine.encode_batch(
                list(texts[start : start + TEXTS_AT_ONCE]), add_special_tokens=False
            )
        ]

    def begun(self, ids: Array) -> Array:
        """Puts the special tokens that start a text before ``ids``, unless they are there."""
        if ids[: len(self.prefix)].tolist() == self.prefix:
            return ids
        return np.insert(ids, 0, self.prefix)

    def encode_prompt(self, text: str) -> Array:
        """Gives the ids that a text has when more follows it, as in training.

        A last space is left for the next word's token, and line breaks may be split otherwise.
        """
        if not text[-1:].isspace():
            return self.encode([text])[0]
        alone, followed = self.encode([text, text + "a"])
        return followed[: self.count_within(alone, followed)]

    def count_within(self, start: Array, ids: Array) -> int:
        """Counts the ``ids`` that lie wholly in the start of their text, whose ids are given."""
        length = min(len(start), len(ids))
        count = int(np.append(start[:length] != ids[:length], True).argmax())
        if count < len(start):  # what follows has changed how its end is split
            first = max(count - 1, 0)
            decode = functools.partial(self._engine.decode, skip_special_tokens=False)
            end = decode(start[first:].tolist())
            while count < len(ids) and end.startswith(decode(ids[first : count + 1].tolist())):
                count += 1
        return count

    def encode_framed(self, texts: Sequence[str], longest: int) -> tuple[list[Array], int]:
        """Gives the rows as an encoder reads them, and how many were cut short."""
        if (room := longest - len(self.prefix) - len(self.suffix)) < 1:
            raise ValueError(f"a length of {longest} leaves no room beside the special tokens")
        rows, kept = self.encode(texts), slice(-room, None) if self.keeps_ends else slice(room)
        nothing = self.end_ids[:1] or [0]  # a row needs a token
        framed = [[*self.prefix, *row[kept].tolist(), *self.suffix] or nothing for row in rows]
        return [np.array(row, np.int32) for row in framed], sum(len(row) > room for row in rows)

    def decode(self, ids: Iterable[int]) -> str:
        """Gives the text of ``ids``, without special tokens."""
        return self._engine.decode([int(number) for number in ids], skip_special_tokens=True)

    def decode_as_they_come(self, ids: Iterable[int]) -> Iterator[str]:
        """Gives that text in pieces, each as soon as its characters are whole."""
        seen, shown, text = [], 0, ""
        for number in ids:
            seen.append(number)
            # An unfinished character also garbles the whole ones that are in the same run of bytes.
            if not (text := self.decode(seen)).endswith(INCOMPLETE):
                yield text[shown:]
                shown = len(text)
        if text.endswith(INCOMPLETE):
            yield text[shown:].rstrip(INCOMPLETE) + INCOMPLETE
