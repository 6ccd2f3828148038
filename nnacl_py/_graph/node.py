"""Operations, and the nodes that apply them to tensors."""

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from .sizes import Dim
from .tensor import Tensor, Type

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform():
        return lambda kind: kind


_Op = TypeVar("_Op", bound="Op")
Gradients = Mapping[str, Tensor]


class Call(NamedTuple):
    """Names a C operation by name, or a Python function.

    Tensors among the arguments become memory.
    """

    action: str | Callable[..., Any]
    arguments: dict[str, Any]


@dataclass_transform()
class Op:
    """Says what a node computes. It knows no layer and no neighbour.

    A subclass's annotations are its settings, as in a dataclass, which would be slow to import.
    Inputs and outputs have the names of the C operation's arguments.
    """

    kernel: ClassVar[str]
    reuses: ClassVar[tuple[str, ...]] = ()  # inputs whose memory the first output may take
    is_view: ClassVar[bool] = False  # of its first input
    is_part: ClassVar[bool] = False  # a view of less than all of it
    is_repeatable: ClassVar[bool] = True  # it writes nothing but its outputs
    setting_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.setting_names += tuple(
            name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind)
        )

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(self.setting_names, values), **named)

    def changed(self: _Op, **settings: Any) -> _Op:
        return type(self)(**vars(self) | settings)

    def __call__(self, **inputs: Tensor | None) -> Tensor:
        """Returns the first output of a new node. An input of None is left out."""
        return Node(self, inputs).result

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"

    def types(self, node: "Node") -> dict[str, Type]:
        """Returns the outputs, for the node's inputs. Raises if those do not suit."""
        raise NotImplementedError

    def gradients(self, node: "Node", dy: Tensor, wanted: Collection[str]) -> Gradients:
        """Derives the inputs' gradients from the first output's.

        Nodes that nothing reads never run.
        """
        return {}

    def arguments(self, node: "Node") -> dict[str, Any]:
        """Returns the kernel's arguments that are not tensors."""
        raise NotImplementedError

    def calls(self, node: "Node") -> list[Call]:
        return [Call(self.kernel, self.arguments(node) | node.inputs | node.outputs)]

    def preparation(self) -> Callable[[], None] | None:
        """Returns what must run before each stretch of C that has this operation."""
        return None

    def view_offset(self, node: "Node") -> Dim:
        """Returns where a view starts in its input."""
        return 0

    def flops(self, node: "Node") -> Dim:
        return 0


_serials = itertools.count()
# Who new nodes belong to, and their position if they stand in for an older node.
_place: ContextVar[tuple[Any, int | None]] = ContextVar("place", default=((), None))


def current_scope() -> Any:
    return _place.get()[0]


class placed:
    """Gives the nodes of a ``with`` block their scope. A generator would cost more than a rule."""

    __slots__ = ("_place", "_token")

    def __init__(self, scope: Any, position: int | None = None) -> None:
        self._place = scope, position

    def __enter__(self) -> None:
        self._token = _place.set(self._place)

    def __exit__(self, *error: object) -> None:
        _place.reset(self._token)


class Node:
    """Is one use of an operation; it never changes.

    ``scope`` says whose it is. Nodes run in the ``order`` in which they were made.
    """

    __slots__ = ("_outputs", "inputs", "op", "order", "scope", "types")

    def __init__(
        self, op: Op, inputs: Mapping[str, Tensor | None], types: dict[str, Type] | None = None
    ) -> None:
        self.op: Any = op
        self.inputs = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        self.scope, position = _place.get()
        serial = next(_serials)
        self.order = (serial if position is None else position, serial)
        # Weak, or a dropped graph and its weights would wait for the cycle collector.
        self._outputs: dict[str, weakref.ref[Tensor]] = {}
        self.types: dict[str, Type] = types or op.types(self)

    def __getitem__(self, name: str) -> Tensor:
        """Returns an input or an output."""
        if name in self.inputs:
            return self.inputs[name]
        tensor = self._outputs[name]() if name in self._outputs else None
        if tensor is None:
            tensor = Tensor.of(self.types[name], self, name)
            self._outputs[name] = weakref.ref(tensor)
        return tensor

    @property
    def result(self) -> Tensor:
        name = next(iter(self.types))
        tensor = self._outputs[name]() if name in self._outputs else None
        return self[name] if tensor is None else tensor

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {name: self[name] for name in self.types}

    def changed(self, op: Op | None = None, /, **inputs: Tensor | None) -> "Node":
        """Returns a node in this one's place, with outputs of the same types."""
        node = Node(op or self.op, self.inputs | inputs, self.types)
        node.scope, node.order = self.scope, self.order
        return node

    def __repr__(self) -> str:
        return f"<Node {self.op!r}>"
