"""Takes an operator that has no rule apart into simpler ones, by PyTorch's own definition of it."""

import functools
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx

from .._lowering.values import UnsupportedError, require

# Autograd itself takes composite operators apart. Others have their own gradient formulas, and
# PyTorch's decompositions may differ from those at kinks, so each here was compared with it.
_FAITHFUL = """
    addcdiv addcmul binary_cross_entropy_with_logits channel_shuffle dot hardshrink huber_loss
    im2col lerp mse_loss mv nan_to_num nll_loss_forward nll_loss2d_forward pixel_shuffle
    pixel_unshuffle smooth_l1_loss softshrink
"""
# Tracing swaps in a definition of this that counts the labels after a -1, as the kernel does not.
_UNFAITHFUL = ("multilabel_margin_loss",)


@functools.cache
def _decompositions() -> dict[Any, Any]:
    return get_decompositions([getattr(torch.ops.aten, name) for name in _FAITHFUL.split()])


def _is_composite(operator: Any) -> bool:
    return bool(operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd))


def decomposed(node: fx.Node) -> fx.GraphModule:
    """Returns a graph that does what the node does, with a placeholder for each node it reads."""
    operator, sources = node.target, node.all_input_nodes
    require(_is_composite(operator) or operator in _decompositions(), "")
    require(operator.overloadpacket.__name__ not in _UNFAITHFUL, "")

    def call(*values: Any) -> Any:
        arguments, keywords = fx.map_arg((node.args, node.kwargs), dict(zip(sources, values)).get)
        return operator(*arguments, **keywords)

    examples = [source.meta["val"] for source in sources]
    mode = detect_fake_mode([node.meta["val"], *examples])
    try:
        with mode, enable_python_dispatcher():
            examples = [x.detach() if isinstance(x, torch.Tensor) else x for x in examples]
            graph = make_fx(call, _decompositions())(*examples)
    except RuntimeError as error:
        raise UnsupportedError(str(error).partition("\n")[0]) from None
    require(all(part.target is not operator for part in graph.graph.nodes), "")
    return graph
