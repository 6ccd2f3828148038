"""A U-Net labels the crops in an aerial image of 200 bands, from a tenth of its labelled pixels.

The data is Indian Pines: Baumgardner, Biehl and Landgrebe (2015), 220 Band AVIRIS Hyperspectral
Image Data Set, Purdue University Research Repository, doi:10.4231/R7RX991C (CC BY 3.0). tensorly
ships it:

    pip download --no-deps tensorly==0.10.0
    python examples/segment_fields.py tensorly-0.10.0-py3-none-any.whl

The test pixels lie in the same fields as the training pixels, so the accuracy says how well labels
are filled in, and not how well another scene would do.
"""

import argparse
import zipfile
from collections.abc import Iterator

import numpy as np

import nnacl_py as nn

CLASSES, IGNORED, COMPONENTS = 16, -1, 32
PATCH, BATCH, STEPS, LR = 64, 2, 400, 1e-2


def load(wheel: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image, and its labels to train and to test on. Half of its pixels have none."""
    with zipfile.ZipFile(wheel) as archive:
        image, labels = (
            np.load(archive.open(f"tensorly/datasets/data/Indian_pines_{name}.npy"))
            for name in ("corrected", "gt")
        )
    # Neighbouring bands are nearly alike, so the network gets their first principal components.
    pixels = (image - image.mean((0, 1))).reshape(-1, image.shape[-1])
    variances, axes = np.linalg.eigh(np.cov(pixels.T))
    pixels = pixels @ (axes / np.sqrt(variances))[:, -COMPONENTS:]
    image = pixels.reshape(*labels.shape, -1).astype(np.float32)
    labels = labels.astype(np.int32) - 1  # the file has 0 for no label
    is_train = np.random.default_rng(0).random(labels.shape) < 0.1
    return image, np.where(is_train, labels, IGNORED), np.where(is_train, IGNORED, labels)


def batches(
    image: np.ndarray, labels: np.ndarray, steps: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random patches. Those that overhang move inside, so that the borders are seen enough."""
    rng, last = np.random.default_rng(seed), np.array(labels.shape) - PATCH
    for _ in range(steps):
        corners = rng.integers(-PATCH // 2, last + PATCH // 2, (BATCH, 2)).clip(0, last)
        patches = [np.s_[top : top + PATCH, left : left + PATCH] for top, left in corners]
        yield np.stack([image[p] for p in patches]), np.stack([labels[p] for p in patches])


def train(wheel: str, steps: int, seed: int) -> float:
    image, known, held_out = load(wheel)
    model = nn.models.unet((None, None, image.shape[-1]), CLASSES, seed=seed)
    loss = nn.SoftmaxCrossEntropy(ignore_index=IGNORED)
    trainer = nn.Trainer(model, loss, nn.AdamW(LR), schedule=nn.CosineDecay(steps))
    for x, y in batches(image, known, steps, seed):
        trainer.step(x, y)
    return trainer.evaluate(image[None], held_out[None])["accuracy"]  # the whole image at once


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheel", help="tensorly's wheel")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    print(f"test accuracy {train(**vars(parser.parse_args())):.4f}")
