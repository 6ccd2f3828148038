"""Makes a call of a public function one node of a model's graph."""

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from .._base.arrays import narrowed, real_array
from .._graph.composite import FOR_SHAPES, Composite, Site, blaming, current_site
from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.sizes import Size, Substitution, follows_batch
from .._graph.tensor import BOOL, FLOAT, INT, Sameness, Tensor, checked_dtype

_Arguments = ParamSpec("_Arguments")

# Files name these functions and their arguments, so none may ever change its meaning.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {}

# These may work along the batch and yet give a result with its rows.
ALONG_AN_AXIS = {
    *("argmax", "argmin", "cumulative_sum", "embedding", "embedding_bag", "scatter"),
    *("scatter_add", "setitem", "take_along_axis", "top_k_indices"),
}


class Operand(NamedTuple):
    """Stands among the arguments for the node's input of this name."""

    name: str


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns with each leaf of its tuples, lists and slices changed."""
    if isinstance(value, slice):
        return slice(*mapped((value.start, value.stop, value.step), change))
    if type(value) in (tuple, list, range):
        return tuple(mapped(part, change) for part in value)
    return change(value)


class FunctionCall(Composite):
    name: str
    settings: dict[str, Any]  # the arguments

    def _changed(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        return {key: mapped(value, change) for key, value in self.settings.items()}

    def given(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments, with the inputs in their places."""
        return self._changed(lambda leaf: inputs[leaf.name] if isinstance(leaf, Operand) else leaf)

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        with blaming(lambda: self.name):
            return FUNCTIONS[self.name](**self.given(inputs))

    def with_sizes(self, substitution: Substitution) -> Composite:
        return FunctionCall(self.name, self._changed(substitution))

    def mixes_rows(self, node: Node) -> bool:
        leaves: list[Any] = []
        self._changed(leaves.append)
        if follows_batch(leaves) and "shape" not in self.settings:
            return True
        if self.name in ALONG_AN_AXIS:
            parts = Graph([self.expanded(FOR_SHAPES, node.inputs)], [*node.inputs.values()]).nodes
            return follows_batch(
                x.sizes[part.op.axis]
                for part in parts
                if hasattr(part.op, "axis")
                for name, x in part.inputs.items()
                if name != "indices"
            )
        if self.name in ("softmax", "log_softmax", "take", "getitem"):
            x = self.given(node.inputs)["x"]
            axis = self.settings.get("axis", -1 if "softmax" in self.name else 0) or 0
            by_index = self.name != "getitem" or len(node.inputs) > 1
            return by_index and isinstance(x, Tensor) and x.shape[0] is None and axis % x.ndim == 0
        return False


def _setting(name: str, value: Any) -> Any:
    """Returns a setting in a form that a file can hold, and the caller can no longer change."""
    if value is None or value is ... or type(value) is int or isinstance(value, (Size, str)):
        return value
    if isinstance(value, Sameness):
        raise TypeError(
            f"{name} comes from == or != on two tensors, which says whether they are one; "
            "use functional.equal() or not_equal()"
        )
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, (type, np.dtype)):
        return checked_dtype(value).name
    array = real_array(name, value)
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(array, FLOAT, order="C")
    return np.array(narrowed(name, array, BOOL if array.dtype == BOOL else INT), order="C")


def recorded(function: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    name = function.__name__

    @functools.wraps(function)
    def record(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        if current_site() is not None:
            return function(*args, **kwargs)
        inputs: dict[str, Tensor] = {}

        def setting(key: str, leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return _setting(key, leaf)
            inputs[operand := f"x{len(inputs)}"] = leaf
            return Operand(operand)

        with blaming(lambda: name):
            settings = {
                key: mapped(value, functools.partial(setting, key))
                for key, value in _signature(function).bind(*args, **kwargs).arguments.items()
            }
        return FunctionCall(name, settings)(**inputs)

    FUNCTIONS[name] = Tensor.functions[name] = record
    return record


_signature = functools.cache(inspect.signature)
