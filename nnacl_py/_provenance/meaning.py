"""What a model means: the one record of its task, its preprocessing and its outputs' names."""

# ruff: noqa: RUF009 (_fact gives a dataclass field)

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Pair
from .._base.columns import Column
from .._base.framing import COVER, Framing
from .._files.container import SavedFile
from .._graph.tensor import Tensor
from .._network.network import Network
from ..layers import TrainableFunction
from .adapters import Adapters
from .image_processor import usable_processor_facts
from .origin import Origin
from .torch_state import TorchState

# Each kind of task, with the `problem_type` that transformers has for it.
TASKS = {
    "classify": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regress": "regression",
    "generate": None,
    "features": None,
    "tag": None,
    "embed": None,
    "segment": None,
}


def _task(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in TASKS:
        raise ValueError(f"{name} must be one of {', '.join(TASKS)}, not {value!r:.60}")
    return value


def _of_type(*kinds: type) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError(f"{name} must be a {kinds[0].__name__}, not {value!r:.60}")
        return value

    return check


def _tuple_of(item: Callable[[str, Any], Any]) -> Callable[[str, Any], tuple[Any, ...]]:
    def check(name: str, values: Any) -> tuple[Any, ...]:
        if not checks.is_sequence(values):
            raise TypeError(f"{name} must be a list, not {values!r:.60}")
        return tuple(item(name, value) for value in values)

    return check


def _framing(name: str, value: Any) -> Framing:
    entry = value._asdict() if isinstance(value, Framing) else value
    if not isinstance(entry, dict) or entry.keys() != set(Framing._fields):
        raise TypeError(f"{name} must have {', '.join(Framing._fields)}, unlike {value!r:.60}")
    return Framing.checked(entry)


def _as_json(value: Any) -> Any:
    if isinstance(value, Framing):
        return {key: _as_json(part) for key, part in value._asdict().items()}
    if isinstance(value, Column):
        return value.stored()
    return list(map(_as_json, value)) if isinstance(value, tuple) else value


def _fact(check: Callable[[str, Any], Any], *, stated: bool = False) -> Any:
    """``stated`` facts are also keys of ``metadata``, where users read and set them."""
    return dataclasses.field(default=None, metadata={"check": check, "stated": stated})


@dataclasses.dataclass(frozen=True)
class Meaning:
    """Records what a model means.

    None is a fact that nobody has recorded. A new fact needs only a line here to be saved.
    """

    task: str | None = _fact(_task, stated=True)
    classes: tuple[str, ...] | None = _fact(_tuple_of(lambda _, name: str(name)), stated=True)
    spread: float | None = _fact(checks.positive)  # of a regression's labels, and its loss's unit

    # Images and features.
    normalize: Any = _fact(_of_type(str, dict), stated=True)
    white: float | None = _fact(checks.positive, stated=True)  # what arrays are divided by
    size: Pair | None = _fact(checks.pair, stated=True)
    framing: Framing | None = _fact(_framing)  # how photos are resized and cropped
    feature_scales: tuple[Column, ...] | None = _fact(_tuple_of(Column.checked))  # in the graph

    # Tables. The graph applies the columns' scaling, and takes their codes.
    columns: tuple[Column, ...] | None = _fact(_tuple_of(Column.checked), stated=True)
    decimal: str | None = _fact(_of_type(str))  # "point" or "comma", if the training rows showed it
    # The value that stands for each class in a mask's file, the ignored one, and any palette.
    masks: Mapping[str, Any] | None = _fact(_of_type(dict))

    # Text.
    text_column: str | None = _fact(_of_type(str), stated=True)
    label_column: str | None = _fact(_of_type(str), stated=True)
    pair_column: str | None = _fact(_of_type(str))  # of the second text, for a model of pairs
    max_length: int | None = _fact(checks.integer, stated=True)  # where training cut rows short
    longest: int | None = _fact(checks.integer)  # the most tokens that a row can have
    stop_ids: tuple[int, ...] | None = _fact(_tuple_of(lambda n, id: checks.integer(n, id, 0)))

    # The fingerprint of the training rows, and how they were split, as plain JSON values.
    split: Mapping[str, Any] | None = _fact(_of_type(dict))

    def with_facts(self, facts: Mapping[str, Any]) -> "Meaning":
        """Returns a copy that has these facts, checked. None forgets one."""
        if unknown := sorted(facts.keys() - FACTS.keys()):
            raise ValueError(f"it records {checks.listing(unknown)}; it needs a newer nnacl_py")
        checked = {
            name: None if value is None else FACTS[name]["check"](name, value)
            for name, value in facts.items()
        }
        return dataclasses.replace(self, **checked)

    def facts(self) -> dict[str, Any]:
        """Returns the facts that are known, as JSON values."""
        known = {name: value for name in FACTS if (value := getattr(self, name)) is not None}
        return {name: _as_json(value) for name, value in known.items()}

    def framing_for(self, input_shape: tuple[int | None, ...]) -> Framing | None:
        """Returns the framing for this input's images, or None if nothing gives their size."""
        height, width = input_shape[:2]
        if height and width and self.framing and self.framing.scale_to == COVER:
            return self.framing  # perhaps smaller, and then enlarged as ``Normalized`` does it
        own = (height, width) if height and width else self.size
        if not (size := own or (self.framing and self.framing.size)):
            return None
        size = height or size[0], width or size[1]
        return self.framing.at(size) if self.framing else Framing(size)


FACTS = {field.name: field.metadata for field in dataclasses.fields(Meaning)}
STATED = tuple(name for name, traits in FACTS.items() if traits["stated"])


class Provenance:
    """Holds what a model carries beside its network."""

    origin: Origin | None = None  # of a pretrained model
    adapters: Adapters | None = None
    torch_state: TorchState | None = None  # of a model that was a PyTorch module
    meaning = Meaning()  # what was recorded; meaning_of() has all that is known

    def changed_result_of(self, layer: TrainableFunction, network: Network) -> Tensor | None:
        """Returns what stands in for the result of a layer's first call, if anything does."""
        return self.adapters.result_of(layer, network) if self.adapters else None

    def described_sources(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Returns where the model came from, and its adapters, as a file's entries and arrays."""
        entries, arrays = dict[str, Any](), dict[str, Array]()
        if self.origin:
            entries["origin"], arrays = self.origin.described()
        if self.adapters:
            entries["adapters"] = self.adapters._asdict()
        if self.torch_state:
            entries["torch_state"], kept = self.torch_state.described()
            arrays |= kept
        return entries, arrays

    def restore_sources(
        self, entries: Mapping[str, Any], file: SavedFile, network: Network
    ) -> None:
        if "origin" in entries:
            self.origin = Origin.restored(entries["origin"], file, network)
        if "adapters" in entries:
            self.adapters = Adapters.restored(entries["adapters"], network)
        if "torch_state" in entries:
            self.torch_state = TorchState.restored(entries["torch_state"], file, network)


class Meaningful(Protocol):
    """Is the part of a ``Model`` that this package needs."""

    metadata: dict[str, Any]
    _provenance: Provenance

    @property
    def input_shape(self) -> Any: ...


def provenance_of(model: Meaningful) -> Provenance:
    return model._provenance  # noqa: SLF001


def origin_of(model: Meaningful) -> Origin | None:
    """Returns what a pretrained model keeps of its folder, and None for any other model."""
    return provenance_of(model).origin


def _checkpoint_facts(origin: Origin) -> dict[str, Any]:
    task = origin.task
    if task == "classify" and (problem := origin.config.get("problem_type")):
        task = next((name for name, own in TASKS.items() if own == problem), task)
    facts = {"task": task, "longest": origin.longest, "stop_ids": origin.end_ids or None}
    return facts | usable_processor_facts(origin.files)


def stated_facts(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the facts that ``metadata`` states.

    A value that cannot be the fact is the user's own, which happens to have the same key.
    """
    facts: dict[str, Any] = {}
    for name in filter(metadata.__contains__, STATED):
        try:
            facts |= Meaning().with_facts({name: metadata[name]}).facts()
        except (TypeError, ValueError):
            continue
    return facts


def meaning_of(model: Meaningful) -> Meaning:
    """Returns what the checkpoint says, then what was recorded, then what ``metadata`` states."""
    inherited = _checkpoint_facts(origin) if (origin := origin_of(model)) else {}
    return Meaning().with_facts(
        inherited | provenance_of(model).meaning.facts() | stated_facts(model.metadata)
    )


def record(model: Meaningful, **facts: Any) -> None:
    """Note facts where they become known. Every format then saves them with the model."""
    provenance_of(model).meaning = provenance_of(model).meaning.with_facts(facts)
    if "task" in facts and "task" in stated_facts(model.metadata):
        del model.metadata["task"]  # a key that users often have for their own ends, so not set
    known = provenance_of(model).meaning.facts()
    model.metadata |= {name: known.get(name) for name in facts if name in STATED and name != "task"}


def inherit(model: Meaningful, source: Meaningful) -> None:
    """Give a model that was made from another one that one's record and ``metadata``."""
    provenance_of(model).meaning, model.metadata = (
        provenance_of(source).meaning,
        copy.deepcopy(source.metadata),
    )
