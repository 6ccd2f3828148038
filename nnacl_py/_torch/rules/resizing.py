"""``interpolate`` on signals and images."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import functional as F
from ..._graph.sizes import is_fixed
from ..._graph.tensor import Tensor
from ..._lowering.values import moved, require
from ..._lowering.windows import pair
from ..calls import Call, rule
from .windows import on_images

Scales = Sequence[float] | None
MODES = {
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d"), "nearest"),
    **dict.fromkeys(("_upsample_nearest_exact1d", "_upsample_nearest_exact2d"), "nearest-exact"),
    **dict.fromkeys(
        ("upsample_linear1d", "upsample_bilinear2d", "_upsample_bilinear2d_aa"), "bilinear"
    ),
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), "bicubic"),
}


def _weights(call: Call, before: int, after: int, scale: float | None, corners: Any) -> Any:
    """Returns what each place along an axis gives to each new one, as PyTorch itself has it."""
    units = torch.eye(before)[None, :, None].expand(-1, -1, 2, -1).contiguous()
    target = {"size": (2, after)} if scale is None else {"scale_factor": (1.0, scale)}
    how = {"mode": MODES[call.name], "align_corners": corners, "antialias": "_aa" in call.name}
    return torch.nn.functional.interpolate(units, **target, **how)[0, :, 0].numpy()


@rule(*(f"{name}.vec" for name in MODES))
def interpolate(call: Call, x: Tensor, size: Any, *others: Any) -> Tensor:
    corners, scales = others if others[1:] else (None, *others)
    mode, rank = MODES[call.name], x.ndim - 2
    before, after, scales = x.sizes[2:], call.sizes[2:], scales or [None] * rank
    # PyTorch steps by the given factor, and our kernel by the ratio of the sizes.
    is_by_ratio = corners or all(
        scale is None or float(scale).is_integer() or (is_fixed([a, b]) and a * scale == b)
        for a, b, scale in zip(before, after, scales)
    )
    if is_by_ratio and mode in ("nearest", "bilinear") and "_aa" not in call.name:
        how: dict[str, Any] = {"interpolation": mode, "align_corners": bool(corners)}
        return on_images(x, rank, lambda images: F.resize(images, pair(after, 1), **how))
    require(is_fixed((*before, *after)), "of a free size")
    for axis, sizes in enumerate(zip(before, after, scales), 2):
        weights = _weights(call, *sizes, corners)
        if mode.startswith("nearest"):
            x = F.take(x, weights.argmax(0), axis)
        else:
            x = moved(moved(x, axis, -1) @ weights, -1, axis)
    return x
