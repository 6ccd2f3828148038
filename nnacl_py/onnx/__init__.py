"""ONNX in and out. Needs the ``onnx`` extra. Files take NCHW images, and models NHWC."""

from .._extras import needs_extra
from .._files.container import PathLike
from .._model import Model

__all__ = ["export", "load"]


def export(model: Model, path: PathLike) -> None:
    """Write the model as it predicts, at opset 17, with a dynamic batch axis. Atomic."""
    with needs_extra("onnx", "onnx"):
        from ._export import write_model
    write_model(model, path)


def load(path: PathLike) -> Model:
    """Read an image classifier or MLP, at opset 13 or later, as an ordinary trainable model."""
    with needs_extra("onnx", "onnx"):
        from ._walk import read_model
    return read_model(path)
