"""A graph as the engine sees it, and what a layer is given to lower itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._activations import NO_CLAMP, Clamp
from .._arrays import Array
from .._checks import Shape
from .tape import Buffer

if TYPE_CHECKING:
    from ..layers._base import TrainableFunction


@dataclass(frozen=True, slots=True)
class Node:
    """One use of a layer. Tensors are numbers; a graph's inputs come first."""

    name: str
    layer: "TrainableFunction"
    inputs: tuple[int, ...]
    output: int
    listed: bool  # whether the layer takes its inputs as a list
    # Fused neighbours: the result is clamp(layer(inputs) + addend).
    addend: int | None = None
    clamp: Clamp = NO_CLAMP
    deferred: bool = False  # a norm that leaves its reader to apply it

    @property
    def reads(self) -> tuple[int, ...]:
        return self.inputs if self.addend is None else (*self.inputs, self.addend)


class DeferredNorm(NamedTuple):
    """What a reader applies to a batch norm's input, in place of reading its output."""

    saved: Buffer
    bias: Array | None
    clamp: Clamp


@dataclass(slots=True)
class Call:
    inputs: list[Buffer]
    input_shapes: list[Shape]
    output_shape: Shape
    listed: bool
    addend: Buffer | None
    clamp: Clamp
    training: bool
    learns: bool  # the layer's own gradients are wanted
    recording: bool  # a backward pass may follow
    counter: Array  # for dropout: seed, step, first row
    position: int  # in the graph, which fusion does not change
    deferred: bool
    input_norm: DeferredNorm | None
    output_norm: DeferredNorm | None = None  # set by a deferred layer

    @property
    def x(self) -> Buffer:
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.input_shapes[0]


@dataclass(slots=True)
class Upstream:
    dy: Buffer
    wanted: list[bool]  # for each input
    pending: Buffer | None  # gradient that the input has already, for layers that can add to it


Gradients = Sequence[Buffer | None]
# A layer's output, and the function that records its backward pass.
Lowered = tuple[Buffer, Callable[[Upstream], Gradients]]
