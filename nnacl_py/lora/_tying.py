"""A pretrained language model whose head is its embedding. PEFT's files may part the two."""

from .._files.json_files import json_bytes
from .._graph.compact_parameter import CompactParameter
from .._graph.node import Node
from .._graph.tensor import Parameter, Tensor
from .._model.model import Model, network_of
from .._pretrained.checkpoint import give
from .._pretrained.families import TIED_HEAD, family_of
from .._provenance.meaning import origin_of, provenance_of
from .._provenance.origin import CONFIG
from ..layers import Dense
from ..layers._base import parameters_of
from ._rebuilding import rebuilt, set_trainable, twins_of


def tied_table(model: Model) -> str:
    """Returns the name of the embedding that serves as the head, or an empty one."""
    origin = origin_of(model)
    if origin is None or origin.task != "generate" or TIED_HEAD in network_of(model).layers:
        return ""
    return family_of(origin.config).token_table


def _transposed(weight: Parameter) -> Parameter:
    if isinstance(weight, CompactParameter):
        return CompactParameter(
            weight.elements.T, None if weight.scales is None else weight.scales.T
        )
    return Parameter(weight.array.T)


def untied(model: Model) -> Model:
    """Makes a model over the same weights, but for its head, which is a copy of the embedding."""
    layers, (output,), origin = (
        network_of(model).layers,
        network_of(model).graph.outputs,
        origin_of(model),
    )
    assert origin is not None
    twins, table = twins_of(layers), layers[tied_table(model)]
    for name, twin in twins.items():
        set_trainable(twin, layers[name].trainable)
    head = Dense(output.shape[-1], use_bias=False, name=TIED_HEAD)
    give(head, {"weight": _transposed(parameters_of(table)["weight"])})
    head.trainable = table.trainable

    def with_head(node: Node, name: str | None, operands: dict[str, Tensor], y: Tensor) -> Tensor:
        return head(next(iter(operands.values()))) if node.result is output else y

    result = rebuilt(model, twins, with_head, seed=0)
    config = json_bytes(origin.config | {"tie_word_embeddings": False})
    provenance_of(result).origin = origin._replace(
        head=(TIED_HEAD,), files={**origin.files, CONFIG: config}
    )
    return result
