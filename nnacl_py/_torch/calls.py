"""One call of an ATen operator as its rule sees it, and the table of rules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from .. import functional as F
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .._lowering.values import are_same, axis_in, require
from .._lowering.weights import Applied
from .._operations.shaping import numbered
from ..layers._builtin import BuiltinLayer
from .tensors import dtype_of

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
# A bare name stands for these overloads, which differ only in taking a tensor or a number.
PLAIN_OVERLOADS = (
    *("default", "int", "self", "Tensor", "Scalar", "ScalarSelf", "ScalarOther"),
    *("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"),
)
# These say how a result is stored or computed, and never what its values are.
UNSEEN_ARGUMENTS = {
    *("layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"),
    *("cudnn_enable", "cudnn_enabled", "generator"),
}


@dataclass
class Refused:
    """Stands for one of several results, which is refused only if something reads it."""

    reason: str


@dataclass
class Call:
    """``example`` is the first result as PyTorch has it, without values, and ``sizes`` are its."""

    name: str
    example: torch.Tensor
    sizes: Sizes
    is_read: list[bool]  # for each result, of an operator that has several
    statistics: list[Tensor] = field(default_factory=list)  # which the rule's result updates

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.example)

    def shaped(self, y: Tensor) -> Tensor:
        """Returns the values of ``y`` in the result's shape."""
        return y if are_same(y.sizes, self.sizes) else F.reshape(y, self.sizes)

    def apply(self, layer: BuiltinLayer, *inputs: Tensor, **weights: Tensor | None) -> Tensor:
        """Calls a layer with these weights, which are in PyTorch's layout."""
        return Applied(layer)(**numbered(inputs), **weights)


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """Makes a function the rule for ``"name"`` or ``"name.overload"``, and their in-place forms.

    It gets the call, and then all the schema's arguments but the unseen ones, by position. So an
    argument that it does not take is refused. With ``NotImplemented`` it has the operator taken
    apart into simpler ones.
    """

    def register(function: _Rule) -> _Rule:
        for name in names:
            overloads = [name] if "." in name else [f"{name}.{kind}" for kind in PLAIN_OVERLOADS]
            RULES.update(dict.fromkeys(overloads, function))
        return function

    return register


def functional_name(operator: Any) -> str:
    """Returns ``"add"`` for both ``aten.add.Tensor`` and ``aten.add_.Tensor``."""
    name: str = operator.overloadpacket.__name__
    if name in ("__iand__", "__ior__", "__ixor__"):
        return f"__{name[3:]}"
    return name if name.endswith("__") else name.removesuffix("_")


def rule_for(operator: Any) -> Rule | None:
    overload = operator.__name__.partition(".")[2]
    return (
        RULES.get(f"{functional_name(operator)}.{overload}")
        if operator.namespace == "aten"
        else None
    )


def schema_of(operator: Any) -> Any:
    return operator._schema  # noqa: SLF001 (PyTorch has no public name for it)


def by_name(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns all of an operator's arguments, in the schema's order and with their defaults."""
    declared = schema_of(operator).arguments
    given = dict(zip((argument.name for argument in declared), arguments)) | keywords
    return {a.name: given.get(a.name, a.default_value) for a in declared}


def seen_arguments(named: dict[str, Any]) -> list[Any]:
    require(named.get("generator") is None, "with a generator of its own")
    return [value for name, value in named.items() if name not in UNSEEN_ARGUMENTS]


def axis_of(dim: int, x: Tensor) -> int:
    """PyTorch lets a tensor without axes have the axis 0."""
    return axis_in(dim, max(x.ndim, 1))


def axes_of(dims: int | Iterable[int] | None, x: Tensor) -> tuple[int, ...]:
    """Returns the axes of a reduction, where both None and no axis mean all."""
    given = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
    return tuple(sorted({axis_in(dim, x.ndim) for dim in given})) if x.ndim else ()
