"""The results as Markdown tables and as a chart."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .cases import GRADIENT_SIZES, PASSES


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def digits(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"


def steps(results: dict[str, Any]) -> str:
    header = ("Network, input", "Ours, ms", "PyTorch, ms", "Ratio", "Of FMA peak")
    return table(
        header,
        (
            (
                name,
                digits(r["ours"] * 1e3),
                digits(r["peer"] * 1e3),
                f"{r['ratio']:.2f}×",
                f"{r['flops'] / r['ours'] / 1e9 / r['peak']:.0%}",
            )
            for name, r in results.items()
        ),
    )


def convolutions(results: dict[str, Any]) -> str:
    def cell(r: dict[str, float]) -> str:
        ours, peer = (r["flops"] / r[side] / 1e9 for side in ("ours", "peer"))
        return f"{ours:.0f} / {peer:.0f} = {r['ratio']:.2f}×"

    ratios = [r["ratio"] for passes in results.values() for r in passes.values()]
    rows = ((name, *map(cell, passes.values())) for name, passes in results.items())
    return (
        table(("Input, channels, kernel/stride", *PASSES), rows)
        + f"\n\nGFLOP/s, ours / PyTorch's. "
        f"Geometric mean {statistics.geometric_mean(ratios):.2f}×, lowest {min(ratios):.2f}×."
    )


def products(results: dict[str, Any]) -> str:
    rows = (
        (name, *(f"{r['gflops']:.0f} ({r['share']:.0%})" for r in passes))
        for name, passes in results.items()
    )
    return (
        table(("Rows × inputs × outputs", *PASSES), rows)
        + "\n\nGFLOP/s, and the share of the peak."
    )


def gradients(results: dict[str, Any]) -> str:
    def cell(r: dict[str, float]) -> str:
        return f"{digits(r['ours'] * 1e6)} / {digits(r['peer'] * 1e6)} = {r['ratio']:.2f}×"

    rows = ((name, *map(cell, sizes)) for name, sizes in results.items())
    return (
        table(("Gradient", *(f"{size:,}" for size in GRADIENT_SIZES)), rows)
        + "\n\nMicroseconds, ours / PyTorch's."
    )


def footprint(r: dict[str, Any]) -> str:
    (ours, late), (peer, _) = r["memory"]["ours"], r["memory"]["peer"]
    return table(
        ("", "Ours", "PyTorch"),
        [
            (
                "Peak memory that `resnet20` training adds",
                f"{ours:.0f} MB ({ours / peer:.0%})",
                f"{peer:.0f} MB",
            ),
            (f"The same after {r['steps']:,} steps", f"{late:.0f} MB", ""),
            ("Import, on top of NumPy's", *(f"{seconds * 1e3:.0f} ms" for seconds in r["import"])),
            ("With all that a trainer loads on first use", f"{r['first use'] * 1e3:.0f} ms", ""),
        ],
    )


def scaling(results: dict[str, float]) -> str:
    return table(
        ("Ours against itself", "Ratio"),
        ((name, f"{value:.2f}") for name, value in results.items()),
    )


def draw_chart(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = results["steps"] | results.get("other-steps", {})
    rows |= results.get("transformers", {}).get("steps", {})
    figure = Figure(figsize=(8, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(rows), 0)  # settles the order
    # The longer bar goes first, so that the shorter one lies on it.
    for key, label, colour in (
        ("auto", 'precision="auto"', "#9cc7e4"),
        ("ours", "float32", "#2a7ab0"),
    ):
        ratios = {name: r["peer"] / r[key] for name, r in rows.items() if key in r}
        bars = axes.barh(list(ratios), list(ratios.values()), color=colour, label=label)
        place = {"padding": 3} if key == "auto" else {"padding": -26, "color": "white"}
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios.values()], **place)
    mixed = {
        name: r["peer"] / r["auto"] / r["autocast"] for name, r in rows.items() if r.get("autocast")
    }
    if mixed:
        below = [list(rows).index(name) + 0.42 for name in mixed]  # clear of the bars' labels
        axes.plot(list(mixed.values()), below, "^", color="#e08a00", label="PyTorch's autocast")
    axes.legend(loc="best", frameon=False)
    axes.axvline(1, color="#d1603d", linestyle="--")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed of a training step over PyTorch's in float32 (dashed)")
    figure.suptitle(results["machine"], fontsize=9)
    figure.savefig(path, dpi=110)
