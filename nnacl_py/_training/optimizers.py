"""The optimizers."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, aligned_copy, allocate
from .._graph.tensor import Parameter
from .._model.model import Model
from ..layers._base import TrainableFunction
from . import advice
from .gradients import LARGEST_NORM, LARGEST_NORM_TO_SQUARE, GlobalNorm


def _not_negative(name: str, value: Any) -> float:
    return checks.finite(name, value, 0)


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if not checks.is_sequence(value) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    betas = tuple(checks.finite(name, beta, 0, 1) for beta in value)
    if 1 in betas:
        raise ValueError(f"{name} must be below 1, not {betas}")
    return betas


class _Optimizer:
    _operation: ClassVar[str]
    _setting_names: ClassVar[tuple[str, ...]]  # the operation's, beside the learning rate
    _largest_norm: ClassVar[float] = LARGEST_NORM  # of gradients that its state can take
    _checkers: ClassVar[dict[str, Callable[[str, Any], Any]]]  # the constructor's arguments

    def __init__(self, lr: float) -> None:
        self.lr = lr
        self._state: dict[Parameter, dict[str, Array]] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: dict[Any, _core.Program] = {}
        self._latest: tuple[Any, tuple[bool, ...], _core.Program] | None = None
        self._norms: dict[_core.Program, GlobalNorm] = {}  # of the gradients that each reads
        self._settings = np.zeros(
            1 + len(self._setting_names)
        )  # the kernel reads them at each step

    def _kernel_settings(self) -> tuple[float, ...]:
        """In the order of their names."""
        raise NotImplementedError

    def _state_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def step(self, model: Model | TrainableFunction) -> None:
        """Update a model or a bare layer from its ``grads`` as they stand.

        If they are not finite, it changes nothing and warns.
        """
        if isinstance(model, Model):
            with model._lock:
                self._checked_update(model._network.weighted)
        elif not isinstance(model, TrainableFunction):
            raise TypeError(f"model must be a Model or a layer, not {type(model).__name__}")
        elif not model._built:
            raise RuntimeError("configure() must come before an optimizer's step")
        else:
            self._checked_update(model._weighted())

    def _checked_update(self, layers: list[TrainableFunction]) -> None:
        flags = tuple([bool(layer.trainable) for layer in layers])
        if (update := self._program(layers, flags)) not in self._norms:
            self._norms[update] = GlobalNorm(
                [p.grad for layer in layers if layer.trainable for p in layer._parameters.values()]
            )
        norm = self._norms[update]
        norm.measure.run(norm.check(self._largest_norm), update)
        if not norm.passed:
            advice.warn_of_skipped_step()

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

    def _program(
        self, layers: list[TrainableFunction], flags: tuple[bool, ...], lr_factor: float = 1.0
    ) -> _core.Program:
        """The update of these layers, at the present settings. ``flags`` say which are trained."""
        latest = self._latest
        if latest is None or latest[0] is not layers or latest[1] != flags:
            latest = self._latest = layers, flags, self._found_program(layers, flags)
            self._settings[1:] = self._kernel_settings()
        self._settings[0] = self.lr * lr_factor
        return latest[2]

    def _found_program(
        self, layers: list[TrainableFunction], flags: tuple[bool, ...]
    ) -> _core.Program:
        names = self._state_names()
        key = (names, flags, *[p for layer in layers for p in layer._parameters.values()])
        if key not in self._programs:
            program = _core.Program()
            settings = dict(zip(("lr", *self._setting_names), self._settings.reshape(-1, 1)))
            for parameter, state in self._states(layers, names).items():
                arrays = {"value": parameter.value, "grad": parameter.grad}
                arrays |= {name: state[name] for name in names}
                program.add(self._operation, length=parameter.value.size, **settings, **arrays)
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
        if name in self._checkers:
            value = self._checkers[name](name, value)
            self._latest = None
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_programs", "_latest", "_norms", "_settings")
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
    _setting_names = ("momentum", "weight_decay", "nesterov")
    _checkers: ClassVar = {
        "lr": _not_negative,
        "momentum": _not_negative,
        "weight_decay": _not_negative,
        "nesterov": checks.flag,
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
    _setting_names = ("beta1", "beta2", "eps", "weight_decay", "decoupled_decay")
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
