"""``from_pretrained``: a config's graph, and then the checkpoint's weights in it."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._files.container import PathLike, blamed
from .._files.json_files import json_bytes, read_json
from .._files.shards import opened_shards
from .._graph.compact import STORAGES
from .._graph.composite import blaming
from .._graph.graph import Graph
from .._graph.tensor import Input, Parameter, Tensor
from .._model.compacting import channel_axis
from .._model.leniency import Rule, set_rule
from .._model.meaning_files import MOST_SETTINGS_BYTES, SETTINGS_FILE, restore_from_folder
from .._model.model import Model
from .._model.naming import Layers, named_layers
from .._model.origin import CONFIG, TASKS, Origin, stored_axes
from ..layers import Dense, TrainableFunction
from . import folders, heads, settings
from .checkpoint import Checkpoint, give
from .families import Family, family_of

# transformers expects them in a body, although its last hidden states do not depend on them.
SPARE = ("pooler.dense.weight", "pooler.dense.bias", "embeddings.mask_token")
TOKEN_TABLES = (".word_embeddings", ".wte", ".embed_tokens")
# They describe the checkpoint's head or its files, which may no longer be the model's.
OUTDATED = ("id2label", "label2id", "num_labels", "_num_labels", "transformers_weights")


class Survey(NamedTuple):
    """What a source's config tells, before any weights are downloaded."""

    folder: Path
    config: dict[str, Any]
    tasks: tuple[str, ...]
    takes_images: bool
    longest: int | None
    classes: list[str] | None  # if it names a classifier's architecture
    own_task: str


def survey(source: PathLike) -> Survey:
    folder = folders.local_folder(source)
    config = read_json(path := folders.config_path(folder), settings.MAX_CONFIG_BYTES)
    with blamed(path):
        family = family_of(config)
        longest = getattr(settings.settings_of(config, family), "longest", None)
        classifies = re.search("For(Sequence|Image)Class", str(config.get("architectures")))
        classes = (settings.class_names(config) or None) if classifies else None
    own_task = "classify" if classes else "generate" if family.generate else "features"
    return Survey(folder, config, family.tasks, family.takes_images, longest, classes, own_task)


def _inputs(family: Family, config: Any) -> dict[str, Tensor]:
    if family.takes_images:
        return {"pixels": Input(config.input_shape)}
    ignores = ("token_type_ids",) if family.token_types == "ignored" else ()
    inputs = {
        "input_ids": set_rule(Input((None,), "int32"), Rule(None, config.longest, ignores)),
        "attention_mask": set_rule(Input((None,), "bool"), Rule(default=1)),
    }
    if family.token_types == "used":
        inputs["token_type_ids"] = set_rule(Input((None,), "int32"), Rule(default=0))
    return inputs


def _weight_shapes(layers: Layers) -> dict[str, Mapping[str, tuple[int, ...]]]:
    shapes = {name: getattr(layer, "_weight_shapes", {}) for name, layer in layers.items()}
    return {name: own for name, own in shapes.items() if own}


def _is_large(name: str, layer: TrainableFunction, origin: Origin) -> bool:
    """Whether ``weights=`` applies to it. A classifier's head is there to be trained."""
    if isinstance(layer, Dense):
        return origin.task != "classify" or name not in origin.head
    return name.endswith(TOKEN_TABLES)


def _fill(
    layers: Layers, new: Sequence[str], checkpoint: Checkpoint, origin: Origin, storage: str
) -> None:
    """Every tensor is checked before the first is read."""
    wanted = {
        name: {
            key: (f"{name}.{key}", shape, stored_axes(origin, name, layers[name], key, len(shape)))
            for key, shape in shapes.items()
        }
        for name, shapes in _weight_shapes(layers).items()
        if name not in new
    }
    for tensors in wanted.values():
        for tensor in tensors.values():
            checkpoint.check(*tensor)
    for name, tensors in wanted.items():
        layer, parameters = layers[name], dict[str, Parameter]()
        for key, tensor in tensors.items():
            if storage != "float32" and key == "weight" and _is_large(name, layer, origin):
                with blaming(functools.partial(str, name)):
                    parameters[key] = checkpoint.compact(*tensor, storage, channel_axis(layer))
            else:
                parameters[key] = checkpoint.parameter(*tensor)
        give(layer, parameters)


def _draw(layers: Layers, spread: float, seed: int) -> None:
    """As transformers starts a head."""
    rng = np.random.default_rng(seed)
    for name, shapes in _weight_shapes(layers).items():
        values = {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}
        values["weight"] = spread * rng.standard_normal(shapes["weight"], np.float32)
        give(layers[name], {key: Parameter(value) for key, value in values.items()})


