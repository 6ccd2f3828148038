"""What the package's other floors may ask of a layer, or do to it, beyond what users may.

Users subclass layers and name their attributes as they please, so a layer's own members keep their
underscores. Only this package touches them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._base.arrays import Array
from .._graph.composite import Site
from .._graph.tensor import Parameter, Tensor
from ._base import TrainableFunction
from ._builtin import BuiltinLayer, Declared


def own_arrays_of(layer: TrainableFunction) -> dict[str, Array]:
    """Returns parameters and state as floats, without those of inner layers."""
    return layer._own_arrays()


def stored_arrays_of(layer: TrainableFunction) -> dict[str, Array]:
    """Returns parameters and state, all live and in the form in which they are held."""
    return layer._stored_arrays()


def inner_layers_of(layer: TrainableFunction) -> dict[str, TrainableFunction]:
    """Returns all the layers that are part of this one, by their paths."""
    return layer._inner_layers()


def weighted_parts_of(layer: TrainableFunction) -> list[TrainableFunction]:
    """Returns the layers that can learn, among this one and its parts."""
    return layer._weighted()


def check_can_train(layer: TrainableFunction) -> None:
    layer._check_can_train()


def type_name_of(layer: TrainableFunction) -> str:
    """Returns its class's name, or for a layer from a file that of the class that was saved."""
    return layer._type_name


def given_name_of(layer: TrainableFunction) -> str | None:
    """Returns its name, unless a model made that up."""
    return layer._given_name


def name_stem_of(layer: TrainableFunction) -> str:
    """Returns how its automatic names start, or "" if that follows from its class's name."""
    return layer._name_stem


def name_automatically(layer: TrainableFunction, name: str) -> None:
    layer.name = layer._name_from_model = name


def is_made_in_call(layer: TrainableFunction) -> bool:
    """Tells whether another layer's ``call`` made it, and would make it anew each time."""
    return layer._made_in_call


def is_built(layer: TrainableFunction) -> bool:
    return layer._built


def built_shape_of(layer: TrainableFunction) -> Any:
    """Returns the input shape that settled its weights' shapes."""
    return layer._shape_to_build


def entropy_of(layer: TrainableFunction) -> tuple[int, ...]:
    """Returns what its weights were drawn from, or () if they are not its random initial ones."""
    return layer._drawn_from


def forget_entropy(layer: TrainableFunction) -> None:
    layer._drawn_from = ()


def replace_parameters(layer: TrainableFunction, parameters: Mapping[str, Parameter]) -> None:
    """Gives it these parameters. A model then finds it built, and draws nothing for it."""
    layer._parameters, layer._built = parameters, True


def build_from(layer: BuiltinLayer, input_shape: Any, read: Callable[[str, Declared], Any]) -> None:
    """Builds it with what ``read`` gives for each of its arrays: an array, or a parameter."""
    declared = layer._declared(input_shape)
    values = {key: read(key, array) for key, array in declared.items()}
    layer._shape_to_build = input_shape
    layer._adopt(declared, values)


def called_with(
    layer: BuiltinLayer, site: Site, arrays: Mapping[str, Tensor], inputs: Sequence[Tensor]
) -> Tensor:
    """Returns the operations that it stands for, with these tensors in place of its own arrays."""
    return layer._call(site, arrays, *inputs)


def make_twin(twin: TrainableFunction, original: TrainableFunction, name: str) -> None:
    """Has a copy share the original's parameters, and forget how it came by them and its name."""
    twin.name, twin._name_from_model, twin._drawn_from = name, None, ()
    twin._parameters, twin._made_in_call = dict(original._parameters), False
    twin._borrows_weights = twin._copied_weights = False


def borrow_weights(twin: TrainableFunction) -> None:
    """Has a frozen twin copy the weights that it shares as soon as it is thawed."""
    twin._borrows_weights = True


def has_copied_weights(twin: TrainableFunction) -> bool:
    """Tells whether it was thawed, and so has stopped borrowing its weights."""
    return twin._copied_weights


def torch_order_of(layer: TrainableFunction) -> tuple[int, ...] | None:
    """Returns PyTorch's place for each of its input's features, as an imported file told it.

    That is () if the places are ours, and None if no file has told.
    """
    return layer._torch_order


def set_torch_order(layer: TrainableFunction, order: tuple[int, ...] | None) -> None:
    layer._torch_order = order
