"""A model from wherever it lies: one of our files, ONNX, a pretrained folder or the hub."""

import os
import re

from .. import onnx
from .._files.container import opened_file
from .._files.formats import FORMAT_SUFFIXES, ONNX
from .._files.json_files import read_json
from .._model.model import Model
from .._model.restoring import custom_classes, restore_model
from .._pretrained.loading import from_pretrained, survey

# In a pretrained folder: the metadata for which transformers' files have no place.
SETTINGS_FILE = "nnacl_py.json"
MOST_SETTINGS_BYTES = 1 << 20


def is_pretrained(source: str) -> bool:
    """A folder, or a name on the hub rather than a file that is missing."""
    if os.path.lexists(source) or os.path.isdir(os.path.dirname(source)):
        return os.path.isdir(source)
    is_file = os.path.splitext(source)[1].lower() in FORMAT_SUFFIXES
    return not is_file and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) is not None


def is_onnx(path: str) -> bool:
    return path.lower().endswith(ONNX)


def open_model(source: str, weights: str = "float32") -> Model:
    """``weights`` is for a folder or the hub; a file keeps its own form."""
    if is_pretrained(source):
        found = survey(source)
        model = from_pretrained(source, found.own_task, weights=weights)
        if os.path.isfile(settings := os.path.join(found.folder, SETTINGS_FILE)):
            model.metadata = read_json(settings, MOST_SETTINGS_BYTES) | model.metadata
        return model
    if is_onnx(source):
        return onnx.load(source)
    with opened_file(source) as file:
        model = restore_model(file, custom_classes(()))
        # A checkpoint knows the classes of the folder that it was fitted to.
        if classes := file.description.get("trainer", {}).get("classes"):
            model.metadata["classes"] = model.metadata.get("classes") or classes
    return model
