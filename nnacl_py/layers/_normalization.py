"""Batch, group, layer and RMS normalisation."""

import numpy as np

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes, volume
from .._graph.tensor import Tensor
from .._operations.activation import activate, checked_name
from .._operations.normalization import Grouping, Statistics, normalize
from .._operations.rows import LayerNormalize
from .._operations.shaping import constant
from ._activation import channels
from ._builtin import Arrays, BuiltinLayer, Declared


class Normalization(BuiltinLayer):
    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        size = (channels(shape),)
        return {"weight": Declared(size, 1.0), "bias": Declared(size, 0.0)}


class BatchNorm(Normalization):
    """Normalises each channel over the batch and the pixels.

    Outside training, and when frozen, it uses ``state["running_mean"]`` and
    ``state["running_var"]``. ``momentum`` is the newest batch's weight in them, as in PyTorch.
    A batch that would make them NaN or infinite leaves them as they are.
    """

    def __init__(
        self,
        *,
        momentum: float = 0.1,
        eps: float = 1e-5,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.activation = checked_name(activation)
        self.momentum = checks.finite("momentum", momentum, 0, 1)
        self.eps = checks.finite("eps", eps, 0)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return super()._declare(shape) | {
            "running_mean": Declared(shape[-1:], 0.0, trained=False),
            "running_var": Declared(shape[-1:], 1.0, trained=False),
        }

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        *rows, width = x._sizes
        learns = site.training and bool(self.trainable)
        if learns and volume(rows) == 1:
            raise ValueError(
                f"it needs more than one value per channel to train, "
                f"but its input has shape {x._sizes}"
            )
        grouping = Grouping(1, volume(rows), width, width)
        y = normalize(Statistics(grouping, self.eps, self.momentum), x, learns, **arrays)
        return activate(y, self.activation)


class GroupNorm(Normalization):
    """Normalises each sample over its pixels and each of ``groups`` groups of channels."""

    def __init__(self, groups: int, *, eps: float = 1e-5, name: str | None = None) -> None:
        super().__init__(name=name)
        self.groups = checks.integer("groups", groups)
        self.eps = checks.finite("eps", eps, 0)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        samples, *pixels, width = inputs[0]._sizes
        if width % self.groups:
            raise ValueError(f"groups ({self.groups}) must divide the input's channels ({width})")
        grouping = Grouping(samples, volume(pixels), width, self.groups)
        return normalize(Statistics(grouping, self.eps), inputs[0], True, **arrays)


class LayerNorm(Normalization):
    """Normalises over the last axis."""

    def __init__(
        self, *, eps: float = 1e-5, use_bias: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.eps = checks.finite("eps", eps, 0)
        self.use_bias = checks.flag("use_bias", use_bias)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        declared = super()._declare(shape)
        return declared if self.use_bias else {"weight": declared["weight"]}

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        weight = arrays["weight"]  # with no bias at all, the operation would be an RMS norm
        bias = arrays["bias"] if self.use_bias else constant(np.zeros(weight.shape, np.float32))
        return LayerNormalize(self.eps)(x=inputs[0], weight=weight, bias=bias)


class RMSNorm(BuiltinLayer):
    """Computes ``x / sqrt(mean(x ** 2) + eps) * weight`` over the last axis. It has no bias.

    With ``zero_centered`` it multiplies by ``1 + weight``, and the weight starts at zero.
    """

    def __init__(
        self, *, eps: float = 1e-6, zero_centered: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.eps = checks.finite("eps", eps, 0)
        self.zero_centered = checks.flag("zero_centered", zero_centered)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return {"weight": Declared((channels(shape),), 0.0 if self.zero_centered else 1.0)}

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        gain = arrays["weight"] + 1 if self.zero_centered else arrays["weight"]
        return LayerNormalize(self.eps)(x=inputs[0], weight=gain)
