"""Training a classifier of photos or arrays."""

import math
from argparse import Namespace
from typing import Any

from .. import data, models
from .._base import checks
from .._files.container import is_own_file
from .._model.model import Model, Sequential
from .._model.restoring import load_model
from .._predicting.pixels import Scaling, normalization_of, size_of
from .._training.trainer import Trainer
from ..layers import Reshape
from .arguments import refuse
from .dataset import Dataset
from .job import Job
from .recipe import new_trainer
from .sources import read_dataset, takes_fractions_for_pixels
from .starting import IMAGENET_MODELS, adapted, load_weights, weights_file, with_trained_part


def _for_rows(model: Model, row_shape: checks.Shape, seed: int) -> Model:
    shape = model.input_shape
    if not (len(shape) == 1 < len(row_shape) and math.prod(row_shape) == shape[0]):
        return model
    if row_shape[-1] > 1:
        raise ValueError("the model takes flat rows, with colours in an unknown order; use an .npz")
    return Sequential([Reshape(shape), model], row_shape, seed=seed)


def _size(args: Namespace, start: Model | None) -> checks.Pair | None:
    given = args.size and checks.pair("--size", args.size)
    if start is None or (own := size_of(start)) is None:
        return given
    if None in start.input_shape[:2]:
        return given or own
    if given not in (None, own):
        checks.warn(f"--size is not used: the model takes images of {own[0]}×{own[1]}")
    return own


def _augmented(x: Any, notes: list[str]) -> data.Augmented:
    if len(shape := x.shape[1:]) != 3:
        raise ValueError(f"--augment needs images, but the rows have shape {shape}")
    in_colour = shape[-1] == 3  # grey ones are often writing
    notes.append(f"training images are shifted{' and flipped' * in_colour} at random")
    return data.Augmented(x, flip=in_colour)


def _new_model(args: Namespace, start: Model | None, dataset: Dataset, row: checks.Shape) -> Model:
    if start is None:
        return getattr(models, args.model)(row, dataset.classes, seed=args.seed)
    return _for_rows(adapted(start, args, dataset.class_names or dataset.classes), row, args.seed)


def image_job(
    args: Namespace, settings: dict[str, Any], resumed: Trainer | None, start: Model | None
) -> Job:
    """``start`` is the checkpoint's model, or what --model opened. Its settings come first."""
    refuse(args, ("text_column", "label_column", "max_length"), "is for text models")
    if start is not None and not isinstance(start.input_shape, tuple):
        raise ValueError("--model must have one input and one output")
    weights = weights_file(args.weights) if args.weights and not resumed else None
    source = load_model(weights) if weights and is_own_file(weights) else None

    from_imagenet = weights and args.model in IMAGENET_MODELS and not source
    saved = normalization_of(earlier) if (earlier := source or start) else None
    chosen = (saved or args.normalize) if resumed else (args.normalize or saved)
    normalization = chosen or ("imagenet" if from_imagenet else "unit")
    size = _size(args, start)
    fractional_pixels = bool(resumed and takes_fractions_for_pixels(resumed.model.metadata))
    photo_size = size or ((224, 224) if args.model in IMAGENET_MODELS else (32, 32))
    dataset = read_dataset(args.data, photo_size, fractional_pixels)

    shapes = [model.input_shape[2:] for model in (start, source) if model is not None]
    channels = 3 if from_imagenet or (3,) in shapes else 1 if (1,) in shapes else None
    scaling, x = Scaling(normalization, dataset.white), dataset.train[0]
    notes = [*dataset.summary(), str(scaling)]
    x = _augmented(x, notes) if settings.get("augment") else x
    x, x_test = (scaling.applied(rows, size, channels) for rows in (x, dataset.test[0]))

    if resumed is None:
        model = _new_model(args, start, dataset, x.shape[1:])
        if weights:
            load_weights(model, weights, source)
        trainer = new_trainer(with_trained_part(model, args), args, dataset.train[1])
    else:
        trainer = resumed
        dataset.check_resumable(resumed.model.metadata.get("classes"))
    metadata = trainer.model.metadata
    metadata |= {"normalize": normalization, "classes": dataset.class_names, "white": dataset.white}
    if not fractional_pixels:
        metadata["whole_pixels"] = True
    if size and None in trainer.model.input_shape:
        metadata["size"] = list(size)
    return Job(trainer, (x, dataset.train[1]), (x_test, dataset.test[1]), notes)
