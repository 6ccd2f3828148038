"""Finds a chat's answers in what its template writes, and the token that closes each.

A template gives only text. So an answer starts where the text leaves the prompt that asks for it,
and a stand-in for the answer shows what the template writes after one.
"""

import datetime
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .chat_template import ChatTemplate, Message, reasoning_of, unquoted
from .layouts import Conversation
from .tokenizer import Tokenizer

STAND_IN = "\ue000"  # a private character, for an answer's content
WORD = re.compile("[A-Za-z0-9]+")  # which no way of quoting changes


class Row(NamedTuple):
    ids: Array
    counts: Array  # which tokens are to be predicted
    stops: frozenset[int]  # the tokens that end its answers


class _Closing(NamedTuple):
    """Holds what a template writes after an answer's content."""

    token: int | None  # that ends the answer, if one does
    text: str  # up to the end of that token
    rest: str  # which is not the model's to write


class _Answer(NamedTuple):
    text: str  # of a chat, at least as far as this answer
    start: int
    end: int
    marked: Sequence[tuple[int, int]] = ()  # the template's own spans in that text


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _words(part)
    elif isinstance(value, str):
        yield from WORD.findall(value)


def _dropped_part(message: Message, text: str) -> str | None:
    """Returns the key of an answer that ``text`` does not hold whole.

    Templates may change the spacing.
    """
    text = "".join(text.split())
    if "".join(str(reasoning_of(message) or "").split()) not in text:
        return "reasoning"
    calls = [call.get("function", call) for call in message.get("tool_calls", ())]
    words = _words([[call.get("name"), unquoted(call.get("arguments"))] for call in calls])
    if not all(word in text for word in words):
        return "tool_calls"
    return None if "".join(message.get("content", "").split()) in text else "content"


def _shared(*texts: str) -> int:
    return len(commonprefix(texts))  # noqa: RUF071 (by characters, as it should)


