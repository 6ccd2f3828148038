"""Train resnet20 on Fashion-MNIST, with flips, shifts and a cosine schedule."""

import argparse
import math
from typing import Any

import numpy as np

import nnacl_py as nn

BATCH = 64
SHIFT = 2


class Augmented:
    """Flips and shifts each batch. Its randomness comes from the step, so a resume is exact."""

    def __init__(self, images: np.ndarray, trainer: nn.Trainer) -> None:
        self.size, self.trainer = images.shape[1:3], trainer
        self.padded = np.pad(images, ((0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)))

    def __len__(self) -> int:
        return len(self.padded)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rng = np.random.default_rng(self.trainer.steps)
        corners = rng.integers(2 * SHIFT + 1, size=(len(rows), 2))
        height, width = self.size
        crops = [
            image[top : top + height, left : left + width]
            for image, (top, left) in zip(self.padded[rows], corners)
        ]
        return np.stack([crop[:, :: rng.choice((1, -1))] for crop in crops])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rows", type=int, help="use only the first rows of each set")
    args = parser.parse_args()
    train, test = ((x[: args.rows], y[: args.rows]) for x, y in nn.data.load_idx_dataset(args.data))

    steps = args.epochs * math.ceil(len(train[0]) / BATCH)
    trainer = nn.Trainer(
        nn.models.resnet20(train[0].shape[1:], 10),
        nn.SoftmaxCrossEntropy(label_smoothing=0.1),
        nn.SGD(0.1, momentum=0.9, weight_decay=5e-4, nesterov=True),
        schedule=nn.CosineDecay(steps, warmup=steps // 20),
    )
    x = nn.data.Normalized(Augmented(train[0], trainer))
    validation = nn.data.Normalized(test[0]), test[1]
    history = trainer.fit(x, train[1], args.epochs, BATCH, validation=validation)
    print(f"test accuracy {history['val_accuracy'][-1]:.4f}")


if __name__ == "__main__":
    main()
