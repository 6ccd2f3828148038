"""Activation layers."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from .. import _activations, _checks
from .._activations import BY_NAME, Clamp, Function, checked_name
from .._arrays import Array
from .._checks import Shape
from .._engine.node import Call, Gradients, Lowered, Upstream
from .._engine.tape import Slot, Tape
from ._base import TrainableFunction
from ._builtin import BuiltinLayer, Declared


class ElementwiseActivationType(enum.Enum):
    """onert's names for the activations."""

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
    return default if value is None else _checks.real(name, value)


def _choice(activation: Any, alpha: float | None, beta: float | None) -> tuple[str, Function]:
    name = activation.value if isinstance(activation, ElementwiseActivationType) else activation
    if checked_name(name) is None:
        raise ValueError(
            "no activation is set: pass one to the constructor, or op_type to configure()"
        )
    kind, default_alpha, default_beta = BY_NAME[name]
    alpha, beta = _setting("alpha", alpha, default_alpha), _setting("beta", beta, default_beta)
    if kind in (_activations.LEAKY_RELU, _activations.ELU):
        return name, Function(kind, _checks.finite("alpha", alpha))
    if kind != _activations.CLAMP:
        return name, Function(kind)
    if not beta < alpha:
        raise ValueError(f"beta, the lower clamp, must be below alpha, not {beta} and {alpha}")
    return name, Function(kind, alpha, beta)


class ElementwiseActivationLayer(BuiltinLayer):
    """An activation, named as in :mod:`nnacl_py.ops` or chosen in ``configure`` as in onert.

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
        """None where it is the named activation's default."""
        return self._unusual("alpha")

    @property
    def beta(self) -> float | None:
        """None where it is the named activation's default."""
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

    def _as_clamp(self) -> Clamp | None:
        kind, high, low = self._function
        return (low, high) if kind == _activations.CLAMP else None

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        kind, alpha, beta = self._function
        dims = (kind, call.x.size)
        y = tape.compute(
            "activation", dims, [call.x], call.shape, (alpha, beta), overwrites=[call.x]
        )
        # Where the output tells the gradient, the input need not be kept.
        from_output = kind in (_activations.CLAMP, _activations.SIGMOID, _activations.TANH) or (
            kind == _activations.LEAKY_RELU and alpha >= 0
        )
        saved = y if from_output else call.x

        def backward(up: Upstream) -> Gradients:
            inputs = [up.dy, saved]
            return [
                tape.compute(
                    "activation_grad", dims, inputs, call.shape, (alpha, beta), overwrites=inputs
                )
            ]

        return y, backward


Activation = ElementwiseActivationLayer


class ActivatedLayer(BuiltinLayer):
    """A layer that takes ``activation=``."""

    _takes_clamp = True

    def __init__(self, activation: str | None, name: str | None) -> None:
        super().__init__(name=name)
        self.activation = checked_name(activation)

    def _activation_layer(self) -> TrainableFunction | None:
        return Activation(self.activation) if self.activation else None


def channel_matrix(shape: Shape) -> tuple[int, int]:
    """The rows and columns of a tensor seen as a matrix over its last axis."""
    if len(shape) < 2:
        raise ValueError("the input needs a channel axis after the batch axis")
    return math.prod(shape[:-1]), shape[-1]


class ChannelLayer(BuiltinLayer):
    """A layer that works along the last axis and keeps the shape."""

    def _output_shape(self, *shapes: Shape) -> Shape:
        channel_matrix(shapes[0])
        return shapes[0]


class PReLU(ChannelLayer):
    """Leaky ReLU with a trained slope, ``"weight"``, for each channel. Slopes start at 0.25."""

    def _declare(self, shape: Shape) -> dict[str, Declared]:
        return {"weight": Declared(shape[-1:], 0.25)}

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        dims, x, slopes = channel_matrix(call.shape), call.x, self._value("weight")

        def backward(up: Upstream) -> Gradients:
            if call.learns:
                tape.emit("slope_grad", dims, [up.dy, x, self._grad("weight", True)])
            if not up.wanted[0]:
                return [None]
            return [
                tape.compute("sloped", dims, [up.dy, x, slopes], call.shape, overwrites=[up.dy])
            ]

        return tape.compute("sloped", dims, [x, x, slopes], call.shape), backward


class Softmax(ChannelLayer):
    """Softmax over the last axis, or its logarithm. ``SoftmaxCrossEntropy`` needs neither."""

    def __init__(self, *, log: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.log = _checks.flag("log", log)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        dims, y = (*channel_matrix(call.shape), self.log), Slot(call.shape)
        tape.emit("softmax", dims, [call.x, y], result=y, overwrites=[] if self.log else [call.x])

        def backward(up: Upstream) -> Gradients:
            dx = Slot(call.shape)
            tape.emit("softmax_grad", dims, [up.dy, dx, y], result=dx, overwrites=[up.dy])
            return [dx]

        return y, backward


class Dropout(BuiltinLayer):
    """In training, zeroes each value with probability ``rate`` and scales up the rest.

    The mask is a function of the seed, the step, the layer's place and the value's index.
    """

    def __init__(self, rate: float, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.rate = _checks.finite("rate", rate, 0, 1)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        def drop(x: Any) -> Any:
            if not call.training or self.rate == 0:
                return x
            y = Slot(call.shape)
            dims = (call.shape[0], math.prod(call.shape[1:]), call.position)
            tape.emit("dropout", dims, [x, y, call.counter], (self.rate,), result=y, overwrites=[x])
            return y

        return drop(call.x), lambda up: [drop(up.dy)]
