"""Writes an ``.npy`` file whose rows come one part at a time, and are never all in memory."""

import contextlib
import io
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from .._base.arrays import Array
from .replacing import COPY_BYTES, check_replaceable, replace_file


@contextlib.contextmanager
def writing_rows(path: str) -> Iterator[Callable[[Array], None]]:
    """Gives a function that adds rows of float32. The file appears, whole, once all have come."""
    check_replaceable(path)
    shape: tuple[int, ...] = (0,)
    with tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))) as spool:

        def write(rows: Array) -> None:
            nonlocal shape
            spool.write(rows.astype("<f4").tobytes())
            shape = (shape[0] + len(rows), *rows.shape[1:])

        yield write
        fields, header = {"descr": "<f4", "fortran_order": False, "shape": shape}, io.BytesIO()
        np.lib.format.write_array_header_1_0(header, fields)
        spool.seek(0)
        pieces = iter(lambda: spool.read(COPY_BYTES), b"")
        replace_file(path, itertools.chain([header.getvalue()], pieces))
