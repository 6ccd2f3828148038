"""Whether labels, as they are written, may be classes or quantities."""

from collections.abc import Sequence
from typing import Any

from ._numbers import is_gap, readings

FEW_CLASSES = 20
ROWS_FOR_A_CODE = 4  # whole numbers that recur so often may be the codes of classes
FEWEST_ROWS = 8  # below which classes may well have a row each


def _numbers(cells: Sequence[Any]) -> dict[Any, float]:
    """Gives the different cells' numbers; or none, if most labels are something else."""
    if any(isinstance(cell, (list, dict)) for cell in cells):
        return {}
    found = {cell: readings(cell) for cell in set(cells) if not is_gap(cell)}
    numbers = {cell: min(values.values()) for cell, values in found.items() if values}
    return numbers if 2 * len(numbers) > len(found) else {}


def _labelled(cells: Sequence[Any]) -> tuple[set[float], int]:
    """Gives the different numbers, and counts the rows that have one.

    Where no other number is negative, -1 may mark a row without a label, and so tells nothing.
    """
    numbers = _numbers(cells)
    if {number for number in numbers.values() if number < 0} == {-1}:
        numbers = {cell: number for cell, number in numbers.items() if number != -1}
    return set(numbers.values()), sum(cell in numbers for cell in cells) if numbers else 0


def _are_counting(numbers: set[float]) -> bool:
    is_dense = min(numbers) in (0, 1) and max(numbers) < 2 * len(numbers)
    return is_dense and not any(number % 1 for number in numbers)


def _are_quantities(numbers: set[float], rows: int) -> bool:
    return len(numbers) > FEW_CLASSES and (len(numbers) > rows / 2 or not _are_counting(numbers))


def _may_be_classes(numbers: set[float], rows: int) -> bool:
    are_codes = rows >= ROWS_FOR_A_CODE * len(numbers) and not any(n % 1 for n in numbers)
    return are_codes or not _are_quantities(numbers, rows)


def are_numbers(cells: Sequence[Any]) -> bool:
    return bool(_numbers(cells))


def may_be_classes(cells: Sequence[Any]) -> bool:
    return not any(isinstance(cell, list) for cell in cells) and _may_be_classes(*_labelled(cells))


def may_be_quantities(cells: Sequence[Any]) -> bool:
    """A few whole numbers that recur are classes."""
    numbers, rows = _labelled(cells)
    rarely_recur = rows >= FEWEST_ROWS and len(numbers) > rows / 2 and not _are_counting(numbers)
    return any(number % 1 for number in numbers) or rarely_recur or _are_quantities(numbers, rows)


def check_are_classes(names: Sequence[str], rows: int, name: str) -> None:
    """Refuses measurements and identifiers. ``rows`` have these classes between them."""
    numbers = _numbers(names)
    if len(numbers) == len(names) and not _may_be_classes(set(numbers.values()), rows):
        raise ValueError(
            f"the labels of {name} are {len(names)} different numbers, such as "
            f"{', '.join(names[:3])}, and a classifier cannot predict a quantity; give "
            "--task regress or, if they are classes, put a letter before each"
        )
    if rows >= FEW_CLASSES and len(names) > rows / 2:
        raise ValueError(
            f"the {rows} rows of {name} have {len(names)} different labels, too many to be "
            "classes; --label-column names another column"
        )
