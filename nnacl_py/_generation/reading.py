"""Gives a model's logits for the token after a row: from a cache, where that is proven right."""

import functools
from collections.abc import Mapping

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._compiler.arena import Arena
from .._compiler.inlining import first_site
from .._graph.sizes import Trace
from .._graph.tensor import BOOL, INT, Tensor, Type
from .._model.model import Model, lock_of, network_of, runner_of
from .._network.input_rules import rule_of
from .._operations.decoding import CACHE_BLOCK
from .._provenance.meaning import origin_of
from .cache import Cache, with_cache
from .causality import NotProven, Proof

TOKENS_AT_ONCE = 512  # of a long prompt, which bounds the memory
TRIAL_LENGTH = 7  # of the row on which a model is proven causal
FIRST_ROOM = 1024  # tokens after the first prompt, before the cache has to grow


class Reader:
    """Runs the whole row for each token, which is right for any model."""

    def __init__(self, model: Model, context: int | None) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be a Model, not {model!r}")
        graph, self._model = network_of(model).graph, model
        required = [x for x in graph.inputs if rule_of(x).default is None]
        ids = [x for x in required if x.dtype == INT]
        fits = len(ids) == 1 and all(x.ndim == 2 and x.dtype in (INT, BOOL) for x in required)
        is_other_task = (origin := origin_of(model)) is not None and origin.task != "generate"
        if is_other_task or not fits or [y.ndim for y in graph.outputs] != [3]:
            raise ValueError(
                "model must take rows of ids, and give logits at every position, "
                "as from_pretrained(source, 'generate') does"
            )
        self._inputs, self._ids, self._fixed = graph.inputs, ids[0], ids[0].shape[1]
        limits = [self._fixed, rule_of(ids[0]).longest]
        limits += [] if context is None else [checks.integer("context", context)]
        self.context = min(filter(None, limits), default=checks.MAX_SETTING)

    def __call__(self, rows: Mapping[int, list[int]]) -> dict[int, Array]:
        """Both the rows and their logits go by slot, which stays the same as a row grows."""
        return {slot: self._after(row[-self.context :]) for slot, row in rows.items()}

    def _after(self, row: list[int]) -> Array:
        ids = np.zeros((1, self._fixed or len(row)), INT)  # a causal model never sees the padding
        ids[0, : len(row)] = row
        mask = np.arange(ids.size)[None] < len(row)
        inputs, outputs = runner_of(self._model).structures
        arrays = [
            ids if x is self._ids else mask if x.dtype == BOOL else None for x in self._inputs
        ]
        (logits,) = outputs.flatten("the output", self._model.forward(inputs.build(arrays)))
        return logits[0, len(row) - 1].astype(np.float64)


def _shared_length(kept: list[int], row: list[int]) -> int:
    if row[: len(kept)] == kept:
        return len(kept)
    return next((i for i, (a, b) in enumerate(zip(kept, row)) if a != b), len(row))


class CachedReader(Reader):
    """Runs only the tokens by which a row differs from the one before it in the same slot.

    The weights must stay as they are meanwhile.
    """

    def __init__(self, model: Model, context: int | None, slots: int) -> None:
        super().__init__(model, context)
        if self.context == 1 or any(x.shape[1:] != (self._fixed,) for x in self._inputs):
            raise NotProven
        length = self._fixed or Trace([min(TRIAL_LENGTH, self.context)]).free[0]
        xs = [Tensor.of(Type((1, length), x.dtype)) for x in self._inputs]
        fillings = {
            x: 1 if x.dtype == BOOL else rule_of(own).default for x, own in zip(xs, self._inputs)
        }
        try:
            with lock_of(model):
                (logits,) = network_of(model).inlined(
                    xs, first_site(False, runner_of(model).counter)
                )
        except (ValueError, IndexError):  # it takes no row of that length
            raise NotProven from None
        self._proof = Proof(logits, fillings, length)
        self._kept: list[list[int]] = [[] for _ in range(slots)]
        self._cache: Cache | None = None
        self._arena = Arena()

    def _with_room(self, length: int) -> Cache:
        if self._cache is None or self._cache.capacity < length:
            wanted = min(2 * length if self._cache else length + FIRST_ROOM, self.context)
            capacity = -(-wanted // CACHE_BLOCK) * CACHE_BLOCK
            self._cache = Cache(self._proof, len(self._kept), capacity, self._cache)
            self._arena = Arena()
        return self._cache

    def __call__(self, rows: Mapping[int, list[int]]) -> dict[int, Array]:
        tokens, longest = list[tuple[int, int, int]](), 0
        for slot, whole in rows.items():
            row = whole[-self.context :]
            known = min(_shared_length(self._kept[slot], row), len(row) - 1)
            del self._kept[slot][known:]
            tokens += [(slot, position, row[position]) for position in range(known, len(row))]
            longest = max(longest, len(row))
        cache, logits = self._with_room(longest), dict[int, Array]()
        for start in range(0, len(tokens), TOKENS_AT_ONCE):
            logits |= self._read(tokens[start : start + TOKENS_AT_ONCE], cache)
        return logits

    def _read(self, tokens: list[tuple[int, int, int]], cache: Cache) -> dict[int, Array]:
        """Each token is its slot, its position and its id."""
        slots, positions, ids = np.array(tokens).T
        last = np.flatnonzero(np.diff(slots, append=-1))
        keys = np.minimum(np.arange(cache.capacity), positions.max())
        record = functools.partial(with_cache, self._proof, cache)
        with lock_of(self._model):
            plan = self._arena.plan(None, (len(tokens), len(last)), record)
            arrays = (ids, positions, slots * cache.capacity + positions, last, keys)
            for port, array in zip(plan.inputs[""], arrays):
                port[...] = array
            plan.run("")
        for slot, _, token in tokens:
            self._kept[slot].append(token)
        return dict(zip(slots[last].tolist(), plan.outputs[""][0][0].astype(np.float64)))


def reader_for(model: Model, context: int | None, slots: int = 1) -> Reader:
    try:
        return CachedReader(model, context, slots)
    except NotProven:
        return Reader(model, context)
