"""What a pretrained model keeps of its folder, so that it can write one again without it."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._files.container import SavedFile
from .._files.json_files import json_object
from .._network.network import Network
from ..layers import Dense, TrainableFunction
from ..layers._convolution import WindowedLayer
from .private_paths import ABSOLUTE, last_part, without_paths

TASKS = ("features", "classify", "generate", "tag", "embed")
WITH_CLASSES, HEADLESS = ("classify", "tag"), ("features", "embed")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ADAPTER_MEANING = "adapter_meaning.json"  # for which PEFT's files have no place
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, ADAPTER_MEANING)
# The chat templates that lie in files, with their names.
TEMPLATE_FILES = {"chat_template.jinja": "default"} | {
    f"additional_chat_templates/{name}.jinja": name for name in ("default", "tool_use", "rag")
}
TOKENIZER_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("tokenizer.model", "sentencepiece.bpe.model", *TEMPLATE_FILES),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
COMPANIONS = (
    *TOKENIZER_FILES,
    *("generation_config.json", "preprocessor_config.json", "processor_config.json"),
)
# sentence-transformers' files. MODULES lists the folders that have more of them.
MODULES, SENTENCE_SETTINGS = "modules.json", "config_sentence_transformers.json"
BODY_SETTINGS_FILES = tuple(
    f"sentence_{kind}_config.json" for kind in ("bert", "roberta", "distilbert", "xlm-roberta")
)
SENTENCE_FILES = (MODULES, SENTENCE_SETTINGS, *BODY_SETTINGS_FILES)
PLAIN_NAME = r"\w[\w.-]{0,95}"
MODULE_FILE = re.compile(rf"{PLAIN_NAME}/{PLAIN_NAME}\.(json|safetensors|bin)", re.ASCII)
FILES, SPARE = "origin/files/", "origin/spare/"


def module_folders(modules: bytes) -> list[str]:
    """Returns the folders that the content of ``MODULES`` lists, after the body's."""
    body, *others = [module["path"] for module in json.loads(modules)]
    if body or len(others) > 32 or not all(re.fullmatch(PLAIN_NAME, n, re.ASCII) for n in others):
        raise ValueError(
            "its first module must lie beside it, and up to 32 others in folders there"
        )
    return others


def module_files(folder: Path, modules: Iterable[str]) -> list[str]:
    names = (f"{module}/{path.name}" for module in modules for path in (folder / module).glob("*"))
    return sorted(filter(MODULE_FILE.fullmatch, names))


def _is_known_file(name: str) -> bool:
    return name in (CONFIG, *COMPANIONS, *SENTENCE_FILES) or bool(MODULE_FILE.fullmatch(name))


class Origin(NamedTuple):
    source: str  # a name on the hub, or the last part of a path
    task: str
    body: str  # the name of the layer that holds all but the head
    head: tuple[str, ...]  # its dense layers, with any others that the checkpoint lacked
    keras_layout: bool  # whether the checkpoint has the body's dense weights as (in, out)
    longest: int | None  # tokens in a row; None for images
    files: Mapping[str, bytes]  # the config, as it will be written, and the companions
    spare: Mapping[str, Array]  # tensors that transformers expects, and that we do not use

    @property
    def config(self) -> dict[str, Any]:
        return json_object(self.files[CONFIG])

    @property
    def end_ids(self) -> list[int]:
        """Gives the tokens that end a text."""
        found = list[Any]()
        for name in ("generation_config.json", CONFIG):
            with contextlib.suppress(KeyError, ValueError):
                ids = json_object(self.files[name])["eos_token_id"]
                found += ids if isinstance(ids, list) else [ids]
        return list(dict.fromkeys(n for n in found if type(n) is int and n >= 0))

    def stored_name(self, name: str) -> str:
        """Returns a layer's name in the checkpoint.

        transformers names a body only where it has a head.
        """
        return name.removeprefix(f"{self.body}.") if self.task in HEADLESS else name

    def described(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {FILES + name: np.frombuffer(data, np.uint8) for name, data in self.files.items()}
        arrays |= {SPARE + name: array for name, array in self.spare.items()}
        return self._asdict() | {"files": list(self.files), "spare": list(self.spare)}, arrays

    @classmethod
    def restored(cls, entry: Mapping[str, Any], file: SavedFile, network: Network) -> "Origin":
        known = entry["task"] in TASKS and all(map(_is_known_file, entry["files"]))
        if not known or not {entry["body"], *entry["head"]} <= set(network.layers):
            raise ValueError("its origin has an unknown task, file or layer")
        source = str(entry["source"])  # before format 3, with its whole path
        files = {name: file.read(FILES + name, dtype="U8").tobytes() for name in entry["files"]}
        origin = cls(
            last_part(source) if ABSOLUTE.match(source) else source,
            entry["task"],
            entry["body"],
            tuple(entry["head"]),
            checks.flag("keras_layout", entry["keras_layout"]),
            None if entry["longest"] is None else checks.integer("longest", entry["longest"]),
            without_paths(files),
            {name: file.read(SPARE + name) for name in entry["spare"]},
        )
        json_object(origin.files[CONFIG])
        return origin


def stored_axes(
    origin: Origin | None, name: str, layer: TrainableFunction, key: str, rank: int
) -> tuple[int, ...]:
    """Returns the transposition that takes one of a layer's weights to a checkpoint's layout."""
    if key == "weight" and isinstance(layer, WindowedLayer) and rank == 4:
        return (3, 2, 0, 1)
    as_ours = origin is not None and origin.keras_layout and name not in origin.head
    if key == "weight" and isinstance(layer, Dense) and not as_ours:
        return (1, 0)
    return tuple(range(rank))
