"""How each format stores a model's meaning: our files, ONNX's properties and pretrained folders."""

import json
from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._base.framing import COVER
from .._files.container import METADATA_KEY, plain_json
from .._files.json_files import json_bytes, json_object
from . import meaning_migration
from .image_processor import PREPROCESSOR, PROCESSOR, processor_file, usable_processor_facts
from .meaning import TASKS, Meaning, Meaningful, meaning_of, origin_of, provenance_of, stated_facts
from .origin import CONFIG, SENTENCE_FILES, TEMPLATE_FILES, WITH_CLASSES
from .sentence_settings import with_length

MEANING_PROPERTY = f"{METADATA_KEY}.meaning"
PREPROCESSING_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", *TEMPLATE_FILES, PREPROCESSOR, PROCESSOR),
)
# Of the config: what chooses the class of the tokenizer or of the image processor.
CLASS_KEYS = ("model_type", "tokenizer_class", "image_processor_type")
GENERATION_CONFIG = "generation_config.json"
# In a pretrained folder: all for which transformers' files have no place.
SETTINGS_FILE, MEANING_KEY = "nnacl_py.json", "nnacl_py.meaning"
MOST_SETTINGS_BYTES = 64 << 20


def files_of(model: Meaningful) -> dict[str, str]:
    """Returns the text of the checkpoint's files that say how to prepare its inputs."""
    if (origin := origin_of(model)) is None:
        files = model.metadata.get("files")
        return {n: t for n, t in files.items() if type(t) is str} if isinstance(files, dict) else {}
    files = {CONFIG: json.dumps({k: v for k, v in origin.config.items() if k in CLASS_KEYS})}
    wanted = PREPROCESSING_FILES + SENTENCE_FILES * (origin.task == "embed")
    for name in (name for name in wanted if name in origin.files):
        try:
            files[name] = origin.files[name].decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise ValueError(f"{name} of {origin.source} is not UTF-8 text") from None
    return files


def _restore(model: Meaningful, metadata: Mapping[str, Any], facts: Any) -> None:
    try:
        provenance_of(model).meaning = Meaning().with_facts(facts)
    except (TypeError, AttributeError) as error:
        raise ValueError(f"the record of its meaning is damaged ({error})") from None
    model.metadata = dict(metadata)


def _savable_metadata(model: Meaningful) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in model.metadata.items():
        try:
            entries |= json.loads(json.dumps({key: value}, default=plain_json))
        except (TypeError, ValueError):
            raise TypeError(f"metadata[{key!r}] holds {value!r:.60}, which JSON cannot") from None
    return entries


def described_meaning(model: Meaningful) -> dict[str, Any]:
    """Returns the entries for one of our files."""
    return {"metadata": model.metadata, "meaning": provenance_of(model).meaning.facts()}


def restore_from_description(model: Meaningful, description: Mapping[str, Any]) -> None:
    """``description`` is that of a whole file of ours."""
    if description["version"] < 3:
        _restore(model, *meaning_migration.of_own_file(description))
        meaning_migration.complete(model)
    else:
        _restore(model, description["model"]["metadata"], description["model"]["meaning"])


def onnx_properties(model: Meaningful) -> dict[str, str]:
    """Returns a model's meaning as ONNX properties.

    An ONNX file has no checkpoint beside it, so it gets that one's facts and files too.
    """
    facts, inherited = meaning_of(model).facts(), dict[str, Any]()
    if origin_of(model):  # under the keys where programs that serve the file look for them
        inherited = {name: facts[name] for name in ("normalize", "size") if name in facts}
        inherited["files"] = files_of(model)
    return {
        METADATA_KEY: json.dumps(inherited | _savable_metadata(model)),
        MEANING_PROPERTY: json.dumps(facts, default=plain_json),
    }


def restore_from_onnx(model: Meaningful, properties: Mapping[str, str], producer: str) -> None:
    def entry(key: str) -> dict[str, Any]:
        try:
            return json_object(properties.get(key, "{}").encode())
        except ValueError:
            raise ValueError(f"its metadata {key!r} is not a JSON object") from None

    is_ours = producer == "nnacl_py" or METADATA_KEY in properties
    if is_ours and MEANING_PROPERTY not in properties:
        _restore(model, *meaning_migration.of_onnx_file(entry(METADATA_KEY)))
        meaning_migration.complete(model)
    else:
        _restore(model, entry(METADATA_KEY), entry(MEANING_PROPERTY))


