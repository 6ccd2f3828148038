"""What sentence-transformers' files say of the texts: their prompts and their length."""

from collections.abc import Mapping
from typing import Any

from .._files.json_files import json_bytes, json_object
from .origin import BODY_SETTINGS_FILES, SENTENCE_SETTINGS

Files = Mapping[str, str] | Mapping[str, bytes]
DEFAULT = ""  # the name under which the default prompt is listed


def _settings(files: Files, name: str) -> dict[str, Any]:
    content = files.get(name, b"{}")
    return json_object(content.encode() if isinstance(content, str) else content)


def body_settings(files: Files) -> tuple[str, dict[str, Any]]:
    """Returns the name of the file with the body's settings, and those."""
    found = ((name, own) for name in BODY_SETTINGS_FILES if (own := _settings(files, name)))
    return next(found, (BODY_SETTINGS_FILES[0], {}))


def with_length(files: Mapping[str, bytes], length: int) -> dict[str, bytes]:
    name, settings = body_settings(files)
    return {**files, name: json_bytes(settings | {"max_seq_length": length})}


def prompts_of(files: Files) -> dict[str, str]:
    """Returns what goes before a text, by name. Every model has a query's and a document's."""
    settings = _settings(files, SENTENCE_SETTINGS)
    given, default = settings.get("prompts") or {}, settings.get("default_prompt_name")
    if not isinstance(given, dict) or not all(isinstance(p or "", str) for p in given.values()):
        raise ValueError(f"the prompts in {SENTENCE_SETTINGS} must be texts by name")
    prompts = {name: prompt or "" for name, prompt in given.items()}
    if default is not None and str(default) not in (*prompts, "query", "document"):
        raise ValueError(f"{SENTENCE_SETTINGS} has no prompt for default_prompt_name {default!r}")
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
    return {"query": ""} | prompts | {"document": document, DEFAULT: prompts.get(str(default), "")}
