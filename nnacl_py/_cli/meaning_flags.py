"""The flags that state what a model's record lacks, or overrule it."""

import argparse
import math
from typing import Any

from .._base.normalization import NAMED, statistics
from .._tasks.kinds import OF_ROWS


def _normalization(text: str) -> Any:
    if text in NAMED:
        return text
    try:
        mean, std = ([float(number) for number in part.split(",")] for part in text.split("/"))
        statistics(normalization := {"mean": mean, "std": std})
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be {', '.join(NAMED)} or MEAN/STD, as 0.5/0.5 or 0.5,0.4,0.4/0.2; not {text!r}"
        ) from None
    return normalization


def _white(text: str) -> float:
    try:
        if 0 < (white := float(text)) < math.inf:
            return white
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number above 0, not {text!r}")


def add_pixel_flags(group: Any, size_default: str = "the model's own") -> None:
    add = group.add_argument
    add("--size", metavar="N", type=int, help=f"resize images to N×N (default: {size_default})")
    add(
        "--normalize",
        metavar="HOW",
        type=_normalization,
        help="unit (0..1), imagenet, none, or MEAN/STD for 0..1 (default: the model's own)",
    )
    add("--white", metavar="X", type=_white, help="what to divide the values of an array by")


def add_task_flag(group: Any) -> None:
    help = "what the outputs mean (default: the model's own)"
    group.add_argument("--task", choices=OF_ROWS, help=help)
