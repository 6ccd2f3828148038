"""Checks that another CPU's Python trains the digits, and resumes this machine's checkpoint.

    .venv/bin/python .ci/emulated_digits.py MACHINE COMMAND ...

The command starts that Python, which has the wheel installed. MACHINE is its `uname -m`.
"""

import os
import re
import subprocess
import sys
import tempfile

import numpy as np
from safetensors.numpy import load_file

MACHINE, *EMULATED = sys.argv[1:]
NATIVE = [sys.executable]


def run(*command: str) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def train(python: list[str], flags: str) -> str:
    return run(*python, "-m", "nnacl_py", "train", *flags.split())


def main() -> None:
    assert run(*EMULATED, "-c", "import platform; print(platform.machine())").strip() == MACHINE
    said = train(EMULATED, "--epochs 2 --lr 0.005 --batch-size 32")  # emulation is slow
    (accuracy,) = re.findall(r"^test accuracy ([\d.]+)$", said, re.MULTILINE)
    assert float(accuracy) > 0.9 and ("neon" if MACHINE == "aarch64" else "avx2") in said, said

    train(NATIVE, "--epochs 2 --checkpoint checkpoint --output before")
    train(NATIVE, "--epochs 3 --output unbroken")
    said = train(EMULATED, "--epochs 3 --checkpoint checkpoint --resume --output resumed")
    assert "resuming after" in said and "epoch 3/" in said and "epoch 2/" not in said, said
    before, unbroken, resumed = (
        np.concatenate([array.ravel() for _, array in sorted(load_file(name).items())])
        for name in ("before", "unbroken", "resumed")
    )
    # Instruction sets differ in their last bits, so the epoch's change is only nearly the same.
    error = np.linalg.norm(resumed - unbroken) / np.linalg.norm(unbroken - before)
    assert error < 0.01, error
    print(f"{MACHINE}: accuracy {accuracy}; a resumed epoch differs by {error:.1e} of itself")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
