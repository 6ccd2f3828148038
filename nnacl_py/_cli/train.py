"""``python -m nnacl_py train``."""

import functools
import math
import os
import sys
import time
from argparse import Namespace
from typing import Any

import numpy as np

from .. import data, models, onnx
from .._base import checks
from .._base.runtime import get_num_threads, isa
from .._files.container import is_own_file
from .._graph.tensor import Tensor
from .._model.model import Model, Sequential
from .._model.restoring import load_model
from .._training.optimizers import Adam
from .._training.trainer import Trainer
from ..layers import Dense, Reshape, Softmax
from ..layers._base import LayerCall
from .dataset import Dataset
from .previous import keep_previous
from .sources import read_dataset

IMAGENET_MODELS = ("resnet18", "resnet50", "mobilenet_v2")


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _scaled(
    x: Any, dataset: Dataset, normalization: str, size: checks.Pair | None, rgb: bool
) -> data.Normalized:
    if normalization == "imagenet":
        mean, std = np.array([data.IMAGENET_MEAN, data.IMAGENET_STD]) * dataset.white / 255
        return data.Normalized(x, mean, std, size=size)
    return data.Normalized(x, 0, [dataset.white] * (3 if rgb else 1), size=size)


def _scaling_note(white: float, normalization: str) -> str:
    scaling = "values are used as they are" if white == 1 else f"pixels are divided by {white:g}"
    if normalization == "imagenet":
        return f"{scaling}, then normalised by ImageNet's mean and std"
    return scaling


def _last_layer(model: Model) -> tuple[Any, Tensor]:
    """The layer that gives the output, or None, and its input."""
    node = model.output._node
    if node is None or not isinstance(node.op, LayerCall):
        return None, model.output
    return node.op.layer, next(iter(node.inputs.values()))


def _adapted(model: Model, row_shape: checks.Shape, classes: int, seed: int) -> Model:
    """An imported network as a classifier of this data: logits, and one for each class."""
    if not (isinstance(model.input, Tensor) and isinstance(model.output, Tensor)):
        raise ValueError("--model must have one input and one output")
    last, features = _last_layer(model)
    if isinstance(last, Softmax):
        model = Model(model.input, features, seed=seed)
    head, features = _last_layer(model)
    if model.output_shape != (classes,) and isinstance(head, Dense):
        _say(f"{head.name} gets {classes} new outputs")
        model = Model(model.input, Dense(classes, name=head.name)(features), seed=seed)
    if (
        len(model.input_shape) == 1 < len(row_shape)
        and math.prod(row_shape) == model.input_shape[0]
    ):
        if row_shape[-1] > 1:
            raise ValueError(
                "the model takes flat rows, with colours in an unknown order; use an .npz"
            )
        return Sequential([Reshape(model.input_shape), model], row_shape, seed=seed)
    return model


def _load_weights(model: Model, path: str, source: Model | None) -> None:
    """Everything must fit but the head, which may have other classes."""
    if source is None:
        skipped = model.load_torch_weights(path, strict=False)
    else:
        skipped = model.load_state_dict(source.state_dict(), strict=False)
    head = model._network.weighted[-1].name
    if misfits := [name for name in skipped if not name.startswith(f"{head}.")]:
        raise ValueError(f"{path} does not fit this --model: {checks.listing(misfits, 4)}")
    if skipped:
        _say(f"{head} starts from new weights")


def _new_trainer(
    args: Namespace,
    imported: Model | None,
    source: Model | None,
    row_shape: checks.Shape,
    classes: int,
) -> Trainer:
    if imported is None:
        model = getattr(models, args.model)(row_shape, classes, seed=args.seed)
    else:
        model = _adapted(imported, row_shape, classes, args.seed)
    if args.weights:
        _load_weights(model, args.weights, source)
    if args.freeze:
        for layer in model._network.weighted[:-1]:
            layer.trainable = False
    return Trainer(model, optimizer=Adam(), seed=args.seed)


def _prepare(args: Namespace) -> tuple[Trainer, list[tuple[Any, Any]], list[str]]:
    """The trainer, the scaled training and test sets, and what to say of them.

    A file's own settings come first.
    """
    trainer = Trainer.load(args.checkpoint) if args.resume else None
    imported = (
        onnx.load(args.model) if trainer is None and args.model not in models.__all__ else None
    )
    source = (
        load_model(args.weights)
        if trainer is None and args.weights and is_own_file(args.weights)
        else None
    )
    fixed = trainer.model if trainer else imported
    earlier = trainer.model if trainer else source

    pretrained = args.weights and args.model in IMAGENET_MODELS
    normalization = args.normalize or ("imagenet" if pretrained else "unit")
    if earlier is not None and (trainer or not args.normalize):
        normalization = earlier.metadata.get("normalize", args.normalize or "unit")
    size = args.size and checks.pair("--size", args.size)
    if fixed is not None and len(fixed.input_shape) == 3:
        size = (fixed.input_shape[0], fixed.input_shape[1])
    # The command's checkpoints that lack the mark were trained with any floats in 0..255 as pixels.
    settings = trainer.model.metadata if trainer else {}
    fractional_pixels = "normalize" in settings and not settings.get("whole_pixels")
    photo_size = size or ((224, 224) if args.model in IMAGENET_MODELS else (32, 32))
    dataset = read_dataset(args.data, photo_size, fractional_pixels)
    rgb = bool(pretrained and not source) or any(
        m is not None and m.input_shape[2:] == (3,) for m in (fixed, source)
    )
    sets = [
        (_scaled(x, dataset, normalization, size, rgb), y) for x, y in (dataset.train, dataset.test)
    ]

    trainer = trainer or _new_trainer(args, imported, source, sets[0][0].shape[1:], dataset.classes)
    known = trainer.model.metadata.get("classes")
    if known and dataset.class_names and known != dataset.class_names:
        raise ValueError(f"the checkpoint was trained on other classes: {checks.listing(known)}")
    trainer.model.metadata |= {"normalize": normalization, "classes": dataset.class_names}
    if not fractional_pixels:
        trainer.model.metadata["whole_pixels"] = True
    if args.lr is not None:
        trainer.optimizer.lr = args.lr
    return trainer, list(sets), [*dataset.summary(), _scaling_note(dataset.white, normalization)]


def train(args: Namespace) -> None:
    trainer, (training, test), notes = _prepare(args)
    batch_size = args.batch_size or trainer.model.metadata.get("batch_size", 64)
    trainer.model.metadata["batch_size"] = batch_size
    epochs = max(args.epochs - trainer.epoch, 0)
    fit = functools.partial(
        trainer.fit, *training, batch_size=batch_size, validation=test, checkpoint=args.checkpoint
    )
    fit(epochs=0)  # only its checks, so that a mistake is one line and touches no file
    _say("\n".join(notes))
    if epochs and args.checkpoint and not args.resume and os.path.exists(args.checkpoint):
        _say(keep_previous(args.checkpoint))
    start = time.perf_counter()
    try:
        history = fit(epochs=epochs)
    except KeyboardInterrupt:
        finite = all(np.isfinite(a).all() for a in trainer.model.params.values())
        if epochs and args.checkpoint and finite:
            trainer.save(args.checkpoint)
            _say(f"saved {args.checkpoint}; --resume goes on from here")
        raise
    seconds = time.perf_counter() - start
    _say(f"{epochs} epochs in {seconds:.1f} s on {isa()}, {get_num_threads()} threads")
    accuracy = (
        history["val_accuracy"][-1] if epochs else trainer.evaluate(*test, batch_size)["accuracy"]
    )
    print(f"test accuracy {accuracy:.4f}")
