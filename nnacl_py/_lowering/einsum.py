"""Sums of products in Einstein's notation, as transposes and matrix products."""

import string
from collections.abc import Sequence

from .. import functional as F
from .._graph.sizes import Dim, volume
from .._graph.tensor import FLOAT, Tensor
from .values import permuted, require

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


def einsum(equation: str, tensors: Sequence[Tensor]) -> Tensor:
    letters, result = _spelt_out(equation, [x.ndim for x in tensors])
    require(all(len(set(own)) == len(own) for own in letters), "of a diagonal")
    require(all(x.dtype == FLOAT for x in tensors), "of integers")
    term, *others = zip(tensors, letters)
    for index, other in enumerate(others):
        term = _contracted(term, other, result + "".join(letters[index + 2 :]))
    return _ordered(term, result)
