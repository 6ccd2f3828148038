"""``from_pretrained``: a config's graph, and then the checkpoint's weights in it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import functional as F
from .._base import checks
from .._files.container import PathLike, blamed
from .._files.json_files import json_bytes, read_json
from .._files.shards import opened_shards
from .._graph.compact_parameter import STORAGES
from .._graph.graph import Graph
from .._graph.tensor import Input, Tensor
from .._model.model import Model
from .._network.input_rules import Rule, set_rule
from .._network.naming import named_layers
from .._provenance.meaning import provenance_of, record
from .._provenance.meaning_files import (
    MOST_SETTINGS_BYTES,
    SETTINGS_FILE,
    restore_from_folder,
    was_saved_to_embed,
)
from .._provenance.origin import CONFIG, HEADLESS, TASKS, WITH_CLASSES, Origin
from .._provenance.private_paths import without_paths
from .._provenance.publishing import dtype_settings
from ..layers import Dense, LayerNorm
from . import folders, heads, settings
from .adapted_shards import adapters_in, head_settings, with_adapters
from .checkpoint import SPARE, Checkpoint
from .families import TIED_HEAD, Family, family_of
from .filling import draw_head, fill
from .peft_config import PeftConfig
from .sentence_files import needs_head, sentence_files
from .sentence_head import usual_files, vectors

# They describe the checkpoint's head or its files, which may no longer be the model's.
OUTDATED = ("id2label", "label2id", "num_labels", "_num_labels", "transformers_weights")
OF_OWN_HEAD = ("problem_type", "sentence_transformers", "sbert_ce_default_activation_function")
SERVED_BY = {
    "generate": "decoders such as Llama",
    "tag": "encoders of text such as BERT",
    "embed": "models of text",
}


class Survey(NamedTuple):
    """Holds what a source's config tells, before any weights are downloaded."""

    folder: Path
    config: dict[str, Any]
    tasks: tuple[str, ...]
    takes_images: bool
    longest: int | None
    classes: list[str] | None  # if it names a classifier's architecture
    own_task: str
    adapters: PeftConfig | None  # that lie beside the weights


def _saved_settings(folder: Path) -> dict[str, Any] | None:
    path = folder / SETTINGS_FILE
    return read_json(path, MOST_SETTINGS_BYTES) if path.exists() else None


def survey(source: PathLike) -> Survey:
    folder = folders.local_folder(source)
    config = read_json(path := folders.config_path(source, folder), settings.MAX_CONFIG_BYTES)
    adapters = adapters_in(folder)
    with blamed(path):
        family = family_of(config)
        config |= head_settings(adapters, family) if adapters else {}
        longest = getattr(settings.settings_of(config, family), "longest", None)
        classifies = re.search("For(Sequence|Image)Class", str(config.get("architectures")))
        classes = (settings.class_names(config) or None) if classifies else None
    own_task = "classify" if classes else "generate" if family.generate else "features"
    if family.tag and "ForToken" in str(config.get("architectures")):
        own_task = "tag"
    elif was_saved_to_embed(_saved_settings(folder) or {}):
        own_task = "embed"
    return Survey(
        folder, config, family.tasks, family.takes_images, longest, classes, own_task, adapters
    )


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


def _written_config(config: dict[str, Any], architecture: str, keeps_head: bool) -> bytes:
    dropped = OUTDATED if keeps_head else (*OUTDATED, *OF_OWN_HEAD)
    kept = {key: value for key, value in config.items() if key not in dropped}
    return json_bytes(kept | {"architectures": [architecture]})


