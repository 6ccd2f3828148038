"""The command ``chat``: each line of the input is a turn, and only what is new is read again."""

import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from .._base import system
from .._text.chat_template import Message
from .._training.progress import say
from ..data._rows.record import checked_text
from .terminal import read_stdin_as_utf8
from .writer import Writer

CLEAR = "/clear"


def _lines() -> Iterator[str]:
    read_stdin_as_utf8()
    if is_typed := sys.stdin.isatty():
        say(f"{CLEAR} starts a new chat, and {system.END_OF_INPUT} ends")
    while True:
        if is_typed:
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def _answer(writer: Writer, messages: list[Message], rng: "np.random.Generator") -> Message:
    ids, stops = writer.question(messages)
    full = f"the context of {writer.context} tokens is full"
    if len(ids) > writer.context:
        remedy = f"{CLEAR} starts a new chat" if messages[1:] else "write less"
        raise ValueError(f"{full}, as this message would bring it to {len(ids)}; {remedy}")
    request = writer.request(ids, stops, rng)
    if len(new := writer.print_answer(request)) == request.most:
        if writer.fills_context(request):
            say(f"{full}; {CLEAR} starts a new chat")
        else:
            say(f"stopped after {request.most} tokens; --max-new-tokens allows more")
    return {"role": "assistant", "content": writer.tokenizer.decode(new)}


def chat(args: Namespace) -> None:
    if not (writer := Writer(args, None)).can_chat:
        raise ValueError(f"{args.model} has no chat template; generate continues a text")
    messages, rng = list[Message](), np.random.default_rng(args.seed)
    for line in _lines():
        if line == CLEAR:
            messages = []
            continue
        try:
            asked = [*messages, {"role": "user", "content": checked_text("the message", line)}]
            messages = [*asked, _answer(writer, asked, rng)]
        except ValueError as error:
            if not sys.stdin.isatty():  # a script cannot mend its next line
                raise
            say(str(error))
