"""PyTorch programs with and without ``torch.compile(backend="nnacl")``, and ``from_torch``.

Both sides are the same program with fused Adam, and take turns in one process.
"""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import nnacl_py as nn

from . import cases, ours
from .report import digits, table
from .timing import KEEP_MEMORY, fresh_process, median_seconds, medians_in_turns

Work = Callable[[], Any]
Wrap = Callable[[Any], Any]
NETWORKS = {
    case.network: case for case in cases.STEPS if case.network in ("resnet20", "mobilenet_v2")
}
TURNS_PER_ROUND, TURN_SECONDS = 2, 0.3  # short turns, as the speed of a shared machine drifts


def _learner(module: Any) -> Callable[[Any], float]:
    """Returns a function that takes an optimizer's step on a loss."""
    import torch

    optimizer = torch.optim.Adam(module.parameters(), 1e-4, fused=True)

    def learn(loss: Any) -> float:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return learn


def _zoo_step(name: str, wrap: Wrap) -> Work:
    from tests.torch_zoo import ZOO, loss

    case = ZOO[name](large=True)
    module, learn, batch = wrap(case.module), _learner(case.module), case.batch()
    return lambda: learn(loss(module(*batch)))


def _dcgan_step(name: str, wrap: Wrap) -> Work:
    from tests.torch_zoo import ZOO

    maker, judge = (ZOO[f"{name}_{part}"](large=True) for part in ("generator", "discriminator"))
    generator, discriminator = wrap(maker.module), wrap(judge.module)
    learn_to_fool, learn_to_judge = _learner(maker.module), _learner(judge.module)
    noise, real = maker.batch(), judge.batch()

    def step() -> float:
        fakes = generator(*noise)
        right = discriminator(*real) * (1 - discriminator(fakes.detach()))
        judging = learn_to_judge(-right.clamp(1e-9).log().mean())
        return judging + learn_to_fool(-discriminator(fakes).clamp(1e-9).log().mean())

    return step


def _network_step(name: str, wrap: Wrap) -> Work:
    """As in the table of steps, PyTorch has its fastest layout."""
    import torch

    from .peer import channels_last
    from .torch_networks import network

    torch.manual_seed(0)
    case = NETWORKS[name]
    plain = network(name, case.shape, cases.CLASSES).to(memory_format=torch.channels_last)
    images, labels = case.inputs()
    module, learn, x, y = wrap(plain), _learner(plain), channels_last(images), torch.tensor(labels)
    return lambda: learn(torch.nn.functional.cross_entropy(module(x), y))


def _in_turns(sides: Sequence[Work], rounds: int) -> list[float]:
    gauges = [functools.partial(median_seconds, work, TURN_SECONDS) for work in sides]
    return medians_in_turns(gauges, rounds * TURNS_PER_ROUND)


def _compiled(name: str, threads: int, rounds: int) -> dict[str, Any]:
    import torch

    torch.compiler.reset()
    torch.set_num_threads(threads)
    nn.set_num_threads(threads)
    modules = []

    def wrap(module: Any) -> Any:
        modules.append(torch.compile(module, backend="nnacl"))
        return modules[-1]

    make = _network_step if name in NETWORKS else _dcgan_step if name == "dcgan" else _zoo_step
    eager, compiled = make(name, lambda module: module), make(name, wrap)
    expected, start = eager(), time.perf_counter()
    found, first = compiled(), time.perf_counter() - start
    if name != "mobilenet_v2" and abs(found - expected) > 1e-2 * abs(expected):  # it has dropout
        raise AssertionError(f"{name}: the first loss is {found}, and {expected} in eager mode")
    left = [line for module in modules for line in nn.torch_report(module)]
    return dict(zip(("ours", "peer"), _in_turns([compiled, eager], rounds))) | {
        "first": first,
        "left": left,
    }


def _imported(name: str, threads: int, rounds: int) -> dict[str, float]:
    import torch

    from .torch_networks import network

    nn.set_num_threads(threads)
    case = NETWORKS[name]
    images, labels = case.inputs()
    planes = images.transpose(0, 3, 1, 2).copy()
    model = nn.from_torch(network(name, case.shape, cases.CLASSES), (torch.tensor(planes),))
    sides = [(model, planes), (ours.network(name, case.shape), images)]
    steps = [functools.partial(nn.Trainer(model).step, x, labels) for model, x in sides]
    return dict(zip(("imported", "native"), _in_turns(steps, rounds)))


def _names() -> list[str]:
    from tests.torch_zoo import ZOO

    return [*dict.fromkeys("dcgan" if name.startswith("dcgan") else name for name in ZOO)]


def measure(threads: int, rounds: int, only: Sequence[str] = ()) -> dict[str, Any]:
    with fresh_process(KEEP_MEMORY) as process:
        names = only or [*process.submit(_names).result(), *NETWORKS]
        return {
            kind: {name: process.submit(one, name, threads, rounds).result() for name in chosen}
            for kind, one, chosen in (
                ("compiled", _compiled, names),
                ("imported", _imported, [name for name in names if name in NETWORKS]),
            )
        }


def report(results: dict[str, Any]) -> str:
    compiled = results["compiled"]
    ratios = {name: r["peer"] / r["ours"] for name, r in compiled.items()}
    rows = [
        (
            name,
            *(digits(1e3 * r[side]) for side in ("ours", "peer")),
            f"{ratios[name]:.2f}×",
            f"{r['first']:.1f}",
            len(r["left"]),
        )
        for name, r in compiled.items()
    ]
    zoo = [ratio for name, ratio in ratios.items() if name not in NETWORKS] or [1]
    imports = [
        (name, digits(1e3 * r["imported"]), digits(1e3 * r["native"]))
        for name, r in results["imported"].items()
    ]
    header = ("Model", "Compiled, ms", "Eager, ms", "Ratio", "First step, s", "Lines of report")
    return "\n\n".join(
        [
            table(header, rows),
            f"Geometric mean, without {' and '.join(NETWORKS)}: "
            f"{statistics.geometric_mean(zoo):.2f}×.",
            table(("Network", "from_torch, ms", "Built here, ms"), imports),
        ]
    )
