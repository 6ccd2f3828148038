"""How each format stores a model's meaning: our files, ONNX's properties and pretrained folders."""

import json
from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._files.container import METADATA_KEY, plain_json
from .._files.json_files import json_bytes, json_object
from . import meaning_migration
from .meaning import STATED, TASKS, Meaning, Meaningful, meaning_of
from .origin import CONFIG

MEANING_PROPERTY = f"{METADATA_KEY}.meaning"
PREPROCESSING_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "chat_template.jinja", "preprocessor_config.json"),
)
GENERATION_CONFIG = "generation_config.json"
# In a pretrained folder: all for which transformers' files have no place.
SETTINGS_FILE, MEANING_KEY = "nnacl_py.json", "nnacl_py.meaning"
MOST_SETTINGS_BYTES = 64 << 20
# The facts that lie in transformers' files alone, so that editing those cannot be overruled.
IN_TRANSFORMERS_FILES = ("task", "classes", "longest", "stop_ids")


def files_of(model: Meaningful) -> dict[str, str]:
    """The text of the checkpoint's files that say how to prepare its inputs."""
    if (origin := model._origin) is None:
        files = model.metadata.get("files")
        return {n: t for n, t in files.items() if type(t) is str} if isinstance(files, dict) else {}
    files = {}
    for name in (name for name in PREPROCESSING_FILES if name in origin.files):
        try:
            files[name] = origin.files[name].decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise ValueError(f"{name} of {origin.source} is not UTF-8 text") from None
    return files


def _restore(model: Meaningful, metadata: Mapping[str, Any], facts: Any) -> None:
    try:
        model._meaning = Meaning().with_facts(facts)
    except (TypeError, AttributeError) as error:
        raise ValueError(f"the record of its meaning is damaged ({error})") from None
    model.metadata = dict(metadata)


def _savable_metadata(model: Meaningful, place: str) -> dict[str, Any]:
    entries = {}
    for key, value in model.metadata.items():
        try:
            entries |= json.loads(json.dumps({key: value}, default=plain_json))
        except (TypeError, ValueError):
            checks.warn(f"metadata[{key!r}] is left out of {place}: JSON cannot hold it")
    return entries


def described_meaning(model: Meaningful) -> dict[str, Any]:
    """The entries for one of our files."""
    return {"metadata": model.metadata, "meaning": model._meaning.facts()}


def restore_from_description(model: Meaningful, description: Mapping[str, Any]) -> None:
    """``description`` is that of a whole file of ours."""
    if description["version"] < 3:
        _restore(model, *meaning_migration.of_own_file(description))
    else:
        _restore(model, description["model"]["metadata"], description["model"]["meaning"])


def onnx_properties(model: Meaningful) -> dict[str, str]:
    """An ONNX file has no checkpoint beside it, so it gets that one's facts and files too."""
    files = {"files": files_of(model)} if model._origin else {}
    return {
        METADATA_KEY: json.dumps(files | _savable_metadata(model, "the ONNX file")),
        MEANING_PROPERTY: json.dumps(meaning_of(model).facts(), default=plain_json),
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
    else:
        _restore(model, entry(METADATA_KEY), entry(MEANING_PROPERTY))


def _head_settings(model: Meaningful, outputs: int) -> dict[str, Any]:
    meaning = meaning_of(model)
    names = model.metadata.get("classes", meaning.classes)
    names = [f"LABEL_{i}" for i in range(outputs)] if names is None else names
    if checks.is_sequence(names) and (outputs, len(names)) == (1, 2):
        names = names[1:]  # of yes or no, transformers names the class that the logit is for
    if not checks.is_sequence(names) or len(names) != outputs:
        raise ValueError(
            f"metadata['classes'] must be a list of {outputs} names, not {names!r:.80}"
        )
    # transformers refuses a single label among one class, and would train one logit as a number.
    is_yes_or_no = outputs == 1 and meaning.task == "classify"
    return {
        "id2label": {i: str(name) for i, name in enumerate(names)},
        "label2id": {str(name): i for i, name in enumerate(names)},
        "problem_type": TASKS["multilabel" if is_yes_or_no else meaning.task or "classify"],
    }


def folder_files(model: Meaningful, outputs: int) -> dict[str, bytes]:
    """All of a pretrained folder but the weights. ``outputs`` is the size of the last axis."""
    origin = model._origin
    assert origin is not None
    files, config = dict(origin.files), origin.config
    if origin.task == "classify":
        config |= _head_settings(model, outputs)
    files[CONFIG] = json_bytes(config)
    if (stop_ids := model._meaning.stop_ids) and origin.task == "generate":
        generation = json_object(files.get(GENERATION_CONFIG, b"{}"))
        files[GENERATION_CONFIG] = json_bytes(generation | {"eos_token_id": list(stop_ids)})
    facts = {n: v for n, v in model._meaning.facts().items() if n not in IN_TRANSFORMERS_FILES}
    metadata = _savable_metadata(model, SETTINGS_FILE)
    for name in meaning_of(model).facts().keys() & set(STATED) & set(IN_TRANSFORMERS_FILES):
        metadata.pop(name, None)
    return files | {SETTINGS_FILE: json_bytes(metadata | {MEANING_KEY: facts})}


def restore_from_folder(model: Meaningful, settings: Mapping[str, Any]) -> None:
    """``settings`` are those of ``SETTINGS_FILE``. What the config gave the model stays."""
    metadata = {key: value for key, value in settings.items() if key != MEANING_KEY}
    if MEANING_KEY in settings:
        facts = settings[MEANING_KEY]
    else:
        metadata, facts = meaning_migration.of_folder(metadata)
    _restore(model, metadata | model.metadata, facts)
