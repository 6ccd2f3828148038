"""Prints the test scores of `train` and of its peers: python -m benchmarks.kinds"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from ..report import table
from ..transformer.cases import MINILM
from . import made_data, peer

RUNS = {"tag": (MINILM.source, 2), "embed": (MINILM.source, 2), "segment": ("unet", 6)}


def scores(kind: str, seed: int) -> list[str]:
    model, epochs = RUNS[kind]
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        getattr(made_data, kind)(data)
        flags = f"--data {data} --model {model} --epochs {epochs} --seed {seed}"
        flags += f" --output {folder}/model.safetensors"
        command = [sys.executable, "-m", "nnacl_py", "train", *flags.split()]
        _, name, ours = subprocess.check_output(command, text=True).split()
        torch.manual_seed(seed)
        return [f"{kind}: {name}", ours, f"{getattr(peer, kind)(data, epochs):.4f}"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
print(table(("Run", "Ours", "The usual library"), [scores(kind, args.seed) for kind in args.only]))
