"""Continues rows of tokens, one or several at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array, narrowed, real_array
from .._graph.tensor import INT
from .._model.model import Model
from .reading import Reader, reader_for
from .sampling import Sampling


class Request(NamedTuple):
    ids: list[int]
    most: int  # new tokens, at least one
    stops: Collection[int]
    rng: "np.random.Generator"


class Written(NamedTuple):
    number: int  # of the request
    token: int
    is_last: bool


def continued(
    read: Reader, requests: Iterable[Request], sampling: Sampling, slots: int = 1
) -> Iterator[Written]:
    """Gives each new token as soon as it is known. A request starts once a slot is free."""
    waiting = enumerate(requests)
    running: dict[int, tuple[int, Request, list[int]]] = {}
    while True:
        free = [slot for slot in range(slots) if slot not in running]
        for slot, (number, request) in zip(free, waiting):
            running[slot] = number, request, list(request.ids)
        if not running:
            return
        for slot, logits in read({slot: row for slot, (*_, row) in running.items()}).items():
            number, request, row = running[slot]
            row.append(token := sampling.next_token(logits, row, request.rng))
            if is_last := token in request.stops or len(row) == len(request.ids) + request.most:
                del running[slot]
            yield Written(number, token, is_last)


def generate(
    model: Model,
    prompt_ids: Any,
    max_new_tokens: int,
    temperature: float = 0,
    *,
    stop_ids: int | Iterable[int] = (),
    top_k: int | None = None,
    top_p: float = 1,
    min_p: float = 0,
    repetition_penalty: float = 1,
    context: int | None = None,
    seed: int = 0,
) -> Array:
    """Returns one row of ids: the prompt, and then the new ones.

    A causal model keeps its keys and values, so that each token is run once.

    Parameters
    ----------
    model : takes rows of ids, and perhaps a mask, and gives logits at every position.
    temperature : 0 takes the likeliest token; above that, tokens are drawn with ``seed``.
    stop_ids : the row ends with the first new one of these.
    top_k, top_p, min_p : draw only among the ``top_k`` likeliest, among the fewest that have
        ``top_p`` of the probability, and among those with ``min_p`` of the likeliest one's.
    repetition_penalty : divides the positive logits of tokens that are already in the row, and
        multiplies the negative ones.
    context : the model sees at most this many of the latest tokens. A pretrained model, and one
        whose rows have a fixed length, knows its own.

    >>> ids = generate(model, tokenizer.encode("Once upon").ids, 20, temperature=0.8)
    """
    prompt = narrowed("prompt_ids", real_array("prompt_ids", prompt_ids), INT)
    if prompt.shape[:-1] not in ((), (1,)) or not prompt.ndim or not prompt.size:
        raise ValueError(
            f"prompt_ids must be one row of at least one id, not of shape {prompt.shape}"
        )
    sampling = Sampling(temperature, top_k, top_p, min_p, repetition_penalty).checked()
    listed = stop_ids if isinstance(stop_ids, Iterable) else [stop_ids]
    request = Request(
        prompt.ravel().tolist(),
        checks.integer("max_new_tokens", max_new_tokens, 0),
        {checks.integer("each of stop_ids", n, 0) for n in listed},
        np.random.default_rng(checks.seed(seed)),
    )
    written = continued(reader_for(model, context), [request], sampling)
    new = [each.token for each in itertools.islice(written, request.most)]
    return np.array([*request.ids, *new], np.int64).reshape(*prompt.shape[:-1], -1)
