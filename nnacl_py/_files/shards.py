"""Tensors by name, from one safetensors file or from the shards that an index lists."""

import collections
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .._base.arrays import Array
from .._base.checks import Shape
from .container import blamed, tensor_reader
from .json_files import check_regular, read_json
from .tensors import TensorReader

MAX_INDEX_BYTES = 8 << 20
MAX_SHARDS = 512  # all are open at once
MAX_TENSORS = 50_000
FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
# Neither a path nor a pattern.
SHARD_NAME = re.compile(r"\w[\w .+-]{0,200}\.safetensors", re.ASCII)


def listed_shards(index: Path) -> list[str]:
    """Returns the names of files beside the index."""
    places = read_json(index, MAX_INDEX_BYTES).get("weight_map")
    with blamed(index):
        if not isinstance(places, dict) or not places:
            raise ValueError("its weight_map must give each tensor's file")
        if len(places) > MAX_TENSORS:
            raise ValueError(f"it lists over {MAX_TENSORS:,} tensors")
        for name in places.values():
            if not (isinstance(name, str) and SHARD_NAME.fullmatch(name)):
                raise ValueError(f"the shard {name!r:.80} is not a .safetensors file beside it")
        if len(names := sorted(set(places.values()))) > MAX_SHARDS:
            raise ValueError(f"it lists over {MAX_SHARDS} shards")
    return names


class Shards:
    def __init__(self) -> None:
        self.shapes: dict[str, Shape] = {}
        self._readers: dict[str, TensorReader] = {}

    def add(self, reader: TensorReader) -> None:
        if len(self.shapes) + len(reader.entries) > MAX_TENSORS:
            raise ValueError(f"there are over {MAX_TENSORS:,} tensors")
        for name, entry in reader.entries.items():
            if name in self.shapes:
                raise ValueError(f"{name} is in another shard too")
            self.shapes[name], self._readers[name] = entry.shape, reader

    def check(self, name: str, shape: Shape) -> None:
        """Checks that a tensor holds floats of this shape, and has the bytes for them."""
        entry = self._readers[name].checked(name)
        if entry.dtype not in FLOAT_TYPES:
            raise ValueError(f"{name} is {entry.dtype}, but quantized weights are not implemented")
        if entry.shape != shape:
            raise ValueError(f"{name} has shape {entry.shape}, but the model needs {shape}")

    def usual_type(self) -> str:
        """Returns the type that most of the bytes have."""
        counts = collections.Counter({"F32": 0})
        for name, reader in self._readers.items():
            start, end, kind, _ = reader.entries[name]
            counts[str(kind)] += end - start
        return counts.most_common(1)[0][0]

    def matrix_types(self) -> set[str]:
        matrices = [name for name, shape in self.shapes.items() if len(shape) == 2]
        return {str(self._readers[name].entries[name].dtype) for name in matrices}

    def blocks(self, name: str) -> Iterator[Array]:
        return self._readers[name].blocks(name)

    def read_into(self, name: str, target: Array) -> None:
        """Reads a tensor into any view of its shape."""
        rest = np.atleast_1d(target)
        for block in self.blocks(name):
            rest[: len(block)], rest = block, rest[len(block) :]

    def are_equal(self, a: str, b: str) -> bool:
        is_alike = self.shapes[a] == self.shapes[b]
        return is_alike and all(map(np.array_equal, self.blocks(a), self.blocks(b)))


@contextlib.contextmanager
def opened_shards(paths: Sequence[Path]) -> Iterator[Shards]:
    shards = Shards()
    with contextlib.ExitStack() as stack:
        for path in paths:
            check_regular(path)
            file = stack.enter_context(open(path, "rb"))
            with blamed(path):
                shards.add(tensor_reader(file))
        yield shards
