"""What is the same on every operating system, and that one package knows of the differences."""

import ast
import io
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._cli.output import check_output
from nnacl_py._cli.terminal import read_stdin_as_utf8

from .commands import nnacl  # noqa: F401
from .pretrained_folders import write_folder
from .support import assert_same_arrays, small_data, small_model

# ruff: noqa: F811

PACKAGE = Path(nn.__file__).parent
SYSTEM = PACKAGE / "_base/system"
OF_SOME_SYSTEMS = re.compile(
    r"\b(sys\.platform|os\.(name|uname|fork|register_at_fork|sched_\w+|chown|gete?[ug]id|fsync)"
    r"|signal\.SIG(?!INT|TERM|_)\w+|effective_ids"
    r"|(import|from) (platform|fcntl|msvcrt|termios|resource|pwd|grp|shlex))\b"
)


def test_no_other_file_asks_which_system_it_is_on():
    sources = (path for path in PACKAGE.rglob("*.py") if path.parent != SYSTEM)
    found = {path: OF_SOME_SYSTEMS.search(path.read_text("utf-8")) for path in sources}
    assert len(found) > 100 and not {path: use[0] for path, use in found.items() if use}


def names_used_of_the_system():
    text = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    return set(re.findall(r"(?:\bsystem\.|\.system import )(\w+)", text))


@pytest.mark.parametrize("files", ["posix linux", "posix macos", "windows windows_console"])
def test_each_system_has_every_name(files):
    trees = [ast.parse((SYSTEM / f"{name}.py").read_bytes()) for name in files.split()]
    statements = [statement for tree in trees for statement in tree.body]
    targets = [target for s in statements for target in getattr(s, "targets", [s])]
    defined = {getattr(target, "id", None) or getattr(target, "name", None) for target in targets}
    assert {"replace", "path_key"} < names_used_of_the_system() <= defined


def stepped(trainer):
    trainer.step(*small_data())
    return trainer


@pytest.mark.slow
def test_a_spawned_worker_goes_on_with_a_trainer():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        returned = pool.submit(stepped, stepped(nn.Trainer(small_model()))).result()
    expected = stepped(stepped(stepped(nn.Trainer(small_model()))))
    assert_same_arrays(stepped(returned).model.state_dict(), expected.model.state_dict())


def test_pipes_carry_utf8_and_bare_line_feeds_in_any_locale(nnacl):
    x, y = np.repeat([[-1.0], [1.0]], 10, axis=0), np.repeat(["thé", "猫"], 10)
    np.savez("rows.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    np.save("données.npy", x[-1:])
    nnacl("train --data rows.npz --model mlp --output m")
    command = [sys.executable, "-m", "nnacl_py", "predict", "--model", "m"]
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "capture_output": True}
    options["env"]["PYTHONPATH"] = str(PACKAGE.parent)
    answers = subprocess.run([*command, "données.npy"], **options).stdout
    assert re.fullmatch("input,label,probability\ndonnées.npy.*,猫,[0-9.]+\n", answers.decode())
    assert "'猫.npy'\n".encode() in subprocess.run([*command, "猫.npy"], **options).stderr


def test_piped_input_is_utf8_without_its_mark(monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO("thé 猫\n".encode("utf-8-sig")), "cp1252")
    monkeypatch.setattr(sys, "stdin", piped)
    read_stdin_as_utf8()
    assert piped.readline() == "thé 猫\n"


def test_a_new_folder_that_a_desktop_has_shown_counts_as_empty(tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path / "base", "bert"), "classify", classes=2)
    (folder := tmp_path / "out").mkdir()
    for name in (".DS_Store", "desktop.ini"):
        (folder / name).touch()
    check_output(model, str(folder))
    (folder / "notes.txt").touch()
    with pytest.raises(ValueError, match="train did not write it"):
        check_output(model, str(folder))
