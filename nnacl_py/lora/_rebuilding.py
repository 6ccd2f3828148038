"""A second model with the graph of a first, whose own layers share the first's weights."""

import copy
from collections.abc import Callable, Mapping

from .._graph.compact_parameter import CompactParameter
from .._graph.composite import Composite, replayed
from .._graph.node import Node, placed
from .._graph.tensor import Parameter, Tensor
from .._model.model import Model, network_of, runner_of
from .._model.restoring import SavedLayer
from .._network.naming import Layers
from .._provenance.meaning import inherit, origin_of, provenance_of
from ..layers import Layer, TrainableFunction
from ..layers._base import parameters_of
from ..layers._inside import inner_layers_of, make_twin, replace_parameters, type_name_of

# Given an old node, its layer's name if it has one, the new inputs and its result for them.
Change = Callable[[Node, str | None, dict[str, Tensor], Tensor], Tensor]


def twins_of(layers: Layers) -> Layers:
    """A composed layer's twin has no ``call``, which would know nothing of the changes."""
    twins: Layers = {}
    for name, layer in layers.items():
        twin = SavedLayer(type_name_of(layer)) if isinstance(layer, Layer) else copy.copy(layer)
        make_twin(twin, layer, name)
        twins[name] = twin
    by_id = {id(layer): twins[name] for name, layer in layers.items()}
    for name, layer in layers.items():
        if isinstance(twin := twins[name], SavedLayer):
            inner = inner_layers_of(layer).items()
            twin.parts = {path: by_id[id(part)] for path, part in inner if id(part) in by_id}
    return twins


def set_trainable(layer: TrainableFunction, value: bool) -> None:
    """Leaves its inner layers as they are."""
    setattr(layer, "_is_trainable" if isinstance(layer, Layer) else "trainable", value)


def set_activation(twin: TrainableFunction, activation: str | None) -> None:
    vars(twin)["activation"] = activation  # read-only otherwise, but no plan has it yet


def _copied(parameter: Parameter) -> Parameter:
    """Copies a parameter without its gradient, whose memory is untouched until it is used."""
    is_compact = isinstance(parameter, CompactParameter)
    return copy.copy(parameter) if is_compact else Parameter(parameter.array)


def own_weights(twin: TrainableFunction, new: Mapping[str, Parameter]) -> None:
    own = {key: new.get(key) or _copied(p) for key, p in parameters_of(twin).items()}
    replace_parameters(twin, own)


def rebuilt(model: Model, twins: Layers, change: Change, seed: int) -> Model:
    graph = network_of(model).graph
    names = {id(layer): name for name, layer in network_of(model).layers.items()}

    def visit(index: int, op: Composite, operands: dict[str, Tensor]) -> Tensor:
        node, name = graph.nodes[index], names.get(id(getattr(op, "layer", None)))
        with placed(tuple(twins[names[id(layer)]] for layer in node.scope)):
            result = (op.changed(layer=twins[name]) if name else op)(**operands)
            return change(node, name, operands, result)

    outputs = runner_of(model).structures[1].build(replayed(graph, graph.inputs, visit))
    result = Model(model.input, outputs, seed=seed)
    inherit(result, model)
    provenance_of(result).origin = origin_of(model)
    if state := provenance_of(model).torch_state:
        provenance_of(result).torch_state = state.advanced(int(runner_of(model).counter[1]))
    return result
