"""Keeps the checkout's virtual environment up to date: .venv, or the folder in the variable VENV.

    python -m tools.environment NAME ...

Each name is a dependency group of pyproject.toml, or `extension` for the package itself.
"""

import os
import subprocess
import sys
from pathlib import Path

VENV = Path(os.environ.get("VENV", ".venv")).absolute()
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(program: Path | str, *arguments: str) -> None:
    """Runs a program, which says itself why it fails, and ends with its status if it does."""
    try:
        status = subprocess.run([program, *arguments]).returncode
    except KeyboardInterrupt:
        status = 130
    if status != 0:
        sys.exit(status)


def pip_install(name: str, *arguments: str) -> None:
    """Installs once, and again when pyproject.toml has changed."""
    done = VENV / f"has-{name}"
    if not done.exists() or done.stat().st_mtime < Path("pyproject.toml").stat().st_mtime:
        print(f"installing {name} into {VENV.name}", file=sys.stderr)
        run(PYTHON, "-m", "pip", "install", "--quiet", *arguments)
        done.touch()


def prepare(*names: str) -> None:
    if not PYTHON.with_stem("pip").exists():
        run(sys.executable, "-m", "venv", str(VENV))
    pip_install("pip", "pip>=25.1")  # the first that knows groups
    for name in names:
        if name == "extension":
            prepare("build")
            run(PYTHON, "setup.py", "--quiet", "build_ext", "--inplace")
            pip_install(name, "--no-build-isolation", "--editable", ".")
        else:
            pip_install(name, "--group", name)


if __name__ == "__main__":
    prepare(*sys.argv[1:])
