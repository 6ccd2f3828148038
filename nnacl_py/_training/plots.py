"""Training curves and a panel of results, as one picture. Needs matplotlib."""

import functools
import io
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.extras import needs_extra
from .._base.tables import printable
from .._files.container import PathLike, checked_path
from .._files.replacing import check_replaceable, replace_file

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
LONGEST_NAME = 22
MOST_MARKED_EPOCHS = 30
CURVES_INCHES, CELL_INCHES, DOTS_PER_INCH = 4.2, 0.36, 100


class Matrix(NamedTuple):
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    counts: Array
    shades: Array  # shares of the true class, so that a rare one shows as well as a common one


class Panel(NamedTuple):
    """Holds what is drawn beside the curves."""

    draw: Callable[[Any], None]  # on a figure of matplotlib's
    inches: float = CURVES_INCHES  # of its height


def check_plottable(path: PathLike) -> str:
    """Fail now rather than after training. Returns the format."""
    kind = os.path.splitext(path := checked_path(path))[1][1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"a plot's name must end in .{', .'.join(FORMATS)}, unlike {path!r}")
    check_replaceable(path)
    with needs_extra("plot", "matplotlib"):
        import matplotlib  # noqa: F401
    return kind


def shortened(name: str) -> str:
    """Shortens a name in the middle, since similar names differ at either end."""
    name, half = printable(name), LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[-half + 1 :]}"


def _draw_curves(history: Mapping[str, Sequence[float]], figure: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    epochs = np.array(history["epoch"])
    kinds = {kind: [name for name in history if kind in name] for kind in ("loss", "accuracy")}
    kinds = {kind: names for kind, names in kinds.items() if names}
    panels = figure.subplots(len(kinds), sharex=True, squeeze=False)[:, 0]
    for axes, (kind, names) in zip(panels, kinds.items()):
        for i, name in enumerate(names, start=kind != "loss"):  # validation keeps its colour
            taken = np.isfinite(values := np.array(history[name]))
            label = name.replace("val_", "validation ") if name != "loss" else "training loss"
            marker = "o" if len(epochs) <= MOST_MARKED_EPOCHS else ""
            axes.plot(epochs[taken], values[taken], f"C{i}", marker=marker, ms=3, label=label)
        axes.set_ylabel(kind.capitalize())
        axes.grid(alpha=0.3)
        axes.legend()
    panels[-1].set_xlabel("Epoch")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_matrix(matrix: Matrix, figure: Any) -> None:
    axes = figure.subplots()
    axes.imshow(matrix.shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    columns = [shortened(name) for name in matrix.columns]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), columns, **slant if max(map(len, columns)) > 3 else {})
    axes.set_yticks(range(len(matrix.rows)), [shortened(name) for name in matrix.rows])
    axes.set(title=matrix.title, xlabel="Predicted", ylabel="True")
    size = 9 if matrix.counts.max() < 1000 or len(columns) < 6 else 6
    for row, column in zip(*matrix.counts.nonzero()):
        count, is_dark = matrix.counts[row, column], matrix.shades[row, column] > 0.55
        text = str(count) if count < 100_000 else f"{count / 1e6:.1f}M"
        colour = "white" if is_dark else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size)


def matrix_panel(matrix: Matrix) -> Panel:
    inches = max(CURVES_INCHES, 1.6 + CELL_INCHES * len(matrix.rows))
    return Panel(functools.partial(_draw_matrix, matrix), inches)


def draw_scatter(truth: Array, given: Array, name: str, title: str, figure: Any) -> None:
    """Draws a regression's answers over the true values."""
    axes, name = figure.subplots(), shortened(name)
    axes.scatter(truth, given, 8, alpha=min(1, 0.1 + 100 / len(truth)), lw=0, rasterized=True)
    axes.axline((truth[0], truth[0]), slope=1, color="grey", lw=1)
    axes.set(title=title, xlabel=f"True {name}", ylabel=f"Predicted {name}")
    axes.grid(alpha=0.3)


def draw(
    path: PathLike, history: Mapping[str, Sequence[float]], panel: Panel | None = None
) -> None:
    """Draws a report. The curves are left out if no epoch has been trained."""
    kind = check_plottable(path)
    import matplotlib
    from matplotlib.figure import Figure  # unlike pyplot, it needs no screen and keeps no state

    side = panel.inches if panel else CURVES_INCHES
    parts: list[tuple[Callable[[Any], None], float]] = []
    if history.get("epoch"):
        parts.append((functools.partial(_draw_curves, history), CURVES_INCHES))
    if panel:
        parts.append((panel.draw, side + 0.4))
    if not parts:
        raise ValueError("there is nothing to plot before an epoch has been trained")
    widths, content = [width for _, width in parts], io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):  # "$5" is a name
        figure = Figure((sum(widths), side), DOTS_PER_INCH, layout="constrained")
        places = figure.subfigures(1, len(parts), squeeze=False, width_ratios=widths)[0]
        for place, (drawer, _) in zip(places, parts):
            drawer(place)
        figure.savefig(content, format=kind)
    replace_file(checked_path(path), [content.getvalue()])
