"""The rows that an estimator trains on, dense or sparse, and their batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .. import _core
from .._base.arrays import Array

# Looking up a feature's weights costs about as much as this many columns of a dense product.
LOOKUP_COST = 32


class Rows:
    """Holds features, targets and weights as float32. Sparse features stay sparse."""

    def __init__(self, x: Any, y: Array, weights: Array | None) -> None:
        with np.errstate(over="ignore"):
            self.x: Any = (
                sparse.csr_array(x, dtype=np.float32)
                if sparse.issparse(x)
                else np.require(x, np.float32, ["C", "A"])
            )
            self.y = np.ascontiguousarray(y, np.float32)
        self.weights = np.ones(len(y)) if weights is None else weights.astype(float)
        self._gathering: tuple[Array, Array, _core.Program] | None = None
        self.longest = 0  # the most features of a row, if they are looked up one by one
        if not isinstance(self.x, np.ndarray):
            longest = max(int(np.diff(self.x.indptr).max()), 1)
            self.longest = longest if longest * LOOKUP_COST < x.shape[1] else 0

    def __len__(self) -> int:
        return len(self.y)

    def merged(self) -> "Rows":
        """Returns each distinct row once, with the sum of its weights, in an order of their own.

        As one batch, they give the same bits whether a row was repeated or had a weight.
        """
        copies: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(self.weights).tolist():
            copies.setdefault(self.y[row].tobytes() + self._bytes(row), []).append(row)
        groups = [copies[key] for key in sorted(copies)]
        firsts = [rows[0] for rows in groups]
        weights = np.array([self.weights[rows].sum() for rows in groups])
        return Rows(self.x[firsts], self.y[firsts], weights)

    def _bytes(self, row: int) -> bytes:
        if isinstance(self.x, np.ndarray):
            return self.x[row].tobytes()
        own = slice(*self.x.indptr[row : row + 2])
        return self.x.indices[own].tobytes() + self.x.data[own].tobytes()

    def write_features(self, rows: Array, ports: Sequence[Array]) -> None:
        """Fills a batch's features; or with ``longest``, their values and their columns."""
        if isinstance(self.x, np.ndarray):
            self._gather(rows, ports[0])
        elif not self.longest:
            self.x[rows].toarray(out=ports[0])
        else:
            batch = self.x[rows]
            is_used = np.arange(self.longest) < np.diff(batch.indptr)[:, None]
            for port, entries in zip(ports, (batch.data, batch.indices)):
                port.fill(0)
                port[is_used] = entries

    def _gather(self, rows: Array, port: Array) -> None:
        """Copies rows on all threads. NumPy would take one, and a sixth of a step's time."""
        if self._gathering is None or self._gathering[0] is not port:
            indices, program = np.zeros(len(rows), np.int32), _core.Program()
            sizes = {"outer": 1, "size": len(self), "count": len(rows), "inner": port.shape[1]}
            program.add("take", indices=indices, x=self.x, y=port, **sizes)
            self._gathering = port, indices, program
        _, indices, program = self._gathering
        indices[:] = rows
        program.run()
