"""What a row of a language model's data says, in each of the layouts that people publish."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base import checks
from ..data._rows.record import Record, checked_text, field_key
from .chat_template import JsonText, Message

CHAT_COLUMNS = ("messages", "conversations", "conversation")
PAIR_COLUMNS = (
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
)
PREFERENCE_COLUMNS = ("chosen", "rejected")
QUESTION_COLUMNS = ("prompt", "instruction", "question", *CHAT_COLUMNS)  # beside those
# The sets of columns that a table may have, besides a column of texts.
COLUMNS = (*((name,) for name in CHAT_COLUMNS), *PAIR_COLUMNS, PREFERENCE_COLUMNS)
# Keys of a row or a message that would change what is learnt, with the reason why they cannot.
REFUSED = {
    **dict.fromkeys(
        (*PREFERENCE_COLUMNS, "preferred_output", "rejected_response", "kto_tag"),
        "preferences need 'prompt', 'chosen' and 'rejected' in every row, and the task 'prefer'",
    ),
    **dict.fromkeys(
        ("image", "images", "audio", "audios", "video", "videos"),
        "the model takes only text; remove it",
    ),
    **dict.fromkeys(
        ("input_ids", "completion_mask", "assistant_masks"), "give text, without its tokens"
    ),
    "functions": "that is an old form; give 'tools'",
    "function_call": "that is an old form; give 'tool_calls'",
}
ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")} | {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
    "function_call": "assistant",
}
TEXT_PARTS = ("text", "input_text", "output_text")
COUNTING_KEYS = ("weight", "train", "loss")  # of a message; each may say that it is not learnt
STARTS_A_STRUCTURE = re.compile(r"\s*(\[\s*[\[\]{]|\{\s*[\"'}])")


class Conversation(NamedTuple):
    messages: list[Message]
    answers: list[int]  # the places of the messages that are to be learnt
    variables: dict[str, Any]  # for the template, such as the tools


class Continuation(NamedTuple):
    prompt: str | None  # None for a text that is learnt from its start
    text: str

    def as_conversation(self) -> Conversation:
        return Conversation(_exchange(self.prompt or "", self.text), [1], {})


def _exchange(question: Any, answer: Any) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _parsed(value: Any) -> Any:
    """A table's cell holds a list or an object as JSON or, from pandas, as Python writes it."""
    if isinstance(value, str) and STARTS_A_STRUCTURE.match(value):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(value.strip())
    return value


def _check_keys(name: str, fields: Mapping[str, Any]) -> None:
    if key := next((key for key in REFUSED if _parsed(fields.get(key))), None):
        raise ValueError(f"{name} has {key!r}, but {REFUSED[key]}")


def _check_row(fields: Mapping[str, Any]) -> None:
    _check_keys("it", fields)
    if str(fields.get("label")).casefold() == "false":
        raise ValueError(f"its label is false, but {REFUSED['chosen']}")
    if (weight := fields.get("weight", 1)) not in (1, "1", "1.0"):
        raise ValueError(f"its weight is {weight!r:.40}, but rows cannot be weighted; remove it")


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def _text(name: str, value: Any) -> str:
    return checked_text(name, str(value) if type(value) in (int, float) else value)


def _objects(name: str, value: Any) -> list[dict[str, Any]]:
    value = _parsed(value)
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise ValueError(f"{name} must be a list of objects, not {value!r:.60}")
    return value


def _content(name: str, value: Any) -> str:
    if not isinstance(value, list):
        return _text(name, value)
    parts = _objects(name, value)
    if others := [part.get("type") for part in parts if part.get("type") not in TEXT_PARTS]:
        raise ValueError(f"{name} has a part of the type {others[0]!r:.40}; only text can be read")
    return "".join(checked_text(name, part.get("text")) for part in parts)


def _with_arguments_marked(call: dict[str, Any]) -> dict[str, Any]:
    if isinstance(call.get("function"), dict):
        return call | {"function": _with_arguments_marked(call["function"])}
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(json.loads(arguments := call.get("arguments", "")), dict):
            return call | {"arguments": JsonText(arguments)}
    return call


