"""What the commands show on a terminal."""

import io
import os
import struct
import sys

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._cli.terminal import plain_stdout

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .support import needs_posix

# ruff: noqa: F811

ESCAPING, AS_TEXT = "\x1b[2J\x9bred", r"\x1b[2J\x9bred"


def write_rows(path, names):
    x, y = np.linspace(-1, 0, 20)[:, None], np.repeat(names, 10)
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
    np.save("rows.npy", x)


def test_a_label_with_an_escape_is_printed_as_text(nnacl):
    write_rows("rows.npz", [ESCAPING, "plain"])
    write_rows("other.npz", [f"{ESCAPING}der", "plain"])
    trained = nnacl("train --data rows.npz --model mlp --output m")
    predicted = nnacl("predict --model m rows.npy")
    evaluated = nnacl("evaluate --model m --data rows.npz --trained-rows")
    for text in (*trained, *predicted, *evaluated):
        assert text.replace("\n", "").isprintable()
    assert AS_TEXT in trained.err and AS_TEXT in evaluated.out
    assert rows_of(predicted)[0][1] == AS_TEXT
    assert f"{AS_TEXT}der" in refusal(nnacl, "evaluate --model m --data other.npz")
    assert r"\x1b" in refusal(nnacl, "train --data \x1b[2J.npz")
    assert nn.Predictor("m").classes[0] == ESCAPING


@needs_posix
def test_the_validation_figures_fit_80_columns(monkeypatch):
    import fcntl
    import termios

    reader, writer = os.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    data = np.ones((2000, 1)), np.arange(2000) % 2
    with open(writer, "w") as terminal, open(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        trainer = nn.Trainer(nn.Sequential([nn.Dense(2)], (1,)))
        history = trainer.fit(*data, batch_size=500, validation=data)
        shown = b""
        while b"\n" not in shown:
            shown += screen.read(4096)
    *bars, line = shown.decode().rstrip().split("\r")
    assert any("%|" in bar for bar in bars) and max(map(len, [*bars, line])) <= 80
    assert all(f"{name} {values[0]:.4f}" in line for name, values in history.items())
    assert "val_accuracy" in history


def test_the_version_and_the_help(nnacl, capsys):
    assert nnacl("").out.startswith("usage: nnacl")
    with pytest.raises(SystemExit) as ending:
        nnacl("--version")
    assert ending.value.code == 0 and capsys.readouterr().out == f"nnacl_py {nn.__version__}\n"


def test_a_file_gets_every_character_in_any_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    with plain_stdout():
        print("caf\xe9", flush=True)
    assert stream.buffer.getvalue() == "caf\xe9\n".encode()
