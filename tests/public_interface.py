"""What programs may rely on. `python -m tests.public_interface` adds new lines to the record."""

import enum
import inspect
import re

import nnacl_py
from nnacl_py._cli.command import _parser

from .support import ROOT

RECORD = ROOT / "tests/data/public_interface.txt"


def _signature(name, function):
    """Each optional argument has a line of its own, so adding one breaks nothing."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name}({', '.join(p.name for p in parameters if p.default is p.empty)})"
    for place, p in enumerate(parameters):
        if p.default is not p.empty:
            yield f"{name}({'*' if p.kind is p.KEYWORD_ONLY else place}: {p.name}={p.default!r})"


def _own_members(kind):
    """A layer lists what it shares with TrainableFunction only where the signature differs."""
    base = nnacl_py.TrainableFunction
    for name, member in inspect.getmembers(kind):
        shared = (
            kind is not base
            and issubclass(kind, base)
            and hasattr(base, name)
            and name not in vars(kind)
        )
        if not shared and (name[0] != "_" or (name == "__call__" and inspect.isfunction(member))):
            yield name, member


def _python(name, value, seen):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from _python(f"{name}.{member}", getattr(value, member), seen)
    elif not callable(value):
        yield name
    elif value in seen:
        yield f"{name} is {seen[value]}"
    elif isinstance(value, enum.EnumMeta):
        seen[value] = name
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    elif inspect.isclass(value) and issubclass(value, (Exception, tuple)):
        yield from (
            f"{name} has {part}"
            for part in getattr(value, "_fields", [b.__name__ for b in value.__bases__])
        )
    else:
        seen[value] = name
        yield from _signature(name, value)
        for member, inner in _own_members(value) if inspect.isclass(value) else ():
            path = f"{name}.{member}"
            yield from _signature(path, inner) if inspect.isfunction(inner) else [path]


def _c():
    text = re.sub(r"//.*|#.*|extern.*|(?m:^}$)", "", (ROOT / "csrc/include/nnacl.h").read_text())
    return [
        f"C: {' '.join(declaration.split())}"
        for declaration in re.findall(r"(?:[^;{]|{[^}]*})+;", text)
    ]


def interface():
    commands = _parser()._subparsers._group_actions[0].choices
    flags = [
        f"command: {name} {(a.option_strings or [a.metavar])[-1]} = {a.default}"
        for name, parser in commands.items()
        for a in parser._actions
    ]
    return {*_python("nnacl_py", nnacl_py, {}), *_c(), *flags}


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted({*RECORD.read_text().splitlines(), *interface()})) + "\n")
