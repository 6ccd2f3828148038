"""The model that training starts from: its head, and what is trained of it."""

import functools
import tempfile
from collections.abc import Sequence

import numpy as np

from .. import functional as F
from .. import lora
from .._base import checks
from .._files.json_files import json_bytes
from .._graph.tensor import Tensor
from .._model.model import Model, network_of, runner_of
from .._predicting.opening import is_pretrained
from .._pretrained.families import family_of
from .._pretrained.folders import local_folder, source_name, weight_files
from .._pretrained.heads import chosen_classes, copy_rows
from .._pretrained.loading import from_pretrained, survey
from .._pretrained.settings import dropout_rates, numbered_classes
from .._provenance.meaning import inherit, meaning_of, origin_of, provenance_of, record
from .._provenance.origin import ADAPTER_CONFIG, CONFIG
from .._training.progress import say
from ..layers import Dense, Softmax, TrainableFunction
from ..layers._base import LayerCall
from .options import REMEMBERED, Options

IMAGENET_MODELS = ("resnet18", "resnet50", "mobilenet_v2")
BUILT_IN = ("cnn", "mlp", "resnet20", *IMAGENET_MODELS, "unet")
OF_A_RUN = (*REMEMBERED, "epochs")  # in metadata, and nothing to a new run


def _forget_run(model: Model) -> None:
    record(model, text_column=None, label_column=None, max_length=None, spread=None)
    model.metadata = {k: v for k, v in model.metadata.items() if k not in OF_A_RUN}


def last_layer(model: Model) -> tuple[TrainableFunction | None, Tensor]:
    """The layer that gives the output, or None, and its input."""
    node = model.output.node
    if node is None or not isinstance(node.op, LayerCall):
        return None, model.output
    return node.op.layer, next(iter(node.inputs.values()))


def head_name(model: Model) -> str | None:
    """Names the dense layer that gives the outputs, if one does."""
    if origin := origin_of(model):
        return origin.head[-1] if origin.head else None
    last, layers = last_layer(model)[0], network_of(model).layers.items()
    is_linear = isinstance(last, Dense) and last.activation is None
    return next((name for name, layer in layers if layer is last and is_linear), None)


def _loaded(source: str, task: str, options: Options, classes: list[str] | int | None) -> Model:
    weights = options.frozen_weights or "float32"
    load = functools.partial(from_pretrained, classes=classes, weights=weights, seed=options.seed)
    if not options.freeze:
        return load(source, task)
    # Without dropout a frozen body's features are computed once. Its config keeps the rates.
    model = load(source, task, dropout=0)
    origin, published = origin_of(model), survey(source).config
    assert origin is not None
    rates = dropout_rates(family_of(published))
    config = {key: value for key, value in origin.config.items() if key not in rates}
    config |= {key: published[key] for key in rates if key in published}
    provenance_of(model).origin = origin._replace(
        files={**origin.files, CONFIG: json_bytes(config)}
    )
    return model


def _pretrained(
    model: Model, task: str, options: Options, classes: list[str] | int | None
) -> Model:
    """Loaded anew, since each family makes its own head."""
    if is_pretrained(options.model):
        fresh = model if task == "generate" else _loaded(options.model, task, options, classes)
    else:
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)  # which merges any adapters
            fresh = _loaded(folder, task, options, classes)
        origin = origin_of(fresh)
        assert origin is not None
        provenance_of(fresh).origin = origin._replace(source=source_name(options.model))
    runner_of(fresh).counter[0] = options.seed
    _forget_run(fresh)
    return fresh


def _with_head_for(model: Model, own: Sequence[str], classes: list[str] | int, seed: int) -> Model:
    """Give the rows of the head, whose classes are ``own``, to the classes with their names."""
    count, (head, features) = model.output_shape[-1], last_layer(model)
    choice = chosen_classes(classes, list(own) if len(own) == count else numbered_classes(count))
    order = list(choice.rows.values())
    if choice.is_known and order == list(range(count)):
        return model
    drawn = len(choice.names) - len(order)
    if not isinstance(head, Dense):
        return model if drawn else Model(model.input, F.take(model.output, order, -1), seed=seed)
    new = Dense(len(choice.names), name=head.name)
    model = Model(model.input, new(features), seed=seed)
    for key, array in new.params.items() if order else ():
        copy_rows(choice.rows, head.params.get(key, np.zeros(count)), array)
    if drawn:
        say(f"{head.name} gets {drawn} new outputs")
    return model


def adapted(model: Model, options: Options, classes: list[str] | int | None) -> Model:
    """What --model opened, to give logits of these classes; or, for None, of tokens."""
    if origin_of(model) is not None:
        return _pretrained(model, "generate" if classes is None else "classify", options, classes)
    if not isinstance(model.output, Tensor):
        raise ValueError("--model must have one input and one output")
    if "batch_size" in model.metadata:  # then it was --freeze or --lora that froze its layers
        model = model if provenance_of(model).adapters is None else lora.merge(model)
        model.trainable = True
    opened = model
    last, features = last_layer(model)
    if isinstance(last, Softmax):
        model = Model(model.input, features, seed=options.seed)
    if classes:
        model = _with_head_for(model, meaning_of(opened).classes or (), classes, options.seed)
    inherit(model, opened)
    _forget_run(model)
    return model


def adapted_to(
    task: str, model: Model, options: Options, classes: list[str] | None = None
) -> Model:
    """Likewise for a task whose head only a pretrained model can be given."""
    if origin_of(model) is not None:
        return _pretrained(model, task, options, classes)
    if (meaning := meaning_of(model)).task != task or list(meaning.classes or ()) != (
        classes or []
    ):
        raise ValueError(
            f"{options.model} cannot get a new head to {task}; start from its pretrained folder"
        )
    return adapted(model, options, None)


def weights_file(source: str) -> str:
    if not is_pretrained(source):
        return source
    if ((folder := local_folder(source)) / ADAPTER_CONFIG).exists():
        raise ValueError(f"--weights would leave out the adapters in {source}; merge them first")
    first, *others = weight_files(source, folder)
    if others:
        raise ValueError(f"--weights takes one file, but {source} has {1 + len(others)} shards")
    return str(first)


def load_weights(model: Model, path: str, source: Model | None) -> None:
    """Everything must fit but the head, which may have other classes."""
    if source is None:
        skipped = model.load_torch_weights(path, strict=False)
    else:
        skipped = model.load_state_dict(source.state_dict(), strict=False)
    head = network_of(model).weighted[-1].name
    if misfits := [name for name in skipped if not name.startswith(f"{head}.")]:
        raise ValueError(f"{path} does not fit this --model: {checks.listing(misfits, 4)}")
    if skipped:
        say(f"{head} starts from new weights")


def with_trained_part(model: Model, options: Options) -> Model:
    """As --lora and --freeze say."""
    if options.lora:
        targets = options.lora_targets.split(",") if options.lora_targets else None
        return lora.add(
            model, options.lora, options.lora_alpha or 2 * options.lora, targets, seed=options.seed
        )
    if options.freeze and (origin := origin_of(model)):
        model.trainable = False
        for name in origin.head:
            model.get_layer(name).trainable = True
    elif options.freeze:
        for layer in network_of(model).weighted[:-1]:
            layer.trainable = False
    return model