def _message(number: int, given: Mapping[str, Any]) -> tuple[Message, bool]:
    """Returns the message as templates take it, and whether it is an answer to be learnt."""
    name, renamed = f"message {number}", {"from": "role", "value": "content"}
    message = {renamed.get(key, key): value for key, value in given.items() if value is not None}
    if (role := str(message.get("role")).strip().casefold()) not in ROLES:
        raise ValueError(
            f"the role of {name} must be one of system, developer, user, assistant and tool, "
            f"not {message.get('role')!r:.40}"
        )
    message["role"] = ROLES[role]
    _check_keys(name, message)
    if role == "function_call":  # ShareGPT's way
        called = _parsed(message.pop("content", None))
        calls = _objects(f"the value of {name}", [called] if isinstance(called, dict) else called)
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    if calls := message.pop("tool_calls", None):
        calls = _objects(f"the tool_calls of {name}", calls)
        _objects(f"the functions that {name} calls", [call.get("function", call) for call in calls])
        message["tool_calls"] = list(map(_with_arguments_marked, calls))
        message.setdefault("content", "")
    message["content"] = _content(f"the content of {name}", message.get("content"))

    counts = message["role"] == "assistant"
    for key in COUNTING_KEYS:
        if (value := message.pop(key, 1)) not in (0, 1):
            raise ValueError(f"the {key} of {name} must be 0 or 1, not {value!r:.40}")
        counts &= bool(value)
    return message, counts


def _conversation(given: Any, fields: Mapping[str, Any], context: int = 0) -> Conversation:
    """The first ``context`` messages are only read."""
    read = [_message(n, message) for n, message in enumerate(_objects("messages", given), 1)]
    if not any(message["role"] == "assistant" for message, _ in read[max(context, 1) :]):
        raise ValueError("no message is an assistant's answer, so nothing can be learnt")
    read = [(message, counts and n >= context) for n, (message, counts) in enumerate(read)]

    if (system := fields.get("system", fields.get("system_prompt"))) is not None:
        opening = {"role": "system", "content": _content("its system", system)}
        if read[0][0]["role"] != "system":
            read.insert(0, (opening, False))
        elif read[0][0]["content"] != opening["content"]:
            raise ValueError("it has a 'system', and another system message; keep one of them")

    variables = _parsed(fields.get("chat_template_kwargs", {}))
    if not isinstance(variables, dict):
        raise ValueError(f"its chat_template_kwargs must be an object, not {variables!r:.60}")
    variables = {key: value for key, value in variables.items() if value is not None}
    for key in ("tools", "documents"):
        if key in fields and (listed := _objects(f"its {key}", fields[key])):
            variables[key] = listed
    answers = [n for n, (_, counts) in enumerate(read) if counts and n > 0]
    return Conversation([message for message, _ in read], answers, variables)


def _pair(
    question: str, answer: str, fields: Mapping[str, Any]
) -> Conversation | Continuation | None:
    asked, answered = fields.get(question, ""), fields.get(answer)
    if answered is None:
        return None
    if _is_chat(earlier := _parsed(asked)):  # TRL's way
        later = _parsed(answered)
        later = later if _is_chat(later) else _exchange("", answered)[1:]
        return _conversation([*earlier, *later], fields, len(earlier))

    asked = _text(f"its {question}", asked)
    more = [_text(f"its {key}", fields[key]) for key in ("input", "context") if key in fields]
    if question == "prompt" and more:
        raise ValueError("it has an 'input' or a 'context' beside its prompt; join the two")
    history = _parsed(fields.get("history", []))
    if not (isinstance(history, list) and all(type(p) is list and len(p) == 2 for p in history)):
        raise ValueError(f"its history must be a list of [question, answer], not {history!r:.60}")
    last = ("\n\n".join(filter(None, [asked, *more])), _text(f"its {answer}", answered))
    chat = _conversation([m for pair in (*history, last) for m in _exchange(*pair)], fields)
    plain = Continuation(*last)
    return plain if question == "prompt" and chat == plain.as_conversation() else chat


