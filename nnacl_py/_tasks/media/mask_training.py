"""Photos with masks as a training job. Needs Pillow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import models
from ..._base import checks
from ..._base.checks import Pair
from ..._model.model import Model
from ..._predicting.pixels import Scaling, framing_of, takes_images
from ..._predicting.segmenting import squeezed
from ..._provenance.meaning import inherit, meaning_of, record
from ..._training.losses import SoftmaxCrossEntropy
from ..._training.progress import say
from ...data import Augmented
from ...data._mask_sets import Masked, coding_for, listed_names, read_masked, values_in
from ...data._masks import Coding, usually_ignored, value_name, value_named
from ...data._photos import Photos
from ...data._splits import split
from ...layers import Conv2D
from ..holding_out import check_names, job_on
from ..options import DefaultName, refuse
from ..recipe import new_trainer
from ..setup import Job, Setup
from ..starting_model import adapted, last_layer, load_weights, with_trained_part
from .mask_answers import OTHERS_FLAGS, MaskTargets

LONGEST_SIDE, SHORTEST_SIDE = 256, 8  # unless --size says; the least that a U-Net can halve
NEW_RATE, PHOTOS_SEEN, EPOCHS = 3e-3, 8000, (10, 100)  # for a new network


def _size(setup: Setup, files: Sequence[Masked]) -> Pair:
    given = setup.options.size and checks.pair("--size", setup.options.size)
    model = setup.start or (None if given else setup.weights_model)
    if framing := model and framing_of(model, given):
        return framing.size
    usual = np.median([file.survey.size for file in files], 0)
    height, width = (usual * min(1, LONGEST_SIDE / usual.max())).round().clip(SHORTEST_SIDE)
    return given or (int(height), int(width))


def _coding(setup: Setup, files: Sequence[Masked]) -> tuple[Coding, list[str]]:
    """Gives the classes' values and names: the starting model's, if those serve."""
    options, values, known = (
        setup.options,
        values_in(files),
        setup.earlier and meaning_of(setup.earlier),
    )
    if known and known.masks and known.classes and (setup.resumed or not options.ignore_value):
        own = Coding.restored(known.masks, len(known.classes))
        if values - {own.ignored} == set(own.values):
            return own, listed_names(str(options.data), own.values) or list(known.classes)
    ignored = value_named(options.ignore_value) if options.ignore_value else usually_ignored(values)
    coding = coding_for(files, ignored, str(options.data))
    names = listed_names(str(options.data), coding.values)
    return coding, names or [value_name(value) for value in coding.values]


def _model(setup: Setup, size: Pair, classes: int) -> Model:
    options = setup.options
    if setup.start is None:
        if options.model != "unet" and not isinstance(options.model, DefaultName):
            raise ValueError(
                f"{options.model} gives one answer for a photo; masks need --model unet"
            )
        model = models.unet((*size, 3), classes, seed=options.seed)
        if setup.weights:
            load_weights(model, setup.weights, setup.weights_model)
        return model
    if not takes_images(setup.start) or len(setup.start.output_shape) != 3:
        raise ValueError(f"{options.model} does not label pixels; masks need such a model, or unet")
    opened = adapted(setup.start, options, None)
    if opened.output_shape[2] == classes:
        return opened
    head, features = last_layer(opened)
    if not isinstance(head, Conv2D):
        raise ValueError(f"{options.model} has {opened.output_shape[2]} classes, not {classes}")
    say(f"{head.name} gets {classes} new outputs")
    model = Model(opened.input, Conv2D(classes, 1, name=head.name)(features), seed=options.seed)
    inherit(model, opened)
    return model


def _scaling(setup: Setup) -> Scaling:
    known = setup.earlier and meaning_of(setup.earlier).normalize
    if setup.resumed and setup.options.normalize not in (None, known):
        raise ValueError("--normalize cannot change on resuming; leave it out")
    if not (normalization := setup.options.normalize or known) and (setup.earlier or setup.weights):
        raise ValueError("the starting weights do not say how pixels are scaled; give --normalize")
    return Scaling(normalization or "unit")


def mask_job(setup: Setup, loss: SoftmaxCrossEntropy) -> Job:
    refuse(options := setup.options, OTHERS_FLAGS, "is not for masks")
    whole = read_masked(options.data, setup.splitting.validates)
    coding, names = _coding(setup, [file for rows in whole.parts.values() for file in rows.x])
    dataset = split(whole._replace(class_names=names), setup.splitting)
    check_names(dataset, setup.resumed)
    size, scaling = _size(setup, dataset.train.x), _scaling(setup)
    if (trainer := setup.resumed) is None:
        trainer = new_trainer(
            with_trained_part(_model(setup, size, len(names)), options), options, loss
        )
        if not (setup.earlier or setup.weights):
            trainer.optimizer.lr = NEW_RATE
    model, sets = trainer.model, {}
    record(model, task="segment", classes=names, masks=coding._asdict(), size=size)
    record(model, normalize=scaling.normalization, white=255, framing=squeezed(size))
    notes = [
        *dataset.notes,
        f"{dataset.sizes()}, in {len(names)} classes: {checks.listing(names, 20)}",
    ]
    notes.append(f"photos and masks are squeezed to {size[1]}×{size[0]}, and {scaling}")
    if any(coding.ignored in file.survey.values for file in dataset.train.x):
        notes.append(f"pixels of the value {value_name(coding.ignored or 0)} do not count")
    for role, rows in dataset.parts.items():
        y: Any = MaskTargets(rows.x, size, coding)
        x: Any = Photos(y.photos, squeezed(size))
        if role == "training" and setup.settings.get("augment"):
            notes.append("training photos are shifted and flipped at random, with their masks")
            x, y = Augmented(x), Augmented(y)
        sets[role] = scaling.applied(x, size, model.input_shape[2]), y
    epochs = int(np.clip(math.ceil(PHOTOS_SEEN / len(dataset.train)), *EPOCHS))
    return job_on(dataset, trainer, sets, notes)._replace(epochs=epochs)
