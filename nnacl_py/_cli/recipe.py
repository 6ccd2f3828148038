"""The loss, the optimizer and the schedule, with defaults that suit the model."""

import math
from argparse import Namespace
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import epoch_batches, shuffled_rows
from .._model.model import Model, network_of
from .._predicting.text_models import files_of, generates
from .._provenance.meaning import origin_of, provenance_of
from .._text.examples import IGNORED
from .._training.losses import SoftmaxCrossEntropy
from .._training.optimizers import Adam
from .._training.preference import Preference
from .._training.schedules import StepDecay
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from .arguments import Default

WARMUP_SHARE, HALVING_SHARES = 0.05, (0.7, 0.8, 0.9)  # of a run
# Wider transformers need lower rates: this gives 5e-5 for BERT, and 1e-4 for MiniLM.
RATE_TIMES_WIDTH = 5e-5 * 768
LORA_RATE, HEAD_RATE = 5e-4, 3e-3
HEAD_FACTOR = 10  # a new head has much further to go than the body
TRANSFORMER_EPOCHS = 3
PREFERENCE_SHARE = 0.1  # of the usual rate, at which a model would lose its language


def _is_transformer(model: Model) -> bool:
    return origin_of(model) is not None or bool(files_of(model))


def _transformer_rate(model: Model, has_lora: bool, is_frozen: bool) -> float:
    if has_lora or is_frozen:
        return LORA_RATE if has_lora else HEAD_RATE
    config = origin.config if (origin := origin_of(model)) else {}
    width = next((config[key] for key in ("hidden_size", "n_embd", "dim") if key in config), 768)
    return float(f"{RATE_TIMES_WIDTH / width:.1g}")


def _balanced_weights(labels: Array, classes: int) -> list[float]:
    counts = np.bincount(labels, minlength=classes)
    return (
        len(labels) / np.count_nonzero(counts) / np.where(counts, counts, counts.max())
    ).tolist()


def new_trainer(model: Model, args: Namespace, labels: Array | None) -> Trainer:
    """``labels`` are None for a language model."""
    loss: Any
    if prefers := args.task == "prefer":
        loss = Preference(args.beta or Preference.beta)
    elif labels is None:
        loss = SoftmaxCrossEntropy(ignore_index=IGNORED)
    else:
        weights = _balanced_weights(labels, model.output_shape[-1]) if args.balance else None
        loss = SoftmaxCrossEntropy(class_weights=weights)
    if not _is_transformer(model):
        return Trainer(model, loss, Adam(), seed=args.seed)
    model.metadata["epochs"] = int(args.epochs) if args.freeze else TRANSFORMER_EPOCHS
    groups = {}
    if labels is not None and (origin := origin_of(model)) and not (args.freeze or args.lora):
        groups = {f"{origin.head[-1]}.*": {"lr_factor": HEAD_FACTOR}}
    rate = _transformer_rate(model, bool(args.lora), bool(args.freeze))
    optimizer = Adam(rate * (PREFERENCE_SHARE if prefers else 1), groups=groups)
    clip_norm = None if args.freeze else 1
    # A reward is a small difference of large sums, and its reference is in float32.
    precision = "float32" if prefers else "auto"
    return Trainer(model, loss, optimizer, clip_norm=clip_norm, seed=args.seed, precision=precision)


def further_trainer(model: Model, loss: Any) -> Trainer:
    """Make a trainer for a model that has been trained before, where no flags say how."""
    if not _is_transformer(model):
        return Trainer(model, loss)
    rate = _transformer_rate(model, provenance_of(model).adapters is not None, is_frozen=False)
    return Trainer(model, loss, Adam(rate), clip_norm=1)


def _schedule(steps: int) -> StepDecay:
    """A short run needs its full rate for most of the way."""
    milestones = [math.ceil(share * steps) for share in HALVING_SHARES]
    return StepDecay(milestones, 0.5, warmup=int(WARMUP_SHARE * steps))


def settle(trainer: Trainer, args: Namespace, settings: dict[str, Any], x: Any) -> int:
    """Applies the flags that may change on resuming, and gives the number of epochs in all."""
    model, metadata = trainer.model, trainer.model.metadata
    usual_batch = 8 if generates(model) else 16 if _is_transformer(model) else 64
    usual_batch //= 2 if isinstance(trainer.loss, Preference) else 1  # a pair is two rows
    metadata |= {"batch_size": usual_batch} | settings
    trainer.precision = args.precision or trainer.precision
    trainer.memory_limit = args.memory_limit or trainer.memory_limit
    trainer.accumulate = args.accumulate or trainer.accumulate
    if args.lr is not None:
        trainer.optimizer.lr = args.lr
    if not (_is_transformer(model) and "epochs" in metadata):
        return args.epochs
    if not isinstance(args.epochs, Default):
        metadata["epochs"] = args.epochs
    epochs = checks.integer("--epochs", metadata["epochs"], 0)
    size = metadata["batch_size"]
    batches = epoch_batches(x, shuffled_rows(x, stepper_of(trainer).seed, 0, size), 0, size)
    if updates := epochs * math.ceil(sum(1 for _ in batches) / trainer.accumulate):
        trainer.schedule = _schedule(updates)
    return epochs


def described(trainer: Trainer) -> str:
    model, optimizer = trainer.model, trainer.optimizer
    trained = sum(math.prod(p.shape) for p in network_of(model).parameters(frozen=False).values())
    total = sum(math.prod(p.shape) for p in network_of(model).parameters(frozen=True).values())
    schedule = ", with warm-up and decay" if isinstance(trainer.schedule, StepDecay) else ""
    joined = f", {trainer.accumulate} to an update" if trainer.accumulate > 1 else ""
    return (
        f"training {trained:,} of {total:,} parameters in batches of "
        f"{model.metadata['batch_size']}{joined}, by {type(optimizer).__name__} at "
        f"{optimizer.lr:g}{schedule}; products are in {trainer.precision}"
    )
