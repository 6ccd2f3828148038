"""Finds where each array that the programs hold will be on a device."""

import bisect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.arrays import Array

IN_PROGRAM, FIXED_TENSOR, SAVED_TENSOR = range(3)  # as in csrc/runtime/opening.c


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


@dataclass
class _Block:
    """Holds arrays that overlap, such as a weight and its views."""

    start: int
    end: int
    arrays: list[Array]
    tensor: str | None = None  # the file's, if one holds its values

    def content(self) -> bytes:
        content = np.zeros(self.end - self.start, np.uint8)
        for array in self.arrays:
            content[_address(array) - self.start :][: array.nbytes] = array.ravel().view(np.uint8)
        return content.tobytes().rstrip(b"\0")


class Blocks:
    """Numbers the stretches of memory that ``arrays`` lie in.

    ``tensors`` are the file's after the program, in their order. Training changes ``changing``,
    and the values of ``working`` arrays do not matter.
    """

    def __init__(
        self,
        arrays: Iterable[Array],
        tensors: Mapping[str, Array],
        changing: Collection[Array],
        working: Collection[Array],
    ) -> None:
        self._by_address: list[_Block] = []
        distinct = {id(array): array for array in arrays if array.size}.values()
        for array in sorted(distinct, key=_address):
            start, latest = _address(array), self._by_address[-1:]
            if not latest or start >= latest[0].end:
                self._by_address.append(_Block(start, start, []))
            last = self._by_address[-1]
            last.end = max(last.end, start + array.nbytes)
            last.arrays.append(array)
        self._starts = [block.start for block in self._by_address]
        self._changing, self._working = ({*map(_address, some)} for some in (changing, working))

        self._tensors, self._offsets, in_file, offset = tensors, {}, [], 0
        starting_at = {block.start: block for block in self._by_address}
        for name, tensor in tensors.items():
            block = starting_at.get(_address(tensor)) if tensor.flags.c_contiguous else None
            # The elements of a compact weight are read as whole words.
            if block and not block.tensor and 0 <= block.end - block.start - tensor.nbytes < 4:
                block.tensor, self._offsets[name] = name, offset
                in_file.append(block)
            elif tensor.size and _address(tensor) in self._changing:
                raise ValueError(
                    f"{name} shares its memory with another array, so C cannot save it"
                )
            offset += tensor.nbytes
        self.tensor_bytes = offset
        nothing = _Block(0, 0, [])  # for empty arrays
        # In the order of their uses, since that of their addresses differs from run to run.
        used = {block.start: block for block in map(self._block_of, distinct)}
        self._blocks = [nothing, *in_file, *(block for block in used.values() if not block.tensor)]
        self._numbers = {block.start: number for number, block in enumerate(self._blocks)}

    def _block_of(self, array: Array) -> _Block:
        return self._by_address[bisect.bisect(self._starts, _address(array)) - 1]

    def place(self, array: Array) -> tuple[int, int, int]:
        """Returns the number of its block, its offset there and its bytes."""
        if not array.size:
            return 0, 0, 0
        start = self._block_of(array).start
        return self._numbers[start], _address(array) - start, array.nbytes

    def number(self, array: Array) -> int:
        return self.place(array)[0]

    def described(self) -> list[tuple[Any, ...]]:
        """Returns each block's bytes, and where its values come from."""
        entries: list[tuple[Any, ...]] = []
        for block in self._blocks:
            if block.tensor:
                kind = SAVED_TENSOR if block.start in self._changing else FIXED_TENSOR
                source: Any = kind, self._offsets[block.tensor], self._tensors[block.tensor].nbytes
            else:
                source = IN_PROGRAM, b"" if block.start in self._working else block.content()
            entries.append((block.end - block.start, *source))
        return entries
