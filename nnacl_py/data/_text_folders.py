"""Which files of a folder hold each part of a data set of text."""

import os
import re
from collections.abc import Iterator

from .._base import checks
from ._image_folder import is_visible
from ._parts import SPLITS, TRAINING, split_of
from ._rows.formats import DOCUMENTS, ROW_SUFFIXES, stem_and_suffix

WHOLE = "train"  # the part that data without parts counts as
# What lies beside published data, and describes it.
NOT_DATA = re.compile(r"readme|licen[cs]e|dataset_infos?|dataset_dict|~\$.*", re.IGNORECASE)
# As in train-00000-of-00002-a09b74b3ef9c3b56, train_2 and part-00000.
SHARD = re.compile(r"[\W_]*\d+(-of-\d+(-[0-9a-f]+)?)?$")


def _stem(path: str) -> str:
    return os.path.basename(path) if os.path.isdir(path) else stem_and_suffix(path)[0]


def _family(path: str) -> str:
    return SHARD.sub("", _stem(path)).lower()


def _holds_rows(path: str) -> bool:
    return any(stem_and_suffix(file)[1] in ROW_SUFFIXES for file in files_under(path))


def _entries(folder: str) -> list[str]:
    """Gives the files of data in a folder, and the subfolders that have any."""
    paths = [os.path.join(folder, name) for name in sorted(filter(is_visible, os.listdir(folder)))]
    return [path for path in paths if any(files_under(path))]


def files_under(path: str) -> Iterator[str]:
    """Gives the tables and documents at any depth."""
    if os.path.isdir(path):
        for name in sorted(filter(is_visible, os.listdir(path))):
            yield from files_under(os.path.join(path, name))
        return
    stem, suffix = stem_and_suffix(path)
    if suffix in ROW_SUFFIXES + DOCUMENTS and not NOT_DATA.fullmatch(stem):
        yield path


def _named_for_parts(entries: list[str]) -> list[str]:
    """One document of many may be about "training", without being that part."""
    named = [path for path in entries if split_of(_stem(path))]
    if named == entries or any(_family(path) in TRAINING for path in named):
        return named
    return list(filter(_holds_rows, named))


def _paths_of_part(entries: list[str], notes: list[str]) -> list[str]:
    """Beside ``train.csv``, ``train_old.csv`` is no shard, and ``train.jsonl`` is a copy."""
    bare = [path for path in entries if _family(path) in SPLITS]
    by_stem = {_stem(path): path for path in reversed(bare or entries)}
    if others := sorted(set(entries) - set(by_stem.values())):
        notes.append(f"these are not read: {checks.listing(others)}")
    return sorted(by_stem.values())


def _check_is_one_data_set(folder: str) -> None:
    files = list(files_under(folder))
    tables = list(filter(_holds_rows, files))
    if not files or len({(os.path.dirname(path), _family(path)) for path in tables}) > 1:
        found = f", only {checks.listing(tables)}; name one of them" if tables else ""
        raise ValueError(
            f"the model reads text, but {folder} has no such file as train.csv or test.jsonl{found}"
        )
    if tables and len(files) > len(tables):
        raise ValueError(
            f"{folder} holds both {tables[0]} and .txt files; name the table, or move it away"
        )


def paths_by_part(path: str, notes: list[str]) -> dict[str, list[str]]:
    """Gives the files or folders of each part, by the word for its split."""
    if not os.path.isdir(path):
        return {WHOLE: [path]}
    entries = _entries(path)
    if named := _named_for_parts(entries):
        splits = {path: str(split_of(_stem(path))) for path in named}
        return {
            split: _paths_of_part([path for path in named if splits[path] == split], notes)
            for split in dict.fromkeys(splits.values())
        }
    # A lone folder is a wrapper, as archives have, unless it is all one class.
    inner = _entries(entries[0]) if len(entries) == 1 and os.path.isdir(entries[0]) else []
    if any(map(os.path.isdir, inner)) or _named_for_parts(inner):
        return paths_by_part(entries[0], notes)
    _check_is_one_data_set(path)
    return {WHOLE: [path]}
