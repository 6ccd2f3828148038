"""The tokens at which a tuned language model stops, and whether it can learn to write them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._base.arrays import Array
from .._graph.compact_parameter import CompactParameter
from .._model.model import network_of
from .._provenance.meaning import record
from .._text.batches import PaddedRows, TokenBatches
from .._text.examples import IGNORED, Example
from .._text.tokenizer import Tokenizer
from .._training.losses import SoftmaxCrossEntropy
from .._training.trainer import Trainer

# Gives a row for each token, in blocks: widened whole, a small head may outweigh the model.
Head = Callable[[], Iterable[Array]]

HEAD_WEIGHTS = ("lm_head.weight", "embed_tokens.weight", "wte.weight")  # the others if it is tied
# As shares of a row's usual distance from the mean. SmolLM2's <|im_end|> is 0.02 from its nearest
# row before instruction tuning and 0.2 after it; the tokens of ordinary text are about 1.
TWIN_DISTANCE, BLANK_DISTANCE = 0.1, 0.25
BETTER_THAN_CHANCE = 3  # times the probability that every token would have in a blind guess
ROWS_AT_ONCE = 4096
EXAMPLES_TRIED = 8


def _frozen_head(trainer: Trainer) -> Head | None:
    """Gives None if it is trained or unknown."""
    weights = network_of(trainer.model).parameters(frozen=True)
    name = next((name for end in HEAD_WEIGHTS for name in weights if name.endswith(end)), None)
    if name is None or name in trainer.model.grads:
        return None
    axes = (1, 0) if name.endswith(HEAD_WEIGHTS[0]) else (0, 1)
    if isinstance(weight := weights[name], CompactParameter):
        return functools.partial(weight.blocks, axes)
    rows = weight.array.transpose(axes)
    return functools.partial(np.split, rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))


def _distances(head: Head, row: Array) -> Array:
    return np.concatenate([np.linalg.norm(block - row, axis=1) for block in head()])


def _looks_untrained(head: Head, token: int) -> bool:
    """Tokens that pretraining never saw drift together. An added one is small, or the mean."""
    own = next(itertools.islice(itertools.chain.from_iterable(head()), token, None))
    from_own = _distances(head, own)
    mean = np.sum([block.sum(0) for block in head()], axis=0) / len(from_own)
    from_mean, nearest = _distances(head, mean), np.delete(from_own, token).min()
    from_blank, usual = min(from_mean[token], np.linalg.norm(own)), np.median(from_mean)
    return bool(nearest < TWIN_DISTANCE * usual or from_blank < BLANK_DISTANCE * usual)


def _is_expected(trainer: Trainer, rows: Sequence[Example], token: int) -> bool:
    """Whether the model, as it is, finds the token likelier than chance where rows have it."""
    tried = sorted(rows, key=lambda row: len(row.ids))[:EXAMPLES_TRIED]
    x = TokenBatches([row.ids for row in tried], trainer.model.input)
    y = PaddedRows([np.where(row.targets == token, token, IGNORED) for row in tried], IGNORED)
    scorer = Trainer(trainer.model, SoftmaxCrossEntropy(ignore_index=IGNORED))
    scorer.memory_limit = trainer.memory_limit
    chance = 1 / trainer.model.output_shape[-1]
    return math.exp(-scorer.evaluate(x, y, 1)["loss"]) > BETTER_THAN_CHANCE * chance


def settle_stop_tokens(trainer: Trainer, tokenizer: Tokenizer, rows: Sequence[Example]) -> None:
    """Records the tokens that end the answers in ``rows``, so that the saved model stops there."""
    stops = sorted({token for row in rows for token in row.stops})
    if stops and not trainer.steps and (head := _frozen_head(trainer)) is not None:
        for token in stops:
            ending = [row for row in rows if token in row.targets]
            is_doubtful = ending and _looks_untrained(head, token)
            if is_doubtful and not _is_expected(trainer, ending, token):
                raise ValueError(
                    f"answers end with {tokenizer.token(token)}, which {tokenizer.source} never "
                    "learnt to write, and --lora freezes the head, so it would never stop; "
                    "train without --lora, or start from an instruction-tuned model"
                )
    record(trainer.model, stop_ids=list(dict.fromkeys([*tokenizer.end_ids, *stops])) or None)
