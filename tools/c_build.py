"""Compiles and links what library.mk lists, in parallel and only where something has changed.

The commands and files are the Makefile's own, so each finds the other's objects up to date. Like
it, this takes CC, CFLAGS, LDFLAGS and ISAS from the environment, and runs in the checkout's root.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from glob import glob
from pathlib import Path

WINDOWS_CPUS = {"win-amd64": "x86_64", "win-arm64": "aarch64", "win32": "x86"}
SETTINGS = Path("library.mk")


def read_settings() -> dict[str, list[str]]:
    values: dict[str, str] = {}
    text = SETTINGS.read_text(encoding="utf-8")
    for name, value in re.findall(r"^(\w+) =(.*)$", text, re.MULTILINE):
        values[name] = re.sub(r"\$\((\w+)\)", lambda other: values[other[1]], value)
    return {name: value.split() for name, value in values.items()}


def words_of(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""), posix=os.name == "posix")


def default_compiler() -> list[str]:
    cpu = WINDOWS_CPUS.get(sysconfig.get_platform())
    if cpu is None:
        return ["cc"]
    # Without a target, zig would use every instruction of the CPU that it runs on.
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{cpu}-windows-gnu", "-g0"]


def stamp(path: Path, words: list[str]) -> Path:
    """A file that is written only when it would differ, so that outputs follow their flags."""
    line = f"{' '.join(words)}\n".encode()
    if not path.exists() or path.read_bytes() != line:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(line)
    return path


@dataclass(frozen=True)
class Step:
    """One run of the compiler."""

    output: Path
    command: list[str]
    inputs: list[Path]

    def headers(self) -> list[Path]:
        """Those that the last run read. With -MP, the compiler gives each a line of its own."""
        rules = self.output.with_suffix(".d")
        text = os.fsdecode(rules.read_bytes()) if rules.exists() else ""
        return [Path(name) for name in re.findall(r"^(\S+):\s*$", text, re.MULTILINE)]

    def is_current(self) -> bool:
        try:
            newest = max(path.stat().st_mtime_ns for path in self.inputs + self.headers())
            return newest <= self.output.stat().st_mtime_ns
        except FileNotFoundError:
            return False

    def run(self) -> None:
        if self.is_current():
            return
        self.output.parent.mkdir(parents=True, exist_ok=True)
        command = [*self.command, "-o", self.output.as_posix()]
        if subprocess.run(command).returncode != 0:
            raise SystemExit(f"error: this failed: {shlex.join(command)}")


class CBuild:
    """One compiler with its flags, and the folder of its objects."""

    def __init__(self, folder: str = "build") -> None:
        self.folder, self.settings = Path(folder), read_settings()
        compiler = words_of("CC") or default_compiler()
        try:
            self.machine = subprocess.check_output([*compiler, "-dumpmachine"], text=True).strip()
        except FileNotFoundError:
            raise SystemExit(
                f"error: there is no C compiler {compiler[0]}. Install GCC or Clang (on macOS: "
                "xcode-select --install), or name one in the variable CC."
            ) from None
        self.is_for_windows = bool(re.search("windows|mingw", self.machine))
        self.is_for_macos = bool(re.search("darwin|macos", self.machine))
        cpu = self.machine.partition("-")[0]
        self.isas = words_of("ISAS") or ["portable", *self.settings.get(f"ISAS_{cpu}", [])]
        self.command = [*compiler, *self.settings["COMMON_FLAGS"], *words_of("CFLAGS")]
        self.stamp = stamp(self.folder / "command", self.command + self.isas)

    def compiling(self, source: Path, output: Path, flags: list[str], *inputs: Path) -> Step:
        command = [*self.command, *flags, "-MMD", "-MP", "-c", source.as_posix()]
        return Step(self.folder / output, command, [source, SETTINGS, self.stamp, *inputs])

    def objects(self, listed_as: str) -> list[Step]:
        """For the sources that library.mk lists under this name."""
        sources = [Path(name) for files in self.settings[listed_as] for name in sorted(glob(files))]
        kernels = [s for s in sources if s.name.endswith(tuple(self.settings["KERNEL_ENDING"]))]
        steps = []
        for isa in self.isas:
            flags = [f"-DISA={isa}", *self.settings.get(f"ISA_FLAGS_{isa}", [])]
            steps += [self.compiling(s, s.with_suffix(f".{isa}.o"), flags) for s in kernels]
        flags = [f"-DHAS_{isa}" for isa in self.isas]
        others = [s for s in sources if s not in kernels]
        return steps + [self.compiling(s, s.with_suffix(".o"), flags) for s in others]

    def link(self, name: str, own: list[Step], flags: list[str]) -> Path:
        """Makes a program or a module from its own objects and the whole library."""
        steps = own + self.objects("SOURCE_FILES")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(Step.run, steps))  # a failure cancels the steps that still wait
        objects = [step.output for step in steps]
        command = [*self.command, *map(str, objects), *flags, *words_of("LDFLAGS")]
        command += self.settings["LIBRARIES_windows" if self.is_for_windows else "LIBRARIES"]
        inputs = [*objects, stamp(self.folder / f"{name}.command", command)]
        Step(self.folder / name, command, inputs).run()
        return self.folder / name
