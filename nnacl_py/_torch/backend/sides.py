"""Which nodes of dynamo's graph must stay in PyTorch, as far as that shows before tracing them."""

import operator
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast

from ..symbols import SYMBOLIC
from ..tensors import DTYPES
from . import internals
from .sizes import Formulas, as_tensor, example

# A stretch runs in one mode, so these end it.
MODE_CHANGES = (internals.SET_GRAD_ENABLED, _enter_autocast, _exit_autocast)
_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor)  # data-parallel training passes fakes
# Tracing another library's function would lose any gradient rule of its own.
_TRACEABLE = ("torch", "_operator", "math", "builtins", "einops")
_AUTOGRAD_METHODS = ("retain_grad", "register_hook", "backward", "grad", "_get_data_attr")
# After one of these, dynamo's notes on a tensor no longer tell how earlier nodes saw it.
_CHANGES_OF_KIND = (
    *("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_", "swapdims_"),
    *("t_", "transpose_", "unsqueeze_", "requires_grad_", "detach_"),
)


def leaves(value: Any) -> list[Any]:
    return (
        [x for part in value for x in leaves(part)] if isinstance(value, (tuple, list)) else [value]
    )


def is_part(node: fx.Node) -> bool:
    """Tells whether a node only picks one of another's several results."""
    whole = node.args[0] if node.target is operator.getitem else None
    return isinstance(whole, fx.Node) and isinstance(example(whole), (tuple, list))


def _is_tally(node: fx.Node) -> bool:
    """Tells whether a node counts up an input that nothing reads, as a batch norm does."""
    if node.target != "add_" or node.users or len(node.all_input_nodes) > 1:
        return False
    (count,) = node.all_input_nodes
    return (
        count.op == "placeholder"
        and example(count).dtype == torch.int64
        and not example(count).ndim
    )


def is_bookkeeping(node: fx.Node, formulas: Formulas) -> bool:
    """Tells whether a node only provides for others or keeps count, so that it ends no stretch."""
    if _is_tally(node):
        return all(map(_is_tally, node.all_input_nodes[0].users))
    if node in formulas.nodes or node.op in ("placeholder", "get_attr") or node.target is as_tensor:
        return True
    if node.target == "item" and node.args[0].op == "placeholder":  # how a Python float arrives
        return isinstance(value := example(node), torch.SymFloat) and value.node.has_hint()
    return not _tensors_around(node) and (
        node.target in internals.CHECKS or isinstance(example(node), SYMBOLIC)
    )


def _tensors_around(node: fx.Node) -> list[torch.Tensor]:
    values = leaves([example(n) for n in (node, *node.all_input_nodes)])
    return [value for value in values if isinstance(value, torch.Tensor)]


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).split(".")[0]


def why_none_runs_here(graph: fx.Graph, formulas: Formulas, inputs: list[Any]) -> str | None:
    """Returns the reason, if there is one, to leave the whole graph in PyTorch."""
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on, and only float32 runs here"
    for x in inputs:
        if isinstance(x, torch.Tensor) and type(x) not in _PLAIN:
            return f"an input is a {type(x).__name__}"
    for node in graph.nodes:
        if name_of(node) in _CHANGES_OF_KIND:
            return f"{name_of(node)} changes a tensor's shape or its part in autograd"
        is_known = node.op == "output" or node.target in MODE_CHANGES
        if not (is_known or is_bookkeeping(node, formulas) or _tensors_around(node)):
            return f"{name_of(node)} changes how PyTorch runs"
    return None


def _why_not(node: fx.Node, formulas: Formulas) -> str | None:
    if isinstance(node.target, internals.HigherOrderOperator):
        return "it has a graph of its own, such as a custom gradient or a checkpoint"
    library = (getattr(node.target, "__module__", None) or "torch").split(".")[0]
    if node.op == "call_module" or (node.op == "call_function" and library not in _TRACEABLE):
        return "it is not one of PyTorch's own operations"
    if name_of(node) in _AUTOGRAD_METHODS:
        return "it works on PyTorch's autograd"
    for x in _tensors_around(node):
        if type(x) is not FakeTensor or x.layout != torch.strided or x.is_nested or x.is_neg():
            return "it has a tensor that is not plain and dense"
        if x.device.type != "cpu":
            return f"it has a tensor on {x.device.type}"
        if x.dtype not in DTYPES:
            return f"it has a tensor of {x.dtype}"
    if not formulas.knows([example(n) for n in (node, *node.all_input_nodes)]):
        return "it has a size or a number that depends on data"
    is_whole = isinstance(example(node), (tuple, list)) and not all(map(is_part, node.users))
    others = [n for n in node.all_input_nodes if n not in formulas.nodes]
    if is_whole or not all(isinstance(example(n), torch.Tensor) for n in others):
        return "it has an operand or a result that is no tensor"
    return None


def left_in_pytorch(graph: fx.Graph, formulas: Formulas) -> dict[fx.Node, str]:
    """Returns the reason for each such node. The parts of a result follow its maker."""
    reasons, autocasts = {}, [False]
    for node in graph.nodes:
        if node.target is _enter_autocast:
            device, _, enabled, *_ = node.args
            autocasts.append(bool(enabled) if device == "cpu" else autocasts[-1])
        elif node.target is _exit_autocast:
            autocasts = autocasts[:-1] or [False]
        elif node.op == "output" or node.target in MODE_CHANGES:
            continue
        elif not is_part(node) and not is_bookkeeping(node, formulas):
            reason = "it is under autocast" if autocasts[-1] else _why_not(node, formulas)
            if reason:
                reasons[node] = reason
    return reasons
