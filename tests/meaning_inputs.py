"""Photos, features and texts for the tests of what a model means.

They are made by formula, since saved files in ``data/`` hold the answers for them.
"""

import numpy as np
from PIL import Image

TEXTS = ["a very good film", "the book was poor", "fine"]
FEATURES = np.array([[7, 3, 1, 2], [0.5, 2.25, 9, 1], [4, 4, 0, 30]], np.float32)


def picture(number, height=30, width=47):
    rows, columns, channels = np.indices((height, width, 3))
    return (128 + 100 * np.sin(rows * 0.3 + columns * 0.1 * number + channels)).astype(np.uint8)


def write_pictures(folder, count=5):
    """Two classes, one of wide pictures and one of tall ones. Gives their paths."""
    paths = []
    for first, name, shape in ((0, "calm", (30, 47)), (count, "wavy", (41, 26))):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            paths.append(str(folder / name / f"{number}.png"))
            Image.fromarray(picture(first + number, *shape)).save(paths[-1])
    return paths
