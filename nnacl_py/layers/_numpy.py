"""A layer that is written in NumPy, as an operation that calls back into Python."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._graph.composite import Site
from .._graph.node import Call, Gradients, Node, Op
from .._graph.sizes import Dim, Size, Sizes, derive, is_fixed
from .._graph.tensor import BOOL, FLOAT, Tensor, Type
from .._operations.shaping import numbered

BOUND_ARRAYS = ("input", "output", "back_prop_input", "back_prop_output")
# Sizes to try for the free axes. They have many divisors, and differ from axis to axis.
BATCH_PROBES, OTHER_PROBES = (2, 3), (240, 480)


class _OutputShape(NamedTuple):
    """Gives a layer's output shape as a function of all its inputs' sizes, one after the other."""

    layer: Any
    ranks: Sequence[int]
    listed: bool

    def __call__(self, sizes: Sequence[int]) -> tuple[int, ...]:
        flat = iter(sizes)
        shapes = [tuple(next(flat) for _ in range(rank)) for rank in self.ranks]
        return self.layer._checked_output_shape(shapes if self.listed else shapes[0])


class _OutputSize:
    def __init__(self, shape: _OutputShape, axis: int) -> None:
        self.shape, self.axis = shape, axis

    def __call__(self, *sizes: int) -> int:
        return self.shape(sizes)[self.axis]


def _output_sizes(layer: Any, inputs: Sequence[Tensor], listed: bool) -> Sizes:
    """``output_shape`` takes numbers, so two sets of them show which axes are fixed or kept."""
    shape = _OutputShape(layer, [x.ndim for x in inputs], listed)
    sizes = [size for x in inputs for size in x.sizes]
    if is_fixed(sizes):
        return shape(sizes)
    free = list({id(size): size for size in sizes if isinstance(size, Size)}.values())
    leading = [x.sizes[0] for x in inputs if x.ndim]
    probes = {id(n): BATCH_PROBES if any(n is m for m in leading) else OTHER_PROBES for n in free}
    tried = [shape([probes[id(n)][i] if id(n) in probes else n for n in sizes]) for i in range(2)]
    if len(tried[0]) != len(tried[1]):
        raise ValueError(f"{layer!r} must keep the batch axis first and whole in a model")

    def size(axis: int, found: tuple[int, ...]) -> Dim:
        if found[0] == found[1]:
            if (actual := derive(_OutputSize(shape, axis), *sizes)) != found[0]:
                raise ValueError(
                    f"{layer!r} gives axis {axis} the size {actual} for this batch, but gave "
                    f"{found[0]} for all the sizes that were tried when the graph was built"
                )
            return found[0]
        if axis == 0 and found == BATCH_PROBES:
            return next(n for n in leading if isinstance(n, Size))
        if all(is_fixed(x.sizes[1:]) for x in inputs):
            raise ValueError(f"{layer!r} must keep the batch axis first and whole in a model")
        return derive(_OutputSize(shape, axis), *sizes)

    return tuple(size(axis, found) for axis, found in enumerate(zip(*tried)))


class _Use:
    """Runs one call of a layer in a plan."""

    def __init__(self, layer: Any, inputs: Sequence[Tensor], listed: bool, training: bool) -> None:
        self.layer, self.listed, self.training = layer, listed, training
        self.dtypes = [x.dtype for x in inputs]
        self.remembered: dict[str, Any] = {}

    def _gathered(self, stem: str, arrays: dict[str, Array]) -> Any:
        found = [arrays.get(f"{stem}{i}") for i in range(len(self.dtypes))]
        return found if self.listed else found[0]

    def _bind(self, arrays: dict[str, Array]) -> None:
        masks = {
            f"x{i}": arrays[f"x{i}"] != 0 for i, kind in enumerate(self.dtypes) if kind == BOOL
        }
        self.layer.input, self.layer.output = self._gathered("x", arrays | masks), arrays["y"]

    def forward(self, **arrays: Array) -> None:
        self._bind(arrays)
        self._run_unrebound(lambda: self.layer.forward(self.training), "output")
        if self.training and self.layer._is_shared:
            # Its next call overwrites what it has kept for backward().
            self.remembered = {
                key: value.copy() if isinstance(value, np.ndarray) else value
                for key, value in vars(self.layer).items()
                if key not in (*BOUND_ARRAYS, "trainable")
            }

    def backward(self, **arrays: Array) -> None:
        layer = self.layer
        self._bind(arrays)
        wants_dx = any(name.startswith("dx") for name in arrays)
        layer.back_prop_input = self._gathered("dx", arrays) if wants_dx else None
        layer.back_prop_output = arrays["dy"]
        latest = {key: vars(layer).get(key) for key in self.remembered}
        vars(layer).update(self.remembered)
        try:
            self._run_unrebound(layer.backward, "back_prop_input")
        finally:
            vars(layer).update(latest)
        for i, grad in enumerate(layer.grads.values()):
            arrays[f"dw{i}"][...] = grad

    def _run_unrebound(self, method: Callable[[], None], result: str) -> None:
        """Runs a pass, and refuses it if it replaced an array.

        ``self.output = ...`` would leave the model reading memory that nothing wrote.
        """

        def bound() -> list[Any]:
            value = getattr(self.layer, result)
            return list(value) if isinstance(value, (list, tuple)) else [value]

        before = bound()
        method()
        if any(a is not None and a is not b for a, b in zip(before, bound())):
            raise RuntimeError(
                f"{type(self.layer).__name__} replaced self.{result}; "
                f"write into it: self.{result}[...] = ..."
            )


def _named(node: Node, stem: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in node.inputs.items() if name[0] == stem}


class _Forward(Op):
    use: _Use
    sizes: Sizes

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        # A layer writes the gradients of all its float inputs, or of none.
        with_inputs = any(name[0] == "x" for name in wanted)
        inputs = {
            name: x for name, x in _named(node, "x").items() if with_inputs and x.dtype == FLOAT
        }
        results = {f"d{name}": tensor.type for name, tensor in (_named(node, "w") | inputs).items()}
        back = Node(_Backward(self.use), _named(node, "x") | {"y": node["y"], "dy": dy}, results)
        return {name[1:]: back[name] for name in results}

    def calls(self, node: Node) -> list[Call]:
        return [Call(self.use.forward, _named(node, "x") | node.outputs)]


class _Backward(Op):
    use: _Use

    def calls(self, node: Node) -> list[Call]:
        return [Call(self.use.backward, node.inputs | node.outputs)]


def called_back(layer: Any, site: Site, inputs: Sequence[Tensor], listed: bool) -> Tensor:
    op = _Forward(_Use(layer, inputs, listed, site.training), _output_sizes(layer, inputs, listed))
    return op(**numbered(inputs), **numbered(list(layer._parameters.values()), "w"))
