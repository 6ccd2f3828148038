"""Files exported here train in the C library on other CPUs and systems, under emulators.

`.ci/run` builds those libraries, and sets NEEDS_ARM, NEEDS_ARM32 or NEEDS_WINDOWS for each.
"""

import functools
import json
import os
import subprocess
import sys

import pytest

import nnacl_py as nn
from benchmarks.from_c import write_batches
from nnacl_py import _core
from nnacl_py._training.stepping import stepper_of

from .device import flat
from .device_cases import CASES, exported
from .support import ROOT, assert_same_arrays

pytestmark = pytest.mark.slow

# By the library's folder in build/.
COMPILERS = {
    "arm": ["aarch64-linux-gnu-gcc", "-static", "-pthread"],
    "arm32": ["arm-linux-gnueabihf-gcc", "-static", "-pthread"],
    "windows": [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        "x86_64-windows-gnu",
        "-O1",
        "-g0",
    ],
}


@functools.cache
def replay_for(target):
    library, program = ROOT / f"build/{target}/libnnacl.a", ROOT / f"build/{target}/replay.exe"
    if f"NEEDS_{target.upper()}" not in os.environ:
        pytest.skip(f"only .ci/run builds the library for {target}")
    sources = ["benchmarks/replay.c", library, "-Icsrc/include", "-lm"]
    subprocess.run([*COMPILERS[target], *sources, "-o", program], cwd=ROOT, check=True)
    return program


def replayed(command, path, batches):
    """Returns the losses, the loaded result and the instruction set, with a restart halfway."""
    losses = []
    for half in (batches[:11], batches[11:]):
        write_batches(path.with_name("batches"), [flat(x) + flat(y) for x, y in half])
        arguments = [*command, path.name, "batches", path.name]
        two_threads = os.environ | {"NNACL_NUM_THREADS": "2"}
        run = json.loads(subprocess.check_output(arguments, cwd=path.parent, env=two_threads))
        losses += [step["loss"] for step in run["steps"]]
    return losses, nn.Trainer.load(path), run["isa"]


@pytest.mark.parametrize(
    ("target", "emulator", "expected_isa", "name"),
    [
        *[("arm", "qemu-aarch64 -cpu cortex-a72", "neon", name) for name in CASES],
        *[("arm32", "qemu-arm -cpu cortex-a7", "neon", name) for name in CASES],
        ("arm32", "qemu-arm -cpu cortex-a9", "portable", "bert"),  # it has no fused multiply-add
    ],
)
def test_the_same_files_train_on_arm(target, emulator, expected_isa, name, tmp_path):
    command = [*emulator.split(), replay_for(target)]
    trainer, path, batches = exported(name, tmp_path)
    if name == "resnet20":  # slow here, and quick to stray after a different rounding
        batches = [(x[:16], y[:16]) for x, y in batches[:2]]
    losses, learnt, isa = replayed(command, path, batches)
    assert (isa, learnt.steps) == (expected_isa, len(batches))
    assert losses == pytest.approx([trainer.step(*batch) for batch in batches], rel=2e-3)


@pytest.mark.parametrize("name", CASES)
def test_the_same_files_train_to_the_same_bits_on_windows(name, tmp_path, request):
    command = ["wine", replay_for("windows")]
    (folder := tmp_path / "données 猫").mkdir()
    trainer, path, batches = exported(name, folder)
    losses, learnt, isa = replayed(command, path, batches)
    request.addfinalizer(functools.partial(_core.cap_isa, nn.isa()))
    _core.cap_isa(isa)
    assert losses == [trainer.step(*batch) for batch in batches]
    assert_same_arrays(stepper_of(learnt).live_arrays(), stepper_of(trainer).live_arrays())
