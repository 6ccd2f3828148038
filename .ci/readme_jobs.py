"""Runs the README's three jobs on tiny data, and stops and resumes each.

    ENVIRONMENT/bin/python .ci/readme_jobs.py [--once]

That environment needs nnacl_py with the extras that the README installs, and the hub's models.
It must not have PyTorch. llama.cpp checks the GGUF file, if its programs are on PATH.
With --once, each job only runs from start to end.
"""

import fcntl
import filecmp
import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from nnacl_py._text.tokenizer import Tokenizer

ONCE = "--once" in sys.argv
SCRIPT = Path(sys.executable).with_name("nnacl")
NNACL = [str(SCRIPT)] if SCRIPT.exists() else [sys.executable, "-m", "nnacl_py"]
PHOTOS = (
    "train --data photos --model resnet18 --weights timm/resnet18.a1_in1k "
    "--freeze --balance --epochs 50 --lr 0.01 --plot run.png"
)
# With four epochs, one is left however late the signal comes.
TEXT = "train --data reviews.csv --model sentence-transformers/all-MiniLM-L6-v2 --epochs 4"
CHATS = (
    "train --data chats.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --lora 8 "
    "--epochs 4 --batch-size 2"
)
QUESTION, LIST = "Define: ladle", "Steps in 12345:\n\n1. Stir\n\n2. Serve"
COLOURS = {"blue": (30, 30, 200), "red": (200, 30, 30)}
OPINIONS = {
    "praise": ("works well", "is lovely", "fits perfectly", "was a joy"),
    "complaint": ("broke at once", "is cracked", "arrived in pieces", "fell apart"),
}
WORDS = {
    "wok": "a round pan",
    "sieve": "a mesh",
    "whisk": "a beater",
    "mug": "a cup",
    "urn": "a pot",
}


def write_data() -> None:
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        paths = [f"new_photos/{name}.jpg", *(f"photos/{name}/{n}.jpg" for n in range(10))]
        for path in map(Path, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((rng.integers(50, size=(48, 64, 3)) + colour).astype("u1")).save(path)
    rows = [
        f"The {thing} {opinion},{label}\n"
        for label, opinions in OPINIONS.items()
        for opinion in opinions
        for thing in WORDS
    ]
    Path("reviews.csv").write_text("".join(["text,label\n", *rows]))
    with open("chats.jsonl", "w") as file:
        for word, meaning in WORDS.items():
            turns = (("user", f"Define: {word}"), ("assistant", meaning))
            print(
                json.dumps({"messages": [{"role": r, "content": c} for r, c in turns]}), file=file
            )


def run(command: str, typed: str = "") -> subprocess.CompletedProcess[str]:
    result = subprocess.run(shlex.split(command), input=typed, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    return result


def nnacl(command: str, typed: str = "") -> subprocess.CompletedProcess[str]:
    return run(f"{shlex.join(NNACL)} {command}", typed)


def stop_after_the_first_epoch(command: str) -> None:
    # This pipe holds a single write, so the run cannot get more than two lines ahead of us.
    reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
    capacity = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
    with subprocess.Popen([*NNACL, *shlex.split(command)], stderr=writer) as process:
        os.close(writer)
        said = b""
        while packet := os.read(reader, capacity):
            said += packet
            if packet.startswith(b"epoch 1/"):
                process.terminate()
    os.close(reader)
    assert process.returncode == 128 + signal.SIGTERM, said.decode()


def files_of(output: str) -> dict[Path, Path]:
    paths = [Path(output), *Path(output).rglob("*")]
    return {path.relative_to(output): path for path in paths if path.is_file()}


def train(command: str, output: str) -> None:
    if ONCE:
        print(f"{output}: {nnacl(f'{command} --output {output}').stdout.strip()}")
        return
    start, unbroken = time.monotonic(), f"unbroken-{output}"
    result = nnacl(f"{command} --output {unbroken}").stdout
    stop_after_the_first_epoch(command := f"{command} --output {output}")
    checkpoint = Path(f"{output}.checkpoint")
    assert not Path(output).exists()
    megabytes = checkpoint.stat().st_size / 1e6

    resumed = nnacl(f"{command} --resume")
    (resuming,) = (line for line in resumed.stderr.splitlines() if line.startswith("resuming"))
    assert "\nepoch 4/" in resumed.stderr and "\nepoch 1/" not in resumed.stderr, resumed.stderr
    assert resumed.stdout == result and not checkpoint.exists()
    expected, found = files_of(unbroken), files_of(output)
    assert found and found.keys() == expected.keys()
    for name, path in found.items():
        assert filecmp.cmp(path, expected[name], shallow=False), f"{path} has other bits"
    seconds = time.monotonic() - start
    print(f"{output}: {resuming}, from {megabytes:.1f} MB; {result.strip()}; {seconds:.0f} s")


def labels(command: str) -> list[str]:
    return [line.split(",")[1] for line in nnacl(command).stdout.splitlines()[1:]]


def compare_with_llama_cpp(answer: str) -> None:
    nnacl("export --model tuned exact.gguf --type f32")
    ids = run(f"llama-tokenize -m exact.gguf --ids -p '{LIST}'").stdout
    files = {path.name: path.read_text() for path in Path("tuned").glob("*.json")}
    assert json.loads(ids) == Tokenizer(files, "tuned").encode([LIST])[0].tolist()
    greedy = "--jinja --single-turn --no-display-prompt --temp 0 -n 100 -c 256 -ctk f32 -ctv f32"
    theirs = run(f"llama-completion -m exact.gguf {greedy} -p '{QUESTION}'").stdout
    assert theirs.strip() == f"{answer.strip()} [end of text]", theirs


def language_model() -> None:
    train(CHATS, "tuned")
    answer = nnacl(f"generate --model tuned '{QUESTION}'").stdout
    chat = nnacl("chat --model tuned --max-new-tokens 100", f"{QUESTION}\nDefine: mug\n").stdout
    assert answer.strip() and chat.startswith(answer) and chat.removeprefix(answer).strip(), chat
    nnacl("export --model tuned tuned.gguf")
    assert Path("tuned.gguf").stat().st_size < 150e6 and Path("Modelfile").exists()
    if ONCE:
        return
    if shutil.which("llama-completion"):
        compare_with_llama_cpp(answer)
    else:
        print("llama.cpp is not on PATH, so the GGUF file was not run")


def main() -> None:
    assert importlib.util.find_spec("torch") is None
    write_data()
    train(PHOTOS, "pets.safetensors")
    assert Path("run.png").exists()
    assert labels("predict --model pets.safetensors new_photos") == list(COLOURS)
    nnacl("export --model pets.safetensors pets.onnx")
    assert labels("predict --model pets.onnx new_photos") == list(COLOURS)

    train(TEXT, "sorter")
    assert labels('predict --model sorter --text "It arrived in pieces"') == ["complaint"]

    language_model()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
