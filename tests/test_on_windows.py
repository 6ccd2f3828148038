"""Files that are in use, and the ways in which Windows ends a program."""

import contextlib
import ctypes
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._base import system

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .faults import litter, shown
from .support import assert_same_arrays, python, small_model
from .test_replacing import NEW, OLD, write

# ruff: noqa: F811

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(system.windows, "PAUSES_IN_SECONDS", [0.001])


@pytest.fixture
def path(tmp_path):
    small_model(0).save(tmp_path / "modèle 猫.safetensors")
    return tmp_path / "modèle 猫.safetensors"


def assert_holds(path, seed):
    assert_same_arrays(nn.load_model(path).state_dict(), small_model(seed).state_dict())


def test_a_save_waits_for_a_virus_scanner(path):
    with open(path, "rb") as scanned:
        threading.Timer(0.1, scanned.close).start()
        small_model(1).save(path)
    assert_holds(path, 1)
    assert os.listdir(path.parent) == [path.name]


def test_a_model_is_saved_over_the_file_that_it_came_from(path):
    model = nn.load_model(path)
    model.load_state_dict(small_model(1).state_dict())
    model.save(path)
    assert_holds(path, 1)


@pytest.mark.parametrize("use", [open, lambda path: np.memmap(path, mode="r")._mmap])
def test_a_file_in_use_stays_and_the_latest_save_lies_beside_it(use, path, impatient):
    with use(path):
        for seed in (1, 2):
            with pytest.raises(PermissionError, match="is open in a program") as caught:
                small_model(seed).save(path)
    assert_holds(path, 0)
    assert_holds(spare := Path(str(caught.value).split("saved as ")[1]), 2)
    assert set(path.parent.iterdir()) == {path, spare} and spare.suffix == path.suffix


@contextlib.contextmanager
def opened_as_the_c_library_does(path):
    import msvcrt

    create = ctypes.WinDLL("kernel32").CreateFileW
    create.restype, reading, sharing_all, if_it_exists = ctypes.c_ssize_t, 1, 7, 3
    handle = create(str(path), reading, sharing_all, None, if_it_exists, 0, None)
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as file:
        yield file


def test_a_reader_that_allows_renaming_keeps_the_old_content(path, impatient):
    old = path.read_bytes()
    with opened_as_the_c_library_does(path) as file:
        small_model(1).save(path)
        assert file.read() == old
    assert_holds(path, 1)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("name", OLD)
def test_a_folder_with_a_file_in_use_stays_and_the_save_lies_beside_it(name, tmp_path, impatient):
    write(folder := tmp_path / "folder", OLD)
    with open(folder / name, "rb"), pytest.raises(PermissionError) as caught:
        write(folder, NEW)
    assert shown(folder) == OLD and not litter(tmp_path)
    assert shown(Path(str(caught.value).split("saved as ")[1])) == NEW


def test_names_as_the_shells_pass_them(nnacl):
    for name in ("b.npy", "a[1].npy"):
        np.save(name, nn.data.load_digits()[1][0][:1])
    refused = refusal(nnacl, "train --output 12:30.safetensors")
    assert "no name can hold :" in refused and "epoch" not in refused
    assert "would replace" in refusal(nnacl, "train --output M --checkpoint m")
    nnacl("train --model mlp --epochs 1 --output m")
    assert [row[0][0] for row in rows_of(nnacl("predict --model m *.npy"))] == ["a", "b"]
    assert len(rows_of(nnacl("predict --model m a[1].*"))) == 1
    assert system.quoted(r"C:\a\b") == r"C:\a\b" and system.quoted("a & b") == '"a & b"'


ENDING = """
import ctypes, os, sys, threading, time
import nnacl_py as nn
from nnacl_py._cli.command import main
from nnacl_py._training.stepping import Stepper

kernel, user = ctypes.WinDLL("kernelbase"), ctypes.WinDLL("user32")
kernel.SetConsoleCtrlHandler(None, False)  # a job in the background ignores Ctrl-C
kernel.CreateThread.restype = Handle = ctypes.c_void_p

def console(event):
    "Windows starts a thread at this function, and but for the keys then ends the process."
    thread = kernel.CreateThread(None, None, kernel.CtrlRoutine, Handle(event), 0, None)
    kernel.WaitForSingleObject(Handle(thread), -1)
    if event > 1:
        os._exit(1)

def desktop(message):
    @ctypes.WINFUNCTYPE(ctypes.c_int, Handle, Handle)
    def send(window, _):
        user.SendMessageW(Handle(window), message, Handle(1), None)
        return True
    for thread in threading.enumerate():
        user.EnumThreadWindows(thread.native_id, send, None)
    os._exit(1)

def take_step(self, *arguments, real=Stepper.take_step):
    if self.steps == 3:
        threading.Thread(target=lambda: eval(sys.argv[1]), daemon=True).start()
    time.sleep(0.05 * (self.steps >= 3))
    return real(self, *arguments)

Stepper.take_step = take_step
os.chdir(sys.argv[2])
"""
ENDINGS = {
    "Ctrl-C": "console(0)",
    "Ctrl-Break": "console(1)",
    "a closed console": "console(2)",
    "a service's shutdown": "console(6)",
    "taskkill": "desktop(0x10)",
    "logging off or shutting down": "desktop(0x16)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_ending_saves_the_commands_run(ending, nnacl, tmp_path):
    command = "train --model mlp --epochs 3 --batch-size 8 --output"
    script = f"{ENDING}sys.exit(main('{command} out'.split()))"
    result = python(script, ENDINGS[ending], tmp_path, check=False)
    assert result.returncode != 0 and "saved out.checkpoint" in result.stderr, result.stderr
    assert "resuming after step" in nnacl(f"{command} out --resume").err
    nnacl(f"{command} whole")
    assert Path("out").read_bytes() == Path("whole").read_bytes()


def test_a_closed_console_saves_a_scripts_run(tmp_path):
    script = """
trainer = nn.Trainer(nn.models.mlp((1,), 2))
trainer.fit([[0]] * 999, [0] * 999, batch_size=1, checkpoint="run")
"""
    assert python(ENDING + script, "console(2)", tmp_path, check=False).returncode != 0
    assert 3 < nn.Trainer.load(tmp_path / "run").steps < 999
