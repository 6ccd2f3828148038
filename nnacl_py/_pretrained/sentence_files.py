"""The files by which sentence-transformers makes embeddings of a body's hidden states.

They give the pooling, any further layers, the prompts and the length. Every task passes them on.
"""

from collections.abc import Mapping
from pathlib import Path

from .._files.container import PathLike, blamed
from .._files.json_files import json_object, read_bytes
from .._provenance.origin import (
    MODULES,
    SENTENCE_FILES,
    SENTENCE_SETTINGS,
    WEIGHTS,
    module_files,
    module_folders,
)
from .folders import MAX_COMPANION_BYTES, fetch

OLDER_WEIGHTS = "pytorch_model.bin"
MOST_FILES = 100


def sentence_files(source: PathLike, folder: Path) -> dict[str, bytes]:
    if not (folder / MODULES).exists():
        return {}
    listed = read_bytes(folder / MODULES, MAX_COMPANION_BYTES)
    with blamed(folder / MODULES):
        modules = module_folders(listed)
    fetch(source, folder, [f"{m}/{name}" for m in modules for name in ("*.json", WEIGHTS)])
    # Published layers may have only a pickle. Its bytes are copied, and never opened.
    older = [m for m in modules if not (folder / m / WEIGHTS).exists()]
    if weighted := [m for m in older if not m.endswith(("Pooling", "Normalize"))]:
        fetch(source, folder, [f"{m}/{OLDER_WEIGHTS}" for m in weighted])
    names = [name for name in SENTENCE_FILES if (folder / name).exists()]
    unwanted = [f"{m}/{OLDER_WEIGHTS}" for m in modules if m not in older]
    names += [name for name in module_files(folder, modules) if name not in unwanted]
    if len(names) > MOST_FILES:
        raise ValueError(f"the modules of {folder / MODULES} have over {MOST_FILES} files")
    return {name: read_bytes(folder / name, MAX_COMPANION_BYTES) for name in names}


def needs_head(files: Mapping[str, bytes]) -> bool:
    """Tells whether they describe what follows the checkpoint's head, rather than its body."""
    kind = json_object(files.get(SENTENCE_SETTINGS, b"{}")).get("model_type")
    return kind in ("CrossEncoder", "SparseEncoder")
