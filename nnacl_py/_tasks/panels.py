"""What ``--plot`` draws beside the curves, for scores by name and for masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._training.plots import CURVES_INCHES, Panel, shortened

MOST_BARS, MOST_NAMED = 30, 20
TINT = 0.55


def bars(title: str, names: Sequence[str], scores: Sequence[float]) -> Panel:
    """Draws scores from 0 to 1. Of very many, it keeps the lowest."""
    shown = np.sort(np.argsort(scores, kind="stable")[:MOST_BARS])

    def draw(figure: Any) -> None:
        axes, places = figure.subplots(), range(len(shown))
        axes.bar_label(axes.barh(places, [scores[n] for n in shown]), fmt="%.3f", padding=2)
        axes.set_yticks(places, [shortened(names[n]) for n in shown])
        axes.set(title=title + ", the lowest" * (len(shown) < len(names)), xlim=(0, 1.15))
        axes.invert_yaxis()

    return Panel(draw, max(CURVES_INCHES, 1 + 0.22 * len(shown)))


def overlays(photos: Array, masks: Mapping[str, Sequence[Array]], classes: Sequence[str]) -> Panel:
    """Draws each photo, and beside it each titled mask over it. Negative labels stay clear."""

    def draw(figure: Any) -> None:
        from matplotlib import colormaps
        from matplotlib.patches import Patch

        palette = colormaps["tab20"](np.arange(20))[:, :3]
        palette = np.resize(np.concatenate([palette[::2], palette[1::2]]), (len(classes), 3))
        grid = figure.subplots(len(photos), 1 + len(masks), squeeze=False)
        for number, (row, photo) in enumerate(zip(grid, photos)):
            for axes, title in zip(row, ["Photo", *masks]):
                picture = axes.imshow(photo)
                if title in masks:
                    mask = masks[title][number]
                    tinted = np.dstack([palette[mask], TINT * (mask >= 0)])
                    axes.imshow(tinted, extent=picture.get_extent(), interpolation="nearest")
                axes.set(title="" if number else title, xticks=[], yticks=[])
        seen = np.unique([n for own in masks.values() for mask in own for n in np.unique(mask)])
        named = seen[seen >= 0][:MOST_NAMED]
        handles = [Patch(color=palette[n], alpha=TINT) for n in named]
        names = [shortened(classes[n]) for n in named]
        figure.legend(handles, names, loc="outside lower center", ncols=4, fontsize="small")

    return Panel(draw, 6)
