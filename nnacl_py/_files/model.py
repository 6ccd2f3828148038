"""A model as JSON."""

from typing import TYPE_CHECKING, Any

from .._engine.node import Node
from ..layers._builtin import BuiltinLayer

if TYPE_CHECKING:
    from .._model import Model


def _describe_layer(node: Node) -> dict[str, Any]:
    kind = type(node.layer)
    own = not issubclass(kind, BuiltinLayer) or not kind.__module__.startswith("nnacl_py.")
    return {
        "name": node.name,
        "class": kind.__name__,
        "custom": own,
        "config": node.layer.get_config(),
        "inputs": list(node.inputs) if node.listed else node.inputs[0],
        "trainable": bool(node.layer.trainable),
    }


def describe_model(model: "Model") -> dict[str, Any]:
    return {
        "input_shape": model.input_shape,
        "layers": [_describe_layer(node) for node in model._nodes],
        "metadata": model.metadata,
        "seed": int(model._counter[0]),
        "dropout_step": int(model._counter[1]),
    }
