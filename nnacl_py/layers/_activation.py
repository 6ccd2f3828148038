"""Activation layers."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from .._base import checks
from .._base.arrays import Array
from .._graph.composite import Site
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .._operations import rows
from .._operations.activation import BY_NAME, Activate, Function, Sloped, checked_name
from .._operations.random import Drop
from ._builtin import Arrays, BuiltinLayer, Declared


class ElementwiseActivationType(enum.Enum):
    """Holds onert's names for the activations."""

    kReLU = "relu"
    kLeakyReLU = "leaky_relu"
    kLogistic = "sigmoid"
    kTanh = "tanh"
    kHSwish = "hswish"
    kHSigmoid = "hsigmoid"
    kElu = "elu"
    kGelu = "gelu"
    kSilu = "silu"
    kSoftplus = "softplus"


def _setting(name: str, value: Any, default: float) -> float:
    if isinstance(value, str) and value in ("inf", "-inf"):
        return float(value)
    return default if value is None else checks.real(name, value)


def _choice(activation: Any, alpha: float | None, beta: float | None) -> tuple[str, Function]:
    name = activation.value if isinstance(activation, ElementwiseActivationType) else activation
    if checked_name(name) is None:
        raise ValueError(
            "no activation is set: pass one to the constructor, or op_type to configure()"
        )
    kind, default_alpha, default_beta = BY_NAME[name]
    alpha, beta = _setting("alpha", alpha, default_alpha), _setting("beta", beta, default_beta)
    if kind in ("leaky_relu", "elu"):
        return name, Function(kind, checks.finite("alpha", alpha))
    if kind != "clamp":
        return name, Function(kind)
    if not beta < alpha:
        raise ValueError(f"beta, the lower clamp, must be below alpha, not {beta} and {alpha}")
    return name, Function(kind, alpha, beta)


class ElementwiseActivationLayer(BuiltinLayer):
    """Applies an activation, named as in :mod:`nnacl_py.ops` or chosen in ``configure``.

    For ReLU, ``alpha`` is the upper clamp and ``beta`` the lower. For leaky ReLU and ELU,
    ``alpha`` is the slope. The others ignore both.
    """

    _name_stem = "activation"

    def __init__(
        self,
        activation: str | ElementwiseActivationType | None = None,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._chosen = None if activation is None else _choice(activation, alpha, beta)

    @property
    def activation(self) -> str | None:
        return self._chosen[0] if self._chosen else None

    @property
    def alpha(self) -> float | None:
        """Gives the setting, or None where it is the named activation's default."""
        return self._unusual("alpha")

    @property
    def beta(self) -> float | None:
        """Gives the setting, or None where it is the named activation's default."""
        return self._unusual("beta")

    def _unusual(self, field: str) -> float | None:
        if self._chosen is None:
            return None
        name, function = self._chosen
        value: float = getattr(function, field)
        return None if value == getattr(BY_NAME[name], field) else value

    @property
    def _function(self) -> Function:
        return (self._chosen or _choice(None, None, None))[1]

    def configure(
        self,
        input: Any,
        output: Array,
        alpha: float | None = None,
        beta: float | None = None,
        op_type: ElementwiseActivationType | None = None,
        *,
        seed: int = 0,
    ) -> None:
        """Bind x and y. ``alpha``, ``beta`` and ``op_type`` choose the activation."""
        before = self._chosen
        self._chosen = self._asked_for(alpha, beta, op_type)
        try:
            super().configure(input, output, seed=seed)
        except BaseException:
            self._chosen = before
            raise

    def configureBackward(
        self,
        input: Any,
        back_prop_input: Any,
        back_prop_output: Array,
        alpha: float | None = None,
        beta: float | None = None,
        op_type: ElementwiseActivationType | None = None,
    ) -> None:
        """Bind dx and dy. The activation, if given, must be the forward pass's."""
        if self._binding is not None and self._asked_for(alpha, beta, op_type)[1] != self._function:
            raise ValueError("alpha, beta and op_type must be those that configure() was given")
        super().configureBackward(input, back_prop_input, back_prop_output)

    def _asked_for(
        self, alpha: float | None, beta: float | None, op_type: Any
    ) -> tuple[str, Function]:
        if op_type is not None:
            return _choice(op_type, alpha, beta)
        return _choice(
            self.activation,
            self.alpha if alpha is None else alpha,
            self.beta if beta is None else beta,
        )

    def _build_once(self, input_shape: Any, entropy: Sequence[int]) -> None:
        _choice(self.activation, None, None)  # a model needs the activation from the start
        super()._build_once(input_shape, entropy)

    def get_config(self) -> dict[str, Any]:
        # JSON has no infinity, so the constructor also takes these strings.
        return {
            key: str(value) if value in (math.inf, -math.inf) else value
            for key, value in super().get_config().items()
        }

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        # An activation that configure() has yet to choose keeps the shape like any other.
        return Activate(self._function)(x=inputs[0]) if self._chosen else inputs[0]


Activation = ElementwiseActivationLayer


def channels(shape: Sizes) -> Any:
    if len(shape) < 2:
        raise ValueError("the input needs a channel axis after the batch axis")
    return shape[-1]


class PReLU(BuiltinLayer):
    """Applies a leaky ReLU with a trained slope, ``"weight"``, for each channel.

    Slopes start at 0.25.
    """

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return {"weight": Declared((channels(shape),), 0.25)}

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return Sloped()(values=inputs[0], x=inputs[0], slopes=arrays["weight"])


class Softmax(BuiltinLayer):
    """Takes the softmax over the last axis, or its logarithm.

    ``SoftmaxCrossEntropy`` needs neither.
    """

    def __init__(self, *, log: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.log = checks.flag("log", log)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        channels(inputs[0].sizes)
        return (rows.LogSoftmax if self.log else rows.Softmax)()(x=inputs[0])


class Dropout(BuiltinLayer):
    """Zeroes each value with probability ``rate`` in training, and scales up the rest.

    The mask is a function of the seed, the step, the call's place and the value's index.
    """

    def __init__(self, rate: float, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.rate = checks.finite("rate", rate, 0, 1)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return Drop(self.rate, site)(x=inputs[0]) if site.training and self.rate else inputs[0]
