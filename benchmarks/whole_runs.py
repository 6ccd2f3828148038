"""Whole training runs in each precision, over several seeds: python -m benchmarks.whole_runs

The data are WordNet's nouns, from Debian's wordnet-base, and Python's own help.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .report import table
from .transformer.cases import MINILM, SMOLLM2

CHARACTER_GPT = Path(__file__).parents[1] / "examples/character_gpt.py"
CHATS = 400


def _write_data(nouns: Path, folder: Path) -> None:
    """Takes every 16th noun, and holds out a fifth. A gloss's label is its lexicographer file."""
    entries = [line for line in nouns.read_text().splitlines() if not line.startswith(" ")][::16]
    glosses, chats = [], []
    for entry in entries:
        fields, gloss = entry.split(" | ", 1)
        _, kind, _, _, word, *_ = fields.split()
        glosses.append((gloss.strip(), kind))
        said = {"user": f"Define: {word.replace('_', ' ')}", "assistant": gloss.split(";")[0]}
        messages = [{"role": role, "content": text.strip()} for role, text in said.items()]
        chats.append(json.dumps({"messages": messages}) + "\n")
    with open(folder / "glosses.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *glosses])
    (folder / "chats.jsonl").write_text("".join(chats[:: len(chats) // CHATS][:CHATS]))


def _commands(folder: Path) -> dict[str, str]:
    train = f"-m nnacl_py train --output {folder}/model --data {folder}"
    return {
        "MiniLM classifies glosses: test accuracy": (
            f"{train}/glosses.csv --model {MINILM.source} --epochs 2 --batch-size 32 --lr 2e-4"
            " --task classify"
        ),
        "SmolLM2 with LoRA learns definitions: test loss": (
            f"{train}/chats.jsonl --model {SMOLLM2.source} --lora 8 --epochs 1"
        ),
        "The character GPT, from scratch: test loss": f"{CHARACTER_GPT} --steps 1000",
    }


def _score(nouns: Path, name: str, precision: str, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        _write_data(nouns, Path(folder))
        command = f"{_commands(Path(folder))[name]} --precision {precision} --seed {seed}"
        printed = subprocess.check_output([sys.executable, *command.split()], text=True)
    print(name, precision, seed, score := printed.split()[-1], file=sys.stderr)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nouns", type=Path, default=Path("/usr/share/wordnet/data.noun"))
    parser.add_argument("--precisions", nargs="+", default=["float32", "int16", "int8"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    def scores(name: str, precision: str) -> str:
        return ", ".join(_score(args.nouns, name, precision, seed) for seed in range(args.seeds))

    rows = [(name, *(scores(name, p) for p in args.precisions)) for name in _commands(Path())]
    print(table(("Run", *args.precisions), rows))


if __name__ == "__main__":
    main()
