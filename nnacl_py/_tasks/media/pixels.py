"""Photos, and arrays of pixels or of features."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import data, models
from ..._base import checks
from ..._base.arrays import Array
from ..._base.framing import Framing
from ..._model.model import Model, Sequential
from ..._predicting.array_scales import Values, scaling_for
from ..._predicting.pixels import Scaling, fixed_size, framed, framing_of, takes_images
from ..._provenance.meaning import Meaning, meaning_of, record
from ..._training.progress import say
from ...data._dataset import Dataset, TestSet
from ...data._labelled_rows import LabelledRows
from ...data._normalized import SCALED_PEAK
from ...data._numbers import Notation
from ...data._photo_tables import PHOTO_COLUMNS, ListedPhotos
from ...data._photos import Photos
from ...data._sources import holds_tables, read_dataset, read_test_set
from ...data._splits import split
from ...data._tables import scaled_column
from ...data._text_parts import TextParts
from ...layers import Reshape
from ..options import TABLE_FLAGS, TEXT_FLAGS, DefaultName, Options, refuse
from ..setup import Setup
from ..starting_model import IMAGENET_MODELS, adapted, load_weights, with_trained_part
from .medium import Labels, Medium, Named, Outputs, OutputsFor, Prepared
from .pixel_files import file_answers
from .table_network import table_network

LARGE, SMALL = (224, 224), (32, 32)  # the photos of a model that does not say
STANDARDISED = "the model standardises each feature, by its mean and std in the training rows"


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


def _built_in(setup: Setup, x: Any, scaling: Scaling, row: checks.Shape, outputs: int) -> Model:
    """Rows of measurements, unlike flat pictures, are standardised within the model."""
    options, source = setup.options, setup.weights_model
    name = "mlp" if isinstance(options.model, DefaultName) and len(row) == 1 else options.model
    if name == "unet":
        raise ValueError("--model unet labels pixels, so it needs --data with images/ and masks/")
    scales = source and meaning_of(source).feature_scales
    is_new = name == "mlp" and len(row) == 1 and not (setup.weights or options.normalize)
    if is_new and scaling.white == 1 and np.abs(x).max() > SCALED_PEAK:
        scales = tuple(scaled_column(str(place), column) for place, column in enumerate(x.T))
    if not scales or name != "mlp" or row != (len(scales),):
        return getattr(models, name)(row, outputs, seed=options.seed)
    record(model := table_network(scales, outputs, options.seed), feature_scales=scales)
    return model


def _new_model(
    setup: Setup, x: Any, scaling: Scaling, row: checks.Shape, outputs: Outputs
) -> Model:
    options, source = setup.options, setup.weights_model
    if setup.start is None:
        count = outputs if isinstance(outputs, int) else len(outputs)
        model = _built_in(setup, x, scaling, row, count)
    else:
        model = _for_rows(adapted(setup.start, options, outputs), row, options.seed)
    if setup.weights:
        load_weights(model, setup.weights, source and adapted(source, options, outputs))
    return with_trained_part(model, options)


def _inherited(setup: Setup) -> Meaning | None:
    """What the weights that training starts from expect of their input; None for new weights."""
    given = setup.options.normalize
    if setup.earlier is not None:
        meaning = meaning_of(setup.earlier)
    elif setup.weights:  # torchvision and timm publish theirs for ImageNet's statistics
        meaning = Meaning(normalize="imagenet" if setup.options.model in IMAGENET_MODELS else None)
    else:
        return None
    if setup.resumed and given and meaning.normalize not in (None, given):
        raise ValueError("--normalize cannot change on resuming; leave it out")
    return meaning.with_facts({"normalize": given or meaning.normalize})


def _scaling(setup: Setup, inherited: Meaning | None, dataset: Dataset) -> tuple[Scaling, Any]:
    """Also the ``normalize`` to record: none for images that came scaled in an unknown way."""
    options, x = setup.options, dataset.train.x
    if inherited is None:
        inherited = Meaning(normalize=options.normalize or "unit")
        if dataset.white is None:
            values = Values.of(x)
            scaling = Scaling(inherited.normalize, options.white or values.white())
            is_unknown = values.are_images and scaling.white == 1 and not values.are_within_unit
            return scaling, options.normalize if is_unknown else inherited.normalize
    white = options.white or (inherited.white if setup.resumed and dataset.white is None else None)
    name, source = options.data or "the digits", (setup.weights and options.weights) or setup.source
    return scaling_for(x, name, source, inherited, dataset.white, white), inherited.normalize


def _listed(parts: TextParts, options: Options, framing: Framing, labels: Labels) -> LabelledRows:
    photos = ListedPhotos(parts.path, framing, Notation(options.decimal))
    parts.unlabelled = [[name] for name in PHOTO_COLUMNS]
    return LabelledRows(parts, photos, *labels)


def _refuse_other_flags(options: Options, has_table: bool) -> None:
    refuse(options, TEXT_FLAGS, "is for text models")
    refuse(options, TABLE_FLAGS, "is for tables of numbers and categories")
    if not has_table:
        refuse(options, ("label_column", "encoding", "decimal"), "is for text models and tables")


def _read(setup: Setup, framing: Framing, labels: Labels) -> Dataset:
    options, how, start = setup.options, setup.splitting, setup.start
    if not setup.has_rows:
        return read_dataset(options.data, framing, how.validates, labels.labelling)
    if start is not None and len(start.input_shape) == 1:
        raise ValueError(f"{setup.source} was not trained on a table; its rows go in an .npz")
    return _listed(setup.parts, options, framing, labels).dataset(how.validates)._replace(white=255)


class Pixels(Medium):
    @staticmethod
    def prepared(setup: Setup, labels: Labels, outputs_for: OutputsFor) -> Prepared:
        """The starting model's settings come first."""
        options, start, source = setup.options, setup.start, setup.weights_model
        _refuse_other_flags(options, setup.has_rows)
        if start is not None and not isinstance(start.input_shape, tuple):
            raise ValueError("--model must have one input and one output")
        inherited = _inherited(setup)

        given = options.size and checks.pair("--size", options.size)
        framing = (start and framing_of(start, given)) or (given and Framing(given))
        is_large = options.model in IMAGENET_MODELS or (start is not None and takes_images(start))
        photos = framing or Framing(LARGE if is_large else SMALL)
        dataset, outputs = outputs_for(split(_read(setup, photos, labels), setup.splitting))
        if isinstance(dataset.train.x, Photos):
            framing = photos
        size = (start and fixed_size(start)) or (framing and framing.size)

        shapes = [model.input_shape[2:] for model in (start, source) if model is not None]
        from_imagenet = setup.weights and options.model in IMAGENET_MODELS and not source
        channels = 3 if from_imagenet or (3,) in shapes else 1 if (1,) in shapes else None
        scaling, normalization = _scaling(setup, inherited, dataset)
        notes, xs = [str(scaling)], {}
        for role, rows in dataset.parts.items():
            x = framed(rows.x, framing, scaling)
            x = _augmented(x, notes) if role == "training" and setup.settings.get("augment") else x
            xs[role] = scaling.applied(x, size, channels)

        if setup.resumed:
            model = setup.resumed.model
        else:
            model = _new_model(setup, dataset.train.x, scaling, xs["training"].shape[1:], outputs)
        record(model, normalize=normalization, white=scaling.white)
        if fixed := fixed_size(model):
            record(model, framing=framing or Framing(fixed))
        elif framing and takes_images(model):
            record(model, framing=framing, size=size)
        notes += [STANDARDISED] * bool(meaning_of(model).feature_scales)
        return Prepared(dataset, model, xs, notes)

    @staticmethod
    def feeding(model: Model) -> list[str]:
        if not takes_images(model):
            return []
        meaning, channels = meaning_of(model), model.input_shape[2]
        framing = meaning.framing_for(model.input_shape)
        height, width = fixed_size(model) or (framing.size if framing else ("height", "width"))
        lines = [f"it takes float32 of shape (batch, {channels}, {height}, {width})"]
        if meaning.normalize:
            mean, std = (part.round(3).tolist() for part in Scaling(meaning.normalize).statistics())
            lines.append(
                f"give it (pixels - mean) / std, for pixels to 255, mean {mean} and std {std}"
            )
        return lines

    def test_set(self, labels: Labels, known: Sequence[str]) -> TestSet:
        options, pipeline = self.options, self.pipeline
        _refuse_other_flags(options, has_table := holds_tables(options.data))
        if options.data is None and list(known) != list("0123456789"):
            raise ValueError("evaluate needs --data, but for a model of the digits")
        if has_table:
            parts = TextParts(options.data, [[labels.column]], options.encoding)
            test = _listed(parts, options, pipeline.framing(), labels).test_set(known)
            test = test._replace(white=255)
        else:
            test = read_test_set(options.data, pipeline.framing, known, labels.labelling)
        self._scaling = pipeline.scaling(test.rows.x, options.data or "the digits", test.white)
        return test

    def of_rows(self, x: Any) -> Iterator[Array]:
        yield from self.pipeline.of_rows(x, self._scaling)
        say(str(self._scaling))

    def of_files(self) -> Iterator[Named]:
        reason = f"is for text models, which {self.options.model} is not"
        refuse(self.options, (*TEXT_FLAGS, "encoding", "decimal"), reason)
        return (
            ([name], answer) for name, answer in file_answers(self.pipeline, self.options.inputs)
        )

    def of_items(self, items: list[Any]) -> Array:
        return np.concatenate(list(self.pipeline.of_photos(self.pipeline.photos(items))))
