"""The command ``generate``: a language model answers prompts, or continues them."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np

from .._generation.generating import Request
from .._tasks.options import refuse
from .._training.progress import say
from ..data._rows.formats import read_rows
from ..data._rows.lines import Lines
from ..data._rows.record import checked_text
from .generation_flags import USUAL_BATCH, USUAL_NEW_TOKENS
from .writer import Writer


def _file_prompts(path: str, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Gives each prompt's place, and its text."""
    if isinstance(rows := read_rows(path, [["prompt"]], encoding), Lines):
        for number, line in enumerate(rows, 1):
            if line.strip():
                yield f"{path}, line {number}", line.rstrip("\r\n")
    else:
        yield from ((record.place, record.text("prompt")) for record in rows)


def _prompts(args: Namespace) -> list[tuple[str, str]]:
    if (args.prompt is None) == (args.prompts is None):
        raise ValueError("generate needs either a prompt or --prompts FILE")
    if args.prompts is None:
        refuse(args, ("batch_size", "encoding"), "is for --prompts FILE")
        return [("", checked_text("the prompt", args.prompt))]
    if not (prompts := list(_file_prompts(args.prompts, args.encoding))):
        raise ValueError(f"{args.prompts} has no prompts")
    return prompts


def _in_order(writer: Writer, requests: Sequence[Request]) -> Iterator[list[int]]:
    """Gives each answer's ids, without a stop, once it and all before it are finished."""
    answers, finished, given = dict[int, list[int]](), set[int](), 0
    for number, token, is_last in writer.written(requests):
        answers.setdefault(number, []).extend([] if token in requests[number].stops else [token])
        if is_last:
            finished.add(number)
        while given in finished:
            yield answers.pop(given)
            given += 1


def _json_line(row: object) -> str:
    """Text stays readable, but control characters are escaped in JSON's way, not the terminal's."""
    text = json.dumps(row, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _print_rows(
    writer: Writer, texts: Sequence[str], requests: Sequence[Request], is_chat: bool
) -> None:
    cut, decode = 0, writer.tokenizer.decode
    for text, request, new in zip(texts, requests, _in_order(writer, requests)):
        before = [] if is_chat else request.ids  # alone, a continuation would lose its first space
        completion = decode([*before, *new])[len(decode(before)) :]
        row = {"prompt": text, "completion": completion, "finished": len(new) < request.most}
        cut += not row["finished"]
        print(_json_line(row), flush=True)
    if cut:
        say(f"{cut} of {len(texts)} were cut short, by --max-new-tokens or the model's context")


def generate(args: Namespace) -> None:
    prompts = _prompts(args)
    writer = Writer(args, USUAL_NEW_TOKENS, min(args.batch_size or USUAL_BATCH, len(prompts)))
    if not (is_chat := writer.can_chat and not args.raw):
        refuse(args, ("system",), "needs a model with a chat template, and no --raw")
    requests = []
    for place, text in prompts:
        try:
            question = [{"role": "user", "content": text}]
            ids, stops = writer.question(question) if is_chat else writer.beginning(text)
            requests.append(writer.request(ids, stops, np.random.default_rng(args.seed)))
        except ValueError as error:
            raise ValueError(f"{place}: {error}" if place else error) from None
    if args.prompts is not None:
        _print_rows(writer, [text for _, text in prompts], requests, is_chat)
        return
    (request,) = requests
    if len(writer.print_answer(request, [] if is_chat else request.ids)) == request.most:
        cause = "--max-new-tokens allows more"
        if writer.fills_context(request):
            cause = f"the model takes {writer.context} in all"
        say(f"stopped after {request.most} tokens; {cause}")
