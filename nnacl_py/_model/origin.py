"""What a pretrained model keeps of its folder, so that it can write one again without it."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._files.container import SavedFile
from .._files.json_files import json_object
from ..layers import Dense, TrainableFunction
from ..layers._convolution import WindowedLayer
from .network import Network

TASKS = ("features", "classify", "generate")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
COMPANIONS = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("tokenizer.model", "sentencepiece.bpe.model"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "generation_config.json", "preprocessor_config.json"),
)
FILES, SPARE = "origin/files/", "origin/spare/"


class Origin(NamedTuple):
    source: str  # a name on the hub, or a folder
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
        """The tokens that end a text."""
        found = list[Any]()
        for name in ("generation_config.json", CONFIG):
            with contextlib.suppress(KeyError, ValueError):
                ids = json_object(self.files[name])["eos_token_id"]
                found += ids if isinstance(ids, list) else [ids]
        return list(dict.fromkeys(n for n in found if type(n) is int and n >= 0))

    def stored_name(self, name: str) -> str:
        """transformers names a body only where it has a head."""
        return name.removeprefix(f"{self.body}.") if self.task == "features" else name

    def described(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {FILES + name: np.frombuffer(data, np.uint8) for name, data in self.files.items()}
        arrays |= {SPARE + name: array for name, array in self.spare.items()}
        return self._asdict() | {"files": list(self.files), "spare": list(self.spare)}, arrays

    @classmethod
    def restored(cls, entry: Mapping[str, Any], file: SavedFile, network: Network) -> "Origin":
        known = entry["task"] in TASKS and set(entry["files"]) <= {CONFIG, *COMPANIONS}
        if not known or not {entry["body"], *entry["head"]} <= set(network.layers):
            raise ValueError("its origin has an unknown task, file or layer")
        origin = cls(
            str(entry["source"]),
            entry["task"],
            entry["body"],
            tuple(entry["head"]),
            checks.flag("keras_layout", entry["keras_layout"]),
            None if entry["longest"] is None else checks.integer("longest", entry["longest"]),
            {name: file.read(FILES + name, dtype="U8").tobytes() for name in entry["files"]},
            {name: file.read(SPARE + name) for name in entry["spare"]},
        )
        json_object(origin.files[CONFIG])
        return origin


def stored_axes(
    origin: Origin | None, name: str, layer: TrainableFunction, key: str, rank: int
) -> tuple[int, ...]:
    """The transposition that takes one of a layer's weights to a checkpoint's layout."""
    if key == "weight" and isinstance(layer, WindowedLayer) and rank == 4:
        return (3, 2, 0, 1)
    as_ours = origin is not None and origin.keras_layout and name not in origin.head
    if key == "weight" and isinstance(layer, Dense) and not as_ours:
        return (1, 0)
    return tuple(range(rank))
