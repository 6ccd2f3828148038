"""``--output``: one of our files, an ONNX or GGUF file, or a folder that transformers opens."""

import os
import re
import time
from argparse import Namespace
from pathlib import Path

from .. import gguf, lora, onnx
from .._base import system
from .._base.extras import needs_extra
from .._files import formats
from .._files.earlier_runs import PREVIOUS, keep_previous, keep_previous_files
from .._files.folders import STAGE_PREFIX, files_under, make_whole, replacing_in
from .._files.formats import GGUF, ONNX, SAFETENSORS
from .._files.replacing import check_replaceable
from .._model.model import Model
from .._predicting.opening import is_onnx
from .._predicting.pixels import takes_images
from .._provenance.meaning import origin_of, provenance_of
from .._provenance.meaning_files import SETTINGS_FILE
from .._provenance.origin import ADAPTER_FILES, COMPANIONS, CONFIG, WEIGHTS
from .._provenance.publishing import earlier_files
from .._tasks.options import DefaultName, flag

INNER_NAME = "nnacl_py-model"  # stands for a folder that can have nothing beside it
ADAPTER_FOLDER = "adapter"
LEFT_BY_DESKTOPS = (".DS_Store", "desktop.ini", "Thumbs.db")  # in any folder that they have shown


def check_distinct(args: Namespace, written: tuple[str, ...], read: tuple[str, ...]) -> None:
    """No file that is written may be another of the command's."""
    paths = {name: system.path_key(p) for name in (*written, *read) if (p := vars(args)[name])}
    for name in written:
        if same := [other for other in paths if other != name and paths[other] == paths.get(name)]:
            raise ValueError(f"{flag(name)} would replace {flag(same[0])}; give it another name")


def runs_folder(args: Namespace) -> str:
    """Name the folder for runs without --output. Within the data, it is hidden from the readers."""
    is_in_data = args.data and Path.cwd().is_relative_to(os.path.realpath(args.data))
    return ".runs" if is_in_data else "runs"


def fresh_output(model: Model, args: Namespace) -> str:
    """Make up a name, which differs even between runs that start in the same second."""
    try:
        os.makedirs(runs := runs_folder(args), exist_ok=True)
    except OSError as error:
        raise OSError(f"give --output: no folder {runs} can be made here ({error})") from None
    stem = re.sub(r"[^\w-]", "_", Path(args.model).absolute().name.removesuffix(SAFETENSORS))
    stem = "mlp" if isinstance(args.model, DefaultName) and not takes_images(model) else stem
    name = f"{stem:.60}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    return os.path.join(runs, name if origin_of(model) else name + SAFETENSORS)


def beside(output: str, suffix: str) -> str:
    """Name a file that goes with the output. Outside a mounted folder it might be lost."""
    real = os.path.realpath(output)
    is_locked_in = os.path.ismount(real) or not system.may_write(os.path.dirname(real))
    if os.path.isdir(real) and is_locked_in:
        return os.path.join(output, INNER_NAME + suffix)
    output = output.rstrip(os.sep + "/")
    return (real if os.path.basename(output) in (os.curdir, os.pardir) else output) + suffix


def _is_folder(model: Model, path: str) -> bool:
    return origin_of(model) is not None and not path.lower().endswith((SAFETENSORS, ONNX, GGUF))


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _earlier_files(model: Model, folder: str) -> list[str]:
    """Name what the folder has of an earlier model, and would pass for the new one's."""
    origin = origin_of(model)
    assert origin is not None
    names = [CONFIG, WEIGHTS, SETTINGS_FILE, *COMPANIONS]
    names += earlier_files(Path(folder), origin)
    names += [f"{ADAPTER_FOLDER}/{name}" for name in ADAPTER_FILES]
    return [name for name in names if os.path.isfile(os.path.join(folder, name))]


