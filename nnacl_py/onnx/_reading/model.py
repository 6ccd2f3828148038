"""From a path to a model, with one kind of error for whatever is wrong with the file."""

import contextlib
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ..._files.container import PathLike, checked_path
from ..._files.formats import ONNX, advice
from ..._graph.graph import Graph
from ..._graph.sizes import BATCH, Dim
from ..._graph.tensor import Tensor
from ..._lowering.transposes import with_transposes_held_back
from ..._model.model import Model
from ..._network.describing import MAX_NODES
from ..._network.torch_layouts import checked_order
from ..._provenance.meaning_files import restore_from_onnx
from ...layers._base import can_learn
from ...layers._inside import set_torch_order, torch_order_of
from .batch import AnyBatch, RowsMixError
from .node import Context
from .ports import LAYOUTS, Ports
from .sharing import Sharing
from .survey import Survey
from .walk import walk

OLDEST_OPSET, NEWEST_OPSET = 11, 29  # a later one may give an operator another meaning
MOST_TRIES = 4  # at keeping shared weights one
MAX_EDGES = 10 * MAX_NODES
MALFORMED = (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def _lone_or_named(tensors: dict[str, Tensor]) -> Any:
    return tensors if len(tensors) > 1 else next(iter(tensors.values()))


def _walked(
    survey: Survey, ports: Ports, batch: AnyBatch, rows: Dim
) -> tuple[Context, dict[str, Tensor]]:
    sharing = Sharing()
    for _ in range(MOST_TRIES):
        context = Context(survey, batch, sharing)
        context.values |= ports.as_in_file(rows)
        context.integer_types |= ports.integer_types()
        outputs = walk(context)
        if sharing.settle():
            return context, outputs
    raise ValueError("its nodes share weights in too many different ways")


def _carried_order(layer: Any, orders: dict[str, Any]) -> tuple[int, ...] | None:
    """The order that an export has noted, followed by any that this reading has added."""
    if (order := orders.get(layer.name)) is None or not can_learn(layer):
        return None
    order, added = checked_order(layer.name, order), torch_order_of(layer) or ()
    return tuple(order[place] for place in added) if order and added else order or added


def _built(survey: Survey, ports: Ports, batch: AnyBatch, rows: Dim) -> Model:
    context, outputs = _walked(survey, ports, batch, rows)
    tensors = [ports.with_rows_first(batch, outputs[port.name]) for port in survey.outputs]
    graph = Graph(tensors, list(ports.inputs.values()))
    views = with_transposes_held_back(graph, context.layer_names)
    results = {port.name: ports.output(port, y) for port, y in zip(survey.outputs, views)}
    model = Model(_lone_or_named(ports.inputs), _lone_or_named(results))
    for layer in model.layers:
        # Ours and Keras's flatten images as HWC, so their weights are not in PyTorch's order.
        if survey.is_ours or survey.is_from_keras:
            set_torch_order(layer, _carried_order(layer, survey.torch_orders))
        elif torch_order_of(layer) is None and can_learn(layer):
            set_torch_order(layer, ())
    return model


def _converted(proto: onnx.ModelProto, path: str, layout: str | None) -> Model:
    if len(proto.graph.node) > MAX_NODES:
        raise ValueError(f"it has more than {MAX_NODES:,} nodes")
    if sum(len(node.input) + len(node.output) for node in proto.graph.node) > MAX_EDGES:
        raise ValueError(f"its nodes have more than {MAX_EDGES:,} inputs and outputs")
    opsets = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    if not opsets:
        raise ValueError("it is not an ONNX model")
    if not OLDEST_OPSET <= opsets[0] <= NEWEST_OPSET:
        raise ValueError(f"it has opset {opsets[0]}; export it at {OLDEST_OPSET} to {NEWEST_OPSET}")
    survey = Survey(proto, path, opsets[0])
    ports = Ports(survey, layout)
    if ports.rows is None:
        return _built(survey, ports, AnyBatch(None), BATCH)
    with contextlib.suppress(RowsMixError, ValueError):
        return _built(survey, ports, AnyBatch(ports.rows), BATCH)
    return _built(survey, ports, AnyBatch(None), ports.rows)


def read_model(path: PathLike, layout: str | None) -> Model:
    path = checked_path(path)
    if layout is not None and not (isinstance(layout, str) and layout in LAYOUTS):
        raise ValueError(f"layout must be 'NCHW', 'NHWC' or None, not {layout!r}")
    try:
        with np.errstate(all="ignore"):
            proto = onnx.load(path, "protobuf", load_external_data=False)
            model = _converted(proto, path, layout)
            properties = {entry.key: entry.value for entry in proto.metadata_props}
            restore_from_onnx(model, properties, proto.producer_name)
            return model
    except DecodeError:
        cause = f"it is truncated, or not an ONNX model{advice(path, besides=ONNX)}"
        raise ValueError(f"cannot load {path}: {cause}") from None
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except MALFORMED as error:
        raise ValueError(f"cannot load {path}: its graph is malformed ({error!r})") from error