def _head_settings(model: Meaningful, config: Mapping[str, Any], outputs: int) -> dict[str, Any]:
    meaning = meaning_of(model)
    names = model.metadata.get("classes", meaning.classes)
    names = [f"LABEL_{i}" for i in range(outputs)] if names is None else names
    if checks.is_sequence(names) and (outputs, len(names)) == (1, 2):
        names = names[1:]  # of no and yes, transformers names the class that the logit is for
    if not checks.is_sequence(names) or len(names) != outputs:
        raise ValueError(
            f"metadata['classes'] must be a list of {outputs} names, not {names!r:.80}"
        )
    settings: dict[str, Any] = {
        "id2label": {i: str(name) for i, name in enumerate(names)},
        "label2id": {str(name): i for i, name in enumerate(names)},
    }
    is_usual = meaning.task in WITH_CLASSES and outputs > 1 and not config.get("problem_type")
    if (
        provenance_of(model).meaning.task or "task" in stated_facts(model.metadata)
    ) and not is_usual:
        # transformers refuses a single label among one class.
        is_yes_or_no = (meaning.task, outputs) == ("classify", 1)
        settings["problem_type"] = TASKS["multilabel" if is_yes_or_no else str(meaning.task)]
    return settings


def _write_pixel_facts(files: dict[str, bytes], meaning: Meaning, shape: Any) -> set[str]:
    """Makes the image processor agree with the model, and gives the facts that it then holds."""
    is_of_images = isinstance(shape, tuple) and len(shape) == 3
    framing = meaning.framing_for(shape) if is_of_images else None
    own = usable_processor_facts(files)
    is_refused = PREPROCESSOR in files and not own and meaning.framing is None
    if framing is None or meaning.normalize is None or is_refused:
        return set()
    framing = framing.at((shape[0] or framing.size[0], shape[1] or framing.size[1]))
    if (own.get("normalize"), own.get("framing")) != (meaning.normalize, framing):
        files.pop(PROCESSOR, None)
        files[PREPROCESSOR] = processor_file(framing, meaning.normalize, shape[2])
    # transformers covers a size only to the nearest pixel, so our record keeps the exact way.
    return {"normalize"} if framing.scale_to == COVER else {"normalize", "size", "framing"}


def folder_files(model: Meaningful, outputs: int) -> dict[str, bytes]:
    """Returns all of a pretrained folder but the weights. ``outputs`` is the size of the last axis.

    A fact that transformers' files can hold lies only there, so that editing them has its effect.
    """
    origin, meaning = origin_of(model), meaning_of(model)
    assert origin is not None
    files, config = dict(origin.files), origin.config
    if origin.task in WITH_CLASSES:
        config |= _head_settings(model, config, outputs)
    files[CONFIG] = json_bytes(config)
    if (stop_ids := provenance_of(model).meaning.stop_ids) and origin.task == "generate":
        generation = json_object(files.get(GENERATION_CONFIG, b"{}"))
        files[GENERATION_CONFIG] = json_bytes(generation | {"eos_token_id": list(stop_ids)})
    held = {"task", "longest", "stop_ids"} | _write_pixel_facts(files, meaning, model.input_shape)
    if (outputs, len(meaning.classes or ())) != (1, 2):
        held.add("classes")
    facts = {
        name: value
        for name, value in provenance_of(model).meaning.facts().items()
        if name not in held
    }
    if origin.task == "embed":
        facts["task"] = "embed"  # which the other files do not tell from a body's hidden states
        if meaning.max_length:
            files = with_length(files, meaning.max_length)
            facts.pop("max_length", None)
            held.add("max_length")
    left_out = held & stated_facts(model.metadata).keys()
    metadata = _savable_metadata(model)
    metadata = {key: value for key, value in metadata.items() if key not in left_out}
    return files | {SETTINGS_FILE: json_bytes(metadata | {MEANING_KEY: facts})}


def was_saved_to_embed(settings: Mapping[str, Any]) -> bool:
    return isinstance(facts := settings.get(MEANING_KEY), dict) and facts.get("task") == "embed"


def restore_from_folder(model: Meaningful, settings: Mapping[str, Any]) -> None:
    """``settings`` are those of ``SETTINGS_FILE``. What the config gave the model stays."""
    metadata = {key: value for key, value in settings.items() if key != MEANING_KEY}
    if MEANING_KEY in settings:
        facts = {**settings[MEANING_KEY], "task": None}  # it is the one that it was opened for
    else:
        metadata, facts = meaning_migration.of_folder(metadata)
    given = model.metadata
    _restore(model, metadata | given, facts)
    if MEANING_KEY not in settings:
        meaning_migration.complete(model)
    # Of a single logit's two classes, the config names only the second.
    saved = stated_facts(metadata).get("classes", [])
    if len(saved) == 2 and saved[1:] == given.get("classes"):
        model.metadata["classes"] = saved
