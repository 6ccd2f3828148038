"""The fine-tuning example beside its recipe in PyTorch: python -m benchmarks.fine_tune FOLDER"""

import argparse
import time
from typing import Any

import numpy as np

from examples import fine_tune_resnet18 as recipe

from .timing import KEEP_MEMORY, fresh_process

ROWS, SIZE = 9600, 64


def ours(folder: str, weights: str) -> tuple[float, float]:
    train, test = recipe.prepared(folder, ROWS, SIZE)
    model, start = recipe.with_new_head(weights, SIZE), time.perf_counter()
    trainer = recipe.fine_tune(model, *train)
    return time.perf_counter() - start, trainer.evaluate(*test)["accuracy"]


def peer(folder: str, weights: str) -> tuple[float, float]:
    import torch
    from safetensors.torch import load_file

    from .peer import channels_last
    from .torch_networks import network

    def batches(x: Any, y: Any) -> Any:
        for rows in np.arange(ROWS).reshape(-1, recipe.BATCH):
            yield channels_last(x[rows]), torch.from_numpy(y[rows])

    train, test = recipe.prepared(folder, ROWS, SIZE)
    head = recipe.with_new_head(weights, SIZE).get_layer("fc").params
    model = network("resnet18", (SIZE, SIZE, 3), 10).to(memory_format=torch.channels_last)
    model.load_state_dict(
        load_file(weights) | {f"fc.{key}": torch.tensor(a.T) for key, a in head.items()}
    )
    start = time.perf_counter()
    for trained, lr in ((model.fc, recipe.HEAD_LR), (model, recipe.WHOLE_LR)):
        model.requires_grad_(False).eval()
        optimizer = torch.optim.Adam(trained.requires_grad_().train().parameters(), lr, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ROWS // recipe.BATCH)
        for x, y in batches(*train):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            if trained is model:
                cosine.step()
    seconds = time.perf_counter() - start
    model.requires_grad_(False).eval()
    return seconds, sum(int((model(x).argmax(1) == y).sum()) for x, y in batches(*test)) / ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files")
    folder, weights = parser.parse_args().data, recipe.pretrained_weights()
    for side, environment in ((ours, {}), (peer, KEEP_MEMORY)):
        with fresh_process(environment) as process:
            seconds, accuracy = process.submit(side, folder, weights).result()
        print(f"{side.__name__}: test accuracy {accuracy:.4f}, trained in {seconds:.0f} s")


if __name__ == "__main__":
    main()
