"""Whether labels, as they are written, may be classes or quantities."""

from collections.abc import Sequence
from typing import Any

from ._labels import FEW_CLASSES, ROWS_FOR_A_CODE
from ._numbers import is_gap, readings

FEWEST_ROWS = 8  # below which classes may well have a row each


def _numbers(cells: Sequence[Any]) -> set[float]:
    """Gives the different ones; or none, if most labels are something else."""
    if any(isinstance(cell, (list, dict)) for cell in cells):
        return set()
    found = [readings(cell) for cell in set(cells) if not is_gap(cell)]
    numbers = [min(values.values()) for values in found if values]
    return set(numbers) if 2 * len(numbers) > len(found) else set()


def _are_counting(numbers: set[float]) -> bool:
    is_dense = min(numbers) in (-1, 0, 1) and max(numbers) < 2 * len(numbers)
    return is_dense and not any(number % 1 for number in numbers)


def _are_quantities(numbers: set[float], rows: int) -> bool:
    return len(numbers) > FEW_CLASSES and (len(numbers) > rows / 2 or not _are_counting(numbers))


def are_numbers(cells: Sequence[Any]) -> bool:
    return bool(_numbers(cells))


def may_be_classes(cells: Sequence[Any]) -> bool:
    if any(isinstance(cell, list) for cell in cells):
        return False
    numbers, rows = _numbers(cells), len(cells)
    are_codes = rows >= ROWS_FOR_A_CODE * len(numbers) and not any(n % 1 for n in numbers)
    return are_codes or not _are_quantities(numbers, rows)


def may_be_quantities(cells: Sequence[Any]) -> bool:
    """A few whole numbers that recur are classes."""
    numbers, rows = _numbers(cells), len(cells)
    rarely_recur = rows >= FEWEST_ROWS and len(numbers) > rows / 2 and not _are_counting(numbers)
    return any(number % 1 for number in numbers) or rarely_recur or _are_quantities(numbers, rows)
