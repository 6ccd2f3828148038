"""Operators that reshape, permute, repeat and join."""

from collections.abc import Callable
from typing import Any

from ...._graph.sizes import BATCH, Dim, Sizes, is_fixed, quotient, volume
from ...._graph.tensor import Tensor
from ...._lowering.values import are_same, axis_in, require
from ...._operations.summing import broadcast_shapes
from ..batch import RowsMixError
from ..node import Node
from ..values import Value, numbers, sizes_of
from .norms import spelt_out_group_norm


def _resolved(sizes: Sizes, target: list[Dim], allow_zero: bool) -> Sizes:
    """The meaning of 0 and -1."""
    target = [sizes[axis] if n == 0 and not allow_zero else n for axis, n in enumerate(target)]
    known = tuple(n for n in target if not (is_fixed([n]) and n == -1))
    times, rest = quotient(sizes, known)
    is_wrong = rest != 0 or (len(known) == len(target) and times != 1)
    is_empty = any(n == 0 for n in known) and any(n == 0 for n in sizes)
    if (is_wrong and not is_empty) or len(known) < len(target) - 1 or any(n < 0 for n in known):
        raise ValueError(f"the shape {sizes} cannot become {tuple(target)}")
    return tuple(times if n == -1 else n for n in target)


def reshape(node: Node, x: Value, shape: Value) -> Value:
    target = _resolved(node.sizes(x), numbers(shape, "a shape"), node.get("allowzero", 0))
    return spelt_out_group_norm(node, x, target) or node.reshaped(x, target)


def flatten(node: Node, x: Value) -> Value:
    sizes, axis = node.sizes(x), node.get("axis", 1)
    require(-x.ndim <= axis <= x.ndim, f"with axis={axis}")
    return node.reshaped(x, (volume(sizes[:axis]), volume(sizes[axis:])))


def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    sizes, given = node.sizes(x), node.listed("axes", axes)
    units = [axis for axis, size in enumerate(sizes) if size == 1]
    dropped = {axis_in(axis, x.ndim) for axis in given or units}
    return node.reshaped(x, (size for axis, size in enumerate(sizes) if axis not in dropped))


def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.listed("axes", axes) or []
    added = sorted(axis_in(axis, x.ndim + len(given)) for axis in given)
    stays_first = node.batch.axes(sizes_of(x)) == [0]
    sizes = list(node.sizes(x) if stays_first else sizes_of(x))
    for axis in added:
        sizes.insert(axis, 1)
    return node.reshaped(x, sizes) if stays_first else node.do("reshape", x, sizes)


def transpose(node: Node, x: Value) -> Value:
    return node.do("permute_dims", x, node.get("perm", range(x.ndim)[::-1]))


def expand(node: Node, x: Value, shape: Value) -> Value:
    sizes = list(broadcast_shapes(node.sizes(x), tuple(numbers(shape, "a shape"))))
    for axis in node.batch.axes(sizes_of(x)):
        if sizes[axis - x.ndim] != node.sizes(x)[axis]:
            raise RowsMixError
        sizes[axis - x.ndim] = sizes_of(x)[axis]
    is_token = isinstance(x, Tensor) and not node.batch.axes(x.sizes) and is_fixed(x.sizes)
    if is_token and (node.batch.rows or 1) > 1 and sizes and sizes[0] == node.batch.rows:
        sizes[0] = BATCH if x.ndim < len(sizes) or x.shape[0] == 1 else sizes[0]
    return x if are_same(sizes, sizes_of(x)) else node.do("broadcast_to", x, sizes)


def tile(node: Node, x: Value, repeats: Value) -> Value:
    for axis, count in zip(range(x.ndim), numbers(repeats, "repeats"), strict=True):
        if not (is_fixed([count]) and count == 1):
            before, size, after = (sizes := sizes_of(x))[:axis], sizes[axis], sizes[axis + 1 :]
            x = node.do("reshape", x, (*before, 1, size, *after))
            x = node.do("broadcast_to", x, (*before, count, size, *after))
            x = node.do("reshape", x, (*before, count * size, *after))
    return x


def concat(node: Node, *inputs: Value) -> Value:
    parts = node.operands()
    axis = node.axis(parts[0])
    rows = {a: sizes_of(x)[a] for x in parts for a in node.batch.axes(sizes_of(x))}
    if len(rows) > 1 or axis in rows:
        raise RowsMixError
    for index, x in enumerate(parts):
        sizes = [rows.get(a, size) for a, size in enumerate(sizes_of(x))]
        if not are_same(sizes, sizes_of(x)):  # such as a class token, which serves every row
            if not all(sizes_of(x)[a] == 1 for a in rows):
                raise RowsMixError
            parts[index] = node.do("broadcast_to", x, sizes)
    return node.named(node.do("concat", parts, axis))


def depth_to_space(node: Node, x: Value) -> Value:
    (n, c, h, w), block = sizes_of(x), node.get("blocksize")
    c //= block * block
    if node.choice("mode", "DCR", "CRD") == "DCR":
        split, order = (n, block, block, c, h, w), (0, 4, 1, 5, 2, 3)
    else:
        split, order = (n, c, block, block, h, w), (0, 4, 2, 5, 3, 1)
    y = node.do("permute_dims", node.do("reshape", x, split), order)
    # By way of NHWC, which is what the next convolution will want.
    return node.do(
        "permute_dims", node.do("reshape", y, (n, h * block, w * block, c)), (0, 3, 1, 2)
    )


def space_to_depth(node: Node, x: Value) -> Value:
    (n, c, h, w), block = sizes_of(x), node.get("blocksize")
    h, w = h // block, w // block
    is_by_depth = node.choice("mode", "DCR", "CRD") == "DCR"
    order = (0, 2, 4, 3, 5, 1) if is_by_depth else (0, 2, 4, 1, 3, 5)
    y = node.do("permute_dims", node.do("reshape", x, (n, c, h, block, w, block)), order)
    return node.do("permute_dims", node.do("reshape", y, (n, h, w, c * block**2)), (0, 3, 1, 2))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Reshape": reshape,
    "SpaceToDepth": space_to_depth,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
