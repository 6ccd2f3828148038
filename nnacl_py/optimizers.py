"""Optimizers, with PyTorch's formulas and defaults. Their settings may change between steps."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from . import _advice, _checks, _core
from ._arrays import Array, aligned_copy, allocate
from ._gradients import LARGEST_NORM, LARGEST_NORM_TO_SQUARE, GlobalNorm
from ._model import Model
from .layers._base import Parameter, TrainableFunction

__all__ = ["SGD", "Adam", "AdamW"]


def _not_negative(name: str, value: Any) -> float:
    return _checks.finite(name, value, 0)


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if not _checks.is_sequence(value) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    betas = tuple(_checks.finite(name, beta, 0, 1) for beta in value)
    if 1 in betas:
        raise ValueError(f"{name} must be below 1, not {betas}")
    return betas


class _Optimizer:
    _operation: ClassVar[str]
    _largest_norm: ClassVar[float] = LARGEST_NORM  # of gradients that its state can take
    _checkers: ClassVar[dict[str, Callable[[str, Any], Any]]]  # the constructor's arguments

    def __init__(self, lr: float) -> None:
        self.lr = lr
        self._state: dict[Parameter, dict[str, Array]] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: dict[Any, _core.Program] = {}
        self._norms: dict[_core.Program, GlobalNorm] = {}  # of the gradients that each reads
        self._settings = np.zeros(6)  # as the kernel reads them at each step

    def _kernel_settings(self) -> tuple[float, ...]:
        """All but the learning rate, in the order of csrc/optimizer/optimizer.c."""
        raise NotImplementedError

    def _state_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def step(self, model: Model | TrainableFunction) -> None:
        """Update a model or a bare layer from its ``grads`` as they stand.

        If they are not finite, it changes nothing and warns.
        """
        if isinstance(model, Model):
            with model._lock:
                self._checked_update(model._weighted)
        elif not isinstance(model, TrainableFunction):
            raise TypeError(f"model must be a Model or a layer, not {type(model).__name__}")
        elif not model._built:
            raise RuntimeError("configure() must come before an optimizer's step")
        else:
            self._checked_update([model])

    def _checked_update(self, layers: list[TrainableFunction]) -> None:
        if (update := self._program(layers)) not in self._norms:
            self._norms[update] = GlobalNorm(
                [grad for layer in layers if layer.trainable for grad in layer.grads.values()]
            )
        norm = self._norms[update]
        norm.measure.run(norm.check(self._largest_norm), update)
        if not norm.passed:
            _advice.warn_of_skipped_step()

    @property
    def _overrides_step(self) -> bool:
        return getattr(self.step, "__func__", None) is not _Optimizer.step

    def _scaled_step(self, model: Model, lr_factor: float) -> None:
        """An overridden ``step`` finds the scheduled rate in ``lr``, and may change it for good."""
        base = self.lr
        self.lr = scaled = base * lr_factor
        try:
            self.step(model)
        finally:
            self.lr = self.lr / lr_factor if self.lr != scaled and lr_factor else base

    def _program(self, layers: list[TrainableFunction], lr_factor: float = 1.0) -> _core.Program:
        """The update of these layers, at the present settings."""
        settings, names = (self.lr * lr_factor, *self._kernel_settings()), self._state_names()
        self._settings[: len(settings)] = settings
        key = (names, *[(layer.trainable, *layer._parameters.values()) for layer in layers])
        if key not in self._programs:
            program = _core.Program()
            for parameter, state in self._states(layers, names).items():
                buffers = [self._settings[: len(settings)], parameter.value, parameter.grad]
                program.add(
                    self._operation,
                    (parameter.value.size,),
                    buffers + [state[name] for name in names],
                )
            self._programs[key] = program
        return self._programs[key]

    def _states(
        self, layers: list[TrainableFunction], names: tuple[str, ...]
    ) -> dict[Parameter, dict[str, Array]]:
        """Makes the state that trained parameters lack, and drops that of frozen ones."""
        states = {}
        for layer in layers:
            for parameter in layer._parameters.values():
                if bool(layer.trainable) != (parameter in self._state):
                    self._programs.clear()  # they hold the old state, or would not drop the new
                    self._norms.clear()
                if not layer.trainable:
                    self._state.pop(parameter, None)
                    continue
                state = states[parameter] = self._state.setdefault(parameter, {})
                state.update({n: _fresh_state(n, parameter) for n in names if n not in state})
        return states

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._checkers}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(
            name, self._checkers[name](name, value) if name in self._checkers else value
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_programs", "_norms", "_settings")
        kept = {key: value for key, value in vars(self).items() if key not in remade}
        # A step in another thread may add to these dicts while pickle walks them.
        return kept | {"_state": {p: state.copy() for p, state in self._state.copy().items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = {parameter: _owned_state(arrays) for parameter, arrays in self._state.items()}
        self._start_afresh()


def _fresh_state(name: str, parameter: Parameter) -> Array:
    return np.zeros(1, np.int64) if name == "steps" else allocate(parameter.value.shape)


def _owned_state(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: np.array(a) if name == "steps" else aligned_copy(a) for name, a in arrays.items()}


class SGD(_Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    _operation = "sgd"
    _checkers: ClassVar = {
        "lr": _not_negative,
        "momentum": _not_negative,
        "weight_decay": _not_negative,
        "nesterov": _checks.flag,
    }

    def __init__(
        self, lr: float, *, momentum: float = 0, weight_decay: float = 0, nesterov: bool = False
    ) -> None:
        super().__init__(lr)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.nesterov = nesterov

    def __setattr__(self, name: str, value: Any) -> None:
        settings = vars(self) | {name: value}
        if (
            name in ("momentum", "nesterov")
            and settings.get("nesterov")
            and settings["momentum"] == 0
        ):
            raise ValueError("nesterov=True needs a momentum above 0")
        super().__setattr__(name, value)

    def _kernel_settings(self) -> tuple[float, ...]:
        return self.momentum, self.weight_decay, self.nesterov

    def _state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()


class Adam(_Optimizer):
    """Adam. ``weight_decay`` is added to the gradient."""

    _operation = "adam"
    _largest_norm = LARGEST_NORM_TO_SQUARE
    _checkers: ClassVar = {
        "lr": _not_negative,
        "betas": _betas,
        "eps": _not_negative,
        "weight_decay": _not_negative,
    }

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr)
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay

    def _kernel_settings(self) -> tuple[float, ...]:
        return *self.betas, self.eps, self.weight_decay, 0

    def _state_names(self) -> tuple[str, ...]:
        return "mean", "square", "steps"


class AdamW(Adam):
    """Adam, with a ``weight_decay`` that shrinks the weights directly."""

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _kernel_settings(self) -> tuple[float, ...]:
        return *self.betas, self.eps, 0, self.weight_decay
