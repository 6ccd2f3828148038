"""What the package's own data sets and the loops that read them tell each other.

Such a data set has ``_origins()``, the data sets that it reads. One that decodes files has
``_is_slow``, and one that draws random numbers has ``_is_random``. Nothing is assumed of a user's
class: it may augment by the trainer's step, so it is read anew each time, just before that step.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import numpy as np

_Key = TypeVar("_Key")
_Batch = TypeVar("_Batch")

# The trainer's seed and epoch in training; None where a user indexes the data set.
Purpose = tuple[int, int] | Literal["inference"] | None

# This reaches a data set even through wrappers of the user's own.
_purpose: ContextVar[Purpose] = ContextVar("purpose", default=None)


def current_purpose() -> Purpose:
    return _purpose.get()


@contextlib.contextmanager
def reading_for(purpose: Purpose) -> Iterator[None]:
    token = _purpose.set(purpose)
    try:
        yield
    finally:
        _purpose.reset(token)


def read_rows(data: Any, rows: Any) -> Any:
    """Reads rows as they are outside training."""
    with reading_for("inference"):
        return data[rows]


def _is_own(data: Any) -> bool:
    return type(data).__module__.startswith("nnacl_py.") and hasattr(data, "_origins")


def sources_of(data: Any) -> list[Any]:
    """Returns the data sets that this one is known to read directly."""
    return data._origins() if _is_own(data) else []  # noqa: SLF001


def parts_of(data: Any) -> Iterator[Any]:
    """Yields the data set, and all that it is known to read."""
    yield data
    for origin in sources_of(data):
        yield from parts_of(origin)


def _is_known(data: Any) -> bool:
    return all(_is_own(part) or type(part) in (np.ndarray, np.memmap) for part in parts_of(data))


def is_random(data: Any) -> bool:
    return any(_is_own(part) and getattr(part, "_is_random", False) for part in parts_of(data))


def is_steady(data: Any) -> bool:
    """Tells whether a row is the same at each reading, while nobody writes to its arrays."""
    return _is_known(data) and not is_random(data)


def has_one_shape(data: Any) -> bool:
    """Tells whether a row is known to have one shape in any batch, unlike text that is padded."""
    sources = (part for part in parts_of(data) if not sources_of(part))
    return all(hasattr(part, "shape") or hasattr(part, "__array__") for part in sources)


def gains_by_reading_ahead(*sets: Any) -> bool:
    parts = (part for data in sets for part in parts_of(data))
    return all(map(_is_known, sets)) and any(getattr(part, "_is_slow", False) for part in parts)


@contextlib.contextmanager
def batches_of(
    read: Callable[[_Key], _Batch], keys: Iterable[_Key], ahead: bool
) -> Iterator[Iterator[tuple[_Key, _Batch]]]:
    """Yields each key with its batch.

    With ``ahead``, a thread reads one while the last is in use.
    """
    if not ahead:
        yield ((key, read(key)) for key in keys)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    def batches(reader: ThreadPoolExecutor) -> Iterator[tuple[_Key, _Batch]]:
        waiting = []
        for key in keys:
            waiting.append(reader.submit(lambda key: (key, read(key)), key))
            if len(waiting) > 1:
                yield waiting.pop(0).result()
        yield from (last.result() for last in waiting)

    reader = ThreadPoolExecutor(1, "nnacl_py reader")
    try:
        yield batches(reader)
    finally:
        reader.shutdown(cancel_futures=True)
