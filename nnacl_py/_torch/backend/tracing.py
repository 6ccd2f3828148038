"""Turns a stretch of dynamo's graph, which calls Python functions, into whole ATen operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot, make_fx

from . import internals
from .cutting import Cut
from .sides import leaves
from .sizes import example

ORIGIN = "nnacl_origin"  # in the meta of an ATen node: the node of dynamo's that it came from


class Untraceable(Exception):
    def __init__(self, node: fx.Node, reason: str) -> None:
        self.node, self.reason = node, reason


class Traced(NamedTuple):
    """Holds an ATen graph, and what PyTorch's autograd would make of it. Indices count tensors."""

    module: fx.GraphModule
    symbols: list[torch.SymInt]  # its first inputs
    inputs: list[torch.Tensor]  # fakes, as they are after the stretch
    makers: list[Any]  # their grad_fn before it
    outputs: list[torch.Tensor]
    leaves: dict[Any, int]  # the inputs that want gradients, by their nodes in autograd's graph

    def reached_from(self, result: torch.Tensor) -> frozenset[int]:
        """Returns the inputs that a result's gradient flows back to."""
        seen, pending = set[Any](), [result.grad_fn]
        while pending:
            if (step := pending.pop()) is not None and step not in seen:
                seen.add(step)
                pending += [earlier for earlier, _ in step.next_functions]
        return frozenset(index for step, index in self.leaves.items() if step in seen)


class _Tracing(fx.Interpreter):
    """Notes each ATen node's origin, and stops at a call that leaves no trace of what it did."""

    def __init__(self, cut: Cut) -> None:
        super().__init__(cut.module, garbage_collect_values=False)
        self.extra_traceback, self._originals = False, cut.originals

    def run_node(self, n: fx.Node) -> Any:
        if n.op in ("placeholder", "output"):
            return super().run_node(n)
        origin, tracer = self._originals[n], get_proxy_mode().tracer
        try:
            result = super().run_node(n)
        except Exception as error:
            raise Untraceable(origin, f"it cannot be traced: {error}") from None
        made = 0
        for node in reversed(tracer.graph.nodes):
            if ORIGIN in node.meta or node.op == "placeholder":
                break
            node.meta[ORIGIN], made = origin, made + 1
        tensors = [x for x in leaves(result) if isinstance(x, torch.Tensor)]
        if not all(has_proxy_slot(x, tracer) for x in tensors) or (result is None and not made):
            raise Untraceable(origin, "it does its work outside ATen")
        return result


def _fake_like(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, requires_grad=x.requires_grad)


def traced(cut: Cut) -> Traced:
    """Raises `Untraceable`. Dynamo's own fakes are left alone, as tracing may write to them."""
    outputs: Sequence[torch.Tensor] = ()

    def function(*arguments: Any) -> Sequence[torch.Tensor]:
        nonlocal outputs
        outputs = _Tracing(cut).run(*arguments)
        return outputs

    with internals.TracingContext.get().fake_mode:
        inputs = [_fake_like(example(node)) for node in cut.inputs]
        starts = {}
        for i, node in enumerate(cut.inputs):
            if inputs[i].requires_grad and cut.run.tracks_gradients:
                with torch.enable_grad():
                    starts[torch.autograd.graph.get_gradient_edge(inputs[i]).node] = i
                    if not example(node).is_leaf:  # which may be written in place
                        inputs[i] = _fake_like(inputs[i].detach()).copy_(inputs[i])
        symbols = [*map(example, cut.symbols)]
        makers = [x.grad_fn for x in inputs]
        with torch.set_grad_enabled(cut.run.tracks_gradients):
            module = make_fx(function, pre_dispatch=True)(*symbols, *inputs)
    return Traced(module, symbols, inputs, makers, list(outputs), starts)
