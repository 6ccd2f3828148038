"""The command ``generate``: a language model answers a prompt, or continues it."""

import itertools
from argparse import Namespace

from .._predicting.opening import open_model
from .._predicting.text_models import context_of, generates, tokenizer_of
from .._pretrained.generating import new_ids
from .._text.chat import Chat
from .._text.chat_template import templates_of
from .._text.tokenizer import Tokenizer
from ..data._rows.record import checked_text
from .arguments import refuse
from .job import say

Prompt = tuple[list[int], list[int]]  # its ids, and the tokens that end what follows


def _question(tokenizer: Tokenizer, args: Namespace) -> Prompt:
    messages = [{"role": "user", "content": args.prompt}]
    if args.system is not None:
        messages.insert(0, {"role": "system", "content": checked_text("--system", args.system)})
    ids, closing = Chat(tokenizer).prompt(messages)
    return ids.tolist(), tokenizer.end_ids + ([] if closing is None else [closing])


def _beginning(tokenizer: Tokenizer, args: Namespace) -> Prompt:
    refuse(args, ("system",), "needs a model with a chat template, and no --raw")
    ids = tokenizer.begun(tokenizer.encode_prompt(args.prompt)).tolist()
    return ids or tokenizer.end_ids[:1], tokenizer.end_ids  # a text starts where another ends


def generate(args: Namespace) -> None:
    checked_text("the prompt", args.prompt)
    if not generates(model := open_model(args.model)):
        raise ValueError(f"{args.model} is not a language model; a classifier has predict")
    tokenizer, context = tokenizer_of(model, args.model), context_of(model)
    is_chat = bool(templates_of(tokenizer)) and not args.raw
    ids, stops = (_question if is_chat else _beginning)(tokenizer, args)
    if not 0 < len(ids) <= context:
        raise ValueError(f"the prompt must have 1 to {context} tokens, not {len(ids)}")
    # Past its context a model would write on without seeing the prompt.
    most = min(args.max_new_tokens, context + 1 - len(ids))
    new = new_ids(
        model, ids, most, args.temperature, stop_ids=stops, context=context, seed=args.seed
    )
    written, to_count = itertools.tee(itertools.takewhile(lambda token: token not in stops, new))
    for piece in tokenizer.decode_as_they_come(itertools.chain([] if is_chat else ids, written)):
        print(piece, end="", flush=True)
    print()
    if len(list(to_count)) == most:
        has_room = len(ids) + most <= context
        cause = "--max-new-tokens allows more" if has_room else f"the model takes {context} in all"
        say(f"stopped after {most} tokens; {cause}")