def _filled(record: Record) -> dict[str, Any]:
    """Tables and Parquet fill in the keys that a row does not have."""
    return {k: v for k, v in record.fields.items() if not record.is_blank(k) and v not in ([], {})}


def _read(record: Record, text_column: str) -> Conversation | Continuation | None:
    fields = _filled(record)
    is_named = field_key(text_column) != "text" and text_column in record
    if not is_named:
        _check_row(fields)
        if column := next((name for name in CHAT_COLUMNS if name in fields), None):
            return _conversation(fields[column], fields)
        pairs = [pair for pair in PAIR_COLUMNS if all(name in record for name in pair)]
        if filled := [pair for pair in pairs if fields.keys() & pair]:
            return _pair(*max(filled, key=lambda pair: len(fields.keys() & pair)), fields)
        if text_column not in record and (pairs or any(name in record for name in CHAT_COLUMNS)):
            return None
    if text_column not in record:
        raise ValueError(
            "a language model needs 'messages', 'prompt' and 'completion', 'instruction' and "
            f"'output', or {text_column!r}; it has {checks.listing(list(record.fields)) or 'none'}"
        )
    if (value := fields.get(field_key(text_column))) is None:
        return None
    if _is_chat(messages := _parsed(value)):
        return _conversation(messages, fields)
    if key := next((key for key in ("system", "tools", "text_pair") if key in fields), None):
        raise ValueError(f"its {key!r} has no place beside a plain {text_column!r}")
    return Continuation(None, _text(f"its {text_column}", value))


def content_of(record: Record, text_column: str) -> Conversation | Continuation | None:
    """Returns what a row teaches, whatever its layout; None if it is empty, or its answer is."""
    try:
        return _read(record, text_column)
    except ValueError as error:
        raise ValueError(f"{record.place}: {error}") from None


def is_preference(record: Record) -> bool:
    return not _filled(record).keys().isdisjoint(PREFERENCE_COLUMNS)


def _answer(column: str, fields: Mapping[str, Any]) -> Conversation | Continuation | None:
    """Reads one answer of a pair. Of a chat, only the last message counts."""
    question = next((name for name in QUESTION_COLUMNS if name in fields), None)
    answer = _parsed(fields[column])
    answer = [answer] if _is_chat([answer]) else answer
    if not _is_chat(answer):
        if question is None:
            raise ValueError(f"its {column} is text, so it needs a 'prompt'")
        found = _pair(question, column, fields)
        if isinstance(found, Conversation):  # whose history is only read
            return found._replace(answers=found.answers[-1:])
        return found
    if _message(1, answer[0])[0]["role"] in ("assistant", "tool"):  # else it has its own prompt
        if question is None:
            raise ValueError(f"its {column} starts with an answer, so it needs a 'prompt'")
        if not _is_chat(asked := _parsed(fields[question])):
            asked = _exchange(fields[question], "")[:1]
        answer = [*asked, *answer]
    return _conversation(answer, fields, len(answer) - 1)


def _asked(answer: Conversation | Continuation) -> list[Message]:
    return (answer if isinstance(answer, Conversation) else answer.as_conversation()).messages[:-1]


def answers_of(record: Record) -> list[Conversation | Continuation]:
    """Gives a row's chosen and rejected answers with their prompt, or none if one is empty."""
    try:
        fields = _filled(record)
        if missing := [name for name in PREFERENCE_COLUMNS if name not in record]:
            raise ValueError(f"it has no {missing[0]!r}, but {REFUSED['chosen']}")
        if not fields.keys() >= set(PREFERENCE_COLUMNS):
            return []
        _check_row({k: v for k, v in fields.items() if k not in PREFERENCE_COLUMNS})
        answers = [found for name in PREFERENCE_COLUMNS if (found := _answer(name, fields))]
        if _asked(answers[0]) != _asked(answers[1]):
            raise ValueError("its chosen and rejected chats must differ in their last message only")
        return answers
    except ValueError as error:
        raise ValueError(f"{record.place}: {error}") from None


def prompt_words(record: Record) -> str:
    """Gives what a pair is known by in a split, so that no tested prompt has been trained on."""
    return " ".join(m["content"] for answer in answers_of(record)[:1] for m in _asked(answer))
