"""A whole model as an ONNX file."""

import inspect
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnx import helper

from ..._base import checks
from ..._base.structure import Structure
from ..._base.version import __version__
from ..._compiler.inlining import first_site
from ..._files import formats
from ..._files.container import PathLike, checked_path
from ..._graph.composite import Site
from ..._graph.graph import Graph
from ..._graph.node import Node
from ..._graph.sizes import BATCH, Size
from ..._graph.tensor import FLOAT, Stored, Tensor
from ..._model.model import Model, lock_of, network_of, runner_of
from ..._network.network import Network
from ..._network.torch_layouts import ORDERS_PROPERTY
from ..._provenance.meaning import provenance_of
from ..._provenance.meaning_files import onnx_properties
from ...functional._operands import tensor as as_tensor
from ...functional._recording import FUNCTIONS, FunctionCall
from ...layers._bare import CompiledLayer
from ...layers._base import LayerCall
from ...layers._inside import own_arrays_of, torch_order_of
from .builder import Builder, Value, Weight
from .functions import FUNCTION_WRITERS
from .layers import layer_writer
from .nodes import element_type
from .operations import OPERATION_WRITERS
from .storing import Initializers, store

OPSET = 17
IR_VERSION = 8


def _ports(
    stem: str, structure: Structure, tensors: Sequence[Tensor], has_nhwc: bool
) -> list[Value]:
    keys = structure.keys or [stem]
    names = [key if isinstance(key, str) else f"{stem}_{key}" for key in keys]
    if "" in names:
        raise ValueError(f"ONNX needs a name for each {stem}, but one's key is empty")
    is_turned = [has_nhwc and x.ndim == 4 and x.dtype == FLOAT for x in tensors]
    return [Value(n, *x.type, turned) for n, x, turned in zip(names, tensors, is_turned)]


def _declared(port: Value, axis_names: dict[Size, str]) -> Any:
    """A free axis is named for the first port that has it."""
    shape = [
        axis_names.setdefault(size, f"{port.name}_axis_{axis}") if isinstance(size, Size) else size
        for axis, size in enumerate(port.file_sizes)
    ]
    return helper.make_tensor_value_info(port.name, element_type(port.dtype), shape)


def _weights(network: Network) -> dict[int, Weight]:
    weights = {}
    for name, layer in network.layers.items():
        writer = layer_writer(layer)
        for key, array in own_arrays_of(layer).items():
            order = writer.weight_order if writer and key == "weight" else None
            weights[id(array)] = Weight(array, f"{name}.{key}", order)
    return weights


def _write_call(b: Builder, call: Node, site: Site, values: dict[Tensor, Value]) -> Value:
    if isinstance(call.op, LayerCall) and (writer := layer_writer(call.op.layer)):
        x, *others = (values[tensor] for tensor in call.inputs.values())
        return writer(b, call.op.layer, x, call.result.sizes, *others)

    def value(tensor: Tensor) -> Value:
        return b.stored(tensor) if isinstance(tensor, Stored) else values[tensor]

    if isinstance(call.op, FunctionCall) and call.op.name in FUNCTION_WRITERS:
        bound = inspect.signature(FUNCTIONS[call.op.name]).bind(**call.op.given(call.inputs))
        bound.apply_defaults()

        def operand(name: str) -> Value | None:
            return None if (x := bound.arguments[name]) is None else value(as_tensor(x))

        return FUNCTION_WRITERS[call.op.name](b, bound.arguments, operand, call.result.sizes)
    result = call.op.expanded(site, call.inputs)
    for node in Graph([result], list(call.inputs.values())).nodes:
        inputs = {name: value(tensor) for name, tensor in node.inputs.items()}
        write = OPERATION_WRITERS[type(node.op)]
        values[node.result] = write(b, node.op, inputs, node.result.type)
    return value(result)._replace(sizes=call.result.sizes)


def _check_names(b: Builder, inputs: Sequence[Value]) -> None:
    names = [x.name for x in inputs] + [name for name, _ in b.initializers]
    names += [node.output[0] for node in b.nodes]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            "in ONNX, inputs, outputs and weights need names that differ, "
            f"but these repeat: {checks.listing(twice)}"
        )


def _chosen_outside_training(call: Node) -> Tensor | None:
    """Returns the operand that a call of ``in_training`` gives as it is, if it is such a call."""
    is_choice = isinstance(call.op, FunctionCall) and call.op.name == "in_training"
    x = call.op.given(call.inputs)["x2"] if is_choice else None
    return x if isinstance(x, Tensor) and x.type == call.result.type else None


def _calls_outside_training(network: Network) -> list[tuple[Node, str]]:
    needed, calls = set(network.graph.outputs), []
    for call, name in reversed([*zip(network.graph.nodes, network.node_names)]):
        if call.result in needed:
            chosen = _chosen_outside_training(call)
            needed.update(call.inputs.values() if chosen is None else [chosen])
            calls.append((call, name))
    return calls[::-1]


def _written_graph(model: Model) -> tuple[Any, Initializers]:
    network, site = network_of(model), first_site(False, runner_of(model).counter)
    graph, b = network.graph, Builder(_weights(network))
    has_nhwc = provenance_of(model).torch_state is None  # or else it has the module's own layouts
    inputs = _ports("input", runner_of(model).structures[0], graph.inputs, has_nhwc)
    outputs = _ports("output", runner_of(model).structures[1], graph.outputs, has_nhwc)
    values = dict(zip(graph.inputs, inputs))
    for x in inputs:
        b.sizes.learn(x.name, x.file_sizes)
    for call, name in _calls_outside_training(network):
        b.scope = name.removesuffix("()")
        if (chosen := _chosen_outside_training(call)) is not None:
            values[call.result] = values[chosen]
            continue
        values[call.result] = y = _write_call(b, call, site, values)
        b.sizes.learn(y.name, y.file_sizes)
    for tensor, port in zip(graph.outputs, outputs):
        result = b.read(values[tensor], port.channels_first, port.dtype)
        b.nodes.append(helper.make_node("Identity", [result], [port.name]))
    _check_names(b, inputs)
    axis_names = {BATCH: "batch"}
    sides = [[_declared(port, axis_names) for port in side] for side in (inputs, outputs)]
    return helper.make_graph(b.nodes, "model", sides[0], sides[1]), b.initializers


def _torch_orders(network: Network) -> dict[str, str]:
    """Returns what imported layers know of PyTorch's order, which the new graph cannot tell."""
    layers = network.layers.items()
    orders = {name: torch_order_of(x) for name, x in layers if torch_order_of(x) is not None}
    return {ORDERS_PROPERTY: json.dumps(orders)} if orders else {}


def write_model(model: Model, path: PathLike) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {model!r}")
    layers = network_of(model).layers.values()
    if own := sorted({type(x).__name__ for x in layers if not isinstance(x, CompiledLayer)}):
        raise ValueError(
            f"only built-in layers and subclasses of Layer can be exported, not {', '.join(own)}"
        )
    formats.check_suffix(path := checked_path(path), formats.ONNX)
    with lock_of(model):
        graph, initializers = _written_graph(model)
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nnacl_py",
        producer_version=__version__,
    )
    helper.set_model_props(proto, onnx_properties(model) | _torch_orders(network_of(model)))
    store(proto, initializers, path)
