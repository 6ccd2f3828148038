"""Where a source's files are: in a folder, or in the hub's cache once they are downloaded."""

import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._base.extras import needs_extra
from .._files.container import PathLike
from .._files.json_files import read_bytes
from .._files.shards import listed_shards
from .._model.origin import COMPANIONS, CONFIG, WEIGHTS

INDEX = f"{WEIGHTS}.index.json"
ADAPTER_CONFIG = "adapter_config.json"
MAX_COMPANION_BYTES = 64 << 20
BAR_DELAY_SECONDS = 2
HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def _downloaded(name: str, files: Sequence[str], revision: str | None = None) -> Path:
    with needs_extra("hub", "huggingface_hub"):
        import huggingface_hub
        from huggingface_hub.utils import tqdm

    class LateBar(tqdm):
        """Shows nothing where the cache has the files."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": BAR_DELAY_SECONDS})

    try:
        found = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=list(files), tqdm_class=LateBar
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"there is no folder {name}, and the hub does not give it: {cause}"
        ) from error
    return Path(found)


def local_folder(source: PathLike, files: Sequence[str] = (CONFIG, *COMPANIONS)) -> Path:
    """Of a name on the hub, only those of ``files`` that it has are downloaded."""
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(f"source must be a folder or a name on the hub, not {source!r:.80}")
    if os.path.isdir(source):
        return Path(source)
    if os.path.exists(source):
        raise NotADirectoryError(errno.ENOTDIR, "Give the folder, not a file", os.fspath(source))
    if not (isinstance(source, str) and HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.fspath(source))
    return _downloaded(source, files)


def source_name(source: PathLike) -> str:
    """One that leads to the same model from any working directory."""
    return os.path.abspath(source) if os.path.isdir(source) else os.fspath(source)


def config_path(folder: Path) -> Path:
    if (folder / ADAPTER_CONFIG).exists() and not (folder / CONFIG).exists():
        raise ValueError(
            f"{folder} holds adapters; load their base model, and give both to lora.load()"
        )
    return folder / CONFIG


def weight_files(source: PathLike, folder: Path) -> list[Path]:
    def fetch(*files: str) -> None:
        if not os.path.isdir(source) and not all((folder / name).exists() for name in files):
            _downloaded(str(source), files, revision=folder.name)  # the config's own commit

    if not (folder / INDEX).exists():
        fetch(WEIGHTS)
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    fetch(INDEX)
    if not (folder / INDEX).exists():
        raise FileNotFoundError(
            f"{source} has neither {WEIGHTS} nor {INDEX}. Pickles such as pytorch_model.bin are "
            "never read; convert them with transformers' from_pretrained() and save_pretrained()"
        )
    fetch(*(shards := listed_shards(folder / INDEX)))
    return [folder / name for name in shards]


def companions(folder: Path) -> dict[str, bytes]:
    present = [name for name in COMPANIONS if (folder / name).exists()]
    return {name: read_bytes(folder / name, MAX_COMPANION_BYTES) for name in present}
