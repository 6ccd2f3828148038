"""CoNLL's columns: a word to a line with its tag last, and an empty line after each sentence."""

import itertools
from collections.abc import Iterable, Iterator

from ..._base.tags import OUTSIDE, PREFIXED
from .lines import Lines
from .record import Record

COLUMNS = ("tokens", "tags")  # of the records
LINES_SAMPLED = 2000
TAG_TITLES = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags")


def _cells(line: str) -> list[str]:
    """With tabs, a word may have spaces. A spreadsheet writes an empty line as tabs."""
    line = line.strip(" \t\n")
    return [cell.strip(" ") for cell in line.split("\t" if "\t" in line else " ") if cell]


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Leaves out a header, the marks between documents, and the comments above a sentence."""
    is_first = is_between = True
    for number, line in enumerate(lines, 1):
        cells = _cells(line)
        is_tagged = cells[1:] and (cells[-1] == OUTSIDE or PREFIXED.fullmatch(cells[-1]))
        is_comment = line.startswith("#") and is_between and not (is_tagged or "\t" in line)
        if is_comment or line.startswith("-DOCSTART-"):
            continue
        if not (is_first and cells and cells[-1].lower() in TAG_TITLES):
            is_between = not cells
            yield number, cells
        is_first &= not cells


def is_conll(lines: Lines) -> bool:
    """Tells it from prose and tables by its tags: nearly all are O, or have a prefix."""
    rows = [cells for _, cells in _numbered(itertools.islice(lines, LINES_SAMPLED)) if cells]
    tags = [cells[-1] for cells in rows if len(cells) > 1]
    prefixed = sum(bool(PREFIXED.fullmatch(tag)) for tag in tags)
    is_one_word = [len(cells[0].split()) == 1 for cells in rows]
    return prefixed > 0 and min(prefixed + tags.count(OUTSIDE), sum(is_one_word)) > 0.9 * len(rows)


def read_conll(lines: Lines) -> Iterator[Record]:
    width = None
    for has_words, group in itertools.groupby(_numbered(lines), lambda line: bool(line[1])):
        if not has_words:
            continue
        numbers, rows = zip(*group)
        width = width or max(len(rows[0]), 2)
        for number, cells in zip(numbers, rows):
            if len(cells) != width:
                raise ValueError(
                    f"{lines.path}, line {number}: it must have {width} columns, with the word "
                    f"first and its tag last, not {len(cells)}"
                )
        words, place = [cells[0] for cells in rows], f"{lines.path}, line {numbers[0]}"
        if width > 2 and words[:3] == ["1", "2", "3"]:
            raise ValueError(
                f"{place}: its first column numbers the words; "
                "keep the words as the first column, and the tags to learn as the last"
            )
        yield Record(place, dict(zip(COLUMNS, (words, [cells[-1] for cells in rows]))))
