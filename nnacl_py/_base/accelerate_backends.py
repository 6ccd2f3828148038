"""Lets accelerate, and so transformers' Trainer, take the name of our back end.

It checks the name against a closed enum of its own before PyTorch sees it, and has no way to add
one. Only a name that was an error changes its meaning, and nothing is imported for it.
"""

import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

_MODULE, _NAME = "accelerate.utils.dataclasses", "NNACL"


def _add_name(module: ModuleType) -> None:
    if (names := getattr(module, "DynamoBackend", None)) is not None:
        member: Any = str.__new__(names, _NAME)
        member._name_ = member._value_ = _NAME
        names._value2member_map_.setdefault(_NAME, member)


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_name(module)
        # A new list, since another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]


class _Finder:
    """Waits for the module, for a program that imports us first. Then it is removed."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def register_with_accelerate() -> None:
    if _MODULE in sys.modules:
        _add_name(sys.modules[_MODULE])
    elif "accelerate" in sys.modules or importlib.util.find_spec("accelerate"):
        sys.meta_path.insert(0, _Finder())