def _written_config(config: dict[str, Any], architecture: str, keeps_head: bool) -> bytes:
    dropped = OUTDATED if keeps_head else (*OUTDATED, "problem_type")
    kept = {key: value for key, value in config.items() if key not in dropped}
    floats = {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    return json_bytes(kept | floats | {"architectures": [architecture]})


def _loaded(
    found: Survey,
    origin: Origin,
    checkpoint: Checkpoint,
    classes: int | list[str] | None,
    storage: str,
    seed: int,
) -> Model:
    config, family, task = found.config, family_of(found.config), origin.task
    if family.generate and settings.settings_of(config, family).tie_word_embeddings:
        config = config | {"tie_word_embeddings": heads.ties_head(checkpoint)}
    own = settings.settings_of(config, family)
    inputs, names, keeps_head = _inputs(family, own), None, False
    if task == "classify":
        names, keeps_head = heads.chosen_classes(classes, heads.own_classes(config, checkpoint))
        output = family.classify(own, len(names), **inputs)
    elif task == "generate" and family.generate:
        output = family.generate(own, **inputs)
    else:
        output = family.body(own)(**inputs)

    layers, outer = named_layers(Graph([output], list(inputs.values())))
    added = [name for name in outer if isinstance(layers[name], Dense)]  # to the body
    new = []
    if task == "classify" and not keeps_head:
        new = [name for name in added[:-1] if f"{name}.weight" not in checkpoint] + added[-1:]
    head = [name for name in added if name in new or not name.startswith(f"{family.prefix}.")]
    origin = origin._replace(head=tuple(head))
    _fill(layers, new, checkpoint, origin, storage)
    _draw({name: layers[name] for name in new}, settings.initial_spread(config), seed)

    spare = [n for n in SPARE if n in checkpoint.unread and (task == "features" or "pool" not in n)]
    model = Model(inputs["pixels"] if family.takes_images else inputs, output, seed=seed)
    model._origin = origin._replace(
        files={
            **origin.files,
            CONFIG: _written_config(config, family.architecture(task), keeps_head),
        },
        spare={f"{family.prefix}.{name}": checkpoint.array(name) for name in spare},
    )
    if names:
        model.metadata["classes"] = names
    checkpoint.warn_of_unread([name for name in layers if name not in outer])
    return model


def from_pretrained(
    source: PathLike,
    task: str,
    *,
    classes: int | Sequence[str] | None = None,
    dropout: float | None = None,
    weights: str = "float32",
    seed: int = 0,
) -> Model:
    """A published transformer as a model: BERT, RoBERTa, XLM-R, DistilBERT, GPT-2, Llama, Qwen2,
    ViT or DINOv2. No pickle is read, and no code from the source is run.

    Parameters
    ----------
    source : a folder, or a name on the Hugging Face hub.
    task : ``"features"`` (the last hidden states), ``"classify"`` or ``"generate"`` (logits at
        every position).
    classes : a count, or a list of names. The head is new unless the checkpoint's is for them.
    dropout : replaces all of the config's rates.
    weights : ``"bfloat16"`` or ``"int8"`` holds the large matrices in that form only, frozen.
    seed : starts a new head, and drives dropout.

    >>> model = from_pretrained("sentence-transformers/all-MiniLM-L6-v2", "classify", classes=3)
    >>> model.predict({"input_ids": ids, "attention_mask": mask})
    """
    if not isinstance(task, str) or task not in TASKS:
        raise ValueError(f"task must be 'features', 'classify' or 'generate', not {task!r}")
    if not isinstance(weights, str) or weights not in ("float32", *STORAGES):
        raise ValueError(f"weights must be 'float32', 'bfloat16' or 'int8', not {weights!r}")
    asked, seed = heads.checked_classes(classes, task), checks.seed(seed)
    rate = None if dropout is None else checks.finite("dropout", dropout, 0, 1)

    found = survey(source)
    family = family_of(found.config)
    if task not in found.tasks:
        raise ValueError(
            f"the task {task!r} is for GPT-2, Llama and Qwen2, but {source} is a {family.stem}"
        )
    if rate is not None:
        found.config.update(dict.fromkeys(settings.dropout_rates(family), rate))
    origin = Origin(
        source=folders.source_name(source),
        task=task,
        body=family.prefix,
        head=(),
        keras_layout=family.keras_layout,
        longest=found.longest,
        files=folders.companions(found.folder),
        spare={},
    )
    with opened_shards(folders.weight_files(source, found.folder)) as shards, blamed(source):
        model = _loaded(found, origin, Checkpoint(shards, family.plain_name), asked, weights, seed)
    if (path := found.folder / SETTINGS_FILE).exists():
        saved = read_json(path, MOST_SETTINGS_BYTES)
        with blamed(path):
            restore_from_folder(model, saved)
    return model
