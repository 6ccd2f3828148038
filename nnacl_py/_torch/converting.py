"""From a PyTorch module to a model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from .._base import checks
from .._base.arrays import Array
from .._graph.graph import Graph
from .._graph.sizes import BATCH, differ
from .._graph.tensor import Input, Tensor
from .._lowering.checks import FixedRows
from .._lowering.transposes import with_transposes_held_back
from .._lowering.weights import LayerToCall
from .._model.model import Model, network_of
from .._provenance.meaning import provenance_of
from .._provenance.torch_state import Count, Kept, Place, TorchState
from .exporting import exported, with_free_batch
from .importing import UnsupportedGraphError
from .modes import merged
from .module_graph import LEAST_TRACED_SIZE, ModuleGraph, ModuleReader
from .owning import Owners, Weight
from .tensors import DTYPES

STORABLE = (*DTYPES, torch.float16, torch.float64, torch.uint8)


def _checked_examples(examples: Any) -> tuple[torch.Tensor, ...]:
    """Returns copies, which the module may write to, with enough rows for a free batch."""
    examples = (examples,) if isinstance(examples, torch.Tensor) else examples
    if not isinstance(examples, (tuple, list)) or not examples:
        raise TypeError(f"example_inputs must be a tuple of tensors, not {examples!r:.60}")
    for index, x in enumerate(examples):
        name = f"example_inputs[{index}]"
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not a {type(x).__name__}")
        if x.dtype not in DTYPES or x.device.type != "cpu":
            raise TypeError(
                f"{name} must be float32, int64, int32 or bool on the CPU, "
                f"not {x.dtype} on {x.device}"
            )
        if not (x.ndim and x.numel()):
            raise ValueError(
                f"{name} must be a batch with rows first, but has shape {tuple(x.shape)}"
            )
    if len(rows := {len(x) for x in examples}) > 1:
        raise ValueError(
            f"example_inputs must share their first axis, the batch, but have {sorted(rows)} rows"
        )
    repeats = LEAST_TRACED_SIZE if len(examples[0]) < LEAST_TRACED_SIZE else 1
    return tuple(torch.cat([x.detach()] * repeats).contiguous() for x in examples)


def _lost_in_tracing(module: torch.nn.Module, state: dict[str, Any]) -> list[str]:
    named, stored = dict(module.named_parameters()), {id(value) for value in state.values()}
    memories = Counter(p.data_ptr() for p in named.values() if p.numel())
    faults = {
        "a hook on the gradient of": [
            name
            for name, p in named.items()
            if p._backward_hooks or p._post_accumulate_grad_hooks  # noqa: SLF001 (PyTorch's)
        ],
        "two parameters in one memory:": [
            n for n, p in named.items() if memories[p.data_ptr()] > 1
        ],
        "a state_dict() that changes or lacks": [
            n for n, p in named.items() if id(p) not in stored
        ],
        "a type that no model holds, in": [
            name for name, value in state.items() if getattr(value, "dtype", None) not in STORABLE
        ],
    }
    return [f"{fault} {checks.listing(names)}" for fault, names in faults.items() if names]


def _inputs_of(programs: Sequence[Any], count: int) -> list[Tensor]:
    """An axis is free if it is free in both modes."""
    sides = [
        [n.meta["val"] for n in p.graph.find_nodes(op="placeholder")[-count:]] for p in programs
    ]
    inputs: list[Tensor] = []
    for a, b in zip(*sides):
        fixed = [
            [int(n) for n in pair if isinstance(n, int) or n.node.expr.is_number]
            for pair in zip(a.shape, b.shape)
        ]
        inputs.append(Input([sizes[0] if sizes else None for sizes in fixed[1:]], DTYPES[a.dtype]))
    return inputs


def _check_same_outputs(training: ModuleGraph, evaluating: ModuleGraph) -> None:
    a, b = training.outputs, evaluating.outputs
    is_same = len(a) == len(b) and training.keys == evaluating.keys
    if not is_same or any(differ(x.sizes, y.sizes) or x.dtype != y.dtype for x, y in zip(a, b)):
        raise ValueError(f"it gives {a} in training mode, but {b} in eval mode")


def _array(value: torch.Tensor) -> Array:
    return value.detach().numpy()


def _state_record(
    model: Model,
    state: dict[str, torch.Tensor],
    places: dict[int, Any],
    graphs: Sequence[ModuleGraph],
) -> TorchState:
    names = {id(layer): name for name, layer in network_of(model).layers.items()}
    entries: dict[str, Any] = {}
    for name, value in state.items():
        layer, key = places.get(id(value), (None, None))
        if id(layer) in names:
            entries[name] = Place(names[id(layer)], key, tuple(value.shape))
        elif id(value) in graphs[0].counts:
            entries[name] = Count(int(value), graphs[0].counts[id(value)])
        else:
            is_read = any(id(value) in graph.constants for graph in graphs)
            entries[name] = Kept(_array(value).copy(), is_read)
    return TorchState(entries)


def converted(module: Any, example_inputs: Any, dynamic_shapes: Any, seed: int) -> Model:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not a {type(module).__name__}")
    examples, state = _checked_examples(example_inputs), module.state_dict(keep_vars=True)
    for name, value in module.named_parameters():
        if value.dtype not in DTYPES or value.device.type != "cpu":
            raise ValueError(
                f"{name} is {str(value.dtype).removeprefix('torch.')} on {value.device}; "
                "pass module.float().cpu()"
            )
    shapes = with_free_batch(module, examples, dynamic_shapes)
    programs, lacks = zip(*(exported(module, examples, shapes, mode) for mode in (True, False)))
    reader = ModuleReader(module, inputs := _inputs_of(programs, len(examples)))
    training, evaluating = map(reader.read, programs)
    faults = [*lacks[0], *lacks[1], *_lost_in_tracing(module, state), *reader.faults]
    faults += (
        ["counting in a buffer in eval mode"]
        if evaluating and any(evaluating.counts.values())
        else []
    )
    if faults or training is None or evaluating is None:
        raise UnsupportedGraphError(reader.refusals, faults)
    _check_same_outputs(training, evaluating)

    weights = {
        x: Weight(name, _array(p), p.requires_grad) for x, name, p in reader.weights.values()
    }
    graphs = [Graph(side.outputs, [*inputs, *weights]) for side in (training, evaluating)]
    owners, checked = Owners(weights, *graphs), list(inputs)
    for name, shortfall in (training.conditions | evaluating.conditions).items():
        check = LayerToCall(FixedRows(BATCH + shortfall, name=name))
        checked = [check(x=x) for x in checked]
    sides = [Graph(owners.rebuilt(graph, checked, graph is graphs[0]), inputs) for graph in graphs]
    outputs = [y.arranged() for y in with_transposes_held_back(Graph(merged(*sides), inputs), {})]
    given = dict(zip(training.keys, outputs)) if training.keys else outputs
    model = Model(
        inputs if inputs[1:] else inputs[0], given if outputs[1:] else outputs[0], seed=seed
    )
    places = {
        key: owners.places[x] for key, (x, *_) in reader.weights.items() if x in owners.places
    }
    provenance_of(model).torch_state = _state_record(model, state, places, [training, evaluating])
    return model
