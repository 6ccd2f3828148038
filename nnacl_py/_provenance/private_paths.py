"""Users share their models, and a path on their machine may name them or their clients."""

import re
from collections.abc import Mapping
from typing import Any

from .._files.json_files import json_bytes, json_object

ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")  # the files may have been made on Windows
# As in `_name_or_path`, `tokenizer_file` and `cache_dir`. Tokens may start with a slash too.
PATH_KEY = re.compile(r"(path|file|dir|folder|name|model|checkpoint)$")


def last_part(path: str) -> str:
    """Returns a path's last name, in a form that no library can take for a name on the hub."""
    return "./" + re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _kept(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _kept(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not (isinstance(value, str) and PATH_KEY.search(key) and ABSOLUTE.match(value))
    }


def without_paths(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns a checkpoint's files, less the settings in which its library noted where they lay."""
    cleaned = dict(files)
    for name in (name for name in files if "config" in name and name.endswith(".json")):
        try:
            if (kept := _kept(settings := json_object(files[name]))) != settings:
                cleaned[name] = json_bytes(kept)
        except (ValueError, RecursionError):
            continue  # whoever needs the file reports it
    return cleaned
