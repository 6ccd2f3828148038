"""PyTorch's tensors as the memory that kernels take: dense, with 32 bits to an element."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

_INT32 = torch.iinfo(torch.int32)


class Declined(Exception):
    """Says why PyTorch must run a stretch this time. Nothing has changed yet."""


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint


class Layout(NamedTuple):
    dtype: torch.dtype
    order: tuple[int, ...] | None = None  # the axes, outermost first, if not in their own order

    @classmethod
    def of(cls, fake: torch.Tensor) -> "Layout":
        """Follows the strides of floats, so that channels-last tensors need no copy."""
        strides = [_hint(stride) for stride in fake.stride()]
        long = [axis for axis, size in enumerate(fake.shape) if _hint(size) > 1]
        lying = sorted(long, key=lambda axis: -strides[axis])
        if lying == long or not all(strides[axis] for axis in long):
            return cls(fake.dtype)
        places = dict(zip(long, lying))
        return cls(fake.dtype, tuple(places.get(axis, axis) for axis in range(fake.ndim)))

    def memory(self, x: torch.Tensor) -> torch.Tensor:
        """Returns a tensor that has x's values in this layout, and x's memory if that has."""
        if x.dtype == torch.int64 and x.numel():
            low, high = map(int, torch.aminmax(x))
            if low < _INT32.min or high > _INT32.max:
                raise Declined("an integer does not fit 32 bits")
        if x.dtype != torch.float32:
            x = x.to(torch.int32)
        return (x if self.order is None else x.permute(self.order)).contiguous()

    def empty(self, shape: Sequence[int]) -> torch.Tensor:
        dtype = torch.float32 if self.dtype == torch.float32 else torch.int32
        if self.order is None:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return torch.empty_permuted(shape, self.order, dtype=dtype, device="cpu")
