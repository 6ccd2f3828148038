"""Adding adapters to a model's graph, and merging them into its weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._graph.node import Node
from .._graph.tensor import Parameter, Tensor
from .._model.model import Model, lock_of, network_of, runner_of
from .._network.naming import Layers
from .._pretrained.checkpoint import give
from .._pretrained.families import family_of
from .._pretrained.peft_config import has_ending
from .._provenance.adapters import ACTIVATION, DOWN, DROPOUT, UP, Adapters
from .._provenance.meaning import origin_of, provenance_of
from ..layers import Activation, Dense, Dropout
from ..layers._base import LayerCall, parameters_of
from ..layers._building import WeightOf
from ..layers._builtin import Declared
from ..layers._inside import borrow_weights
from ..layers._storage import storage_of
from ._rebuilding import own_weights, rebuilt, set_activation, set_trainable, twins_of

Weights = Mapping[str, Mapping[str, Parameter]]  # by layer and key


def check_model(name: str, model: Any, *, adapted: bool) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"{name} must be a Model, not {model!r}")
    if provenance_of(model).adapters and not adapted:
        raise ValueError(f"{name} has adapters already; give its base model, or merge() it first")


def adapters_of(tuned: Model) -> Adapters:
    check_model("tuned", tuned, adapted=True)
    if (adapters := provenance_of(tuned).adapters) is None:
        raise ValueError("tuned has no adapters; give what lora.add() or lora.load() returned")
    return adapters


def _head(model: Model) -> list[str]:
    """Returns in a model of one's own, the dense layers that give an output, or all but give it."""
    if origin := origin_of(model):
        return list(origin.head)
    names, found = {id(layer): name for name, layer in network_of(model).layers.items()}, []
    for tensor in network_of(model).graph.outputs:
        while (node := tensor.node) and len(node.inputs) == 1:
            if isinstance(node.op, LayerCall) and parameters_of(node.op.layer):
                is_dense = isinstance(node.op.layer, Dense) and id(node.op.layer) in names
                found += [names[id(node.op.layer)]] if is_dense else []
                break
            (tensor,) = node.inputs.values()
    return list(dict.fromkeys(found))


def trained_head(model: Model) -> list[str]:
    """Returns the head's layers, if they are trained.

    A language model's is as large as many adapters, and stays frozen.
    """
    if (origin := origin_of(model)) and origin.task == "generate":
        return []
    return [name for name in _head(model) if not storage_of(parameters_of(model.get_layer(name)))]


def adaptable(model: Model) -> list[str]:
    """Lists the layers that can have an adapter.

    A weight that is tied to another use would change there too, when it is merged.
    """
    nodes = network_of(model).graph.nodes
    tied = {id(n.op.layer) for n in nodes if isinstance(n.op, WeightOf) and n.op.key == "weight"}
    called = {id(node.op.layer) for node in nodes if isinstance(node.op, LayerCall)} - tied
    layers = network_of(model).layers.items()
    return [name for name, layer in layers if isinstance(layer, Dense) and id(layer) in called]


def peft_name(model: Model) -> Callable[[str], str]:
    """Gives the name that a layer has in transformers."""
    if (origin := origin_of(model)) is None:
        return str
    family = family_of(origin.config)
    return lambda name: family.module_name(origin.stored_name(name))


def _targeted(model: Model, targets: str | Iterable[str] | None) -> list[str]:
    dense = adaptable(model)
    if targets is None:
        head = _head(model)
        if not (chosen := [name for name in dense if name not in head]):
            raise ValueError("model has no dense layer but its head; name that in targets")
        return chosen
    endings = list(targets) if isinstance(targets, Iterable) else [targets]
    endings = [targets] if isinstance(targets, str) else endings
    if not endings or not all(isinstance(ending, str) for ending in endings):
        raise TypeError(f"targets must be a list of the ends of layers' names, not {targets!r}")
    other_name, found = peft_name(model), set[str]()
    for ending in endings:
        matches = [n for n in dense if has_ending(n, ending) or has_ending(other_name(n), ending)]
        found.update(matches)
        if not matches:
            known = checks.listing(list(dict.fromkeys(n.rpartition(".")[2] for n in dense)), 12)
            raise ValueError(
                f"targets has {ending!r}, but the dense layers that can be adapted end in: {known}"
            )
    return [name for name in dense if name in found]


