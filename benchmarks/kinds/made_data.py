"""Data to tag, embed and segment, from Debian's wordnet-base and dataset-fashion-mnist."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import nnacl_py as nn

from ..estimators import FOLDER

NOUNS = Path("/usr/share/wordnet/data.noun")
KINDS = {"05": "ANIMAL", "13": "FOOD", "15": "PLACE", "18": "PERSON", "20": "PLANT"}  # by file
LONGEST_NAME = 3
GARMENTS = ("ground", "top", "trouser", "shoe", "bag")
GARMENT_OF_CLASS = (1, 2, 1, 1, 1, 3, 1, 3, 4, 3)
CANVAS, SIDE, IGNORED = (32, 48), 28, 255


def _nouns() -> Iterator[tuple[str, list[str], str]]:
    """Gives each noun's file, names and definition, in a shuffled order."""
    lines = [line for line in NOUNS.read_text().splitlines() if not line.startswith(" ")]
    for number in np.random.default_rng(0).permutation(len(lines)):
        fields, gloss = lines[number].split(" | ", 1)
        _, file, _, count, *rest = fields.split()
        names = [name.replace("_", " ") for name in rest[: 2 * int(count, 16) : 2]]
        yield file, names, gloss.split(";")[0].strip()


def _write_parts(folder: Path, rows: Iterable[Any], train: int, test: int) -> None:
    lines = list(dict.fromkeys(json.dumps(row) + "\n" for row in rows))
    (folder / "train.jsonl").write_text("".join(lines[:train]))
    (folder / "test.jsonl").write_text("".join(lines[train : train + test]))


def tag(folder: Path) -> None:
    """In a definition, an entity is the longest name whose senses are all of one of the kinds."""
    nouns, files = list(_nouns()), defaultdict[str, set[str]](set)
    for file, names, _ in nouns:
        for name in names:
            files[name].add(file)
    kinds = {name: KINDS.get(min(own)) for name, own in files.items() if len(own) == 1}
    rows = []
    for *_, gloss in nouns[:20_000]:
        words, tags = re.findall(r"[\w'-]+|\S", gloss), list[str]()
        while rest := words[len(tags) :][:LONGEST_NAME]:
            found = ((n, kinds.get(" ".join(rest[:n]))) for n in range(len(rest), 0, -1))
            length, kind = next((item for item in found if item[1]), (1, None))
            tags += [f"B-{kind}", *[f"I-{kind}"] * (length - 1)] if kind else ["O"]
        rows += [{"tokens": words, "tags": tags}] * (set(tags) != {"O"})
    _write_parts(folder, rows, 800, 800)


def embed(folder: Path) -> None:
    """A definition is to find its noun."""
    by_gloss = {gloss: names[0] for _, names, gloss in _nouns()}
    by_name = {
        name.lower(): {"anchor": gloss, "positive": name} for gloss, name in by_gloss.items()
    }
    _write_parts(folder, by_name.values(), 1000, 1000)


def segment(folder: Path) -> None:
    """Two tinted garments lie on noise. Their faint pixels are ignored."""
    rng = np.random.default_rng(0)
    (folder / "classes.txt").write_text("\n".join(GARMENTS))
    for part, count, (x, y) in zip(("train", "test"), (800, 500), nn.data.load_idx_dataset(FOLDER)):
        for name in ("images", "masks"):
            (folder / part / name).mkdir(parents=True)
        for number in range(count):
            photo, mask = rng.uniform(0, 120, (*CANVAS, 3)), np.zeros(CANVAS, np.uint8)
            for item, left in (
                (2 * number, rng.integers(6)),
                (2 * number + 1, rng.integers(15, 21)),
            ):
                top, grey = rng.integers(CANVAS[0] - SIDE + 1), x[item, :, :, 0]
                place, is_drawn = np.s_[top : top + SIDE, left : left + SIDE], grey > 10
                photo[place][is_drawn] = grey[is_drawn, None] * rng.uniform(0.5, 1, 3)
                labels = np.where(grey > 30, GARMENT_OF_CLASS[y[item]], IGNORED)
                mask[place][is_drawn] = labels[is_drawn]
            Image.fromarray(photo.astype(np.uint8)).save(folder / part / f"images/{number}.png")
            Image.fromarray(mask).save(folder / part / f"masks/{number}.png")
