"""Ollama's Modelfile, which needs the chat template in Go's language rather than Jinja.

Chats of stand-ins show what the model's own template writes around each message.
"""

import itertools
import json
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

from .._files.replacing import replace_file
from .._text.chat_template import ChatTemplate, templates_of
from .._text.tokenizer import Tokenizer
from ._vocabulary import STOP_KEYS

NAME = "Modelfile"
MOST_BYTES = 1 << 20  # of a file that may be one of ours
SYSTEM, QUESTION, ANSWER = "\ue000", "\ue001", "\ue002"  # private characters
ROLES = {SYSTEM: "system", QUESTION: "user", ANSWER: "assistant"}
GO_TEMPLATE = """\
{{ if .System }}{{ %s }}{{ .System }}{{ %s }}{{ else }}{{ %s }}{{ end }}
{{- $asked := false }}
{{- range .Messages }}
  {{- if eq .Role "user" }}{{ if $asked }}{{ %s }}{{ end }}{{ .Content }}{{ $asked = true }}
  {{- else if and $asked (eq .Role "assistant") }}{{ %s }}{{ .Content }}
  {{- end }}
{{- end }}{{ %s }}"""


def _go_template(template: ChatTemplate, start: str) -> str | None:
    """Give None if the text between messages varies. Ollama itself adds the token ``start``."""

    def prompt(contents: str) -> str:
        messages = [{"role": ROLES[content], "content": content} for content in contents]
        try:
            return template.render(messages, {}, prompt=True).removeprefix(start)
        except ValueError:  # it takes no such chat
            return ""

    turns = (QUESTION + ANSWER) * 2 + QUESTION
    if len(parts := re.split(f"[{turns}]", prompt(turns[:3]))) != 4:
        return None
    opening, before_answer, before_question, asking = parts
    before_system, has_system, rest = prompt(SYSTEM + QUESTION).partition(SYSTEM)
    after_system = rest.partition(QUESTION)[0]
    openings = {"": opening}
    if has_system:
        openings[SYSTEM] = before_system + SYSTEM + after_system
    else:  # it then leads the first question
        before_system, after_system = opening, "\n\n"
    for (system, first), rounds in itertools.product(openings.items(), range(3)):
        later = (before_answer + ANSWER + before_question + QUESTION) * rounds
        if prompt(system + turns[: 2 * rounds + 1]) != first + QUESTION + later + asking:
            return None
    texts = (before_system, after_system, opening, before_question, before_answer, asking)
    return GO_TEMPLATE % tuple(json.dumps(text, ensure_ascii=False) for text in texts)


def modelfile_settings(tokenizer: Tokenizer, keys: Mapping[str, Any]) -> str | None:
    """Give what follows the line ``FROM``, for a file with these keys of its vocabulary."""
    tokens, template = keys["ggml.tokens"], "{{ .Prompt }}"
    if templates_of(tokenizer):
        start = tokens[keys["ggml.bos_token_id"]] * keys["ggml.add_bos_token"]
        if not (template := _go_template(ChatTemplate(tokenizer), start) or ""):
            return None
    stops = [keys.get(f"ggml.{role}_token_id") for role in STOP_KEYS]
    added = [tokens[number] for number in stops if number in tokenizer.added_tokens]
    lines = [f'PARAMETER stop "{stop}"' for stop in added if stop.isprintable() and '"' not in stop]
    return "\n".join([f'TEMPLATE """{template}"""', *lines, ""])


def _signed(body: bytes) -> bytes:
    note = f"# Written by nnacl_py, and never replaced once edited ({zlib.crc32(body):08x}).\n"
    return note.encode() + body


def _may_replace(path: str, source: bytes) -> bool:
    """Tell whether the name is free, or has what we wrote for the same file, unchanged."""
    if not os.path.lexists(path):
        return True
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK | os.W_OK):
        return False
    with open(path, "rb") as file:
        content = file.read(MOST_BYTES)
    body = content.partition(b"\n")[2]
    return body.startswith(source) and content == _signed(body)


def write_modelfile(model_path: str, settings: str) -> str:
    """Write it beside the model, under the first name that costs no other file, and give that."""
    folder, name = os.path.split(model_path)
    source, stem = os.fsencode(f"FROM ./{name}\n"), os.path.splitext(name)[0]
    numbered = (f"{stem}.{number}.{NAME}" for number in itertools.count(2))
    paths = (os.path.join(folder, n) for n in itertools.chain([NAME, f"{stem}.{NAME}"], numbered))
    path = next(path for path in paths if _may_replace(path, source))
    replace_file(path, [_signed(source + settings.encode())])
    return path
