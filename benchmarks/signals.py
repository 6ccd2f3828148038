"""Training steps of recurrent networks and the U-Net, beside PyTorch: python -m benchmarks.signals

Both sides start from the same weights, and must give the same losses before they are timed.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nnacl_py as nn

from .__main__ import machine, peak_gauge
from .timing import KEEP_MEMORY, SETTLE_SECONDS, fresh_process, median_seconds, medians_in_turns

CLASSES = 10


class Workload(NamedTuple):
    network: str
    shape: tuple[int, ...]
    units: int = 0

    def inputs(self) -> tuple[Any, Any]:
        rng = np.random.default_rng(0)
        labels = self.shape[:-1] if self.network == "unet" else self.shape[:1]
        return rng.standard_normal(self.shape, np.float32), rng.integers(CLASSES, size=labels)

    def model(self) -> nn.Model:
        if self.network == "unet":
            return nn.models.unet(self.shape[1:], CLASSES)
        kind = getattr(nn, self.network)
        layers = [kind(self.units, return_sequences=True), kind(self.units), nn.Dense(CLASSES)]
        return nn.Sequential(layers, self.shape[1:])


WORKLOADS = {
    "lstm": Workload("LSTM", (32, 100, 40), 128),
    "gru": Workload("GRU", (32, 100, 40), 128),
    "unet": Workload("unet", (8, 128, 128, 3)),
    "small_lstm": Workload("LSTM", (64, 200, 8), 32),
    "wide_lstm": Workload("LSTM", (8, 50, 256), 512),
}
_work: list[Callable[[], float]] = []


def torch_recurrent(case: Workload) -> tuple[Any, Callable[[Any], Any]]:
    import torch

    layers = getattr(torch.nn, case.network)(case.shape[-1], case.units, 2, batch_first=True)
    head = torch.nn.Linear(case.units, CLASSES)
    return torch.nn.ModuleList([layers, head]), lambda x: head(layers(x)[0][:, -1])


def torch_unet(bands: int, classes: int) -> tuple[Any, Callable[[Any], Any]]:
    import torch
    from torch.nn import BatchNorm2d, Conv2d, ReLU, functional

    def block(channels: int, width: int) -> Any:
        return torch.nn.Sequential(
            *(Conv2d(channels, width, 3, padding=1, bias=False), BatchNorm2d(width), ReLU(True)),
            *(Conv2d(width, width, 3, padding=1, bias=False), BatchNorm2d(width), ReLU(True)),
        )

    down = [block(bands, 16), block(16, 32), block(32, 64), block(64, 128)]
    up, head = [block(192, 64), block(96, 32), block(48, 16)], Conv2d(16, classes, 1)

    def forward(images: Any) -> Any:
        levels = [down[0](images.permute(0, 3, 1, 2))]
        for layers in down[1:]:
            levels.append(layers(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for layers, skip in zip(up, reversed(levels)):
            x = functional.interpolate(x, skip.shape[2:], mode="bilinear")
            x = layers(torch.cat([skip, x], 1))
        return head(x)

    return torch.nn.ModuleList([*down, *up, head]).to(memory_format=torch.channels_last), forward


def prepare_peer(case: Workload, threads: int) -> tuple[list[Any], list[float]]:
    """Gives the initial weights, in our layouts, and the first losses."""
    import torch

    torch.set_flush_denormal(True)  # as we do; gradients that fade over many steps become denormal
    torch.set_num_threads(threads)
    is_unet = case.network == "unet"
    modules, forward = torch_unet(case.shape[-1], CLASSES) if is_unet else torch_recurrent(case)
    arrays = [array.numpy().copy() for array in modules.state_dict().values() if array.ndim]
    optimizer = torch.optim.AdamW(modules.parameters(), fused=True)
    x, y = map(torch.from_numpy, case.inputs())

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    _work[:] = [step]
    return [a.transpose(2, 3, 1, 0) if a.ndim == 4 else a.T for a in arrays], [step(), step()]


def prepare_ours(case: Workload, threads: int, weights: list[Any]) -> tuple[float, list[float]]:
    """Gives the FLOPs of a step, and the first losses."""
    nn.set_num_threads(threads)
    model, (x, y) = case.model(), case.inputs()
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    trainer = nn.Trainer(model, optimizer=nn.AdamW())
    _work[:] = [functools.partial(trainer.step, x, y)]
    losses = [_work[0](), _work[0]()]
    return sum(layer.flops for layer in trainer.profile(x, y, 1).layers), losses


def timed(budget: float) -> float:
    time.sleep(SETTLE_SECONDS)
    return median_seconds(_work[0], budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=nn.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(machine(args.threads), end="\n\n")
    print("| Workload | Batch | GFLOP | nnacl_py, ms | Of peak | PyTorch, ms | Ratio |")
    print("|---|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        fresh_process() as ours,
        fresh_process(KEEP_MEMORY) as peer,
    ):
        gauges = [
            peak_gauge(args.threads, Path(folder)),
            lambda: ours.submit(timed, 0.4).result(),
            lambda: peer.submit(timed, 0.4).result(),
        ]
        for name in args.only:
            case = WORKLOADS[name]
            weights, expected = peer.submit(prepare_peer, case, args.threads).result()
            flops, losses = ours.submit(prepare_ours, case, args.threads, weights).result()
            np.testing.assert_allclose(losses, expected, rtol=1e-3, err_msg=name)
            most, own, other = medians_in_turns(gauges, args.rounds)
            print(
                f"| {name} | {'×'.join(map(str, case.shape))} | {flops / 1e9:.1f} "
                f"| {own * 1e3:.1f} | {flops / own / 1e9 / most:.0%} "
                f"| {other * 1e3:.1f} | {other / own:.2f} |"
            )


if __name__ == "__main__":
    main()
