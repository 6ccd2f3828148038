"""What ``generate`` and ``chat`` share: a language model, set up as the flags and its files say."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import lora
from .._base import checks
from .._files.json_files import json_object
from .._files.shards import opened_shards
from .._generation.config import GenerationConfig
from .._generation.generating import Request, Written, continued
from .._generation.reading import reader_for
from .._generation.sampling import Sampling
from .._model.model import Model
from .._predicting.opening import is_pretrained, open_model
from .._predicting.text_models import context_of, generates, tokenizer_of
from .._pretrained.folders import local_folder, weight_files
from .._pretrained.loading import survey
from .._provenance.meaning import origin_of
from .._provenance.meaning_files import GENERATION_CONFIG
from .._tasks.options import flag, refuse
from .._text.chat import Chat
from .._text.chat_template import Message, templates_of
from ..data._rows.record import checked_text


def _exact_storage(source: str) -> str:
    """Returns the smallest form that changes no weight. Adapters beside them are merged in."""
    found = survey(source)
    with opened_shards(weight_files(source, found.folder)) as shards:
        return "bfloat16" if shards.matrix_types() == {"BF16"} and not found.adapters else "float32"


def _opened(args: Namespace) -> Model:
    if args.adapters is not None:
        local_folder(args.adapters, ())  # a mistyped name is an error before the model is read
    if is_pretrained(args.model):
        model = open_model(args.model, args.weights or _exact_storage(args.model))
    else:
        refuse(args, ("weights",), "is for a pretrained folder; a file keeps its own form")
        model = open_model(args.model)
    if not generates(model):
        raise ValueError(f"{args.model} is not a language model; a classifier has predict")
    return model if args.adapters is None else lora.load(model, args.adapters)


def _config(model: Model, args: Namespace) -> GenerationConfig:
    given = {name: vars(args)[name] for name in (*Sampling._fields, "max_new_tokens")}
    origin = origin_of(model)
    files = {} if origin is None or args.no_generation_config else origin.files
    try:
        config = GenerationConfig.of(json_object(files.get(GENERATION_CONFIG, b"{}")), given)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{GENERATION_CONFIG} of {args.model}: {error}; --no-generation-config goes on without"
        ) from None
    if not config.sampling.temperature:
        refuse(args, ("top_k", "top_p", "min_p"), "needs a --temperature above 0")
    return config


def _check_sampling_flags(args: Namespace) -> None:
    for name in ("top_p", "min_p"):
        checks.finite(flag(name), vars(args)[name] or 0, 0, 1)
    checks.integer("--top-k", args.top_k or 0, 0)
    if args.repetition_penalty is not None and not 0 < args.repetition_penalty < np.inf:
        raise ValueError("--repetition-penalty must be a number above 0; 1 is no penalty")


class Writer:
    """``usual_length`` limits an answer where neither a flag nor the checkpoint does."""

    def __init__(self, args: Namespace, usual_length: int | None, slots: int = 1) -> None:
        _check_sampling_flags(args)
        self.opening: list[Message] = []  # of every chat
        if args.system is not None:
            self.opening = [{"role": "system", "content": checked_text("--system", args.system)}]
        model = _opened(args)
        self.tokenizer, self.context = tokenizer_of(model, args.model), context_of(model)
        self.can_chat = bool(templates_of(self.tokenizer))
        self._config, self._usual_length = _config(model, args), usual_length
        self._read, self._slots = reader_for(model, self.context, slots), slots
        self._chat: Chat | None = None

    def question(self, messages: Sequence[Message]) -> tuple[list[int], list[int]]:
        """Returns the ids that ask for an answer, and the tokens that end it."""
        self._chat = self._chat or Chat(self.tokenizer)
        ids, closing = self._chat.prompt([*self.opening, *messages])
        return ids.tolist(), self.tokenizer.end_ids + ([] if closing is None else [closing])

    def beginning(self, text: str) -> tuple[list[int], list[int]]:
        """Does the same for a text to continue. An empty one starts where another has ended."""
        ids = self.tokenizer.begun(self.tokenizer.encode_prompt(text)).tolist()
        return ids or self.tokenizer.end_ids[:1], self.tokenizer.end_ids

    def request(self, ids: list[int], stops: list[int], rng: "np.random.Generator") -> Request:
        if not 0 < len(ids) <= self.context:
            raise ValueError(f"the prompt must have 1 to {self.context} tokens, not {len(ids)}")
        # Past its context a model would write on without seeing the prompt.
        room = self.context + 1 - len(ids)
        most = self._config.most_after(len(ids)) or self._usual_length or room
        return Request(ids, min(most, room), stops, rng)

    def written(self, requests: Iterable[Request]) -> Iterator[Written]:
        return continued(self._read, requests, self._config.sampling, self._slots)

    def print_answer(self, request: Request, before: Sequence[int] = ()) -> list[int]:
        """Prints the text as it comes, after that of ``before``. Returns its ids but the stop."""
        new = list[int]()

        def tokens() -> Iterator[int]:
            yield from before
            for _, token, _ in self.written([request]):
                if token not in request.stops:
                    new.append(token)
                    yield token

        for piece in self.tokenizer.decode_as_they_come(tokens()):
            print(piece, end="", flush=True)
        print(flush=True)
        return new

    def fills_context(self, request: Request) -> bool:
        """Whether it is the context that ends an answer that does not stop."""
        return len(request.ids) + request.most > self.context
