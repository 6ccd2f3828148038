"""Calls of layers and of public functions, which stand for several operations each.

A model's graph is made of these alone, and a file holds them. Compiling expands them, so the
operations underneath are free to change from release to release.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .graph import Graph
from .node import Node, Op
from .sizes import Size, Substitution
from .tensor import Tensor, Type


class Site(NamedTuple):
    """Holds what a call may depend on beside its inputs."""

    training: bool
    counter: Array  # for random numbers: the seed, the step and the first row
    position: int  # in the model's graph


_site: ContextVar[Site | None] = ContextVar("site", default=None)
FOR_SHAPES = Site(False, np.zeros(3, np.int64), 0)


def current_site() -> Site | None:
    """Returns the site of the call that is being expanded, if there is one."""
    return _site.get()


class blaming:
    """Says in an error whose it is, and keeps the traceback to the user's own line."""

    def __init__(self, culprit: Callable[[], str]) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: Any, traceback: object) -> None:
        if kind in (ValueError, TypeError, IndexError) and (name := self._culprit()):
            error.args = (f"{name}: {error}",)


@functools.lru_cache(typed=True)
def _check_output(*sizes: int) -> None:
    checks.shape("the output", sizes or [1], batched=True)


class Composite(Op):
    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def with_sizes(self, substitution: Substitution) -> "Composite":
        """Returns this call with the free sizes among its settings replaced."""
        return self

    def mixes_rows(self, node: Node) -> bool:
        """Tells whether a row's result may depend on other rows, though the shapes hide it."""
        return False

    def expanded(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        token = _site.set(site)
        try:
            return self.expand(site, inputs)
        finally:
            _site.reset(token)

    def types(self, node: Node) -> dict[str, Type]:
        kind = self.expanded(FOR_SHAPES, node.inputs).type
        _check_output(*[1 if isinstance(size, Size) else max(size, 1) for size in kind.sizes])
        return {"y": kind}


def replayed(
    graph: Graph,
    inputs: Sequence[Tensor],
    visit: Callable[[int, Composite, dict[str, Tensor]], Tensor],
) -> list[Tensor]:
    """Returns the outputs for other inputs.

    ``visit`` gets each node's index, operation and new inputs.
    """
    new, sizes = dict(zip(graph.inputs, inputs, strict=True)), Substitution()
    for old, tensor in new.items():
        sizes.learn(old.sizes, tensor.sizes)
    for index, node in enumerate(graph.nodes):
        operands = {name: new[tensor] for name, tensor in node.inputs.items()}
        new[node.result] = tensor = visit(index, node.op.with_sizes(sizes), operands)
        sizes.learn(node.result.sizes, tensor.sizes)
    return [new[tensor] for tensor in graph.outputs]
