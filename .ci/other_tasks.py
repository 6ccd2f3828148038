"""Runs the other kinds of task on tiny data, from a file to answers.

    ENVIRONMENT/bin/python .ci/other_tasks.py

It needs what readme_jobs.py does.
"""

import csv
import io
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from readme_jobs import COLOURS, OPINIONS, WORDS, nnacl, write_data

ENCODER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


def write(path: str, *lines: str) -> None:
    Path(path).write_text("\n".join(lines))


def trained(flags: str, score: str) -> float:
    line = nnacl(f"train {flags}").stdout.strip()
    print(f"{flags}: {line}")
    return float(line.removeprefix(f"test {score} "))


def answers(flags: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(nnacl(f"predict {flags}").stdout)))


def a_number_from_a_table() -> None:
    rows = (f"{n},5;{'AB'[n % 2]};{1000 * n + 50_000 * (n % 2)}" for n in range(40, 200))
    write("homes.csv", "area;town;price", *rows)
    assert trained("--data homes.csv --label-column price --output homes.onnx", "rmse") < 5000
    write("new.csv", "town,area", "B,100", "C,")
    known, _ = answers("--model homes.onnx new.csv")
    assert abs(float(known["price"]) - 150_000) < 10_000


def a_number_from_photos() -> None:
    rows = (
        f"photos/{name}/{n}.jpg,{red}" for name, (red, *_) in COLOURS.items() for n in range(10)
    )
    write("redness.csv", "image,label", *rows)
    assert trained("--data redness.csv --task regress --epochs 30 --output redness", "rmse") < 30
    blue, red = answers("--model redness new_photos")
    assert float(blue["label"]) < 80 and float(red["label"]) > 150


def labels_from_text() -> None:
    rows = (
        f"The {thing} {opinion},{label}{';pan' * (thing == 'wok')}"
        for label, opinions in OPINIONS.items()
        for opinion in opinions
        for thing in WORDS
    )
    write("tags.csv", "text,labels", *rows)
    assert trained(f"--data tags.csv --model {ENCODER} --batch-size 4 --output tags", "f1") > 0.8
    assert answers('--model tags --text "The mug fell apart"')[0]["labels"] == "complaint"


def pairs_for_a_reranker() -> None:
    rows = (f"{a},a {b} is {WORDS[b]},{int(a == b)}" for a in WORDS for b in WORDS)
    write("pairs.csv", "text,text_pair,label", *rows)
    assert (
        trained(f"--data pairs.csv --model {RERANKER} --epochs 1 --output ranker", "accuracy") > 0.7
    )
    found = answers('--model ranker --text wok --text-pair "a wok is a pan" --text-pair "it rains"')
    assert [row["label"] for row in found] == ["1", "0"]


def names_in_a_text() -> None:
    opinions = [opinion.replace(" ", " O\n") for own in OPINIONS.values() for opinion in own]
    write("things.conll", *(f"The O\n{w} B-THING\n{o} O\n" for w in WORDS for o in opinions))
    assert (
        trained(f"--data things.conll --model {ENCODER} --batch-size 4 --output tagger", "f1") > 0.9
    )
    (found,) = answers('--model tagger --text "The  mug fell apart"')
    assert (found["label"], found["start"], found["end"]) == ("THING", "5", "8")


def vectors_for_search() -> None:
    rows = (f"The {w} {o},{WORDS[w]}" for w in WORDS for own in OPINIONS.values() for o in own)
    write("matches.csv", "anchor,positive", *rows)
    flags = f"--data matches.csv --model {ENCODER} --batch-size 8 --output finder"
    assert trained(flags, "recall") > 0.8
    answers('--model finder --text "My mug" --text "a cup" --text "a mesh" --output vectors.npy')
    query, right, wrong = np.load("vectors.npy")
    assert query @ right > query @ wrong


def masks_for_photos() -> None:
    rng, colours = np.random.default_rng(0), np.array([*COLOURS.values()], "u1")
    for number in range(20):
        mask = rng.integers(2, size=(3, 4), dtype="u1").repeat(4, 0).repeat(4, 1)
        for name, pixels in (("images", colours[mask]), ("masks", mask)):
            os.makedirs(f"tiles/{name}", exist_ok=True)
            Image.fromarray(pixels).save(f"tiles/{name}/{number}.png")
    assert trained("--data tiles --epochs 30 --output tiles.onnx", "iou") > 0.9
    answers("--model tiles.onnx tiles/images/19.png --output found")
    assert np.mean(np.array(Image.open("found/19.png")) == mask) > 0.95


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_data()
        a_number_from_a_table()
        a_number_from_photos()
        labels_from_text()
        pairs_for_a_reranker()
        names_in_a_text()
        vectors_for_search()
        masks_for_photos()
