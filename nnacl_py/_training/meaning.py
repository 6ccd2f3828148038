"""What training reveals of a model's meaning: its task by the loss, and the rest by the data."""

from typing import Any

from .._graph.tensor import Tensor
from .._model.model import Model
from .._provenance.meaning import meaning_of, provenance_of, record, stated_facts
from .losses import BinaryCrossEntropy, SoftmaxCrossEntropy, _PointwiseLoss


def _width(model: Model) -> int | None:
    """Returns how many numbers it gives for each row, if it has one flat output."""
    is_flat = isinstance(model.output, Tensor) and len(model.output_shape) <= 1
    return (*model.output_shape, 1)[0] if is_flat else None


def _task_of(loss: Any, outputs: int) -> str | None:
    if isinstance(loss, SoftmaxCrossEntropy):
        return "classify"
    if isinstance(loss, BinaryCrossEntropy):
        return "classify" if outputs == 1 else "multilabel"
    return "regress" if isinstance(loss, _PointwiseLoss) else None


def note_loss(model: Model, loss: Any) -> None:
    """A loss of the user's own leaves the task unknown. One that the user has stated stays."""
    if (width := _width(model)) and "task" not in stated_facts(model.metadata):
        embeds = meaning_of(model).task == "embed"  # which no built-in loss is for
        record(model, task=_task_of(loss, width) or ("embed" if embeds else None))


def note_data(model: Model, x: Any, classes: list[str] | None) -> None:
    """``classes`` are those of ``x``'s folder. Names that the user gave them instead stay."""
    known, stated = (
        provenance_of(model).meaning.classes,
        stated_facts(model.metadata).get("classes"),
    )
    are_the_users = stated and tuple(stated) != known and not stated[0].startswith("LABEL_")
    if classes and not are_the_users:
        unused = range(len(classes), _width(model) or 0)
        record(model, classes=[*classes, *map(str, unused)])
    # Only the package's own data sets tell how they prepare their rows.
    if facts := dict(getattr(x, "_preparation", None) or {}):
        size = facts.pop("size", None) or ("framing" in facts and facts["framing"].size)
        record(model, **facts, **({"size": size} if size and None in model.input_shape else {}))
