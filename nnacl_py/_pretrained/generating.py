"""Continues a row of tokens. Each new one runs the whole row again: this is for trying a result."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, narrowed, real_array
from .._graph.tensor import BOOL, INT
from .._model.leniency import rule_of
from .._model.model import Model


class _Reader:
    """Gives a model's logits for the token after a row."""

    def __init__(self, model: Model, context: int | None) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be a Model, not {model!r}")
        graph, self._model = model._network.graph, model
        required = [x for x in graph.inputs if rule_of(x).default is None]
        ids = [x for x in required if x.dtype == INT]
        fits = len(ids) == 1 and all(x.ndim == 2 and x.dtype in (INT, BOOL) for x in required)
        is_other_task = model._origin is not None and model._origin.task != "generate"
        if is_other_task or not fits or [y.ndim for y in graph.outputs] != [3]:
            raise ValueError(
                "model must take rows of ids, and give logits at every position, "
                "as from_pretrained(source, 'generate') does"
            )
        self._ids, self._fixed = ids[0], ids[0].shape[1]
        limits = [self._fixed, rule_of(ids[0]).longest]
        limits += [] if context is None else [checks.integer("context", context)]
        self._context = min(filter(None, limits), default=checks.MAX_SETTING)

    def __call__(self, row: list[int]) -> Array:
        count = min(len(row), self._context)
        ids = np.zeros((1, self._fixed or count), INT)  # a causal model never sees the padding
        ids[0, :count] = row[-count:]
        mask = np.arange(ids.size)[None] < count
        inputs, outputs = self._model._structures
        arrays = [
            ids if x is self._ids else mask if x.dtype == BOOL else None
            for x in self._model._network.graph.inputs
        ]
        (logits,) = outputs.flatten("the output", self._model.forward(inputs.build(arrays)))
        return logits[0, count - 1].astype(np.float64)


def _sampled(logits: Array, temperature: float, top_k: int, top_p: float, rng: Any) -> int:
    order = np.argsort(-logits, kind="stable")[:top_k]
    with np.errstate(over="ignore"):
        sums = np.cumsum(np.exp((logits[order] - logits[order[0]]) / temperature))
    sums = sums[: np.searchsorted(sums, top_p * sums[-1]) + 1]
    return int(order[np.searchsorted(sums, rng.random() * sums[-1])])


def _checked_prompt(prompt_ids: Any) -> Array:
    ids = narrowed("prompt_ids", real_array("prompt_ids", prompt_ids), INT)
    if ids.shape[:-1] not in ((), (1,)) or not ids.ndim or not ids.size:
        raise ValueError(f"prompt_ids must be one row of at least one id, not of shape {ids.shape}")
    return ids


def new_ids(
    model: Model,
    prompt_ids: Any,
    max_new_tokens: int,
    temperature: float = 0,
    *,
    stop_ids: int | Iterable[int] = (),
    top_k: int | None = None,
    top_p: float = 1,
    context: int | None = None,
    seed: int = 0,
) -> Iterator[int]:
    """Those of :func:`generate`, each as soon as it is known."""
    read, row = _Reader(model, context), _checked_prompt(prompt_ids).ravel().tolist()
    temperature = checks.finite("temperature", temperature, 0)
    top_k = checks.MAX_SETTING if top_k is None else checks.integer("top_k", top_k)
    top_p, rng = checks.finite("top_p", top_p, 0, 1), np.random.default_rng(checks.seed(seed))
    listed = stop_ids if isinstance(stop_ids, Iterable) else [stop_ids]
    stops = {checks.integer("each of stop_ids", n, 0) for n in listed}
    for _ in range(checks.integer("max_new_tokens", max_new_tokens, 0)):
        if not np.isfinite((logits := read(row)).max()):
            raise ValueError("the model gives logits that are not finite")
        chosen = (
            _sampled(logits, temperature, top_k, top_p, rng) if temperature else logits.argmax()
        )
        row.append(int(chosen))
        yield row[-1]
        if row[-1] in stops:
            return


def generate(
    model: Model,
    prompt_ids: Any,
    max_new_tokens: int,
    temperature: float = 0,
    *,
    stop_ids: int | Iterable[int] = (),
    top_k: int | None = None,
    top_p: float = 1,
    context: int | None = None,
    seed: int = 0,
) -> Array:
    """One row of ids: the prompt, and then the new ones.

    Parameters
    ----------
    model : takes rows of ids, and perhaps a mask, and gives logits at every position.
    temperature : 0 takes the likeliest token; above that, tokens are drawn with ``seed``.
    stop_ids : the row ends with the first new one of these.
    top_k, top_p : draw only among the ``top_k`` likeliest, and among the fewest that have
        ``top_p`` of the probability.
    context : the model sees at most this many of the latest tokens. A pretrained model, and one
        whose rows have a fixed length, knows its own.

    >>> ids = generate(model, tokenizer.encode("Once upon").ids, 20, temperature=0.8)
    """
    prompt = _checked_prompt(prompt_ids)
    choice: dict[str, Any] = {"top_k": top_k, "top_p": top_p, "seed": seed}
    new = new_ids(
        model, prompt, max_new_tokens, temperature, stop_ids=stop_ids, context=context, **choice
    )
    return np.array([*prompt.flat, *new], np.int64).reshape(*prompt.shape[:-1], -1)
