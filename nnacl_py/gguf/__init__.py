"""Language models for llama.cpp and Ollama. Needs the ``gguf`` extra."""

from .._base.extras import needs_extra
from .._files.container import PathLike, checked_path
from .._model.model import Model

__all__ = ["check", "export"]

TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0")
USUAL_TYPE = "q8_0"


def check(model: Model) -> None:
    """Raise the error that :func:`export` would for this model's family, settings or tokenizer."""
    with needs_extra("gguf", "gguf"):
        from ._writing import contents_of
    contents_of(model)


def export(model: Model, path: PathLike, type: str = USUAL_TYPE) -> str | None:
    """Write a pretrained language model, with its adapters merged in, as one file. Atomic.

    The tokenizer, the chat template and the stop tokens go along. ``type`` is that of the
    matrices: ``"f32"``, ``"f16"``, ``"bf16"``, ``"q8_0"`` or ``"q4_0"``.

    Returns the path of the Modelfile for Ollama that it writes beside the file; or None, if the
    chat template has no form that Ollama can follow.
    """
    if not isinstance(type, str) or type.lower() not in TYPES:
        raise ValueError(f"type must be one of {', '.join(TYPES)}, not {type!r:.60}")
    with needs_extra("gguf", "gguf"):
        from ._writing import write_model
    return write_model(model, checked_path(path), type.lower())
