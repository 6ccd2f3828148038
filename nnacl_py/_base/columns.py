"""A table's column as a model records it: its name, and its scaling or its codes."""

from typing import Any, NamedTuple

from . import checks


class Column(NamedTuple):
    """One of categories has their names, in the order of their codes. Any other holds numbers."""

    name: str
    mean: float = 0.0
    std: float = 0.0  # 0 where all training rows had one value, which the model then ignores
    has_gaps: bool = False  # whether training saw some, so that the model is told of them
    categories: tuple[str, ...] | None = None

    def stored(self) -> dict[str, Any]:
        if self.categories is not None:
            return {"name": self.name, "categories": list(self.categories)}
        return {"name": self.name, "mean": self.mean, "std": self.std, "has_gaps": self.has_gaps}

    @classmethod
    def checked(cls, name: str, value: Any) -> "Column":
        entry = value.stored() if isinstance(value, Column) else value
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise TypeError(f"each of {name} must be a dict with a name, not {value!r:.60}")
        if checks.is_sequence(categories := entry.get("categories")):
            return cls(entry["name"], categories=tuple(map(str, categories)))  # type: ignore[arg-type]
        mean, std = (checks.real(f"a column's {key}", entry.get(key)) for key in ("mean", "std"))
        return cls(entry["name"], mean, std, bool(entry.get("has_gaps")))
