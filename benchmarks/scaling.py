"""How our own time and memory grow. Each figure is a ratio of two runs, taken in turns."""

import functools
import os
import statistics
import timeit
import tracemalloc
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F

from . import ours
from .cases import CLASSES, STEPS, Step
from .timing import median_seconds

Work = Callable[[], Any]
MLP, _, RESNET20, _ = STEPS


def ratio(first: Work, second: Work, budget: float = 0.4) -> float:
    return statistics.median(
        median_seconds(first, budget) / median_seconds(second, budget) for _ in range(7)
    )


def on_threads(count: int, work: Work) -> Work:
    def run() -> None:
        nn.set_num_threads(count)
        work()

    return run


def stepper(case: Step) -> Work:
    return ours.step(case, None)[0]


def residual_stack(blocks: int) -> Work:
    y: nn.Tensor
    x = y = nn.Input((16, 16, 16))
    for _ in range(blocks):
        y = nn.Add()([y, nn.BatchNorm(activation="relu")(nn.Conv2D(16, 3, padding=1)(y))])
    trainer = nn.Trainer(nn.Model(x, nn.Dense(CLASSES)(nn.GlobalAvgPool2D()(y))))
    step = functools.partial(trainer.step, *Step("", 16, (16, 16, 16)).inputs())
    step()
    return step


def peak_bytes(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def adam_after_gradients_vanish(steps: int) -> Work:
    model, optimizer = nn.models.mlp(MLP.shape, CLASSES), nn.Adam()
    for value, count in ((1e-3, 1), (0, steps)):
        for grad in model.grads.values():
            grad[...] = value
        for _ in range(count):
            optimizer.step(model)
    for grad in model.grads.values():
        grad[...] = 0 if steps else 1e-3
    return lambda: optimizer.step(model)


def frozen_backbone() -> dict[str, float]:
    x, y = Step("", 16, (128, 128, 3)).inputs()
    trained, served = (nn.models.resnet18(x.shape[1:], CLASSES) for _ in range(2))
    for layer in trained.layers[:-1]:
        layer.trainable = False
    step, predict = (
        functools.partial(nn.Trainer(trained).step, x, y),
        functools.partial(served.predict, x),
    )
    nn.models.resnet18(x.shape[1:], CLASSES).predict(
        x
    )  # the scratch is shared, and counts for neither
    return {
        "frozen resnet18 step over predict, memory": peak_bytes(step) / peak_bytes(predict),
        "frozen resnet18 step over predict, time": ratio(step, predict),
    }


class EncoderBlock(nn.Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = [nn.Dense(width) for _ in range(4)]
        self.up, self.down = nn.Dense(4 * width, activation="gelu"), nn.Dense(width)
        self.norms = [nn.LayerNorm() for _ in range(2)]

    def call(self, x: nn.Tensor) -> nn.Tensor:  # type: ignore[override]
        q, k, v = (
            F.permute_dims(F.reshape(dense(x), (None, None, self.heads, -1)), (0, 2, 1, 3))
            for dense in self.projections[:3]
        )
        mixed = F.permute_dims(F.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v, (0, 2, 1, 3))
        x = self.norms[0](x + self.projections[3](F.reshape(mixed, x.shape)))
        return self.norms[1](x + self.down(self.up(x)))


def changing_lengths() -> dict[str, float]:
    """A new model's first hundred steps, against steps at each length that repeat a shape."""
    rng = np.random.default_rng(0)
    labels, batches = (
        np.zeros(8, int),
        [rng.random((8, n, 128), np.float32) for n in range(21, 121)],
    )

    def trainer() -> nn.Trainer:
        blocks = [EncoderBlock(128, 4) for _ in range(4)]
        return nn.Trainer(nn.Sequential([*blocks, nn.Mean(1), nn.Dense(CLASSES)], (None, 128)))

    def seconds(trainer: nn.Trainer, x: Any) -> float:
        return timeit.timeit(lambda: trainer.step(x, labels), number=1)

    def slowdown(order: Iterable[int]) -> float:
        changing, steady, times = trainer(), trainer(), []
        for x in (batches[i] for i in order):
            steady.step(x, labels)
            times.append((seconds(steady, x), seconds(changing, x)))
        repeated, changed = np.sum(times, axis=0)
        return float(changed / repeated)

    def run(chosen: Iterable[Any]) -> None:
        fresh = trainer()
        for x in chosen:
            fresh.step(x, labels)

    run(batches[-1:])  # the scratch is shared, and counts for neither
    return {
        "100 rising lengths over repeated ones, time": slowdown(range(100)),
        "100 shuffled lengths over repeated ones, time": slowdown(rng.permutation(100)),
        "100 rising lengths over the longest, memory": peak_bytes(lambda: run(batches))
        / peak_bytes(lambda: run(batches[-1:])),
    }


def measure(threads: int) -> dict[str, float]:
    resnet, mlp = stepper(RESNET20), stepper(MLP)
    tiny = functools.partial(
        nn.Trainer(nn.Sequential([nn.Dense(32, activation="relu"), nn.Dense(2)], (16,))).step,
        np.ones((8, 16)),
        np.arange(8) % 2,
    )
    crowd = 4 * len(os.sched_getaffinity(0))
    figures = {
        f"{name} speed on {count} threads over {base}": ratio(
            on_threads(base, work), on_threads(count, work)
        )
        for name, work, base, count in (
            ("resnet20", resnet, 1, threads),
            ("mlp", mlp, 1, threads),
            ("16-32-2 MLP", tiny, 1, threads),
            ("resnet20", resnet, threads, crowd),
            ("mlp", mlp, threads, crowd),
        )
    }
    nn.set_num_threads(threads)
    small, large = (functools.partial(stepper, RESNET20._replace(batch=n)) for n in (32, 320))
    shallow, deep = (functools.partial(residual_stack, n) for n in (20, 200))
    return figures | {
        "10× the batch, step time": ratio(large(), small()),
        "10× the batch, memory": peak_bytes(large) / peak_bytes(small),
        "10× the depth, step time": ratio(deep(), shallow()),
        "10× the depth, memory": peak_bytes(deep) / peak_bytes(shallow),
        "10× the depth, time to build, plan and step once": ratio(deep, shallow),
        "Adam 2,000 steps after gradients vanish, time over a usual step": ratio(
            adam_after_gradients_vanish(2000), adam_after_gradients_vanish(0), 0.01
        ),
        **frozen_backbone(),
        **changing_lengths(),
    }
