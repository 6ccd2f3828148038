"""Batch, group and layer normalisation. Each has a weight and a bias per channel."""

import math

from .. import _checks
from .._activations import NO_CLAMP
from .._arrays import Array
from .._checks import Shape
from .._engine.node import Call, DeferredNorm, DeferredNormGrad, Gradients, Lowered, Upstream
from .._engine.tape import Slot, Tape
from ._activation import ActivatedLayer, ChannelLayer, channel_matrix
from ._builtin import Declared


class Normalization(ChannelLayer):
    eps: float

    def _declare(self, shape: Shape) -> dict[str, Declared]:
        return {"weight": Declared(shape[-1:], 1.0), "bias": Declared(shape[-1:], 0.0)}

    def _grads(self, call: Call) -> list[Array | None]:
        return [self._grad("weight", call.learns), self._grad("bias", call.learns)]


class StatisticsNormalization(Normalization):
    """What batch and group normalisation share; csrc/norm/normalize.c explains the dims."""

    _takes_addend = True
    _takes_clamp = True

    def _masks_its_clamp(self, call: Call) -> bool:
        return call.addend is None

    def _normalize(self, tape: Tape, call: Call, dims: Shape, momentum: float = 0.0) -> Lowered:
        y, saved = Slot(call.shape), Slot((3, dims[0], dims[2]))
        shared = [call.x, self._value("weight"), self._value("bias"), saved]
        moments = call.input_moments if self._is_batch_norm and call.learns else None
        running = list(self._state.values())
        # New running statistics are made aside, since one NaN in them would stay for ever.
        updated = [tape.compute("copy", (a.size,), [a], a.shape) for a in running if call.learns]
        tape.emit(
            "normalize",
            dims,
            [*shared, call.addend, None if call.deferred else y, moments, *(updated or running)],
            (*call.clamp, self.eps, momentum),
            result=None if call.deferred else y,
            overwrites=[call.x, call.addend],
        )
        if updated:
            tape.emit("copy_pair_if_finite", (dims[2],), [*updated, *running])

        def backward(up: Upstream) -> Gradients:
            sums = call.output_norm.sums if call.output_norm else None
            # A reader that has taken the sums has applied the clamp's mask too.
            clamp = call.clamp if self._masks_its_clamp(call) and sums is None else NO_CLAMP
            line = Slot((2, dims[2])) if up.deferred and self._is_batch_norm else None
            dx = Slot(call.shape) if up.wanted[0] and line is None else None
            tape.emit(
                "normalize_grad",
                dims,
                [*shared, up.dy, dx, *self._grads(call), sums, line],
                clamp,
                result=dx,
                overwrites=[up.dy, call.x],
            )
            if line is None:
                return [dx]
            up.dx_norm = DeferredNormGrad(call.x, saved, self._value("bias"), line, clamp)
            return [up.dy]

        if call.deferred:
            call.output_norm = DeferredNorm(saved, self._value("bias"), call.clamp)
        return call.x if call.deferred else y, backward


class BatchNorm(StatisticsNormalization, ActivatedLayer):
    """Normalises each channel over the batch and the pixels.

    Outside training, and when frozen, it uses ``state["running_mean"]`` and
    ``state["running_var"]``. ``momentum`` is the newest batch's weight in them, as in PyTorch.
    A batch that would make them NaN or infinite leaves them as they are.
    """

    _is_batch_norm = True

    def __init__(
        self,
        *,
        momentum: float = 0.1,
        eps: float = 1e-5,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(activation, name)
        self.momentum = _checks.finite("momentum", momentum, 0, 1)
        self.eps = _checks.finite("eps", eps, 0)

    def _declare(self, shape: Shape) -> dict[str, Declared]:
        return super()._declare(shape) | {
            "running_mean": Declared(shape[-1:], 0.0, trained=False),
            "running_var": Declared(shape[-1:], 1.0, trained=False),
        }

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        rows, channels = channel_matrix(call.shape)
        if call.learns and rows == 1:
            raise ValueError(
                f"{self!r} needs more than one value per channel to train, "
                f"but its input has shape {call.shape}"
            )
        return self._normalize(
            tape, call, (1, rows, channels, channels, call.learns), self.momentum
        )


class GroupNorm(StatisticsNormalization):
    """Normalises each sample over its pixels and each of ``groups`` groups of channels."""

    def __init__(self, groups: int, *, eps: float = 1e-5, name: str | None = None) -> None:
        super().__init__(name=name)
        self.groups = _checks.integer("groups", groups)
        self.eps = _checks.finite("eps", eps, 0)

    def _output_shape(self, *shapes: Shape) -> Shape:
        if (channels := channel_matrix(shapes[0])[1]) % self.groups:
            raise ValueError(
                f"groups ({self.groups}) must divide the input's channels ({channels})"
            )
        return shapes[0]

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        samples, *pixels, channels = call.shape
        return self._normalize(
            tape, call, (samples, math.prod(pixels), channels, self.groups, True)
        )


class LayerNorm(Normalization):
    """Normalises over the last axis."""

    def __init__(self, *, eps: float = 1e-5, name: str | None = None) -> None:
        super().__init__(name=name)
        self.eps = _checks.finite("eps", eps, 0)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        dims, weight = channel_matrix(call.shape), self._value("weight")
        y, inverses = Slot(call.shape), Slot(dims[:1])
        normal = Slot(call.shape) if call.recording else None
        tape.emit(
            "layer_norm",
            dims,
            [call.x, y, weight, self._value("bias"), normal, inverses],
            (self.eps,),
            result=y,
            overwrites=[call.x],
        )

        def backward(up: Upstream) -> Gradients:
            dx = Slot(call.shape) if up.wanted[0] else None
            tape.emit(
                "layer_norm_grad",
                dims,
                [up.dy, dx, weight, normal, inverses, *self._grads(call)],
                result=dx,
                overwrites=[up.dy],
            )
            return [dx]

        return y, backward