def _loaded(
    found: Survey,
    origin: Origin,
    sentence: dict[str, bytes],
    checkpoint: Checkpoint,
    classes: int | list[str] | None,
    storage: str,
    seed: int,
) -> Model:
    config, family, task = found.config, family_of(found.config), origin.task
    if family.generate:
        config = config | {"tie_word_embeddings": heads.is_tied(config, checkpoint)}
    own = settings.settings_of(config, family)
    inputs, choice = _inputs(family, own), None
    if task in WITH_CLASSES:
        choice = heads.chosen_classes(classes, heads.own_classes(config, checkpoint, task))
        with_head = family.tag if task == "tag" and family.tag else family.classify
        output = with_head(own, len(choice.names), **inputs)
    elif task == "generate" and family.generate:
        output = family.generate(own, **inputs)
    else:
        output = family.body(own)(**inputs)
    if task == "tag":
        output = F.where(inputs["attention_mask"][:, :, None], output, 0)
    if task == "embed":
        if not sentence or needs_head(sentence):
            is_causal = "ForCausalLM" in str(config.get("architectures"))
            sentence = usual_files(output.shape[-1], is_causal)
        output = vectors(sentence, found.folder, output, inputs["attention_mask"])

    layers, outer = named_layers(Graph([output], list(inputs.values())))
    added = [name for name in outer if isinstance(layers[name], (Dense, LayerNorm))]
    new = []
    if choice:  # a head that serves must be whole
        lacked = [] if choice.rows else [n for n in added[:-1] if f"{n}.weight" not in checkpoint]
        new = lacked + added[-1:]
    head = [name for name in added if name in new or not name.startswith(f"{family.prefix}.")]
    origin = origin._replace(head=tuple(head))
    fill(layers, new, checkpoint, origin, storage)
    if choice:
        spread = settings.initial_spread(config)
        draw_head({name: layers[name] for name in new}, choice, checkpoint, spread, seed)
    parts = {".".join(name.split(".")[:2]) for name in layers if name not in outer}
    kept = added[:-1] if choice and not choice.rows else added
    checkpoint.check_all_read(family.prefix, [*parts, *kept, *[TIED_HEAD] * (task == "generate")])

    spare = [n for n in SPARE if n in checkpoint.unread and (task in HEADLESS or "pool" not in n)]
    model = Model(inputs["pixels"] if family.takes_images else inputs, output, seed=seed)
    keeps_head = choice.is_known if choice else task == "generate"
    files = {**origin.files, CONFIG: _written_config(config, family.architecture(task), keeps_head)}
    if keeps_head or not needs_head(sentence):
        files |= sentence
    provenance_of(model).origin = origin._replace(
        files=without_paths(files),
        spare={f"{family.prefix}.{name}": checkpoint.array(name) for name in spare},
    )
    if choice:
        model.metadata["classes"] = choice.names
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
    """Makes a published transformer as a model.

    No pickle is read, and no code from the source is run.

    The families are BERT, RoBERTa, XLM-R, DistilBERT, ModernBERT, MPNet, GPT-2, Llama, Qwen2,
    Qwen3, Mistral, SmolLM3, Gemma 3 (text), ViT and DINOv2.

    Parameters
    ----------
    source : a folder, or a name on the Hugging Face hub.
    task : ``"features"`` (the last hidden states), ``"classify"``, ``"generate"`` or ``"tag"``
        (logits at every position), or ``"embed"`` (sentence-transformers' vectors).
    classes : a count, or a list of names. The checkpoint's head is kept for those that it has.
    dropout : replaces all of the config's rates.
    weights : ``"bfloat16"`` or ``"int8"`` holds the large matrices in that form only, frozen.
    seed : starts a new head, and drives dropout.

    >>> model = from_pretrained("sentence-transformers/all-MiniLM-L6-v2", "classify", classes=3)
    >>> model.predict({"input_ids": ids, "attention_mask": mask})
    """
    if not isinstance(task, str) or task not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {task!r}")
    if not isinstance(weights, str) or weights not in ("float32", *STORAGES):
        raise ValueError(f"weights must be 'float32', 'bfloat16' or 'int8', not {weights!r}")
    asked, seed = heads.checked_classes(classes, task), checks.seed(seed)
    rate = None if dropout is None else checks.finite("dropout", dropout, 0, 1)

    found = survey(source)
    family = family_of(found.config)
    if task not in found.tasks:
        raise ValueError(
            f"the task {task!r} is for {SERVED_BY[task]}, but {source} is a {family.stem}"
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
    sentence = sentence_files(source, found.folder)
    with (
        opened_shards(folders.weight_files(source, found.folder)) as own,
        with_adapters(own, found.config, found.folder, found.adapters) as shards,
        blamed(source),
    ):
        found.config.update(dtype_settings(found.config, own.usual_type()))
        checkpoint = Checkpoint(shards, family.plain_name)
        model = _loaded(found, origin, sentence, checkpoint, asked, weights, seed)
    if (saved := _saved_settings(found.folder)) is not None:
        with blamed(found.folder / SETTINGS_FILE):
            restore_from_folder(model, saved)
    if found.adapters:  # the config has their head's facts
        facts = found.adapters.facts_for(task)
        record(model, **{name: facts[name] for name in facts.keys() - {"task", "classes"}})
    return model
