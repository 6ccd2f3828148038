"""The build without make, on a library of three tiny files."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tools.c_build import CBuild

from .support import ROOT, needs_posix

pytestmark = needs_posix
FILES = {
    "csrc/one/one.h": "enum { ANSWER = 40 };",
    "csrc/one/one.c": '#include "one/one.h"\nint one(void) { return ANSWER; }',
    "csrc/one/kernels.c": "int ISA(void) { return 2; }",
    "tests/c/main.c": "int one(void), portable(void);\nint main() { return one() + portable(); }",
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("CFLAGS", "LDFLAGS", "ISAS", "MAKEFLAGS"):
        monkeypatch.delenv(variable, raising=False)
    for name in ("Makefile", "library.mk"):
        shutil.copy(ROOT / name, name)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")


def built():
    build = CBuild()
    return subprocess.run([build.link("c_tests", build.objects("TEST_FILES"), [])]).returncode


def compiled_by(action):
    for path in Path().rglob("*"):  # all as old as each other, however coarse the clock is
        os.utime(path, (0, 1000))
    action()
    return {path.name for path in Path("build").rglob("*.o") if path.stat().st_mtime > 1000}


def test_only_what_has_changed_is_compiled_again(monkeypatch):
    def edit():
        Path("csrc/one/one.h").write_text("enum { ANSWER = 50 };\n")
        assert built() == 52

    assert built() == 42
    assert compiled_by(built) == set()
    assert compiled_by(edit) == {"one.o"}
    monkeypatch.setenv("CFLAGS", "-O0")
    assert compiled_by(built) == {"main.o", "one.o", *(f"kernels.{s}.o" for s in CBuild().isas)}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_runs_the_same_commands_and_shares_the_objects():
    said = subprocess.check_output(["make", "lib"], text=True).splitlines()
    steps = CBuild().objects("SOURCE_FILES")
    assert [line.split() for line in said if " -c " in line] == [
        [*step.command, "-o", str(step.output)] for step in steps
    ]
    assert compiled_by(built) == {"main.o"}


def test_a_failure_names_its_cause(monkeypatch):
    Path("csrc/one/one.c").write_text("#error\n")
    with pytest.raises(SystemExit, match=r"this failed: .* csrc/one/one\.c"):
        built()
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.raises(SystemExit, match="there is no C compiler absent-cc"):
        built()
