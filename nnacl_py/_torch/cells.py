"""Memory that PyTorch writes in place, for a graph whose tensors never change.

A cell holds what one of PyTorch's tensors has now. A write to a view is put back into its base,
and every other view of that base is made again when it is next read.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import functional as F
from .._graph.tensor import Tensor
from .._lowering.values import UnsupportedError, call_behind
from .tensors import tensor_of

Contents = Any  # our tensor or, for a constant, PyTorch's


def _put_back(base: Tensor, view: Tensor, new: Tensor) -> Tensor:
    """Undoes the calls that made ``view`` of ``base``, to give the base once it holds ``new``."""
    while view is not base:
        if given := call_behind(view, "reshape"):
            new = F.reshape(new, given["x"].sizes)
        elif given := call_behind(view, "permute_dims"):
            new = F.permute_dims(new, np.argsort(given["axes"]).tolist())
        elif given := call_behind(view, "getitem"):
            new = F.assign(given["x"], given["key"], new)
        else:
            raise UnsupportedError("on a view that is expanded, detached or overlapping")
        view = given["x"]
    return new


class Cell:
    """``remake`` gives a view's contents from what its base has by then."""

    def __init__(
        self,
        contents: Contents,
        base: "Cell | None" = None,
        remake: Callable[[], Contents] | None = None,
    ) -> None:
        self.latest, self.base, self.remake = contents, base, remake
        self._tensor: Tensor | None = None
        self.writes: int = base.root.writes if base else 0  # to the root, that the contents show
        self.may_need_gradient = False

    @property
    def root(self) -> "Cell":
        return self.base.root if self.base else self

    def hold(self, contents: Contents, writes: int) -> None:
        self.latest, self._tensor, self.writes = contents, None, writes

    def contents(self) -> Contents:
        if self.remake and self.writes != self.root.writes:
            self.hold(self.remake(), self.root.writes)
        return self.latest

    def is_constant(self) -> bool:
        return isinstance(self.contents(), torch.Tensor)

    def tensor(self) -> Tensor:
        if not self.is_constant():
            return self.latest
        if self._tensor is None:
            self._tensor = tensor_of(self.latest)
        return self._tensor

    def writable_constant(self) -> torch.Tensor | None:
        """Returns a constant for PyTorch itself to write, unless the write would miss its root."""
        root = self.root
        # A copy, as the contents may be the module's own buffer.
        root.hold(root.latest.clone(), root.writes + 1)
        return self.contents() if share_memory(self.contents(), root.latest) else None

    def write(self, new: Tensor) -> None:
        root, cell, whole = self.root, self, new
        if root.is_constant() and self.base:
            root.hold(root.tensor(), root.writes + 1)  # so that its views are calls to undo
        while cell.base and cell.remake:
            # Made again, since what an earlier write has left in a view is no call on its base.
            whole, cell = _put_back(cell.base.tensor(), cell.remake(), whole), cell.base
        root.hold(whole, root.writes + 1)
        self.hold(new, root.writes)


def share_memory(a: Any, b: Any) -> bool:
    """Tells whether two of PyTorch's tensors, real or fake, have one storage."""
    are_strided = all(isinstance(x, torch.Tensor) and x.layout == torch.strided for x in (a, b))
    return are_strided and a.untyped_storage() is b.untyped_storage()
