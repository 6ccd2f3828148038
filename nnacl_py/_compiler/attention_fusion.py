"""Makes one operation of attention that is spelt out as two products around a softmax.

The weights are then never stored. A query whose keys are all hidden by -inf gives zeros, not NaN,
and dropout draws as attention does. Whatever else would change a result is left as it is.

The scores may be scaled by numbers, given biases, and masked by ``where`` with -inf. A fill of
-1e6 or less also counts as a mask, if nothing else is added. Dropout may follow the softmax.
Attention stays as written if something else reads its weights, or if the number of keys is fixed
and at most the head size.

This is the first pass, and works on operations, so it serves graphs from every source.
"""

import functools
import math
from typing import Any, NamedTuple

from .._graph.composite import FOR_SHAPES
from .._graph.graph import Graph, Substitutes, rewritten
from .._graph.node import Node
from .._graph.sizes import Sizes, differ, is_fixed, volume
from .._graph.tensor import BOOL, Constant, Tensor
from .._operations.attention import Attend
from .._operations.elementwise import (
    ZERO,
    Binary,
    Compare,
    Select,
    add,
    astype,
    binary,
    compare,
    select,
)
from .._operations.elementwise import scale as scaled
from .._operations.product import Product
from .._operations.random import Drop
from .._operations.rows import Softmax
from .._operations.shaping import Permute, Reshape, constant, is_same_shape, permute, reshape
from .._operations.summing import broadcast_to, reduce
from .transposes import merge_permutations
from .triangles import Halves, form_of

HIDING = -1e6  # a score that is set this low gets no weight beside any real one
SWAP_HEADS = (0, 2, 1, 3)


class Term(NamedTuple):
    """Holds what happens to the scores, when they have these sizes: a sum, or a choice."""

    sizes: Sizes
    operand: Tensor  # a bias, or a condition
    factor: float  # that is applied to the scores later
    fill: float | None = None  # where the condition is not `keeps`
    keeps: bool = True


def _is(x: Tensor, kind: type) -> bool:
    return x.node is not None and type(x.node.op) is kind


def _number(x: Tensor) -> float | None:
    while _is(x, Reshape):
        x = x.node["x"]
    return float(x.array.item()) if isinstance(x, Constant) and x.array.size == 1 else None


def _scaling(x: Tensor) -> tuple[Tensor, float] | None:
    """Finds the tensor and the positive number whose product x is."""
    if not _is(x, Binary) or (kind := x.node.op.kind) not in ("multiply", "divide"):
        return None
    for own, other in ("ab", "ba") if kind == "multiply" else ("ab",):
        number = _number(x.node[other])
        if number and 1e-9 < number < 1e9 and x.node[own].ndim == x.ndim:
            return x.node[own], number if kind == "multiply" else 1 / number
    return None


def _regroups(x: Tensor) -> bool:
    """Tells whether x is a reshape that leaves each matrix whole."""
    return _is(x, Reshape) and not differ(x.node["x"].sizes[-2:], x.sizes[-2:])


def _choice(x: Tensor) -> tuple[Tensor, float, bool] | None:
    """Finds the tensor that a choice keeps, the number for the rest, and when it keeps."""
    for own, other in ("ab", "ba") if _is(x, Select) else ():
        if (number := _number(x.node[other])) is not None:
            return x.node[own], number, own == "a"
    return None


class Match:
    """Follows a product back to a softmax of another product, and notes what lies between."""

    def __init__(self, last: Node) -> None:
        self.nodes = {last}
        self.terms: list[Term] = []  # the last one first
        self.factor = 1.0
        self.drop: Any = None
        self.zeroed: tuple[Tensor, bool] | None = None  # a condition, and when it keeps weights
        scores = self._before_softmax(last["a"])
        self.first = None if scores is None else self._product_under(scores)

    def _before_softmax(self, x: Tensor) -> Tensor | None:
        while not _is(x, Softmax):
            node, choice = x.node, _choice(x)
            if _is(x, Drop) and self.drop is None:
                self.drop, x = node.op, node["x"]
            elif _regroups(x):
                x = node["x"]
            elif choice and choice[1] == 0 and not differ(choice[0].sizes, x.sizes):
                x, _, keeps = choice
                test = node["condition"].node
                is_own = _is(node["condition"], Compare) and set(test.inputs.values()) == {x}
                if is_own and test.op.kind == ("equal" if keeps else "not_equal"):
                    self.nodes.add(test)  # which only makes zeros of a hidden row's NaN
                elif self.zeroed is None and _is(x, Softmax):
                    self.zeroed = node["condition"], keeps
                else:
                    return None
            else:
                return None
            self.nodes.add(node)
        self.nodes.add(x.node)
        return x.node["x"]  # type: ignore[no-any-return]

    def _product_under(self, x: Tensor) -> Node | None:
        while not _is(x, Product):
            node, sizes = x.node, x.sizes
            if _regroups(x):
                self.nodes.add(node)
                x = node["x"]
                continue
            if scaling := _scaling(x):
                x, self.factor = scaling[0], self.factor * scaling[1]
            elif choice := _choice(x):
                x, fill, keeps = choice
                self.terms.append(Term(sizes, node["condition"], self.factor, fill, keeps))
            elif _is(x, Binary) and node.op.kind == "add":
                x, bias = sorted(node.inputs.values(), key=_follows_product, reverse=True)
                self.terms.append(Term(sizes, bias, self.factor))
            else:
                return None
            if differ(x.sizes, sizes):
                return None
            self.nodes.add(node)
        self.nodes.add(x.node)
        return x.node  # type: ignore[no-any-return]