def _adapter_layers(name: str, dense: Any, adapters: Adapters, weights: Weights) -> Layers:
    layers: Layers = {
        DOWN: Dense(adapters.rank, use_bias=False, name=name + DOWN),
        UP: Dense(dense.units, use_bias=False, name=name + UP),
    }
    for end, layer in layers.items():
        give(layer, dict(weights[name + end]))
    if adapters.dropout:
        layers[DROPOUT] = Dropout(adapters.dropout, name=name + DROPOUT)
    if dense.activation:
        layers[ACTIVATION] = Activation(dense.activation, name=name + ACTIVATION)
    return layers


def adapted(
    model: Model, adapters: Adapters, weights: Weights, trained: Sequence[str], seed: int
) -> Model:
    """``weights`` has the adapters', and any that replace the model's own."""
    layers = network_of(model).layers
    twins = twins_of(layers)
    replaced = [name for name in layers if name in weights or name in trained]
    for name, twin in twins.items():
        if name in replaced:
            own_weights(twin, weights.get(name, {}))
        set_trainable(twin, name in trained)
        if name not in replaced:
            borrow_weights(twin)
    added = {
        name: _adapter_layers(name, layers[name], adapters, weights) for name in adapters.layers
    }
    for name in added:
        set_activation(twins[name], None)

    def with_adapter(node: Node, name: Any, operands: dict[str, Tensor], y: Tensor) -> Tensor:
        if name not in added or not isinstance(node.op, LayerCall):
            return y
        (x,), own = operands.values(), added[name]
        narrow = own[DOWN](own[DROPOUT](x) if DROPOUT in own else x)
        y = y + own[UP](narrow * adapters.scale)
        return own[ACTIVATION](y) if ACTIVATION in own else y

    tuned = rebuilt(model, twins, with_adapter, seed)
    frozen = tuple(name for name, layer in layers.items() if not layer.trainable)
    provenance_of(tuned).adapters = adapters.over(twins, replaced)._replace(frozen=frozen)
    return tuned


def add(
    model: Model,
    rank: int = 8,
    alpha: float = 16,
    targets: str | Iterable[str] | None = None,
    dropout: float = 0,
    seed: int = 0,
) -> Model:
    """Makes a new model over the same weights, which trains only adapters and a classifier's head.

    It has its own copy of that head, and of any layer that is thawed later, so training it leaves
    ``model`` as it is.

    Parameters
    ----------
    rank, alpha : a layer gains ``x @ lora_A @ lora_B * alpha / rank``, before its activation.
    targets : the ends of the names of dense layers. By default all but the head.
    dropout : the rate on the adapters' inputs.
    seed : starts ``lora_A``, and drives dropout. ``lora_B`` starts at zero.

    >>> tuned = add(from_pretrained("distilbert/distilgpt2", "generate"), targets=["c_attn"])
    """
    check_model("model", model, adapted=False)
    adapters, rng = Adapters.checked(rank, alpha, dropout), np.random.default_rng(checks.seed(seed))
    names, weights = _targeted(model, targets), {}
    for name in names:
        rows, columns = parameters_of(network_of(model).layers[name])["weight"].shape
        down = Declared((rows, adapters.rank), fan_in=rows).initial(rng)
        weights[name + DOWN] = {"weight": Parameter(down)}
        weights[name + UP] = {"weight": Parameter(np.zeros((adapters.rank, columns), np.float32))}
    trained = [name for name in trained_head(model) if name not in names]
    with lock_of(model):
        return adapted(model, adapters._replace(layers=tuple(names)), weights, trained, seed)


def merge(tuned: Model) -> Model:
    """Makes a model without adapters that computes the same, with weights of its own.

    The merged ones are float32, since fewer bits would round away much of what was learnt.
    """
    adapters, network = adapters_of(tuned), network_of(tuned)
    twins, own_layers, ups = twins_of(network.layers), adapters.own_layers, set[Tensor]()

    def without_adapter(node: Node, name: Any, operands: dict[str, Tensor], y: Tensor) -> Tensor:
        if name in own_layers and name.endswith(UP):
            ups.add(y)
        is_activation = name in own_layers and name.endswith(ACTIVATION)
        is_sum = not ups.isdisjoint(operands.values())
        return next(iter(operands.values())) if is_activation or is_sum else y

    with lock_of(tuned):
        for name, twin in twins.items():
            set_trainable(twin, name not in adapters.frozen)
            if name not in adapters.layers:
                own_weights(twin, {})
        for name in adapters.layers:
            own_weights(twins[name], {"weight": Parameter(adapters.merged_weight(name, network))})
            set_activation(twins[name], getattr(twins.get(name + ACTIVATION), "activation", None))
        return rebuilt(tuned, twins, without_adapter, int(runner_of(tuned).counter[0]))
