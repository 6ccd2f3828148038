"""Views share memory with their sources, which results and gradients must not overwrite."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import assert_close


@pytest.mark.parametrize(
    "function",
    [
        lambda F, y: y - y[0],
        lambda F, y: F.where(y > 0, y, y[:1]),
        lambda F, y: y[1:] + y[:-1],
        lambda F, y: y[1:] + 1,
        lambda F, y: (y[2:][1:] + 1)[1:] * y[0],
        lambda F, y: F.reshape(F.reshape(y, (-1,)) + 1, (-1, 300)) * y,
    ],
)
def test_a_result_does_not_take_memory_that_a_view_still_needs(function, rng):
    nn.set_num_threads(3)
    x, values = nn.Input((300,)), rng.standard_normal((700, 300))
    assert_close(nn.Model(x, function(F, 2 * x)).forward(values), function(np, 2 * values))


def test_weights_may_have_the_same_gradient_or_parts_of_one(rng):
    class Joined(nn.Layer):
        def build(self, input_shape, rng):
            return {key: np.ones(2) for key in "abc"}

        def call(self, x):
            a, b, c = map(self.weight, "abc")
            return x * F.concat([a + b, c])

    layer, (x, dy) = Joined(), rng.standard_normal((2, 5, 4))
    model = nn.Sequential([layer], (4,))
    model.forward(x, training=True)
    model.backward(dy)
    first, second = (x * dy).sum(0).reshape(2, 2)
    assert_close([layer.grads[key] for key in "abc"], [first, first, second])