def _is_empty(folder: str, checkpoint: str | None) -> bool:
    """Pass over checkpoints, and what a killed save leaves: its stage, and links to nothing."""
    own = (STAGE_PREFIX, INNER_NAME, checkpoint and os.path.abspath(checkpoint))
    starts = tuple(os.path.abspath(os.path.join(folder, name)) for name in own if name)
    files = (p for p in Path(folder).rglob("*") if p.is_file() and p.name not in LEFT_BY_DESKTOPS)
    return all(os.path.abspath(path).startswith(starts) for path in files)


def _check_folder(model: Model, path: str, checkpoint: str | None) -> None:
    make_whole(path)
    is_ours = os.path.isfile(os.path.join(path, SETTINGS_FILE))
    if not (is_ours or (os.path.isdir(path) and _is_empty(path, checkpoint))):
        raise ValueError(f"--output {path} exists, and train did not write it; name a new folder")
    for name in (INNER_NAME, *_earlier_files(model, path)):
        check_replaceable(os.path.join(path, name))


def check_output(model: Model, path: str, checkpoint: str | None = None) -> None:
    """Fail now rather than after training."""
    if _has_content(path) and not formats.holds_a_model(path):
        raise ValueError(f"{path} exists and is not a model, so it is not replaced; name another")
    if (suffix := formats.suffix_of(path)) in formats.FORMAT_SUFFIXES - {SAFETENSORS, ONNX, GGUF}:
        raise ValueError(
            f"a model cannot be saved as {suffix}; end the name {path} with {SAFETENSORS} or {ONNX}"
            + (", or with neither for a folder" if origin_of(model) else "")
        )
    if is_onnx(path):
        with needs_extra("onnx", "onnx"):
            import onnx  # noqa: F401
    if suffix == GGUF:
        gguf.check(model)
        check_output(model, path + SAFETENSORS)
    if _is_folder(model, path) and os.path.exists(path):
        _check_folder(model, path, checkpoint)
    elif not _is_folder(model, path) and (not os.path.basename(path) or os.path.isdir(path)):
        raise ValueError(f"--output {path} is a folder; for this model, name a {SAFETENSORS} file")
    else:
        check_replaceable(path)


def _write_folder(model: Model, folder: str) -> list[str]:
    notes = [f"saved {folder}"]
    with replacing_in(folder, stale := _earlier_files(model, folder)) as new:
        model.save_pretrained(new)
        if provenance_of(model).adapters is not None:
            lora.save(model, os.path.join(new, ADAPTER_FOLDER))
            adapters = os.path.join(folder, ADAPTER_FOLDER)
            notes[0] += f", with the adapters merged in, and the adapters alone in {adapters}"
        if stale:
            words = keep_previous_files(folder, files_under(new) + stale, beside(folder, PREVIOUS))
            notes.append(f"the earlier model {words}")
    return notes


def merged(model: Model) -> Model:
    return model if provenance_of(model).adapters is None else lora.merge(model)


def _kept_earlier(path: str) -> list[str]:
    return [f"the earlier model {keep_previous(path)}"] if _has_content(path) else []


def write_gguf(model: Model, path: str, type: str | None = None) -> list[str]:
    notes = [f"saved {path}", *_kept_earlier(path)]
    if modelfile := gguf.export(model, path, type or gguf.USUAL_TYPE):
        notes.append(f"for Ollama, run: ollama create NAME -f {system.quoted(modelfile)}")
    return notes


def write_output(model: Model, path: str) -> list[str]:
    """Save the model, keep an earlier one of that name, and return what to tell the user."""
    if _is_folder(model, path):
        return _write_folder(model, path)
    if formats.suffix_of(path) == GGUF:  # which is rounded, and which no command here opens
        return write_output(model, path + SAFETENSORS) + write_gguf(model, path)
    notes = _kept_earlier(path)
    if is_onnx(path):
        onnx.export(merged(model), path)
    else:
        model.save(path)
    return [f"saved {path}", *notes]
