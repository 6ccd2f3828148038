"""A model's chat template, rendered as transformers renders it, in Jinja's sandbox."""

import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from .._base import checks
from .._base.extras import needs_extra
from .._provenance.origin import TEMPLATE_FILES
from ..data._rows.record import checked_text
from .tokenizer import Tokenizer

Message = dict[str, Any]

MAX_TEMPLATE_CHARACTERS = 100_000
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # the first that is there counts
# transformers' own tag, with which a template may mark what is to be learnt.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
MARK = "\ud800"  # which no text holds


class JsonText(str):
    """Is an object that is already written as JSON, as OpenAI's files give a call's arguments.

    Some templates print it. Others apply ``tojson``, which must not make a quoted string of it.
    """


def unquoted(value: Any) -> Any:
    """Returns the value with an object in place of each :class:`JsonText`."""
    if isinstance(value, dict):
        return {key: unquoted(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(unquoted, value))
    return json.loads(value) if isinstance(value, JsonText) else value


def templates_of(tokenizer: Tokenizer) -> dict[str, str]:
    """Returns a model's templates by their names.

    Most have only "default"; a base model may have none.
    """
    files = {
        name: text for path, name in TEMPLATE_FILES.items() if (text := tokenizer.files.get(path))
    }
    found = files or tokenizer.config.get("chat_template")
    if isinstance(found, list):
        found = {e.get("name"): e.get("template") for e in found if isinstance(e, dict)}
    named = found if isinstance(found, dict) else {"default": found}
    return {name: text for name, text in named.items() if text and isinstance(text, str)}


def reasoning_of(message: Message) -> Any:
    return next((message[key] for key in REASONING_KEYS if key in message), None)


def _under_each_name(message: Message) -> Message:
    """Templates differ in what they call a message's reasoning."""
    if (reasoning := reasoning_of(message)) is None:
        return message
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    options: dict[str, Any] = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(unquoted(value), ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """``now`` is for the templates that write the date."""

    def __init__(self, tokenizer: Tokenizer, now: datetime.date | None = None) -> None:
        with needs_extra("text", "Jinja2"):
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        self._tokenizer, self.name = tokenizer, f"the chat template of {tokenizer.source}"
        self._sources = templates_of(tokenizer)
        if not self._sources:
            raise ValueError(
                f"{tokenizer.source} has no chat template; take an instruction-tuned model, "
                "or give only 'prompt' and 'completion', as text"
            )
        self._sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._sandbox.filters["tojson"] = _to_json
        self._sandbox.globals |= {
            "raise_exception": _refuse,
            "strftime_now": (now or datetime.datetime.now()).strftime,
        }
        self._compiled = {name: self._compile(text) for name, text in self._sources.items()}

    def _compile(self, source: str) -> Any:
        from jinja2 import TemplateError

        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"{self.name} has more than {MAX_TEMPLATE_CHARACTERS:,} characters")
        with_calls = GENERATION_TAG.sub(
            lambda tag: tag[1] + ("endcall" if tag[2] else "call _generation()") + tag[3], source
        )
        try:
            return self._sandbox.from_string(with_calls)
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise ValueError(f"cannot read {self.name}: {error}") from None

    def _chosen(self, variables: Mapping[str, Any]) -> str:
        name = "tool_use" if "tools" in variables and "tool_use" in self._sources else "default"
        if name not in self._sources:
            names = checks.listing(list(self._sources))
            raise ValueError(f"{self._tokenizer.source} has no default chat template, only {names}")
        return name

    def _run(
        self, messages: Sequence[Message], variables: Mapping[str, Any], prompt: bool, mark: str
    ) -> str:
        def generation(caller: Callable[[], str]) -> str:
            return mark + caller() + mark

        template = self._compiled[self._chosen(variables)]
        given = {"tools": None, "documents": None, **self._tokenizer.special_tokens, **variables}
        try:
            return template.render(
                given,
                messages=list(map(_under_each_name, messages)),
                add_generation_prompt=prompt,
                _generation=generation,
            )
        except Exception as error:  # a template may cause any
            raise ValueError(f"{self.name} fails: {error}") from None

    def check_control_tokens(self, *inputs: Any) -> None:
        """With this setting transformers spells out the tokens that a chat's own text holds."""
        if self._tokenizer.config.get("sanitize_control_tokens"):
            tokens = (token.content for token in self._tokenizer.added_tokens.values())
            text = json.dumps(inputs, ensure_ascii=False)
            if held := next((token for token in tokens if token.strip() and token in text), None):
                raise ValueError(
                    f"the text holds {held}, and sanitize_control_tokens in the "
                    f"tokenizer_config.json of {self._tokenizer.source} is not implemented"
                )

    def render(
        self, messages: Sequence[Message], variables: Mapping[str, Any], *, prompt: bool = False
    ) -> str:
        """Writes a chat. With ``prompt``, the text ends where an answer would start."""
        return checked_text(f"what {self.name} writes", self._run(messages, variables, prompt, ""))

    def marked_spans(
        self, messages: Sequence[Message], variables: Mapping[str, Any]
    ) -> list[tuple[int, int]]:
        """Returns where the text of each ``{% generation %}`` starts and ends."""
        if not GENERATION_TAG.search(self._sources[self._chosen(variables)]):
            return []
        marks = re.finditer(MARK, self._run(messages, variables, False, MARK))
        places = [mark.start() - earlier for earlier, mark in enumerate(marks)]
        return list(zip(places[::2], places[1::2]))
