"""The optimizers."""

import fnmatch
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, aligned_copy, allocate
from .._graph.tensor import Parameter
from .._model.model import Model, lock_of, network_of
from ..layers._base import TrainableFunction, parameters_of
from ..layers._inside import is_built, weighted_parts_of
from . import run_warnings
from .gradients import GradientPrograms

MOST_GROUPS = 256  # each is tried on every parameter

Groups = Mapping[str, Mapping[str, Any]]
Named = Mapping[str, TrainableFunction]


def _not_negative(name: str, value: Any) -> float:
    return checks.finite(name, value, 0)


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if not checks.is_sequence(value) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    betas = tuple(checks.finite(name, beta, 0, 1) for beta in value)
    if 1 in betas:
        raise ValueError(f"{name} must be below 1, not {betas}")
    return betas


def _checked_groups(groups: Any, checkers: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    groups = {} if groups is None else groups
    if not isinstance(groups, Mapping) or not all(
        isinstance(glob, str) and isinstance(group, Mapping) for glob, group in groups.items()
    ):
        example = {"*.bias": {"weight_decay": 0}}
        raise TypeError(f"groups must map globs to settings, as in {example}, not be {groups!r}")
    if len(groups) > MOST_GROUPS:
        raise ValueError(f"groups may have {MOST_GROUPS} globs, not {len(groups):,}")
    allowed = {"lr_factor": _not_negative} | {k: v for k, v in checkers.items() if k != "lr"}
    for glob, group in groups.items():
        if unknown := [repr(name) for name in group if name not in allowed]:
            raise ValueError(
                f"groups[{glob!r}] has {checks.listing(unknown)}, "
                f"but a group may set only {', '.join(allowed)}"
            )
    return {
        glob: {k: allowed[k](f"groups[{glob!r}][{k!r}]", value) for k, value in group.items()}
        for glob, group in groups.items()
    }


class _Optimizer:
    _operation: ClassVar[str]
    _setting_names: ClassVar[tuple[str, ...]]  # the operation's, beside the learning rate
    largest_norm: ClassVar[float] = math.inf  # of gradients that its state can take
    _checkers: ClassVar[dict[str, Callable[[str, Any], Any]]]  # the constructor's arguments
    _groups: Mapping[str, dict[str, Any]] = {}

    def __init__(self, lr: float) -> None:
        self.lr = lr
        self.parameter_states: dict[Parameter, dict[str, Array]] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: dict[Any, _core.Program] = {}
        self._latest: tuple[Any, tuple[bool, ...], _core.Program] | None = None
        self._drivers: dict[_core.Program, _core.Driver] = {}  # for `step`, by the update
        # The kernel reads them at each step. A row for each group, and the last for all else.
        self._settings = np.zeros((len(self._groups) + 1, len(self._setting_names)))
        # The driver sets the first row, each group's rate, from the second.
        self.group_rates = np.array([[g.get("lr_factor", 1.0) for g in self._each_group()]] * 2)
        self._warned = False

    @property
    def groups(self) -> Groups:
        """Gives settings by glob, for the parameters that it is the first to match.

        Assign to change.
        """
        return MappingProxyType({glob: MappingProxyType(g) for glob, g in self._groups.items()})

    @groups.setter
    def groups(self, groups: Groups | None) -> None:
        checked = _checked_groups(groups, self._checkers)
        for group in checked.values():
            self._check_together(vars(self) | group)
        self._groups = checked
        self._start_afresh()

    def _each_group(self) -> list[dict[str, Any]]:
        return [*self._groups.values(), {}]

    def _check_together(self, settings: Mapping[str, Any]) -> None:
        """Raises for settings that are each valid but contradict one another."""

    def _kernel_settings(self, settings: Mapping[str, Any]) -> tuple[float, ...]:
        """Returns the kernel's settings in the order of their names."""
        raise NotImplementedError

    def state_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def step(self, model: Model | TrainableFunction) -> None:
        """Update a model or a bare layer from its ``grads`` as they stand.

        If they are not finite, it changes nothing and warns.
        """
        if isinstance(model, Model):
            with lock_of(model):
                self._checked_update(network_of(model).weighted, network_of(model).layers)
        elif not isinstance(model, TrainableFunction):
            raise TypeError(f"model must be a Model or a layer, not {type(model).__name__}")
        elif not is_built(model):
            raise RuntimeError("configure() must come before an optimizer's step")
        else:
            self._checked_update(weighted_parts_of(model), {})

    def _checked_update(self, layers: list[TrainableFunction], named: Named | None) -> None:
        flags = tuple([bool(layer.trainable) for layer in layers])
        if (update := self.update_program(layers, flags, named)) not in self._drivers:
            gradients = GradientPrograms(
                [
                    p.grad
                    for layer in layers
                    if layer.trainable
                    for p in parameters_of(layer).values()
                ]
            )
            self._drivers[update] = _core.Driver(
                gradients.programs | {"update": update},
                gradients.dials,
                self.group_rates,
                self.largest_norm,
            )
        if not self._drivers[update].update_if_finite(self.lr):
            run_warnings.warn_of_skipped_step()

    @property
    def overrides_step(self) -> bool:
        return getattr(self.step, "__func__", None) is not _Optimizer.step

    def scaled_step(self, model: Model, lr_factor: float) -> None:
        """An overridden ``step`` finds the scheduled rate in ``lr``, and may change it for good."""
        base = self.lr
        self.lr = scaled = base * lr_factor
        try:
            self.step(model)
        finally:
            self.lr = self.lr / lr_factor if self.lr != scaled and lr_factor else base

    def update_program(
        self,
        layers: list[TrainableFunction],
        flags: tuple[bool, ...],
        named: Named | None = None,
    ) -> _core.Program:
        """Returns the update of these layers, at the present settings.

        ``flags`` say which are trained.

        ``named`` has a model's names for them, which may differ from their own. It is empty for a
        bare layer, which is only a part of what the groups are for.
        """
        latest = self._latest
        if latest is None or latest[0] is not layers or latest[1] != flags:
            latest = self._latest = layers, flags, self._found_program(layers, flags, named)
            own = {name: getattr(self, name) for name in self._checkers}
            for row, group in zip(self._settings, self._each_group()):
                row[:] = self._kernel_settings(own | group)
        return latest[2]

    def _group_numbers(
        self, layers: list[TrainableFunction], named: Named | None
    ) -> dict[Parameter, int]:
        """Maps each parameter to its group's number, or to -1 if it is in none."""
        names = {id(layer): name for name, layer in (named or {}).items()}
        keys = {
            parameter: f"{names.get(id(layer), layer.name or '')}.{key}"
            for layer in layers
            for key, parameter in parameters_of(layer).items()
        }
        matches = [
            {parameter for parameter, key in keys.items() if fnmatch.fnmatchcase(key, glob)}
            for glob in self._groups
        ]
        idle = [repr(glob) for glob, found in zip(self._groups, matches) if not found]
        if idle and named != {} and not self._warned:
            self._warned = True
            checks.warn(
                f"groups has {checks.listing(idle)}, which no parameter's name matches; "
                f"the names are {checks.listing(list(keys.values()))}"
            )
        return {p: next((i for i, found in enumerate(matches) if p in found), -1) for p in keys}

    def _found_program(
        self, layers: list[TrainableFunction], flags: tuple[bool, ...], named: Named | None
    ) -> _core.Program:
        names, numbers = self.state_names(), self._group_numbers(layers, named)
        key = (names, flags, *numbers.items())
        if key not in self._programs:
            program = _core.Program()
            for parameter, state in self._states(layers, names).items():
                group = numbers[parameter]
                arrays = {"value": parameter.value, "grad": parameter.grad}
                arrays |= {name: state[name] for name in names}
                arrays["lr"] = self.group_rates[0, group, None]
                arrays |= zip(self._setting_names, self._settings[group].reshape(-1, 1))
                program.add(self._operation, length=parameter.value.size, **arrays)
            self._programs[key] = program
        return self._programs[key]

    def _states(
        self, layers: list[TrainableFunction], names: tuple[str, ...]
    ) -> dict[Parameter, dict[str, Array]]:
        """Makes the state that trained parameters lack, and drops that of frozen ones."""
        states = {}
        for layer in layers:
            for parameter in parameters_of(layer).values():
                if bool(layer.trainable) != (parameter in self.parameter_states):
                    self._programs.clear()  # they hold the old state, or would not drop the new
                    self._drivers.clear()
                if not layer.trainable:
                    self.parameter_states.pop(parameter, None)
                    continue
                state = states[parameter] = self.parameter_states.setdefault(parameter, {})
                state.update({n: _fresh_state(n, parameter) for n in names if n not in state})
        return states

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments."""
        groups = {glob: dict(group) for glob, group in self._groups.items()}
        config = {name: getattr(self, name) for name in self._checkers}
        return config | {"groups": groups} if groups else config

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._checkers:
            value = self._checkers[name](name, value)
            for group in self._each_group():
                self._check_together(vars(self) | {name: value} | group)
            self._latest = None
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_programs", "_latest", "_drivers", "_settings", "group_rates")
        kept = {key: value for key, value in vars(self).items() if key not in remade}
        # A step in another thread may add to these dicts while pickle walks them.
        return kept | {
            "parameter_states": {
                p: state.copy() for p, state in self.parameter_states.copy().items()
            }
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.parameter_states = {
            parameter: owned_state(arrays) for parameter, arrays in self.parameter_states.items()
        }
        self._start_afresh()


def _fresh_state(name: str, parameter: Parameter) -> Array:
    return np.zeros(1, np.int64) if name == "steps" else allocate(parameter.value.shape)


def owned_state(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: np.array(a) if name == "steps" else aligned_copy(a) for name, a in arrays.items()}


class SGD(_Optimizer):
    """Runs stochastic gradient descent, with optional momentum.

    Parameters
    ----------
    lr, momentum, weight_decay, nesterov : as in PyTorch.
    groups : maps globs over the keys of ``model.params`` to ``lr_factor`` and other settings than
        ``lr``. A parameter follows the first glob that matches it.

    >>> SGD(0.1, momentum=0.9, weight_decay=5e-4, groups={"*.bias": {"weight_decay": 0}})
    """

    _operation = "sgd"
    _setting_names = ("momentum", "weight_decay", "nesterov")
    _checkers: ClassVar = {
        "lr": _not_negative,
        "momentum": _not_negative,
        "weight_decay": _not_negative,
        "nesterov": checks.flag,
    }

    def __init__(
        self,
        lr: float,
        *,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        groups: Groups | None = None,
    ) -> None:
        super().__init__(lr)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.nesterov = nesterov
        self.groups = groups

    def _check_together(self, settings: Mapping[str, Any]) -> None:
        if settings.get("nesterov") and settings["momentum"] == 0:
            raise ValueError("nesterov=True needs a momentum above 0")

    def _kernel_settings(self, settings: Mapping[str, Any]) -> tuple[float, ...]:
        return settings["momentum"], settings["weight_decay"], settings["nesterov"]

    def state_names(self) -> tuple[str, ...]:
        moves = any(group.get("momentum", self.momentum) for group in self._each_group())
        return ("velocity",) if moves else ()


class Adam(_Optimizer):
    """Runs Adam. ``weight_decay`` is added to the gradient.

    Parameters
    ----------
    lr, betas, eps, weight_decay : as in PyTorch.
    groups : maps globs over the keys of ``model.params`` to ``lr_factor`` and other settings than
        ``lr``. A parameter follows the first glob that matches it.

    >>> Adam(1e-3, groups={"layer*": {"lr_factor": 0.1}})
    """

    _operation = "adam"
    _setting_names = ("beta1", "beta2", "eps", "weight_decay", "decoupled_decay")
    largest_norm = 1e19  # whose square float32 can hold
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
        groups: Groups | None = None,
    ) -> None:
        super().__init__(lr)
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay
        self.groups = groups

    def _kernel_settings(self, settings: Mapping[str, Any]) -> tuple[float, ...]:
        return *settings["betas"], settings["eps"], settings["weight_decay"], 0

    def state_names(self) -> tuple[str, ...]:
        return "mean", "square", "steps"


class AdamW(Adam):
    """Runs Adam with a ``weight_decay`` that shrinks the weights directly.

    Its arguments are Adam's.

    >>> AdamW(1e-3, weight_decay=0.05, groups={"*.bias": {"weight_decay": 0}})
    """

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        groups: Groups | None = None,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay, groups=groups)

    def _kernel_settings(self, settings: Mapping[str, Any]) -> tuple[float, ...]:
        return *settings["betas"], settings["eps"], 0, settings["weight_decay"]
