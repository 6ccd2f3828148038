"""Matrix products. One by a constant matrix is a Dense layer."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.sizes import Dim, volume
from ...._graph.tensor import FLOAT, Tensor
from ..node import Node
from ..values import Value, as_tensor, moved, permuted, pinned, require


def _is_dense(node: Node, w: Value) -> bool:
    return node.suits_layer(1) and w.ndim == 2


def _dense(node: Node, x: Tensor, w: Array, bias: Array | None, *, absorbs: bool) -> Tensor:
    rows = pinned(node.reshaped(x, (1, *node.sizes(x))) if x.ndim == 1 else x, len(w))
    weights = {"weight": (node.input_name(1), w)}
    if bias is not None:
        weights["bias"] = node.input_name(2), bias
    elif absorbs:
        y = layers.Dense(w.shape[1])(rows)
        for name in node.absorb(y, y.ndim - 1, "Add", beside=node.input_name(1)):
            weights["bias"] = name, node.context.values[name].reshape(-1)
    layer = layers.Dense(w.shape[1], use_bias="bias" in weights, name=node.name())
    y = node.equipped(layer, rows, **weights)(rows)
    return node.reshaped(y, w.shape[1:]) if x.ndim == 1 else y


def matmul(node: Node, a: Tensor, b: Value) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    if _is_dense(node, b):
        return _dense(node, a, b, None, absorbs=a.ndim > 1)
    return node.do("matmul", a, node.operand(1))


def gemm(node: Node, a: Tensor, b: Value, c: Value = None) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    a = moved(a, -1, -2) if node.get("transA") and a.ndim > 1 else a
    alpha, beta, is_turned = node.get("alpha", 1), node.get("beta", 1), node.get("transB")
    c = c if beta else None
    if _is_dense(node, b):
        w = b.T if is_turned else b
        w = w if alpha == 1 else w * np.float32(alpha)
        if (
            c is not None
            and node.suits_layer(1, 2)
            and c.size == w.shape[1] == (c.shape or [1])[-1]
        ):
            return _dense(node, a, w, c.reshape(-1) * np.float32(beta), absorbs=False)
        y = _dense(node, a, w, None, absorbs=c is None and a.ndim > 1)
    else:
        b = as_tensor(node.operand(1))
        y = a @ (permuted(b, (1, 0)) if is_turned else b)
        y = y if alpha == 1 else y * alpha
    if c is None:
        return y
    c = node.weight(2)
    return node.do("add", y, c if beta == 1 else node.do("multiply", c, beta))


Term = tuple[Tensor, str]  # with a letter for each axis


def _spelt_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with letters for the ellipses too."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(counts)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts)]
    return terms, right.replace("...", spare)


def _ordered(term: Term, letters: str) -> Tensor:
    """Summed over the other letters."""
    x, own = term
    if dropped := [axis for axis, letter in enumerate(own) if letter not in letters]:
        x, own = F.sum(x, dropped), "".join(letter for letter in own if letter in letters)
    return permuted(x, map(own.index, letters))


def _contracted(a: Term, b: Term, needed: str) -> Term:
    shared = "".join(c for c in a[1] if c in b[1] and c in needed)
    summed = "".join(c for c in a[1] if c in b[1] and c not in needed)
    rows = "".join(c for c in a[1] if c not in b[1] and c in needed)
    columns = "".join(c for c in b[1] if c not in a[1] and c in needed)

    def sizes(term: Term, letters: str) -> list[Dim]:
        return [F.size(term[0], term[1].index(letter)) for letter in letters]

    def matrices(term: Term, first: str, second: str) -> Tensor:
        shape = (*sizes(term, shared), volume(sizes(term, first)), volume(sizes(term, second)))
        return F.reshape(_ordered(term, shared + first + second), shape)

    y = matrices(a, rows, summed) @ matrices(b, summed, columns)
    shape = (*y.sizes[:-2], *sizes(a, rows), *sizes(b, columns))
    return F.reshape(y, shape), shared + rows + columns


def einsum(node: Node, *inputs: Value) -> Tensor:
    tensors = [as_tensor(x) for x in node.operands()]
    letters, result = _spelt_out(node.get("equation"), [x.ndim for x in tensors])
    require(all(len(set(own)) == len(own) for own in letters), "of a diagonal")
    require(all(x.dtype == FLOAT for x in tensors), "of integers")
    term, *others = zip(tensors, letters)
    for index, other in enumerate(others):
        term = _contracted(term, other, result + "".join(letters[index + 2 :]))
    return _ordered(term, result)


OPERATORS: dict[str, Callable[..., Any]] = {"Einsum": einsum, "Gemm": gemm, "MatMul": matmul}