class Chat:
    """Turns conversations into rows of ids. ``now`` is for the templates that write the date."""

    def __init__(self, tokenizer: Tokenizer, now: datetime.date | None = None) -> None:
        self._tokenizer, self._template = tokenizer, ChatTemplate(tokenizer, now)
        self._closing_in = functools.cache(self._find_closing)

    def prompt(self, messages: Sequence[Message]) -> tuple[Array, int | None]:
        """Gives the ids that ask for an answer, and the token that will close it, if one does."""
        self._template.check_control_tokens(messages)
        ids = self._tokenizer.encode_prompt(self._template.render(messages, {}, prompt=True))
        return ids, self._around_an_answer(messages, {})[1].token

    def rows(self, chat: Conversation, longest: int | None = None) -> list[Row]:
        """Returns the rows that teach a chat's answers.

        Most chats are one row. Answers after one that passes ``longest`` tokens are left out.

        An answer has a row of its own, which it ends, if later turns change how it is written.
        """
        self._template.check_control_tokens(chat)
        rows, whole = list[Row](), self._template.render(chat.messages, chat.variables)
        marked = self._template.marked_spans(chat.messages, chat.variables)
        for index in chat.answers:
            answer, closing = self._as_the_last(chat.messages[: index + 1], chat.variables)
            if end := self._end_within(whole, answer, chat.messages[index], closing):
                answer = _Answer(whole, answer.start, end, marked)
            row = self._encoded(answer, closing)
            if rows and np.array_equal(rows[-1].ids, row.ids[: len(rows[-1].ids)]):
                earlier = rows.pop()
                row.counts[: len(earlier.ids)] |= earlier.counts
                row = row._replace(stops=row.stops | earlier.stops)
            rows.append(row)
            if end and longest is not None and len(row.ids) > longest:
                break
        return rows

    def _find_closing(self, after: str) -> _Closing:
        added = self._tokenizer.added_tokens
        ids = [n for n in self._tokenizer.encode([after])[0].tolist() if n in added]
        ids = [n for n in ids if added[n].content.strip() and added[n].content in after]
        if not ids:
            return _Closing(None, "", after)
        token = next((n for n in ids if added[n].special), ids[0])
        before, content, rest = after.partition(added[token].content)
        return _Closing(token, before + content, rest)

    def _around_an_answer(
        self, asked: Sequence[Message], variables: Mapping[str, Any]
    ) -> tuple[str, _Closing]:
        """Returns what the template writes around the content of an answer to these messages."""
        answer = {"role": "assistant", "content": STAND_IN}
        before, found, after = self._template.render([*asked, answer], variables).rpartition(
            STAND_IN
        )
        if not found:
            raise ValueError(f"{self._template.name} does not write an answer's content")
        return before, self._closing_in(after)

    def _as_the_last(
        self, messages: Sequence[Message], variables: Mapping[str, Any]
    ) -> tuple[_Answer, _Closing]:
        """Returns the last message, whole, in a chat that ends with it."""
        *asked, message = messages
        render = functools.partial(self._template.render, variables=variables)
        prompt, text = render(asked, prompt=True), render(messages)
        before, closing = self._around_an_answer(asked, variables)
        turn = _shared(prompt, render(asked).rstrip())  # where the answer's header starts
        start = _shared(prompt, before, text)
        end = len(text.removesuffix(closing.rest) if text.endswith(closing.rest) else text.rstrip())
        dropped = _dropped_part(message, text[min(turn, start) : end])
        if start >= turn and not dropped:
            marked = self._template.marked_spans(messages, variables)
            return _Answer(text, start, end, marked), closing

        # The template drops a part, or rewrites the question once it is answered. So the answer
        # follows its prompt directly, as it will when the model writes it.
        if dropped and dropped != "content":
            raise ValueError(
                f"{self._template.name} drops the {dropped} of message {len(messages)}; write "
                "that in the content, as the model is to write it, or take another model"
            )
        if reasoning_of(message) or "tool_calls" in message:
            raise ValueError(
                f"{self._template.name} cannot write message {len(messages)} whole, with its "
                "content beside its tool_calls or its reasoning, after the prompt that asks for it"
            )
        content = message["content"]
        if before.startswith(prompt):
            text = before + content + closing.text
        else:  # the prompt may start the answer, as with "<think>"
            opening = prompt[max(_shared(prompt, before), turn) :].strip()
            if opening and content.lstrip().startswith(opening):
                content = content.lstrip().removeprefix(opening).lstrip()
            text = prompt + content + closing.text
        return _Answer(text, len(prompt), len(text)), closing

    def _end_within(self, whole: str, answer: _Answer, message: Message, closing: _Closing) -> int:
        """Returns where an answer ends in the whole chat's text; or 0, if that does not hold it."""
        text, start, end, _ = answer
        if whole.startswith(text[:end]):
            return end
        if not (closing.text and whole.startswith(text[:start])):
            return 0
        # Only the last answer may have an opening, such as Qwen3's empty reasoning.
        own = whole[start:].partition(closing.text)[0] + closing.text
        is_whole = text[start:end].endswith(own) and not _dropped_part(message, own)
        return start + len(own) if is_whole and whole.startswith(own, start) else 0

    def _encoded(self, answer: _Answer, closing: _Closing) -> Row:
        text, start, end, marked = answer
        spans = [(a, b) for a, b in marked if a < end and b > start] or [(start, end)]
        if closing.token is None:
            spans = [(a, min(b, end)) for a, b in spans]
        cuts = sorted({end, *(b for _, b in spans)})
        prefixes = dict(zip(cuts, self._tokenizer.encode([text[:place] for place in cuts])))
        ids, closed = prefixes[cuts[-1]], prefixes[end]
        counts = np.zeros(len(ids), bool)
        for a, b in spans:
            given = self._tokenizer.encode_prompt(text[:a])
            counts[self._tokenizer.count_within(given, ids) : len(prefixes[b])] = True

        last = int(closed[-1]) if len(closed) else -1
        is_special = last in (added := self._tokenizer.added_tokens) and added[last].special
        if closing.token is not None and (last == closing.token or is_special):
            counts[len(closed) - 1] = True  # even unmarked, or the model would never stop
            return Row(ids, counts, frozenset([last]))
        stop = self._tokenizer.end_id() if closing.token is None else closing.token
        ids, counts = np.append(closed, stop), np.append(counts[: len(closed)], True)
        return Row(ids, counts, frozenset([stop]))
