"""``--output``: one of our files, an ONNX file, or a folder that transformers opens."""

import os
from argparse import Namespace

from .. import lora, onnx
from .._base.extras import needs_extra
from .._files.formats import SAFETENSORS
from .._files.replacing import check_replaceable
from .._model.meaning_files import SETTINGS_FILE, folder_files
from .._model.model import Model
from .._model.origin import ADAPTER_FILES, COMPANIONS, CONFIG
from .._predicting.opening import is_onnx
from .arguments import flag

ADAPTER_FOLDER = "adapter"


def check_distinct(args: Namespace, written: tuple[str, ...], read: tuple[str, ...]) -> None:
    """No file that is written may be another of the command's."""
    paths = {name: os.path.realpath(p) for name in (*written, *read) if (p := vars(args)[name])}
    for name in written:
        if same := [other for other in paths if other != name and paths[other] == paths.get(name)]:
            raise ValueError(f"{flag(name)} would replace {flag(same[0])}; give it another name")


def _is_folder(model: Model, path: str) -> bool:
    return (
        model._origin is not None and not path.lower().endswith(SAFETENSORS) and not is_onnx(path)
    )


def check_output(model: Model, path: str) -> None:
    """Fail now rather than after training."""
    if is_onnx(path):
        with needs_extra("onnx", "onnx"):
            import onnx  # noqa: F401
    if not _is_folder(model, path):
        if path.endswith(os.sep) or os.path.isdir(path):
            raise ValueError(
                f"--output {path} is a folder; for this model, name a {SAFETENSORS} file"
            )
        check_replaceable(path)
    elif not os.path.exists(path):
        check_replaceable(path)
    elif os.path.isdir(path) and (not os.listdir(path) or SETTINGS_FILE in os.listdir(path)):
        check_replaceable(os.path.join(path, CONFIG))
    else:
        raise ValueError(f"--output {path} exists, and train did not write it; name a new folder")


def _write_folder(model: Model, folder: str) -> str:
    model.save_pretrained(folder)
    # An earlier run's files would pass for this model's.
    stale = list(set(COMPANIONS) - set(folder_files(model, model.output_shape[-1])))
    stale += [os.path.join(ADAPTER_FOLDER, name) for name in ADAPTER_FILES]
    for path in filter(os.path.isfile, (os.path.join(folder, name) for name in stale)):
        os.remove(path)
    if model._adapters is None:
        return f"saved {folder}"
    lora.save(model, adapters := os.path.join(folder, ADAPTER_FOLDER))
    return f"saved {folder}, with the adapters merged in, and the adapters alone in {adapters}"


def merged(model: Model) -> Model:
    return model if model._adapters is None else lora.merge(model)


def write_output(model: Model, path: str) -> str:
    """Returns what to tell the user."""
    if _is_folder(model, path):
        return _write_folder(model, path)
    if is_onnx(path):
        onnx.export(merged(model), path)
    else:
        model.save(path)
    return f"saved {path}"
