"""Where a source's files are: in a folder, or in the hub's cache once they are downloaded."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from .._files.container import PathLike
from .._files.folders import make_whole
from .._files.json_files import read_bytes, read_json
from .._files.shards import listed_shards
from .._provenance.meaning_files import SETTINGS_FILE
from .._provenance.origin import (
    ADAPTER_CONFIG,
    ADAPTER_MEANING,
    ADAPTER_WEIGHTS,
    COMPANIONS,
    CONFIG,
    INDEX,
    SENTENCE_FILES,
    WEIGHTS,
)
from .._provenance.private_paths import last_part
from .hub import HUB_NAME, downloaded

MAX_COMPANION_BYTES = 64 << 20
SMALL_FILES = (CONFIG, SETTINGS_FILE, ADAPTER_CONFIG, ADAPTER_MEANING, *COMPANIONS, *SENTENCE_FILES)


def local_folder(source: PathLike, files: Sequence[str] = SMALL_FILES) -> Path:
    """Returns the folder that has a source's files.

    Of a name on the hub, only those of ``files`` that it has are downloaded.
    """
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(f"source must be a folder or a name on the hub, not {source!r:.80}")
    if os.path.isdir(source):
        make_whole(os.fspath(source))
        return Path(source)
    if os.path.exists(source):
        raise NotADirectoryError(errno.ENOTDIR, "Give the folder, not a file", os.fspath(source))
    if not (isinstance(source, str) and HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.fspath(source))
    return downloaded(source, files)


def source_name(source: PathLike) -> str:
    """Returns what saved files call it: a name on the hub, or of a path only the last part."""
    return last_part(os.path.abspath(source)) if os.path.exists(source) else os.fspath(source)


def fetch(source: PathLike, folder: Path, files: Sequence[str]) -> None:
    """Add files to what :func:`local_folder` has downloaded, from the same commit."""
    if not os.path.isdir(source) and not all((folder / name).exists() for name in files):
        downloaded(str(source), files, revision=folder.name)


def config_path(source: PathLike, folder: Path) -> Path:
    """transformers adds a hub model's adapters to the base that they name, whatever lies there."""
    if (folder / ADAPTER_CONFIG).exists():
        base = read_json(folder / ADAPTER_CONFIG, MAX_COMPANION_BYTES).get(
            "base_model_name_or_path"
        )
        if not ((folder / CONFIG).exists() and (os.path.isdir(source) or base == source)):
            named = f" ({base:.200})" if isinstance(base, str) else ""
            raise ValueError(
                f"{source} holds adapters; load their base model{named}, and give both to "
                "lora.load(), or to generate or chat as --model and --adapters"
            )
    return folder / CONFIG


def weight_files(source: PathLike, folder: Path) -> list[Path]:
    if (folder / ADAPTER_CONFIG).exists():
        fetch(source, folder, [ADAPTER_WEIGHTS])
    if not (folder / INDEX).exists():
        fetch(source, folder, [WEIGHTS])
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    fetch(source, folder, [INDEX])
    if not (folder / INDEX).exists():
        raise FileNotFoundError(
            f"{source} has neither {WEIGHTS} nor {INDEX}. Pickles such as pytorch_model.bin are "
            "never read; convert them with transformers' from_pretrained() and save_pretrained()"
        )
    fetch(source, folder, shards := listed_shards(folder / INDEX))
    return [folder / name for name in shards]


def companions(folder: Path) -> dict[str, bytes]:
    present = [name for name in COMPANIONS if (folder / name).exists()]
    return {name: read_bytes(folder / name, MAX_COMPANION_BYTES) for name in present}
