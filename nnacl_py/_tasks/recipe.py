"""The loss, the optimizer and the schedule, with defaults that suit the model."""

import math
from typing import Any

from .._base import checks
from .._base.batches import epoch_batches, shuffled_rows
from .._model.model import Model, network_of
from .._predicting.text_models import files_of, generates
from .._provenance.meaning import origin_of, provenance_of
from .._training.optimizers import Adam
from .._training.schedules import StepDecay
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from .options import Default, Options
from .setup import Job, Setup

WARMUP_SHARE, HALVING_SHARES = 0.05, (0.7, 0.8, 0.9)  # of a run
# Wider transformers need lower rates: this gives 5e-5 for BERT, and 1e-4 for MiniLM.
RATE_TIMES_WIDTH = 5e-5 * 768
LORA_RATE, HEAD_RATE = 5e-4, 3e-3
HEAD_FACTOR = 10  # a new head has much further to go than the body
TRANSFORMER_EPOCHS = 3


def _is_transformer(model: Model) -> bool:
    return origin_of(model) is not None or bool(files_of(model))


def _transformer_rate(model: Model, has_lora: bool, is_frozen: bool) -> float:
    if has_lora or is_frozen:
        return LORA_RATE if has_lora else HEAD_RATE
    config = origin.config if (origin := origin_of(model)) else {}
    width = next((config[key] for key in ("hidden_size", "n_embd", "dim") if key in config), 768)
    return float(f"{RATE_TIMES_WIDTH / width:.1g}")


def new_trainer(model: Model, options: Options, loss: Any) -> Trainer:
    if not _is_transformer(model):
        return Trainer(model, loss, Adam(), seed=options.seed)
    model.metadata["epochs"] = int(options.epochs) if options.freeze else TRANSFORMER_EPOCHS
    origin, groups = origin_of(model), {}
    if origin and origin.head and not (generates(model) or options.freeze or options.lora):
        groups = {f"{origin.head[-1]}.*": {"lr_factor": HEAD_FACTOR}}
    optimizer = Adam(_transformer_rate(model, bool(options.lora), options.freeze), groups=groups)
    clip_norm = None if options.freeze else 1
    return Trainer(model, loss, optimizer, clip_norm=clip_norm, seed=options.seed, precision="auto")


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


def settle(job: Job, setup: Setup, usual_batch: int | None) -> int:
    """Applies the flags that may change on resuming, and gives the number of epochs in all."""
    trainer, options, x = job.trainer, setup.options, job.train[0]
    model, metadata = trainer.model, trainer.model.metadata
    usual_batch = usual_batch or (16 if _is_transformer(model) else 64)
    metadata |= {"batch_size": usual_batch} | setup.settings
    if job.epochs:
        metadata.setdefault("epochs", job.epochs)
    trainer.precision = options.precision or trainer.precision
    trainer.memory_limit = options.memory_limit or trainer.memory_limit
    trainer.accumulate = options.accumulate or trainer.accumulate
    if options.lr is not None:
        trainer.optimizer.lr = options.lr
    if not ((job.epochs or _is_transformer(model)) and "epochs" in metadata):
        return options.epochs
    if not isinstance(options.epochs, Default):
        metadata["epochs"] = options.epochs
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
