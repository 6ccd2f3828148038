"""Conversations as a model's chat template writes them. Templates run in Jinja's sandbox."""

import json
import re
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._base.arrays import Array
from .._base.extras import needs_extra
from .files import checked_text
from .tokenizer import Tokenizer

Message = dict[str, Any]

MAX_TEMPLATE_CHARACTERS = 100_000
ROLES = ("system", "developer", "user", "assistant", "tool")
# transformers' own tag, which marks the answers. They are found without it.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def template_of(tokenizer: Tokenizer) -> str | None:
    template = tokenizer.files.get("chat_template.jinja") or tokenizer.config.get("chat_template")
    if isinstance(template, list):
        named = [entry for entry in template if isinstance(entry, dict)]
        template = next((e.get("template") for e in named if e.get("name") == "default"), None)
    return template if isinstance(template, str) else None


def checked_messages(place: str, messages: Any) -> list[Message]:
    if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise ValueError(f"{place}: messages must be a list of objects with 'role' and 'content'")
    for number, message in enumerate(messages, 1):
        if (role := message.get("role")) not in ROLES:
            raise ValueError(
                f"{place}: the role of message {number} must be one of {', '.join(ROLES)}, "
                f"not {role!r:.40}"
            )
        checked_text(f"{place}: the content of message {number}", message.get("content"))
    if not any(message["role"] == "assistant" for message in messages[1:]):
        raise ValueError(f"{place}: no message is an assistant's answer, so nothing can be learnt")
    return messages


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _shared_length(a: Array, b: Array) -> int:
    length = min(len(a), len(b))
    return int(np.append(a[:length] != b[:length], True).argmax())


class Chat:
    def __init__(self, tokenizer: Tokenizer) -> None:
        with needs_extra("text", "Jinja2"):
            from jinja2 import TemplateError
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        self._tokenizer, self._name = tokenizer, f"the chat template of {tokenizer.source}"
        if (template := template_of(tokenizer)) is None:
            raise ValueError(
                f"{tokenizer.source} has no chat template; take an instruction-tuned model, "
                "or give 'prompt' and 'completion' in place of 'messages'"
            )
        if len(template) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"{self._name} has more than {MAX_TEMPLATE_CHARACTERS:,} characters")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        functions = {"raise_exception": _refuse, "strftime_now": time.strftime}
        plain = GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if 1") + m[3], template)
        try:
            self._template = sandbox.from_string(plain, functions | tokenizer.special_tokens)
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise ValueError(f"cannot read {self._name}: {error}") from None

    def render(self, messages: Sequence[Message], *, prompt: bool = False) -> str:
        """With ``prompt``, the text ends where an answer would start."""
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=prompt, tools=None, documents=None
            )
        except Exception as error:  # a template may cause any
            raise ValueError(f"{self._name} fails: {error}") from None

    def encode(self, messages: Sequence[Message], longest: int) -> tuple[Array, Array]:
        """The ids, and which are answers, as far as the first answer that passes ``longest``."""
        text = self.render(messages)
        (ids,) = self._tokenizer.encode([text])
        is_answer = np.zeros(len(ids), bool)
        for index, message in enumerate(messages):
            if index == 0 or message["role"] != "assistant":
                continue
            before = self.render(messages[:index], prompt=True)
            if not text.startswith(before.rstrip()):
                raise ValueError(
                    f"{self._name} rewrites what comes before message {index + 1}, "
                    "so the answer cannot be told from the rest"
                )
            # The line break after an answer's closing token is not the model's to write.
            parts = self._tokenizer.encode([before, self.render(messages[: index + 1]).rstrip()])
            start, end = (_shared_length(part, ids) for part in parts)
            is_answer[start:end] = True
            if end > longest:
                break
        return ids, is_answer
