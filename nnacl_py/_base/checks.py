"""Checks of scalar arguments and shapes. Each returns the value in its plain Python form."""

import inspect
import math
import numbers
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import MAX_RANK
from .tables import printable

Shape = tuple[int, ...]
Pair = tuple[int, int]

MAX_SETTING = 2**31 - 1
MAX_ELEMENTS = 2**56


def integer(name: str, value: Any, low: int = 1, high: int = MAX_SETTING) -> int:
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < low:
        raise ValueError(f"{name} must be at least {low}, not {number}")
    if number > high:
        raise ValueError(f"{name} must be at most {high}, not {number}")
    return number


def seed(value: Any) -> int:
    return integer("seed", value, 0, 2**63 - 1)


def real(name: str, value: Any) -> float:
    """Returns a float, which may be any number but NaN."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, not NaN")
    return number


def finite(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    number = real(name, value)
    if math.isinf(number):
        raise ValueError(f"{name} must be finite, not {number}")
    if not low <= number <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


def positive(name: str, value: Any) -> float:
    if (number := finite(name, value)) <= 0:
        raise ValueError(f"{name} must be above 0, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def pair(name: str, value: Any, low: int = 1) -> Pair:
    values = value if is_sequence(value) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an integer or two of them, not {value!r}")
    return integer(name, values[0], low), integer(name, values[1], low)


def shape(name: str, value: Any, *, batched: bool) -> Shape:
    """Returns a shape as a tuple. Only a batch axis may be empty."""
    if not is_sequence(value):
        raise TypeError(f"{name} must be a tuple of integers, not {value!r}")
    if not batched <= len(value) < MAX_RANK + batched:
        raise ValueError(
            f"{name} must have {batched:d} to {MAX_RANK - 1 + batched} axes, not {len(value)}"
        )
    sizes = tuple(
        integer(f"axis {axis} of {name}", size, int(axis > 0 or not batched), MAX_ELEMENTS)
        for axis, size in enumerate(value)
    )
    if math.prod(max(size, 1) for size in sizes) > MAX_ELEMENTS:
        raise ValueError(f"{name} {sizes} has too many elements")
    return sizes


def image_shape(name: str, sizes: Sequence[int]) -> None:
    if len(sizes) != 4:
        raise ValueError(
            f"{name} must have 4 axes (batch, height, width, channels), not {len(sizes)}"
        )


def listing(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def warn(message: str) -> None:
    """Blames the nearest caller outside this package, so Python shows it once for that line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("nnacl_py."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), stacklevel=level)
