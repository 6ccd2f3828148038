"""The convolution of signals."""

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .._operations import signals
from .._operations.activation import activate, checked_name
from .._operations.convolution import Convolve
from .._operations.shaping import reshape
from .._operations.window import Axis, Convolution
from ._builtin import Arrays, BuiltinLayer, Declared
from ._convolution import weight_and_bias


class Conv1D(BuiltinLayer):
    """Convolves ``(length, channels)``. The weight is ``(kernel, in / groups, filters)``.

    Parameters
    ----------
    filters, kernel_size, stride, dilation : int
        The output's channels; and the window's taps, its step and the distance between its taps.
    padding : int, (before, after), "valid", "same" or "causal"
        ``"same"`` gives ``ceil(length / stride)`` steps. So does ``"causal"``, which pads only the
        start, so that no step sees a later one.
    groups : int
        Splits the input's channels and the filters into groups that do not mix.
    use_bias : bool
    activation : str, optional
        A name from :mod:`nnacl_py.ops`.

    Examples
    --------
    >>> Conv1D(32, 5, stride=2, padding="same", activation="relu")(Input((100, 8))).shape
    (None, 50, 32)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        *,
        stride: int = 1,
        padding: signals.SignalPadding = 0,
        dilation: int = 1,
        groups: int = 1,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.use_bias, self.activation = checks.flag("use_bias", use_bias), checked_name(activation)
        self.filters = checks.integer("filters", filters)
        self.kernel_size = checks.integer("kernel_size", kernel_size)
        self.stride = checks.integer("stride", stride)
        self.padding = signals.checked_signal_padding(padding, ("same", "causal"))
        self.dilation = checks.integer("dilation", dilation)
        self.groups = checks.integer("groups", groups)
        if self.filters % self.groups:
            raise ValueError(f"groups ({groups}) must divide filters ({filters})")

    def _axis(self, shape: Sizes) -> Axis:
        window = (self.kernel_size, self.stride, self.dilation, self.padding)
        return signals.signal_axes(shape, *window)[1]

    def _convolution(self, shape: Sizes) -> Convolution:
        return signals.signal_convolution(shape, self.filters, self._axis(shape), self.groups)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return weight_and_bias(
            self._convolution(shape).weight_shape[1:], self.filters, self.use_bias
        )

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        conv = self._convolution(inputs[0].sizes)
        weight = reshape(arrays["weight"], conv.weight_shape)
        y = Convolve(conv)(x=signals.as_image(inputs[0]), weight=weight, bias=arrays.get("bias"))
        return signals.as_signal(activate(y, self.activation))  # in this order a clamp fuses