def _follows_product(x: Tensor, depth: int = 6) -> int:
    """Tells how closely x follows a product of stacks of matrices; 0 for not at all."""
    if _is(x, Product):
        return depth * (x.node["b"].ndim > 2)
    if depth == 0 or not any(_is(x, kind) for kind in (Binary, Reshape, Select)):
        return 0
    return max(_follows_product(operand, depth - 1) for operand in x.node.inputs.values())


def _conjuncts(condition: Tensor, keeps: bool) -> list[Tensor]:
    """Gives booleans that are all true where the scores are kept."""
    either = "minimum" if keeps else "maximum"
    if condition.dtype == BOOL and _is(condition, Binary) and condition.node.op.kind == either:
        return [c for part in condition.node.inputs.values() for c in _conjuncts(part, keeps)]
    return [astype(condition, BOOL) if keeps else _negated(condition)]


def _negated(condition: Tensor) -> Tensor:
    return compare("equal", condition, constant(0, condition.dtype))


class Masks:
    """Sorts the terms into what attention takes, for scores of ``(rows, heads, queries, keys)``."""

    def __init__(self, scores: Sizes) -> None:
        self.scores, self.causal = scores, False
        self.conditions: list[Tensor] = []
        self.biases: list[Tensor] = []

    def _regrouped(self, x: Tensor, sizes: Sizes) -> Tensor:
        """Gives a term four axes, and spreads it over as few of them as it can."""
        own = (*[1] * (len(sizes) - x.ndim), *x.sizes)
        x, matrix = reshape(x, own), own[-2:]
        if is_same_shape(own[:-2], (1,) * (len(own) - 2)):
            return reshape(x, (1, 1, *matrix))
        if len(sizes) < 4 or sizes[-3] != self.scores[1]:
            return reshape(broadcast_to(x, (*sizes[:-2], *matrix)), (*self.scores[:2], *matrix))
        if is_same_shape(own[:-3], (1,) * (len(own) - 3)):
            return reshape(x, (1, *own[-3:]))
        return reshape(broadcast_to(x, (*sizes[:-3], *own[-3:])), (self.scores[0], *own[-3:]))

    def note(self, term: Term, is_alone: bool) -> None:
        if term.fill is None:
            form = form_of(term.operand, term.sizes)
            is_step = isinstance(form, Halves) and form.lower == 0
            if is_step and float(form[1]) * term.factor <= (HIDING if is_alone else -math.inf):  # type: ignore[index]
                self.causal = True
            else:
                bias = self._regrouped(term.operand, term.sizes)
                self.biases.append(bias if term.factor == 1 else scaled(bias, term.factor))
            return
        conditions = _conjuncts(term.operand, term.keeps)
        # A finite fill is also what a row weighs evenly if it sees nothing, later keys included.
        may_skip = term.fill == -math.inf or (is_alone and len(conditions) == 1)
        for condition in conditions:
            if may_skip and form_of(condition, term.sizes) == Halves(True, False):
                self.causal = True
            else:
                self.conditions.append(self._regrouped(condition, term.sizes))

    def spared(self, q: Tensor) -> Tensor:
        """Lets each query that sees no key weigh all of them evenly, as a finite fill does."""
        seen = functools.reduce(functools.partial(binary, "minimum"), self.conditions)
        sees_any = reduce(seen, [3], "maximum")
        self.conditions = [binary("maximum", seen, _negated(sees_any))]
        return select(permute(sees_any, SWAP_HEADS), q, ZERO)

    def inputs(self) -> dict[str, Tensor | None]:
        rows, _, queries, keys = self.scores
        mask, bias = None, functools.reduce(add, self.biases) if self.biases else None
        for seen in self.conditions:
            if mask is None and is_same_shape(seen.sizes[1:3], (1, 1)):
                mask = broadcast_to(reshape(seen, seen.sizes[::3]), (rows, keys))
            else:
                bias = select(seen, ZERO if bias is None else bias, constant(-math.inf))
        if bias is not None:
            # A free size of 1 broadcasts, but the kernel takes any free size for the whole.
            shared = [
                1 if is_same_shape((n,), (1,)) else m for n, m in zip(bias.sizes, self.scores)
            ]
            bias = broadcast_to(bias, (*shared[:2], queries, keys))
        return {"mask": mask, "bias": bias}


