"""The command line, run within the test's process."""

import csv
import io
import os
import shlex

import pytest

from nnacl_py._cli.command import main


@pytest.fixture
def nnacl(capsys, tmp_path, monkeypatch):
    """Runs a command in the test's folder, and gives its ``out`` and ``err``."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        capsys.readouterr()
        found = main(shlex.split(command.replace(os.sep, "/")))
        result = capsys.readouterr()
        assert found == status, result.err
        return result

    return run


def rows_of(result):
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header == ["input", "label", "probability"]
    return rows


def refusal(nnacl, command):
    result = nnacl(command, status=1)
    assert result.out == "" and result.err.splitlines()[-1].startswith("nnacl_py: error: ")
    return result.err
