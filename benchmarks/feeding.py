"""Whether photos keep the kernels busy: python -m benchmarks.feeding

Trains ResNet-18 on 12-megapixel JPEGs, which it makes first, beside the same pixels in memory.
"""

import argparse
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import nnacl_py as nn

BATCH = 32
PHOTO = (4000, 3000)


def write_photos(folder: Path, count: int) -> int:
    """Shapes with a sensor's noise, so that a file is as large as a phone's. Returns its size."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(16, 240, (30, 40, 3), np.uint8)).resize(PHOTO)
    noisy = np.asarray(shapes) + rng.integers(16, size=(*PHOTO[::-1], 1), dtype=np.uint8)
    Image.fromarray(noisy).save(content := io.BytesIO(), "JPEG", quality=90)
    for i in range(count):
        (folder / str(i % 2)).mkdir(exist_ok=True)
        (folder / str(i % 2) / f"{i}.jpg").write_bytes(content.getvalue())
    return content.tell()


def scaled(x: Any) -> nn.data.Normalized:
    return nn.data.Normalized(x, nn.data.IMAGENET_MEAN, nn.data.IMAGENET_STD)


def seconds(trainer: nn.Trainer, x: Any, y: Any, epochs: int = 1) -> float:
    start = time.perf_counter()
    trainer.fit(x, y, epochs, BATCH, progress=False)
    return time.perf_counter() - start


def compare(title: str, sides: dict[str, Callable[[], float]], rounds: int) -> None:
    """In alternating rounds. The first side is the yardstick."""
    times = [[side() for side in sides.values()] for _ in range(rounds)]
    print(title)
    for i, name in enumerate(sides):
        ratio = statistics.median(row[i] / row[0] for row in times)
        print(f"  {name:<28}{statistics.median(row[i] for row in times):7.3f} s {ratio:6.2f}×")


def compare_epochs(
    title: str, trainer: nn.Trainer, x: Callable[[], Any], y: Any, rounds: int
) -> None:
    sides = {
        "one epoch": lambda: seconds(trainer, x(), y),
        "ten epochs": lambda: seconds(trainer, x(), y, 10),
    }
    compare(title, sides, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=64)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("decoding", "frozen"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        megabytes = write_photos(Path(folder), args.photos) / 1e6
        print(f"{args.photos} JPEGs of {megabytes:.1f} MB, {nn.get_num_threads()} threads")

        def unread() -> nn.data.Normalized:
            return scaled(nn.data.ImageFolder(folder, args.size))

        photos = nn.data.ImageFolder(folder, args.size)
        floats, y = scaled(photos)[:], photos.labels
        trainer = nn.Trainer(nn.models.resnet18(floats.shape[1:], 2), optimizer=nn.SGD(1e-4))
        if args.only != "frozen":
            seconds(trainer, floats, y)
            sides = {
                "from floats in memory": lambda: seconds(trainer, floats, y),
                "from JPEGs, the first": lambda: seconds(trainer, unread(), y),
                "from JPEGs, a later one": lambda: seconds(trainer, scaled(photos), y),
                "the same, augmented": lambda: seconds(
                    trainer, scaled(nn.data.Augmented(photos)), y
                ),
            }
            compare("An epoch of the whole network", sides, args.rounds)
        if args.only != "decoding":
            for layer in trainer.model.layers[:-1]:
                layer.trainable = False
            seconds(trainer, floats, y)
            compare_epochs(
                "A frozen backbone, from memory", trainer, lambda: floats, y, args.rounds
            )
            compare_epochs("A frozen backbone, from JPEGs", trainer, unread, y, args.rounds)


if __name__ == "__main__":
    main()
