"""``generate``."""

from argparse import Namespace

from .._predicting.carried import context_of, generates, tokenizer_of
from .._predicting.opening import open_model
from .._pretrained.generating import new_ids
from .._text.chat import Chat, template_of
from .._text.files import checked_text
from .._text.tokenizer import Tokenizer
from .arguments import refuse
from .job import say


def _chat_ids(tokenizer: Tokenizer, args: Namespace) -> list[int]:
    messages = [{"role": "user", "content": args.prompt}]
    if args.system is not None:
        messages.insert(0, {"role": "system", "content": checked_text("--system", args.system)})
    return tokenizer.encode([Chat(tokenizer).render(messages, prompt=True)])[0].tolist()


def _plain_ids(tokenizer: Tokenizer, args: Namespace) -> list[int]:
    refuse(args, ("system",), "needs a model with a chat template, and no --raw")
    ids = [*tokenizer.prefix, *tokenizer.encode([args.prompt])[0].tolist()]
    return ids or tokenizer.end_ids[:1]  # a text starts where another ends


def generate(args: Namespace) -> None:
    checked_text("the prompt", args.prompt)
    if not generates(model := open_model(args.model)):
        raise ValueError(f"{args.model} is not a language model; a classifier has predict")
    tokenizer, context = tokenizer_of(model, args.model), context_of(model)
    is_chat = template_of(tokenizer) is not None and not args.raw
    ids = (_chat_ids if is_chat else _plain_ids)(tokenizer, args)
    if not 0 < len(ids) <= context:
        raise ValueError(f"the prompt must have 1 to {context} tokens, not {len(ids)}")
    stops = tokenizer.end_ids
    options = {"stop_ids": stops, "context": context, "seed": args.seed}
    written, shown = [] if is_chat else list(ids), ""
    for token in new_ids(model, ids, args.max_new_tokens, args.temperature, **options):
        if has_ended := token in stops:
            break
        written.append(token)
        text = tokenizer.decode(written).rstrip("\ufffd")  # a character may take several tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print(tokenizer.decode(written)[len(shown) :])
    if not has_ended:
        say(f"stopped after {args.max_new_tokens} tokens; --max-new-tokens allows more")
