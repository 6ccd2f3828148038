"""The network for a table. Its graph does the scaling, so ONNX and C need only the codes.

The scaling, gaps and one-hot rows are constants, so unfreezing a layer cannot train them.
"""

import math
from collections.abc import Sequence

import numpy as np

from ... import functional as F
from ... import models
from ..._base.columns import Column
from ..._graph.tensor import Input, Tensor
from ..._model.model import Model

# A small table needs many epochs to be learnt at all, and a large one few.
ROWS_TO_SEE, FEWEST_EPOCHS, MOST_EPOCHS = 200_000, 10, 30


def usual_epochs(rows: int) -> int:
    return min(max(math.ceil(ROWS_TO_SEE / rows), FEWEST_EPOCHS), MOST_EPOCHS)


def _taken(x: Tensor, places: Sequence[int]) -> Tensor:
    return x if list(places) == list(range(x.shape[1])) else F.take(x, np.array(places), 1)


def _numbers(x: Tensor, columns: Sequence[Column]) -> list[Tensor]:
    """Standardises them. A gap becomes the mean, and is marked where training had gaps."""
    mean = np.array([column.mean for column in columns], np.float32)
    factor = np.array([column.std and 1 / column.std for column in columns], np.float32)
    is_gap = F.not_equal(x, x)
    parts = [(F.where(is_gap, mean, x) - mean) * factor]
    if marked := [place for place, column in enumerate(columns) if column.has_gaps]:
        parts.append(_taken(F.astype(is_gap, "float32"), marked))
    return parts


def _features(x: Tensor, columns: Sequence[Column]) -> Tensor:
    numbers = [place for place, column in enumerate(columns) if column.categories is None]
    parts = _numbers(_taken(x, numbers), [columns[place] for place in numbers]) if numbers else []
    slots = [
        (place, code) for place, c in enumerate(columns) for code in range(len(c.categories or ()))
    ]
    if slots:  # one for each category, so that an unseen one sets none
        places, codes = zip(*slots)
        parts.append(F.astype(F.equal(_taken(x, places), np.array(codes, np.float32)), "float32"))
    return F.concat(parts, axis=1) if parts[1:] else parts[0]


def table_network(columns: Sequence[Column], outputs: int, seed: int) -> Model:
    """It takes one number for each column."""
    features = _features(x := Input((len(columns),)), columns)
    return Model(x, models.mlp(features.shape[1:], outputs, seed=seed)(features), seed=seed)
