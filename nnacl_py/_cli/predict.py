"""``predict``: each answer is printed as it comes, so memory does not grow with the inputs."""

import csv
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from .._base import system
from .._predicting.opening import open_model
from .._tasks.kinds import answerer_of
from .._tasks.options import Options
from ..data._rows.delimited import inert


def _cell(text: str) -> str:
    """A file's name need not be UTF-8."""
    return inert(text.encode(errors="backslashreplace").decode())


def _print_row(texts: Sequence[str], numbers: Sequence[str] = ()) -> None:
    cells = [_cell(text) for text in texts]
    if set(";\t\r").isdisjoint("".join(cells)):
        csv.writer(sys.stdout, lineterminator="\n").writerow((*cells, *numbers))
    else:  # a spreadsheet that splits at semicolons or tabs would find a formula in a bare cell
        quoting = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        quoting.writerow((*cells, *map(float, numbers)))


def predict(args: Namespace) -> None:
    if not (args.inputs or args.text):
        raise ValueError("predict needs files, folders or --text")
    args.inputs = [path for given in args.inputs for path in system.expanded(given)]
    for path in args.inputs:
        os.stat(path)  # a mistyped name is an error before any result
    _, answerer = answerer_of(open_model(args.model), Options.of(vars(args)))
    for line in answerer.of_files():
        _print_row(*line)
