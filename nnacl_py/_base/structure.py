"""A model's inputs or outputs are one tensor, a list or a dict. Inside, they are a flat list."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Structure(NamedTuple):
    keys: tuple[Any, ...] | None = None  # None for a lone value; a list's indices; a dict's keys

    @classmethod
    def of(cls, value: Any) -> "Structure":
        if isinstance(value, Mapping):
            return cls(tuple(value))
        return cls(tuple(range(len(value))) if isinstance(value, (list, tuple)) else None)

    @property
    def is_dict(self) -> bool:
        return bool(self.keys and isinstance(self.keys[0], str))

    def names(self, name: str) -> list[str]:
        """Returns what errors call the parts."""
        return [name] if self.keys is None else [f"{name}[{key!r}]" for key in self.keys]

    def flatten(self, name: str, value: Any) -> list[Any]:
        if self.keys is None:
            return [value]
        if not isinstance(value, Mapping if self.is_dict else (list, tuple)):
            raise TypeError(f"{name} must be {self}, not a {type(value).__name__}")
        if len(value) != len(self.keys) or (self.is_dict and set(value) != set(self.keys)):
            raise ValueError(f"{name} must be {self}, not {self.of(value)}")
        return [value[key] for key in self.keys]

    def build(self, values: Sequence[Any]) -> Any:
        if self.keys is None:
            return values[0]
        return dict(zip(self.keys, values)) if self.is_dict else list(values)

    def __str__(self) -> str:
        if self.is_dict:
            return f"a dict with the keys {', '.join(map(repr, self.keys or ()))}"
        return "one array" if self.keys is None else f"a list of {len(self.keys)}"


LONE = Structure()
