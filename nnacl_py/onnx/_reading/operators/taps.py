"""Convolutions as a product for each tap of the kernel, for weights that no layer can own."""

from typing import Any

from .... import functional as F
from .... import layers
from ...._graph.tensor import Tensor
from ...._lowering.values import require
from ...._operations.window import Axis, window_axes

MOST_TAPS = 256  # each takes a few nodes


def _cut(axis: Axis, tap: int) -> slice:
    """The places of the padded axis that this tap meets."""
    start = tap * axis.dilation
    return slice(start, start + 1 - axis.reach or None, axis.stride)


def _convolved(x: Tensor, kernel: Tensor, axes: list[Axis]) -> Tensor:
    (rows, columns), (*_, depth, filters) = axes, kernel.shape
    require(rows.kernel * columns.kernel <= MOST_TAPS, "with a large kernel that it cannot own")
    groups = x.shape[-1] // depth
    x = F.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
    kernel = F.reshape(kernel, (rows.kernel, columns.kernel, depth, groups, filters // groups))
    products = []
    for i in range(rows.kernel):
        for j in range(columns.kernel):
            seen = x[:, _cut(rows, i), _cut(columns, j)]
            by_group = F.permute_dims(F.reshape(seen, (-1, groups, depth)), (1, 0, 2))
            products.append(by_group @ F.permute_dims(kernel[i, j], (1, 0, 2)))
    y = F.permute_dims(sum(products[1:], products[0]), (1, 0, 2))
    return F.reshape(y, (*seen.sizes[:-1], filters))


def _transposed(layer: Any, x: Tensor, kernel: Tensor) -> Tensor:
    """Spreads the pixels out with zeros, and convolves them with the kernel turned round."""
    (n, h, w, channels), (down, across) = x.sizes, layer.stride
    gaps = [(0, 0), (0, 0), (0, down - 1), (0, 0), (0, across - 1), (0, 0)]
    spread = F.reshape(F.pad(x[:, :, None, :, None], gaps), (n, h * down, w * across, channels))
    # With "same", every input is padded as one of a single pixel is.
    window = layer.kernel_size, layer.stride, layer.dilation, layer.padding
    given = window_axes((1, down, across, 1), *window)
    whole = [a._replace(stride=1, before=a.reach - 1, after=a.reach - 1 + a.stride) for a in given]
    y = _convolved(spread, F.permute_dims(kernel[::-1, ::-1], (0, 1, 3, 2)), whole)
    _, height, width, _ = layer(x).sizes
    top, left = (axis.before for axis in given)
    return y[:, top : top + height, left : left + width]


def as_layer_does(layer: Any, x: Tensor, kernel: Tensor) -> Tensor:
    """Returns the result of a convolutional layer without a bias, if it had this weight."""
    if isinstance(layer, layers.Conv2DTranspose):
        return _transposed(layer, x, kernel)
    layer(x)  # for its checks
    window = layer.kernel_size, layer.stride, layer.dilation, layer.padding
    return _convolved(x, kernel, window_axes(x.sizes, *window))
