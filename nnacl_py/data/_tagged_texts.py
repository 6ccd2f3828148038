"""Sentences with a tag for each word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._base.spelling import spelling
from .._base.tags import OUTSIDE, PREFIXED, as_bio, continued, parts_of
from ._dataset import Rows
from ._fingerprint import text_keys
from ._rows import conll
from ._rows.record import Record, checked_text
from ._texts import TextPart

COLUMNS = (conll.COLUMNS, ("tokens", "ner_tags"), ("words", "tags"))
UNNAMED = {"B": "B-entity", "I": "I-entity"}  # as data with one kind of entity has them


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]  # in BIO, unless they have no prefixes


def _texts(record: Record, column: str) -> list[str]:
    """A table's cell has them between spaces."""
    value, name = record.value(column), f"{record.place}: {column}"
    if isinstance(value, str) and not value.lstrip().startswith(("['", '["')):
        return checked_text(name, value).split()
    if not isinstance(value, list):
        raise ValueError(f"{name} must be a JSON list, or words between spaces, not {value!r:.60}")
    return [checked_text(f"{name}[{n}]", item) for n, item in enumerate(value)]


def _sentence(record: Record, columns: Sequence[str]) -> Sentence:
    given = record.value(columns[1])
    items = given if isinstance(given, list) else str(given).split()
    if items and all(str(item).lstrip("-").isdecimal() for item in items):
        raise ValueError(
            f"{record.place}: its {columns[1]} are numbers, which do not say where an entity "
            "begins; write their names, such as O, B-PER and I-PER"
        )
    words, tags = _texts(record, columns[0]), [tag.strip() for tag in _texts(record, columns[1])]
    if len(words) != len(tags):
        raise ValueError(
            f"{record.place}: it has {len(words)} {columns[0]}, but {len(tags)} {columns[1]}"
        )
    if "" in tags:
        raise ValueError(f"{record.place}: the word {words[tags.index('')]!r:.60} has no tag")
    return Sentence(words, tags)


def _usual_spellings(tags: Iterable[str]) -> dict[str, str]:
    """Maps each prefixed tag to one that has its label's most frequent spelling."""
    counts, usual = Counter(tags), dict[str, str]()
    for tag, _ in counts.most_common():
        label = parts_of(tag)[1]
        usual.setdefault(spelling(label), label)
    parts = {tag: parts_of(tag) for tag in counts if PREFIXED.fullmatch(tag)}
    return {tag: f"{prefix}-{usual[spelling(label)]}" for tag, (prefix, label) in parts.items()}


def _in_one_scheme(sentences: list[Sentence], records: Sequence[Record]) -> list[Sentence]:
    tags = [tag for sentence in sentences for tag in sentence.tags]
    names = UNNAMED if set(tags) <= {*UNNAMED, OUTSIDE} else _usual_spellings(tags)
    if not names:
        return sentences
    names = names | dict.fromkeys((OUTSIDE, OUTSIDE.lower()), OUTSIDE)
    for record, (words, own) in zip(records, sentences):
        for word, tag in zip(words, own):
            if tag not in names:
                raise ValueError(
                    f"{record.place}: the word {word!r:.60} has the tag {tag!r:.60}, but beside "
                    f"{next(iter(names))!r:.60} a tag must be O, or start with B- or I-"
                )
    return [Sentence(words, as_bio([names[tag] for tag in own])) for words, own in sentences]


def tagged_rows(part: TextPart, columns: Sequence[str]) -> Rows:
    if part.documents:
        raise ValueError(
            f"{part.name} has no tags such as O and B-PER, so it is plain text; if it has a word "
            "and another kind of tag on each line, end its name in .conll"
        )
    sentences = _in_one_scheme([_sentence(row, columns) for row in part.records], part.records)
    if not (sentences := [sentence for sentence in sentences if "".join(sentence.words).strip()]):
        raise ValueError(f"no row of {part.name} has any {columns[0]}")
    if sentences[2:] and not any(sentence.words[1:] for sentence in sentences):
        raise ValueError(
            f"each row of {part.name} has a single word; give a sentence to a row, or CoNLL's "
            "form: a word and its tag to a line, and an empty line after each sentence"
        )
    keys = text_keys(" ".join(sentence.words) for sentence in sentences)
    return Rows(part.name, sentences, np.zeros(len(keys), np.int64), keys, "sentences")


def tag_names(rows: Rows) -> list[str]:
    """Gives the classes. Each B has its I, since a tokenizer may cut a word in two."""
    tags = {tag for sentence in rows.x for tag in sentence.tags}
    tags |= set(map(continued, tags))
    if len(tags) < 2:
        raise ValueError(f"all the words of {rows.name} have the tag {tags.pop()}")
    return sorted(tags, key=lambda tag: (tag != OUTSIDE, *parts_of(tag)[::-1]))
