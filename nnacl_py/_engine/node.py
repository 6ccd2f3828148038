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


@dataclass(slots=True)
class DeferredNorm:
    """What a reader applies to a batch norm's input, in place of reading its output."""

    saved: Buffer
    bias: Array | None
    clamp: Clamp
    sums: Buffer | None = None  # for the norm's backward pass; set by a reader that takes them


class DeferredNormGrad(NamedTuple):
    """What turns the gradient of a batch norm's output into its input's, which is not stored."""

    x: Buffer
    saved: Buffer
    bias: Array | None
    line: Buffer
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
    input_moments: Buffer | None
    measured: bool  # a batch norm could use the output's moments
    output_norm: DeferredNorm | None = None  # set by a deferred layer
    output_moments: Buffer | None = None  # set by a measured layer that takes them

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
    dy_norm: DeferredNormGrad | None  # still to be applied to dy
    deferred: bool  # for a batch norm: the layer before will apply its gradient
    dx_norm: DeferredNormGrad | None = None  # set by such a norm, which hands on dy as it is


Gradients = Sequence[Buffer | None]
# A layer's output, and the function that records its backward pass.
Lowered = tuple[Buffer, Callable[[Upstream], Gradients]]
