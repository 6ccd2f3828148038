"""Which tensors share memory, and for how long it is in use. Sizes may still be free."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .. import _core
from .._base.arrays import Array
from .._graph.graph import Graph
from .._graph.node import Call, Node
from .._graph.sizes import Dim, differ, volume
from .._graph.tensor import Stored, Tensor
from .._operations.lending import Lent
from .._operations.shaping import Store

FOR_EVER = 1 << 60


class Storage:
    """Is memory in the arena from step ``first`` to step ``last``, or else a lasting array."""

    __slots__ = ("array", "first", "last", "movable", "size")

    def __init__(self, size: Dim, first: int, array: Array | _core.Slot | None = None) -> None:
        self.size, self.first, self.last, self.array = size, first, first, array
        self.movable = True  # to a lasting array, which the caller and Python code would not see


class Location(NamedTuple):
    storage: Storage
    offset: Dim = 0
    whole: bool = True


class Step(NamedTuple):
    """Holds a node's calls or, with no node, marks where the caller fills or reads tensors."""

    node: Node | None
    calls: list[Call]
    tensors: list[Tensor]


def step_of(node: Node, graph: Graph) -> Step:
    """Makes a node's step, without the optional outputs that nothing reads."""
    if node.op.is_view:
        return Step(node, [], [next(iter(node.inputs.values()))])
    calls = node.op.calls(node)
    unread = [name for name, tensor in node.outputs.items() if tensor not in graph.readers]
    for action, arguments in calls:
        if isinstance(action, str):
            for name in _core.optional_buffers(action).intersection(unread):
                del arguments[name]
    tensors = [t for call in calls for t in call.arguments.values() if isinstance(t, Tensor)]
    return Step(node, calls, tensors)


def _last_uses(steps: Sequence[Step], kept: Collection[Tensor]) -> dict[Tensor, int]:
    """Finds each tensor's last step. A view's uses count as those of its source."""
    last = dict.fromkeys(kept, FOR_EVER)
    for index in reversed(range(len(steps))):
        node, _, tensors = steps[index]
        until = index
        if node is not None and node.op.is_view:
            until = last[node.result]
        elif node is not None and isinstance(node.op, Store):
            until = FOR_EVER  # no later result may take its place
        for tensor in tensors:
            last[tensor] = max(last.get(tensor, 0), until)
    return last


def locate(steps: Sequence[Step], kept: Collection[Tensor]) -> dict[Tensor, Location]:
    """Gives each tensor its storage.

    ``kept`` tensors outlast the steps. A Store whose input is in its array needs no copy.
    """
    last, locations = _last_uses(steps, kept), dict[Tensor, Location]()
    for index, (node, calls, tensors) in enumerate(steps):
        if node is not None and node.op.is_view:
            source = tensors[0]
            storage, offset, whole = locations.get(source) or _new(source, index, last)
            locations.setdefault(source, Location(storage))
            whole = whole and not node.op.is_part
            locations[node.result] = Location(storage, offset + node.op.view_offset(node), whole)
            continue
        for tensor in tensors:
            if tensor not in locations and (node is None or tensor.node is not node):
                locations[tensor] = _new(tensor, index, last)
                locations[tensor].storage.movable = False
        if node is None:
            for tensor in tensors:
                locations[tensor].storage.movable = False
        elif isinstance(node.op, Store):
            locations[node.result] = _stored(node, locations[node["x"]], index)
        else:
            if node.result in tensors and (donor := _donor(node, tensors, locations, index)):
                donor.last = last[node.result]
                locations[node.result] = Location(donor)
            for tensor in tensors:
                if tensor not in locations:
                    locations[tensor] = _new(tensor, index, last)
                    locations[tensor].storage.movable = isinstance(calls[0].action, str)
    return locations


def _new(tensor: Tensor, index: int, last: dict[Tensor, int]) -> Location:
    array = tensor.array if isinstance(tensor, (Stored, Lent)) else None
    storage = Storage(volume(tensor.sizes), index, array)
    storage.last = last[tensor]
    return Location(storage)


def _donor(
    node: Node, tensors: Sequence[Tensor], locations: dict[Tensor, Location], index: int
) -> Storage | None:
    """Finds memory that dies here, and that the result may take."""
    used = [locations[tensor].storage for tensor in tensors if tensor in locations]
    for tensor in (node.inputs[name] for name in node.op.reuses if name in node.inputs):
        storage, _, whole = locations[tensor]
        dies = storage.array is None and storage.last == index
        # Memory that is also another operand may be read after its place has been written.
        alone = used.count(storage) == 1
        if dies and whole and alone and not differ(tensor.sizes, node.result.sizes):
            return storage
    return None


def _stored(node: Node, source: Location, index: int) -> Location:
    if source.storage.array is None and source.storage.movable and source.whole:
        source.storage.array = node.op.array
        return source
    return Location(Storage(volume(node["x"].sizes), index, node.op.array))
