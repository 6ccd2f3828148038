"""Batch, group, layer and RMS normalisation."""

import numpy as np

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes, volume
from .._graph.tensor import Tensor
from .._operations.activation import activate, checked_name
from .._operations.normalization import Grouping, Statistics, normalize, normalize_groups
from .._operations.rows import LayerNormalize
from .._operations.shaping import constant
from ._activation import channels
from ._builtin import Arrays, BuiltinLayer, Declared


class Normalization(BuiltinLayer):
    affine: bool

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        size = (channels(shape),)
        return {"weight": Declared(size, 1.0), "bias": Declared(size, 0.0)} if self.affine else {}


def _completed(arrays: Arrays, x: Tensor) -> dict[str, Tensor]:
    """The operations need a weight and a bias, so constants stand in for those that are absent."""
    ones = np.ones(channels(x.sizes), np.float32)
    return {"weight": constant(ones), "bias": constant(0 * ones), **arrays}


class BatchNorm(Normalization):
    """Normalises each channel over the batch and the pixels.

    Outside training, and when frozen, it uses ``state["running_mean"]`` and
    ``state["running_var"]``. ``momentum`` is the newest batch's weight in them, as in PyTorch.
    A batch that would make them NaN or infinite leaves them as they are. With ``affine=False`` it
    has no ``weight`` or ``bias``. Training needs at least two values per channel.
    """

    def __init__(
        self,
        *,
        momentum: float = 0.1,
        eps: float = 1e-5,
        affine: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.activation = checked_name(activation)
        self.momentum = checks.finite("momentum", momentum, 0, 1)
        self.affine = checks.flag("affine", affine)
        self.eps = checks.finite("eps", eps, 0)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return super()._declare(shape) | {
            "running_mean": Declared(shape[-1:], 0.0, trained=False),
            "running_var": Declared(shape[-1:], 1.0, trained=False),
        }

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        *rows, width = x.sizes
        learns = site.training and bool(self.trainable)
        if learns and volume(rows) == 1:
            raise ValueError(
                f"it needs more than one value per channel to train, "
                f"but its input has shape {x.sizes}"
            )
        grouping, arrays = Grouping(1, volume(rows), width, width), _completed(arrays, x)
        y = normalize(Statistics(grouping, self.eps, self.momentum), x, learns, **arrays)
        return activate(y, self.activation)


class GroupNorm(Normalization):
    """Normalises each sample over its pixels and each of ``groups`` groups of channels.

    With ``affine=False`` it has no ``weight`` or ``bias``.
    """

    def __init__(
        self, groups: int, *, eps: float = 1e-5, affine: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.groups = checks.integer("groups", groups)
        self.affine = checks.flag("affine", affine)
        self.eps = checks.finite("eps", eps, 0)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return normalize_groups(self.groups, self.eps, inputs[0], **_completed(arrays, inputs[0]))


class LayerNorm(Normalization):
    """Normalises over the last axis. With ``affine=False`` it has no ``weight`` or ``bias``."""

    def __init__(
        self,
        *,
        eps: float = 1e-5,
        use_bias: bool = True,
        affine: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.eps = checks.finite("eps", eps, 0)
        self.use_bias = checks.flag("use_bias", use_bias)
        self.affine = checks.flag("affine", affine)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        declared = super()._declare(shape)
        return {key: array for key, array in declared.items() if self.use_bias or key != "bias"}

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return LayerNormalize(self.eps)(x=inputs[0], **_completed(arrays, inputs[0]))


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
