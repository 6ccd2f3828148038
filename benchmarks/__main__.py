"""Prints the tables, and writes results.json and chart.png."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nnacl_py as nn

from . import (
    cases,
    estimators,
    footprint,
    from_c,
    generation,
    large_model,
    many_cores,
    ours,
    products,
    report,
    savings,
    scaling,
    torch_compile,
    windows,
)
from .timing import Duel
from .transformer import measuring

ROOT = Path(__file__).parent.parent


def peak_gauge(threads: int, folder: Path) -> Callable[[], float]:
    """A function that measures the FMA peak, in GFLOP/s."""
    flags = [
        "-O2",
        "-march=native",
        "-pthread",
        f"-I{ROOT}/csrc",
        f"-DISA={nn.isa()}",
    ]
    program = folder / "peak"
    sources = [ROOT / "benchmarks/peak.c", ROOT / "csrc/system/posix.c"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-o", program], check=True)
    return lambda: float(subprocess.check_output([program, str(threads), "0.1"]))


def machine(threads: int) -> str:
    fields = dict(
        re.findall(r"^(.+?):\s+(.+)$", subprocess.check_output(["lscpu"], text=True), re.M)
    )
    name, family, model = map(fields.get, ("Model name", "CPU family", "Model"))
    cpu = f"{name} (family {family}, model {model})"
    return f"{cpu}, {nn.isa()}, {threads} threads, PyTorch {importlib.metadata.version('torch')}"


def steps(duel: Duel, peak: Callable[[], float], chosen: list[cases.Step]) -> dict[str, Any]:
    results = {}
    for case in chosen:
        profile = nn.Trainer(ours.network(case.network, case.shape)).profile(*case.inputs(), 1)
        flops = sum(layer.flops for layer in profile.layers)
        results[str(case)] = duel("step", case, 0.8, peak=peak) | {"flops": flops}
    return results


def convolutions(duel: Duel, chosen: list[cases.Conv]) -> dict[str, Any]:
    return {
        str(conv): {
            name: duel("convolution", cases.Pass(conv, name), 0.1) | {"flops": conv.flops}
            for name in cases.PASSES
        }
        for conv in chosen
    }


def gradients(duel: Duel) -> dict[str, Any]:
    return {
        name: [duel("gradient", cases.Gradient(name, size), 0.04) for size in cases.GRADIENT_SIZES]
        for name in cases.GRADIENTS
    }


def footprints(threads: int, count: int) -> dict[str, Any]:
    sides = (("ours", count), ("peer", footprint.EARLY_STEPS))
    return {
        "memory": {side: footprint.memory_added(side, threads, n) for side, n in sides},
        "steps": count,
        "import": [footprint.import_seconds(f"import {name}") for name in ("nnacl_py", "torch")],
        "first use": footprint.import_seconds("from nnacl_py import Trainer"),
    }


def main() -> None:
    parts: dict[str, tuple[Callable[[], Any], Callable[[Any], str]]] = {
        "steps": (lambda: steps(duel, gauge, cases.STEPS), report.steps),
        "transformers": (lambda: measuring.measure(duel, gauge), measuring.report),
        "torch-compile": (
            lambda: torch_compile.measure(args.threads, args.rounds),
            torch_compile.report,
        ),
        "generation": (generation.measure, generation.report),
        "windows": (windows.measure, windows.report),
        "large-model": (large_model.measure, large_model.report),
        "savings": (lambda: savings.measure(args.threads, args.rounds), savings.report),
        "convolutions": (lambda: convolutions(duel, cases.CONVS), report.convolutions),
        "products": (lambda: products.measure(gauge, args.rounds), report.products),
        "gradients": (lambda: gradients(duel), report.gradients),
        "other-steps": (lambda: steps(duel, gauge, cases.OTHER_STEPS), report.steps),
        "other-convolutions": (
            lambda: convolutions(duel, cases.OTHER_CONVS),
            report.convolutions,
        ),
        "footprint": (lambda: footprints(args.threads, 1000), report.footprint),
        "from-c": (lambda: from_c.measure(args.threads, args.rounds), from_c.report),
        "sklearn": (lambda: estimators.measure(args.threads, args.rounds), estimators.report),
        "scaling": (lambda: scaling.measure(args.threads), report.scaling),
        "many-cores": (lambda: many_cores.measure(args.rounds), many_cores.report),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    gauge: Callable[[], float] = peak_gauge(args.threads, args.out)
    results: dict[str, Any] = {"machine": machine(args.threads)}
    print(f"{results['machine']}.", flush=True)
    nn.set_num_threads(args.threads)
    duel: Duel = Duel(args.threads, args.rounds)
    with contextlib.closing(duel):
        for name in args.only:
            measure, show = parts[name]
            results[name] = measure()
            title = name.replace("-", " ").capitalize()
            print(f"\n### {title}\n\n{show(results[name])}", flush=True)
            (args.out / "results.json").write_text(json.dumps(results, indent=1))
    if "steps" in results:
        report.draw_chart(results, args.out / "chart.png")


if __name__ == "__main__":
    main()
