"""Matrix products. One by a constant matrix is a Dense layer."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.sizes import Dim, volume
from ...._graph.tensor import FLOAT, Tensor
from ..node import Node
from ..survey import Survey
from ..values import Value, as_tensor, is_constant, permuted, pinned, require

MOST_COMPARED = 64


def _use(survey: Survey, reader: onnx.NodeProto) -> object:
    """Equal for the readers of a matrix that one Dense layer can serve."""
    if reader.op_type not in ("Gemm", "MatMul"):
        return reader.output[0]
    adders = [n for n in survey.readers[reader.output[0]] if n and n.op_type == "Add"]
    biases = [name for n in adders for name in n.input if name in survey.initializers]
    return (*reader.input[1:], *biases, *(a.SerializeToString() for a in reader.attribute))


def _is_dense(node: Node, w: Value) -> bool:
    """Not if the matrix has another use too, as an embedding table that is tied to it has."""
    trained, survey = node.trained(1), node.context.survey
    readers = survey.readers[trained.root][:MOST_COMPARED] if trained and not node.is_plain else []
    uses = {_use(survey, n) for n in readers if n and n.op_type not in ("Identity", "Shape")}
    return is_constant(w) and w.ndim == 2 and len(uses) < 2


def _dense(node: Node, x: Tensor, w: Array, bias: Array | None, *, absorbs: bool) -> Tensor:
    rows = pinned(node.reshaped(x, (1, *node.sizes(x))) if x.ndim == 1 else x, len(w))
    if absorbs:
        bias = node.absorb("Add", y := layers.Dense(w.shape[1])(rows), y.ndim - 1)
    layer = layers.Dense(w.shape[1], use_bias=bias is not None, name=node.name())
    y = node.connect(layer, rows, weight=w, bias=bias)
    return node.reshaped(y, w.shape[1:]) if x.ndim == 1 else y


def matmul(node: Node, a: Tensor, b: Value) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    if _is_dense(node, b):
        return _dense(node, a, b, None, absorbs=True)
    return node.do("matmul", a, node.operand(1))


def gemm(node: Node, a: Tensor, b: Value, c: Value = None) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    a, alpha, beta = (
        permuted(a, (1, 0)) if node.get("transA") else a,
        node.get("alpha", 1),
        node.get("beta", 1),
    )
    if _is_dense(node, b):
        w = b.T if node.get("transB") else b
        w = w if alpha == 1 else w * np.float32(alpha)
        if is_constant(c) and c.ndim <= 2 and c.size in (1, *c.shape[-1:]):
            return _dense(node, a, w, c.reshape(-1) * np.float32(beta), absorbs=False)
        y = _dense(node, a, w, None, absorbs=c is None)
    else:
        b = as_tensor(node.operand(1))
        y = a @ (permuted(b, (1, 0)) if node.get("transB") else b)
        y = y if alpha == 1 else y * alpha
    if c is None:
        return y
    return node.do(
        "add", y, node.operand(2) if beta == 1 else node.do("multiply", node.operand(2), beta)
    )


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
    shape = (*y._sizes[:-2], *sizes(a, rows), *sizes(b, columns))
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
