"""What has run in PyTorch, for each compiled module or function.

Dynamo shares a graph among all modules of a class, and does not tell a back end whose it is. So
each run of a graph looks up the stack for the call that ``torch.compile`` has wrapped.
"""

import inspect
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
from torch._dynamo import config

_WRAPPER = "compile_wrapper"  # in torch._dynamo.eval_frame; its `self` is the key to the notes
_notes = weakref.WeakKeyDictionary[Any, dict[str, None]]()


def _is_the_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "torch")
    return (
        module.partition(".")[0] not in ("torch", "nnacl_py") and frame.f_code.co_name != "wrapper"
    )


def note(lines: Iterable[str]) -> None:
    frame: FrameType | None = inspect.currentframe()
    callers: list[FrameType] = []
    while frame is not None and frame.f_code.co_name != _WRAPPER:
        callers += [frame] * _is_the_users(frame)
        frame = frame.f_back
    if frame is None:
        return
    notes = _notes.setdefault(frame.f_locals["self"], {})
    notes.update(dict.fromkeys(lines))
    if callers[1:]:  # a function that dynamo has captured whole calls its graph itself
        code = callers[-1].f_code
        place = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
        notes[f"parts of {place}: dynamo cannot capture it as one graph"] = None


def _contexts(compiled: Any) -> list[Any]:
    if isinstance(compiled, torch.nn.Module):
        parts = [(m.forward, vars(m).get("_compiled_call_impl")) for m in compiled.modules()]
        found = [vars(m).get("dynamo_ctx") for m in compiled.modules()]
        found += [context for pair in parts for part in pair for context in _contexts(part)]
        return [*dict.fromkeys(filter(None, found))]
    if getattr(getattr(compiled, "__code__", None), "co_name", None) != _WRAPPER:
        return []
    return [inspect.getclosurevars(compiled).nonlocals["self"]]


def lines_of(compiled: Any) -> list[str]:
    if not (contexts := _contexts(compiled)):
        raise TypeError(
            f"compiled must come from torch.compile, not be a {type(compiled).__name__}"
        )
    lines = [line for context in contexts for line in _notes.get(context, ())]
    if not any(context in _notes for context in contexts):
        lines.append('all of it: no graph has reached the back end "nnacl" yet')
    if isinstance(compiled, torch.nn.Module) and not config.allow_rnn:
        for name, module in getattr(compiled, "_orig_mod", compiled).named_modules():
            if isinstance(module, torch.nn.RNNBase):
                kind = type(module).__name__
                lines.append(f"{kind} {name}".strip() + ": dynamo skips recurrent layers")
    return [*dict.fromkeys(lines)]
