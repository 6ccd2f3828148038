"""A new run never costs the file that an earlier one left."""

import filecmp
import itertools
import os

from .._files.replacing import copy_rights, replace_file

COPY_BYTES = 1 << 20


def keep_previous(path: str) -> str:
    """Keep the file as ``path.previous``, and return what to tell the user.

    It is copied, not moved, so ``--resume`` still finds it if this run never saves.
    """
    previous = f"{path}.previous"
    message = f"{path} exists, and without --resume this run starts anew; it is kept as {previous}"
    is_copy = os.path.isfile(previous) and not os.path.islink(previous)
    if is_copy and filecmp.cmp(path, previous, shallow=False):
        return message
    if os.path.lexists(previous):
        numbered = (f"{previous}.{number}" for number in itertools.count(1))
        older = next(name for name in numbered if not os.path.lexists(name))
        os.rename(previous, older)
        message += f", and the one before as {older}"
    with open(path, "rb") as file:
        replace_file(previous, iter(lambda: file.read(COPY_BYTES), b""))
    copy_rights(path, previous)
    return message
