"""Has ``torch.export`` trace a module, and refuses what its graph would silently leave out."""

import contextlib
import inspect
import io
import pickle
import random
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction
from torch.utils._pytree import tree_leaves

from .._base import checks


def _by_position(module: torch.nn.Module, inputs: Sequence[Any], given: Any) -> list[Any]:
    """Returns each input's entry of ``dynamic_shapes``, which lists or names the arguments."""
    if given is None:
        return [None] * len(inputs)
    bound = inspect.signature(module.forward).bind(*inputs).arguments
    if isinstance(given, Mapping):
        if unknown := [str(name) for name in given if name not in bound]:
            raise ValueError(
                f"dynamic_shapes names {checks.listing(unknown)}, "
                f"but the inputs are {checks.listing(list(bound))}"
            )
        entries: list[Any] = []
        for name, value in bound.items():  # a tuple is what *args has taken
            entries += (
                given.get(name) or [None] * len(value)
                if isinstance(value, tuple)
                else [given.get(name)]
            )
    elif isinstance(given, (list, tuple)):
        entries = list(given)
    else:
        raise TypeError(f"dynamic_shapes must be a tuple or a dict, not a {type(given).__name__}")
    if len(entries) != len(inputs):
        raise ValueError(f"dynamic_shapes has {len(entries)} entries for {len(inputs)} inputs")
    return entries


def _unnamed(dim: Any) -> Any:
    """Export refuses a named axis for any guard, even on strides. The model checks its guards."""
    if not isinstance(dim, torch.export.Dim):
        return dim
    return torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max if isinstance(dim.max, int) else None)


def with_free_batch(module: torch.nn.Module, inputs: Sequence[torch.Tensor], given: Any) -> Any:
    """Returns ``dynamic_shapes`` in which all inputs share a free first axis."""
    entries = [
        dict(entry) if isinstance(entry, Mapping) else dict(enumerate(entry or ()))
        for entry in _by_position(module, inputs, given)
    ]
    named = (entry[0] for entry in entries if isinstance(entry.get(0), torch.export.Dim))
    batch, shapes = next(named, None) or torch.export.Dim("rows"), torch.export.ShapesCollection()
    are_related = any(hasattr(dim, "root") for entry in entries for dim in entry.values())
    for x, entry in zip(inputs, entries):
        shapes[x] = {a: dim if are_related else _unnamed(dim) for a, dim in entry.items()} | {
            0: batch
        }
    return shapes


@contextlib.contextmanager
def _in_mode(module: torch.nn.Module, training: bool) -> Iterator[None]:
    """A module that is training already may have parts in eval mode on purpose, which stay so."""
    flags = {part: part.training for part in module.modules()}
    had_fast_path = torch.backends.mha.get_fastpath_enabled()  # which has no gradient
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        if not (training and module.training):
            module.train(training)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for part, flag in flags.items():
            part.training = flag


def _own_gradient_functions(outputs: Any) -> set[str]:
    """Names each ``autograd.Function`` behind the outputs. Export keeps only its forward."""
    pending = [y.grad_fn for y in tree_leaves(outputs) if isinstance(y, torch.Tensor)]
    seen = set()
    while pending:
        if (function := pending.pop()) is not None and function not in seen:
            seen.add(function)
            pending += [source for source, _ in function.next_functions]
    names = {type(f).__name__ for f in seen if isinstance(f, BackwardCFunction)}
    return {name.removesuffix("Backward") for name in names}


def _random_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def exported(
    module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], shapes: Any, training: bool
) -> tuple[torch.export.ExportedProgram, list[str]]:
    """Returns the module's graph in one mode, and what that graph lacks."""
    outputs, drew = [], []
    hooks = [
        module.register_forward_pre_hook(lambda *_: drew.append(_random_states())),
        module.register_forward_hook(lambda *_: drew.append(_random_states())),
        module.register_forward_hook(lambda _, __, ys: outputs.append(ys)),
    ]
    try:
        with _in_mode(module, training), torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*_flat_weights")  # of every recurrent module
            # Before an error, PyTorch prints the whole graph so far.
            with contextlib.redirect_stderr(printed := io.StringIO()):
                program = torch.export.export(module, inputs, dynamic_shapes=shapes)
        sys.stderr.write(printed.getvalue())
    except Exception as error:
        mode, cause = "training" if training else "eval", str(error).strip().partition("\n\n")[0]
        raise ValueError(
            f"torch.export cannot trace the module in {mode} mode with a free batch axis: {cause}"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    lacks = [
        "a module's backward hook"
        if name == "BackwardHookFunction"
        else f"the autograd.Function {name}"
        for name in sorted(_own_gradient_functions(outputs) if training else ())
    ]
    if len(set(drew)) > 1:
        lacks.append("random numbers from Python or NumPy, which would be drawn only once")
    return program, lacks
