"""A model from wherever it lies: one of our files, ONNX, a pretrained folder or the hub."""

import os
import re

from .. import onnx
from .._files.formats import FORMAT_SUFFIXES, ONNX
from .._model.model import Model
from .._model.restoring import load_model
from .._pretrained.loading import from_pretrained, survey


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
        return from_pretrained(source, survey(source).own_task, weights=weights)
    return onnx.load(source) if is_onnx(source) else load_model(source)
