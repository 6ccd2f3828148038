import os

import numpy as np

from .._base.arrays import Array

Split = tuple[Array, Array]


def load_digits() -> tuple[Split, Split]:
    """Returns the embedded digits, as ``(x_train, y_train), (x_test, y_test)``.

    There are 1,797 images of 8x8x1, with uint8 pixels from 0 to 16; every fifth is a test image.
    They come from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI
    Machine Learning Repository, CC BY 4.0).
    """
    with np.load(os.path.join(os.path.dirname(__file__), "digits.npz")) as file:
        images, labels = file["images"], file["labels"].astype(np.int64)
    test = np.arange(len(labels)) % 5 == 4
    return (images[~test], labels[~test]), (images[test], labels[test])
