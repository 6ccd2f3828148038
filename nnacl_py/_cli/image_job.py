"""Training a classifier of photos or arrays."""

import math
from argparse import Namespace
from typing import Any

from .. import data, models
from .._base import checks
from .._base.framing import Framing
from .._files.container import is_own_file
from .._model.model import Model, Sequential
from .._model.restoring import load_model
from .._predicting.array_scales import Values, scaling_for
from .._predicting.pixels import Scaling, fixed_size, framed, framing_of, takes_images
from .._provenance.meaning import Meaning, meaning_of, record
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._sources import read_dataset
from ..data._splits import split
from ..layers import Reshape
from .arguments import refuse
from .holding_out import check_classes, job_on, splitting_for
from .job import Job
from .recipe import new_trainer
from .starting_model import IMAGENET_MODELS, adapted, load_weights, weights_file, with_trained_part

LARGE, SMALL = (224, 224), (32, 32)  # the photos of a model that does not say


def _for_rows(model: Model, row_shape: checks.Shape, seed: int) -> Model:
    shape = model.input_shape
    if not (len(shape) == 1 < len(row_shape) and math.prod(row_shape) == shape[0]):
        return model
    if row_shape[-1] > 1:
        raise ValueError("the model takes flat rows, with colours in an unknown order; use an .npz")
    return Sequential([Reshape(shape), model], row_shape, seed=seed)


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


def _inherited(args: Namespace, earlier: Model | None, has_weights: bool) -> Meaning | None:
    """What the weights that training starts from expect of their input; None for new weights."""
    if earlier is not None:
        meaning = meaning_of(earlier)
    elif has_weights:  # torchvision and timm publish theirs for ImageNet's statistics
        meaning = Meaning(normalize="imagenet" if args.model in IMAGENET_MODELS else None)
    else:
        return None
    if args.resume and args.normalize and meaning.normalize not in (None, args.normalize):
        raise ValueError("--normalize cannot change on resuming; leave it out")
    return meaning.with_facts({"normalize": args.normalize or meaning.normalize})


def _scaling(args: Namespace, inherited: Meaning | None, dataset: Dataset) -> tuple[Scaling, Any]:
    """Also the ``normalize`` to record: none for images that came scaled in an unknown way."""
    x, name, source = dataset.train.x, args.data or "the digits", args.weights or args.model
    if inherited is None:
        inherited = Meaning(normalize=args.normalize or "unit")
        if dataset.white is None:
            values = Values.of(x)
            scaling = Scaling(inherited.normalize, args.white or values.white())
            is_unknown = values.are_images and scaling.white == 1 and not values.are_within_unit
            return scaling, args.normalize if is_unknown else inherited.normalize
    white = args.white or (inherited.white if args.resume and dataset.white is None else None)
    source = args.checkpoint if args.resume else source
    return scaling_for(x, name, source, inherited, dataset.white, white), inherited.normalize


def image_job(
    args: Namespace, settings: dict[str, Any], resumed: Trainer | None, start: Model | None
) -> Job:
    """``start`` is the checkpoint's model, or what --model opened. Its settings come first."""
    refuse(args, ("text_column", "label_column", "max_length", "encoding"), "is for text models")
    if start is not None and not isinstance(start.input_shape, tuple):
        raise ValueError("--model must have one input and one output")
    weights = weights_file(args.weights) if args.weights and not resumed else None
    source = load_model(weights) if weights and is_own_file(weights) else None
    inherited = _inherited(args, source or start, bool(weights))

    given_size = args.size and checks.pair("--size", args.size)
    framing = (start and framing_of(start, given_size)) or (given_size and Framing(given_size))
    is_large = args.model in IMAGENET_MODELS or (start is not None and takes_images(start))
    how = splitting_for(args, settings, source or start, resumed is not None)
    photos = framing or Framing(LARGE if is_large else SMALL)
    check_classes(dataset := split(read_dataset(args.data, photos, how.validates), how), resumed)
    if isinstance(dataset.train.x, data.ImageFolder):
        framing = photos
    size = (start and fixed_size(start)) or (framing and framing.size)

    shapes = [model.input_shape[2:] for model in (start, source) if model is not None]
    from_imagenet = weights and args.model in IMAGENET_MODELS and not source
    channels = 3 if from_imagenet or (3,) in shapes else 1 if (1,) in shapes else None
    scaling, normalization = _scaling(args, inherited, dataset)
    notes = [*dataset.summary(), str(scaling)]
    sets = {}
    for role, rows in dataset.parts.items():
        x = framed(rows.x, framing, scaling)
        x = _augmented(x, notes) if role == "training" and settings.get("augment") else x
        sets[role] = scaling.applied(x, size, channels), rows.labels

    if resumed is None:
        model = _new_model(args, start, dataset, sets["training"][0].shape[1:])
        if weights:
            wanted = dataset.class_names or dataset.classes
            load_weights(model, weights, source and adapted(source, args, wanted))
        trainer = new_trainer(with_trained_part(model, args), args, dataset.train.labels)
    else:
        trainer = resumed
    model, classes = trainer.model, dataset.class_names
    record(model, task="classify", classes=classes, normalize=normalization, white=scaling.white)
    if fixed := fixed_size(model):
        record(model, framing=framing or Framing(fixed))
    elif framing and takes_images(model):
        record(model, framing=framing, size=size)
    return job_on(dataset, trainer, sets, notes)