def _settled_terms(match: Match) -> list[Term] | None:
    """Gives the terms, if attention can apply them without changing any result."""
    terms = match.terms
    if match.zeroed:
        # The weights that were hidden are zeroed again, so a row that sees nothing gives zeros.
        last = terms[0] if terms else None
        if not (last and last.operand is match.zeroed[0] and last.keeps == match.zeroed[1]):
            return None
        if last.fill is None or not last.fill * last.factor <= HIDING:
            return None
        terms = [last._replace(fill=-math.inf), *terms[1:]]
    finite = [t for t in terms if t.fill is not None and t.fill != -math.inf]
    fills = {t.fill * t.factor for t in finite if t.fill is not None}
    # Beside any other term, a finite fill may be a row's highest score.
    is_plain = len(finite) == len(terms) and len(fills) == 1 and max(fills) <= HIDING
    return terms if is_plain or not finite else None


def _grouped(x: Tensor, sizes: Sizes) -> Tensor:
    """Leaves out a reshape to equal sizes, which would keep the transposes from cancelling."""
    return reshape(x, sizes) if differ(x.sizes, sizes) else x


def _fuse(last: Node, graph: Graph) -> Substitutes | None:
    match = Match(last)
    if (first := match.first) is None or len(first.inputs) + len(last.inputs) > 4:
        return None
    if not all(match.nodes.issuperset(graph.readers[n.result]) for n in match.nodes - {last}):
        return None
    operands, factor = [], match.factor
    for x in (first["a"], first["b"]):
        x, own = _scaling(x) or (x, 1)
        operands.append(x)
        factor *= own
    (q, k), v, y = operands, last["b"], last.result
    # Few queries would leave the kernel's lanes idle, and shared keys are one large product.
    if min(q.ndim, v.ndim) < 3 or is_same_shape(q.sizes[-2:-1], (1,)):
        return None
    widths = (q.sizes[-1], v.sizes[-1])
    if not is_fixed(widths) or 0 in widths or (terms := _settled_terms(match)) is None:
        return None
    if is_fixed(k.sizes[-1:]) and k.sizes[-1] <= widths[0]:
        return None  # the weights are no larger than q, and cheaper to keep than to compute again
    stacks = [(k, first.result), (q, first.result), (v, last["a"]), (y, last["a"])]
    if any(differ(x.sizes[:-2], like.sizes[:-2]) for x, like in stacks):
        return None
    grouped = next((s for s in (q.sizes, *(t.sizes for t in terms)) if len(s) > 3), None)
    rows, heads = (volume(grouped[:-3]), grouped[-3]) if grouped else (q.sizes[0], 1)
    if heads == 0:
        return None
    masks = Masks((rows, heads, q.sizes[-2], k.sizes[-1]))
    for term in terms:
        masks.note(term, len(terms) == 1)
    q, k, v = (_grouped(x, (rows, heads, *x.sizes[-2:])) for x in (q, k, v))
    q, k, v = permute(q, SWAP_HEADS), permute(k, (0, 3, 1, 2)), permute(v, SWAP_HEADS)
    if masks.conditions and any(term.fill not in (None, -math.inf) for term in terms):
        q = masks.spared(q)
    dropout = (match.drop.rate, match.drop.site) if match.drop else (0.0, FOR_SHAPES)
    fused = Attend(masks.causal, factor, *dropout)(q=q, k=k, v=v, **masks.inputs())
    return {y: _grouped(permute(fused, SWAP_HEADS), y.sizes)}


def with_attention_fused(graph: Graph) -> Graph:
    if not any(type(node.op) is Softmax for node in graph.nodes):
        return graph
    fused = rewritten(graph, {Product: [_fuse]})
    # The passes that leave out padding know attention, but not the transposes around it.
    return graph if fused is graph else rewritten(fused, {Permute: [merge_permutations]})
