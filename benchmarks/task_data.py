"""Tables for each kind of task, from scikit-learn's data, Fashion-MNIST and WordNet's nouns.

Each has a column ``split``. The labels of the digits' table and of the photos are made up from
their classes; those of the texts follow from WordNet's own links.
"""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from sklearn import datasets

import nnacl_py as nn

FASHION = "/usr/share/datasets/fashion-mnist"  # from Debian's dataset-fashion-mnist
NOUNS = Path("/usr/share/wordnet/data.noun")  # from Debian's wordnet-base
PHOTOS, TEXTS, TESTED = 3000, 480, 800
DIGITS = {"even": (0, 2, 4, 6, 8), "large": (5, 6, 7, 8, 9), "prime": (2, 3, 5, 7)}
CLOTHES = {"top": (0, 2, 3, 4, 6), "sleeves": (2, 4, 6), "legs": (1, 3), "closed shoe": (7, 9)}
HEIGHTS = (135, 55, 130, 100, 115, 3, 125, 5, 90, 10)  # at which each class is worn, in cm
ANCESTORS = ("physical_entity", "living_thing", "artifact", "abstraction", "person")


class Noun(NamedTuple):
    word: str
    parent: str | None
    gloss: str


def _split(table: pd.DataFrame, tested: int) -> pd.DataFrame:
    return table.assign(split=np.where(np.arange(len(table)) < tested, "test", "train"))


def _names(classes: Any, groups: dict[str, tuple[int, ...]]) -> list[str]:
    return ["|".join(name for name in groups if number in groups[name]) for number in classes]


def numbers(name: str, task: str, seed: int) -> pd.DataFrame:
    """The diabetes table gets a column of words, and gaps in another."""
    options = {"scaled": False} if name == "diabetes" else {}
    table = getattr(datasets, f"load_{name}")(as_frame=True, **options).frame
    table = table.rename(columns={"target": "label"}).sample(frac=1, random_state=seed)
    if name == "diabetes":
        table["sex"] = table.sex.map({1: "one", 2: "other"})
        table.loc[table.index % 10 == 0, "bp"] = np.nan
    if task == "multilabel":
        table["label"] = _names(table.label, DIGITS)
    return _split(table, len(table) // 5)


def photos(task: str, folder: Path) -> pd.DataFrame:
    (x, y), _ = nn.data.load_idx_dataset(FASHION)
    names = [f"{number}.png" for number in range(PHOTOS + TESTED)]
    for name, pixels in zip(names, x):
        if not (folder / name).exists():
            Image.fromarray(pixels[..., 0]).save(folder / name)
    y = y[: len(names)]
    labels = np.take(HEIGHTS, y) if task == "regress" else _names(y, CLOTHES)
    return _split(pd.DataFrame({"image": names, "label": labels}), TESTED)


@functools.cache
def _nouns() -> dict[str, Noun]:
    nouns = {}
    for line in NOUNS.read_text().splitlines():
        if not line.startswith(" "):
            links, gloss = line.split(" | ", 1)
            fields = links.split()
            parent = next((b for a, b in itertools.pairwise(fields) if a in ("@", "@i")), None)
            nouns[fields[0]] = Noun(fields[4], parent, gloss.split(";")[0].strip())
    return nouns


def _lineage(noun: Noun) -> list[str]:
    return [noun.word, *(_lineage(_nouns()[noun.parent]) if noun.parent else ())]


def texts(task: str, seed: int) -> pd.DataFrame:
    """A definition gets its noun's depth or ancestors. In a pair it may be a sibling's."""
    rng, nouns = np.random.default_rng(seed), list(_nouns().values())
    chosen = [nouns[number] for number in rng.choice(len(nouns), TEXTS + TESTED, replace=False)]
    table = pd.DataFrame({"text": [noun.gloss for noun in chosen]})
    if task == "regress":
        table["label"] = [len(_lineage(noun)) for noun in chosen]
    elif task == "multilabel":
        table["label"] = ["|".join(sorted({*_lineage(noun)} & {*ANCESTORS})) for noun in chosen]
    else:
        last_child = {noun.parent: noun for noun in nouns}
        others = [last_child[noun.parent] if rng.random() < 0.7 else noun for noun in chosen]
        table["text"] = [noun.word.replace("_", " ") for noun in chosen]
        table["text_pair"] = [other.gloss for other in others]
        table["label"] = [int(other is noun) for other, noun in zip(others, chosen)]
    return _split(table, TESTED)
