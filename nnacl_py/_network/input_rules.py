"""What a pretrained model's inputs allow beyond their shapes.

A rule is kept on its input's tensor, so that it holds in every model that starts there.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import functional as F
from .._base import checks
from .._base.arrays import real_array
from .._base.structure import Structure
from .._graph.tensor import Tensor


class Rule(NamedTuple):
    default: int | None = None  # fills it if it is left out, to the shape of a required input
    longest: int | None = None  # on axis 1
    ignores: tuple[str, ...] = ()  # keys that a tokenizer may give beside it

    def described(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value not in (None, ())}

    @classmethod
    def restored(cls, entry: Mapping[str, Any]) -> "Rule":
        default, longest = entry.get("default"), entry.get("longest")
        return cls(
            None if default is None else checks.integer("an input's default", default, 0, 1),
            None if longest is None else checks.integer("an input's longest", longest),
            tuple(map(str, entry.get("ignores", ()))),
        )


def rule_of(x: Tensor) -> Rule:
    return vars(x).get("_rule", Rule())


def set_rule(x: Tensor, rule: Rule) -> Tensor:
    vars(x)["_rule"] = rule
    return x


class Lenient(Structure):
    """Is a dict that may lack keys, which flatten to None.

    A lone required input may stand for it.
    """

    required: list[str]
    ignored: set[str]

    def flatten(self, name: str, value: Any) -> list[Any]:
        keys = self.keys or ()
        if not isinstance(value, Mapping) and len(self.required) == 1:
            value = {self.required[0]: value}
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be {self}, not a {type(value).__name__}")
        if not set(self.required) <= set(value) <= {*keys, *self.ignored}:
            raise ValueError(f"{name} must be {self}, not {Structure.of(value)}")
        return [value.get(key) for key in keys]

    def __str__(self) -> str:
        optional = [repr(key) for key in self.keys or () if key not in self.required]
        return f"{Structure(tuple(self.required))} and perhaps {', '.join(optional) or 'no others'}"


def lenient(structure: Structure, inputs: Sequence[Tensor]) -> Structure:
    """Returns the structure itself, unless the inputs have rules that it can follow."""
    rules = dict(zip(structure.keys or (), map(rule_of, inputs)))
    required = [key for key, rule in rules.items() if rule.default is None]
    if not (structure.is_dict and required and set(rules.values()) - {Rule()}):
        return structure
    result = Lenient(structure.keys)
    result.required = required
    result.ignored = {key for rule in rules.values() for key in rule.ignores}
    return result


def completed(names: Sequence[str], values: Sequence[Any], rules: Sequence[Rule]) -> list[Any]:
    """Returns one batch's arrays, with those that were left out."""
    arrays: list[Any] = [
        None if value is None and rule.default is not None else real_array(name, value)
        for name, value, rule in zip(names, values, rules)
    ]
    for name, array, rule in zip(names, arrays, rules):
        if rule.longest and array is not None and array.ndim > 1 and array.shape[1] > rule.longest:
            raise ValueError(
                f"{name} has rows of {array.shape[1]} tokens, but the model has positions for "
                f"{rule.longest}; cut them short"
            )
    shape = next(array.shape for array, rule in zip(arrays, rules) if rule.default is None)
    return [
        np.full(shape, rule.default, bool) if array is None else array
        for array, rule in zip(arrays, rules)
    ]


def completed_tensors(given: Sequence[Any], inputs: Sequence[Tensor]) -> list[Any]:
    """Does for the call of a model what :func:`completed` does for a batch."""
    defaults = [rule_of(x).default for x in inputs]
    like = next((x for x, default in zip(given, defaults) if default is None), None)
    return [
        F.broadcast_to(F.asarray(default, own.dtype), like.sizes)
        if x is None and default is not None and isinstance(like, Tensor)
        else x
        for x, own, default in zip(given, inputs, defaults)
    ]
