"""Checks that Windows trains the digits to Linux's bits, also when it is killed and resumed.

    .venv/bin/python .ci/windows_digits.py PREFIX FOLDER

PREFIX holds Windows's Python with the wheel installed. FOLDER is made, to work in.
"""

import filecmp
import os
import subprocess
import sys
from pathlib import Path

ROOT, PREFIX, FOLDER = Path(__file__).resolve().parent.parent, *map(Path, sys.argv[1:])
LINUX = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "nnacl_py"]
SCRIPT = ["wine", str(PREFIX / "Scripts/nnacl.exe")]
MODULE = ["wine", str(PREFIX / "python.exe"), "-m", "nnacl_py"]
STREAMS = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


def train(program: list[str], flags: str) -> str:
    result = subprocess.run([*program, "train", *flags.split()], **STREAMS)
    assert result.returncode == 0, result.stdout.decode()
    return result.stdout.decode()


def killed_run() -> int:
    """Gives the number of an epoch that it has not finished."""
    command = [*MODULE, "train", "--epochs", "9999", "--checkpoint", "étape"]
    with subprocess.Popen(command, **STREAMS) as process:
        said = []
        for line in process.stdout:
            said.append(line)
            if line.startswith(b"epoch 3/"):
                process.kill()
    assert process.returncode == -9, said
    return sum(line.startswith(b"epoch ") for line in said) + 2


def main() -> None:
    train(LINUX, "--output linux")
    said = train(SCRIPT, "--output modèle")
    assert "2 threads" in said and "saved modèle\n" in said, said
    assert filecmp.cmp("linux", "modèle", shallow=False), "Windows has other bits than Linux"
    print(said.splitlines()[-1], "with Linux's bits")

    epochs = killed_run()
    said = train(MODULE, f"--epochs {epochs} --checkpoint étape --resume --output repris")
    (resuming,) = (line for line in said.splitlines() if line.startswith("resuming after"))
    train(LINUX, f"--epochs {epochs} --output unbroken")
    assert filecmp.cmp("unbroken", "repris", shallow=False), "the resumed run has other bits"
    print(f"killed, and {resuming}: Linux's bits after {epochs}")


if __name__ == "__main__":
    FOLDER.mkdir()
    os.chdir(FOLDER)
    os.environ |= {"NNACL_NUM_THREADS": "2", "PYTHONPATH": ""}
    main()
