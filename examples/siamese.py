"""One tower, used twice, learns to tell whether two pictures show the same digit."""

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F

MARGIN = 1.0


def pairs(x: np.ndarray, y: np.ndarray, count: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Pictures in pairs, and whether each pair shows one digit, as about half of them do."""
    rng = np.random.default_rng(0)
    left, right = rng.integers(len(x), size=(2, 10 * count))
    same = y[left] == y[right]
    chosen = np.flatnonzero(same | (rng.random(len(same)) < 1 / 9))[:count]
    return [x[left[chosen]] / 16, x[right[chosen]] / 16], same[chosen]


def contrastive(distance: nn.Tensor, same: nn.Tensor) -> nn.Tensor:
    """Pulls like pictures together, and pushes others at least a margin apart."""
    return F.mean(F.where(same, distance, F.relu(MARGIN - distance)) ** 2)


tower = nn.Sequential(
    [
        nn.Conv2D(16, 3, activation="relu"),
        nn.Flatten(),
        nn.Dense(64, activation="relu"),
        nn.Dense(8),
    ],
    input_shape=(8, 8, 1),
)
a, b = nn.Input((8, 8, 1)), nn.Input((8, 8, 1))
# The root of 0 has no finite gradient.
model = nn.Model([a, b], F.sqrt(F.sum((tower(a) - tower(b)) ** 2, axis=1) + 1e-9))

train, test = nn.data.load_digits()
trainer = nn.Trainer(model, nn.GraphLoss(contrastive), nn.Adam(3e-3))
trainer.fit(*pairs(*train, 8000), epochs=5, batch_size=64, progress=False)

pictures, same = pairs(*test, 2000)
print(f"test accuracy {np.mean((model.predict(pictures) < MARGIN / 2) == same):.4f}")
