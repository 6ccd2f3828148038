"""Which convolutions gain by doing some of the work of the batch norms on either side."""

import math
import operator

from .. import _core
from .._window import Convolution

LARGE_INPUT_FLOATS = 1 << 19  # smaller tensors stay in the cache anyway
# A 1x1 convolution's joint backward pass gives each chunk of pixels a whole dw of its own.
FEWEST_JOINT_PIXELS = 1024
MOST_JOINT_WEIGHTS = 1 << 15
# Winograd's keeps all of dw, four times as large once transformed, in the cache.
MOST_JOINT_CHANNEL_PAIRS = 64 * 64
# A depthwise one multiplies its padding too, and takes a pass for every nine taps.
MOST_JOINT_TAPS = 25


def _is_depthwise(conv: Convolution) -> bool:
    return conv.groups > 1 and conv.groups == conv.input_shape[-1] == conv.output_shape[-1]


def has_joint_backward(conv: Convolution) -> bool:
    """Whether one operation gives dx and dw, with the gradients of both norms."""
    pixels = math.prod(conv.input_shape[:3])
    if _is_depthwise(conv):
        skips_pixels = any(map(operator.lt, conv.kernel, conv.stride))
        few_taps = math.prod(conv.kernel) <= MOST_JOINT_TAPS
        return pixels > 0 and few_taps and conv.dilation == (1, 1) and not skips_pixels
    if _core.uses_winograd(conv.dims):
        few_pairs = math.prod(conv.weight_shape[2:]) <= MOST_JOINT_CHANNEL_PAIRS
        return conv.groups == 1 and few_pairs and pixels >= FEWEST_JOINT_PIXELS
    pointwise = conv.kernel == conv.stride == (1, 1) and conv.groups == 1 and not any(conv.pads)
    few_weights = math.prod(conv.weight_shape) <= MOST_JOINT_WEIGHTS
    return pointwise and few_weights and pixels >= FEWEST_JOINT_PIXELS


def normalizes_input(conv: Convolution) -> bool:
    """Only where the input is read about once."""
    reads_once = _is_depthwise(conv) or (conv.kernel == (1, 1) and conv.output_shape[-1] <= 256)
    large = math.prod(conv.input_shape) >= LARGE_INPUT_FLOATS
    return has_joint_backward(conv) or (reads_once and large)
