"""The meaning of models that were saved before format version 3, which recorded none.

Each ``of_`` function gives the metadata and the facts.
 Those releases took every model for a classifier,
so it stays one unless its file tells better.
"""

from collections.abc import Mapping
from typing import Any

from .._base.framing import Framing
from .image_processor import usable_processor_facts
from .meaning import Meaningful, meaning_of, origin_of, provenance_of

Migrated = tuple[dict[str, Any], dict[str, Any]]

USUAL_LENGTH = 512
TASKS_OF_LOSSES = {
    "BinaryCrossEntropy": "multilabel",
    **dict.fromkeys(("MeanSquaredError", "MeanAbsoluteError", "Huber"), "regress"),
}


def _without_marks(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in dict(metadata).items() if key != "whole_pixels"}


def of_own_file(description: Mapping[str, Any]) -> Migrated:
    model, trainer = description["model"], description.get("trainer") or {}
    loss = trainer.get("loss")
    loss_name = loss.get("class") if isinstance(loss, dict) else None
    origin_task = model["origin"]["task"] if "origin" in model else None
    metadata, facts = (of_folder if origin_task else of_onnx_file)(model["metadata"])
    if origin_task in (None, "classify") and loss_name in TASKS_OF_LOSSES:
        facts["task"] = TASKS_OF_LOSSES[loss_name]
    return metadata, facts | {"classes": trainer.get("classes")}


def of_onnx_file(metadata: Mapping[str, Any]) -> Migrated:
    """A pretrained model's facts lay among its metadata, beside its ``files``."""
    kept, facts = _without_marks(metadata), dict[str, Any](task="classify")
    if isinstance(kept.get("files"), dict) and "task" in kept:
        for old, new in (("task", "task"), ("longest", "longest"), ("end_ids", "stop_ids")):
            facts[new] = kept.pop(old, None)
    return kept, facts


def of_folder(settings: Mapping[str, Any]) -> Migrated:
    return _without_marks(settings), {}


def complete(model: Meaningful) -> None:
    """Adds what those releases did to the inputs, where a model was trained on the result."""
    files = model.metadata.get("files")
    if isinstance(files, dict) and origin_of(model) is None:
        provenance_of(model).meaning = provenance_of(model).meaning.with_facts(
            usable_processor_facts(files)
        )
    meaning, shape, facts = meaning_of(model), model.input_shape, dict[str, Any]()
    is_of_train = "batch_size" in model.metadata
    if is_of_train and meaning.longest and meaning.task != "generate":
        facts["max_length"] = meaning.max_length or min(meaning.longest, USUAL_LENGTH)
    is_of_images = isinstance(shape, tuple) and len(shape) == 3
    # A checkpoint has classes only from an ImageFolder. That, like train, ignored any processor.
    is_fitted = is_of_train or provenance_of(model).meaning.classes
    if is_of_images and is_fitted and (framing := meaning.framing_for(shape)):
        facts["framing"] = Framing(framing.size)
    provenance_of(model).meaning = provenance_of(model).meaning.with_facts(facts)
