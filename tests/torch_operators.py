"""Runs PyTorch's own samples of its operators through the importer, with their gradients.

``python -m tests.torch_operators [NAME ...]`` tries all samples of all operators, or of those.
"""

import random
import sys
import warnings
from collections import Counter

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from nnacl_py._compiler.arena import Arena
from nnacl_py._compiler.gradients import gradients
from nnacl_py._compiler.inlining import first_site, inlined
from nnacl_py._compiler.passes import before_gradients
from nnacl_py._compiler.plan import Section
from nnacl_py._graph.graph import Graph
from nnacl_py._graph.tensor import Stored, Tensor
from nnacl_py._lowering.transposes import with_transposes_held_back
from nnacl_py._operations.shaping import Store
from nnacl_py._torch.importing import UnsupportedGraphError, imported

DTYPES = (torch.float32, torch.int64, torch.bool)
PATIENCE = 3  # samples that lack a rule at the start, after which an operator is given up
NOT_RUN = ("refused", "without a rule", "untraced")


def _stored(x):
    dtype = {torch.float32: np.float32, torch.bool: bool}.get(x.dtype, np.int32)
    values = np.array(
        x.detach().numpy(), np.float32 if x.is_floating_point() else np.int32, order="C"
    )
    return Stored(values, np.dtype(dtype))


def _our_results(found, tensors, dys):
    """The outputs, and then the gradients of the inputs that need one."""
    graph = Graph([y for y in found.outputs if isinstance(y, Tensor)], found.inputs)
    graph = Graph([y.arranged() for y in with_transposes_held_back(graph, {})], found.inputs)
    arrays = []

    def sections(free):
        xs, site = [*map(_stored, tensors)], first_site(True, np.zeros(3, np.int64))
        ys = before_gradients(inlined(graph, xs, ["torch"] * len(graph.nodes), site))
        seeds = [(y, _stored(dy)) for y, dy in zip(ys, dys, strict=True) if dy is not None]
        ys = [*ys, *gradients(seeds, [x for x, t in zip(xs, tensors) if t.requires_grad])]
        arrays[:] = [np.zeros(y.sizes, y.type.stored_dtype) for y in ys]
        return {"all": Section((), (), [Store(array)(x=y) for array, y in zip(arrays, ys)])}

    Arena().plan(None, (), sections).run("all")
    return arrays


def _their_results(function, tensors):
    """Gives the same, and the outputs' gradients."""
    ys = [y for y in function(*(x.clone() for x in tensors)) if torch.is_tensor(y)]
    dys = [torch.rand_like(y) + 0.5 if y.requires_grad else None for y in ys]
    sources, dxs = [x for x in tensors if x.requires_grad], ()
    if seeds := [(y, dy) for y, dy in zip(ys, dys) if dy is not None]:
        outputs, given = zip(*seeds)
        dxs = torch.autograd.grad(outputs, sources, given, materialize_grads=True)
    return [*ys, *(dxs or map(torch.zeros_like, sources))], dys


def _is_random(graph, sample):
    seeded = [
        n for n in graph.nodes if torch.Tag.nondeterministic_seeded in getattr(n.target, "tags", ())
    ]
    return sample.kwargs.get("dropout_p") or any("attention" not in str(n.target) for n in seeded)


def _agrees(found, expected):
    expected = expected.detach().double().numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=1e-4, atol=2e-5 * scale, equal_nan=True)


def verdict(op, sample):
    """Gives "right", what is wrong, or why it did not run; "untraced" if PyTorch itself fails."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    # As leaves of their own, since some samples are views that autograd does not follow.
    tensors = [
        x.detach().clone().requires_grad_(x.requires_grad) for x in leaves if torch.is_tensor(x)
    ]

    def function(*given):
        given = iter(given)
        mixed = [next(given) if torch.is_tensor(x) else x for x in leaves]
        first, arguments, keywords = tree_unflatten(mixed, structure)
        return tree_leaves(op(first, *arguments, **keywords))

    try:
        module = make_fx(function, tracing_mode="fake", pre_dispatch=True)(*tensors)
    except Exception:
        return "untraced"
    try:
        found = imported(module)
    except UnsupportedGraphError as error:
        lacks_rule = any(" " not in reason for reason in error.refusals.values())
        return "without a rule" if lacks_rule else "refused"
    try:
        expected, dys = _their_results(function, tensors)
    except (RuntimeError, NotImplementedError):
        return "untraced"
    try:
        results = _our_results(found, tensors, dys)
    except ValueError as error:
        # The check on int64 raises this, also for 0 to a negative power.
        return "refused" if "a value is out of range" in str(error) else f"raises {error}"
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        is_alike = (
            ours.shape == theirs.shape and (ours.dtype.kind == "f") == theirs.is_floating_point()
        )
        if not (is_alike and (_is_random(module.graph, sample) or _agrees(ours, theirs))):
            return f"differs in {'output' if index < len(dys) else 'gradient'} {index}"
    return "right"


def verdicts(op, dtype, most=None):
    """Yields each sample with its verdict: all of them, or a seeded choice of ``most``."""
    # PyTorch leaves open what is in an empty tensor, and which of equal integers comes first.
    is_open = "empty" in op.name or (op.name == "topk" and not dtype.is_floating_point)
    if is_open or dtype not in op.supported_dtypes("cpu"):
        return
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    random.Random(0).shuffle(samples)
    has_rule = False
    for index, sample in enumerate(samples[:most]):
        if index >= PATIENCE and not has_rule:
            return
        yield sample, (found := verdict(op, sample))
        has_rule |= found not in NOT_RUN[1:]


def survey(ops, most):
    """Counts the verdicts, and lists the wrong ones. ``most`` has a limit for each type."""
    counts, wrong = Counter(), []
    for op in ops:
        for dtype, limit in most.items():
            for sample, found in verdicts(op, dtype, limit):
                is_wrong = found not in ("right", *NOT_RUN)
                counts["wrong" if is_wrong else found] += 1
                wrong += [f"{op.formatted_name} {dtype} {found}: {sample.summary()}"] * is_wrong
    return counts, wrong


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = [op for op in op_db if not sys.argv[1:] or op.formatted_name in sys.argv[1:]]
    totals, faults = survey(chosen, dict.fromkeys(DTYPES))
    print(dict(totals), *faults, sep="\n")
    sys.exit(bool(faults))
