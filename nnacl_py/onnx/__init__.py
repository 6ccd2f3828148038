"""ONNX in and out. Needs the ``onnx`` extra. Files take NCHW images, and models NHWC."""

from .._base.extras import needs_extra
from .._files.container import PathLike
from .._model.model import Model

__all__ = ["export", "load"]


def export(model: Model, path: PathLike) -> None:
    """Write the model as it predicts, at opset 17, with a dynamic batch axis. Atomic.

    Its ``metadata``, and a pretrained model's tokenizer, go along, and :func:`load` restores them.
    Beyond 2 GiB, the weights go to a second file beside it.
    """
    with needs_extra("onnx", "onnx"):
        from ._writing.model import write_model
    write_model(model, path)


def load(path: PathLike, *, layout: str | None = None) -> Model:
    """Read a file of opset 11 to 29 as an ordinary trainable model.

    Several inputs or outputs are a dict, keyed by the file's names. ``layout`` is that of the
    file's inputs and outputs of four axes. With ``"NCHW"`` the model has them as NHWC; with
    ``"NHWC"`` it takes and gives arrays just as the file does; with None the graph decides.
    """
    with needs_extra("onnx", "onnx"):
        from ._reading.model import read_model
    return read_model(path, layout)
