"""Attention and rotary positions."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import real_array
from .._graph.composite import current_site
from .._graph.sizes import Sizes, differ, is_fixed
from .._graph.tensor import BOOL, FLOAT, Tensor
from .._operations.attention import Attend, Rotate
from .._operations.elementwise import astype
from .._operations.shaping import is_same_shape, reshape
from .._operations.summing import broadcast_to
from ._operands import tensor
from ._recording import recorded


def _heads(name: str, value: Any) -> Tensor:
    x = tensor(value, FLOAT, name)
    if x.ndim != 4 or not is_fixed(x.sizes[2:]) or 0 in x.sizes[2:]:
        raise ValueError(
            f"{name} must have shape (batch, length, heads, size) with the last two fixed, "
            f"not {x.sizes}"
        )
    return x


def _bias(value: Any, scores: Sizes) -> Tensor:
    """The kernel shares a bias among rows and among heads, but wants all queries and keys."""
    if (bias := tensor(value, name="bias")).dtype == BOOL:
        raise TypeError("bias must hold numbers; for booleans, pass where(seen, 0, -inf)")
    sizes = (*[1] * (4 - bias.ndim), *bias.sizes)
    own = tuple(1 if is_same_shape((n,), (1,)) else whole for n, whole in zip(sizes, scores))
    if differ(sizes, own):
        raise ValueError(
            f"bias must broadcast to (batch, heads, queries, keys), {scores}, but is {bias.sizes}"
        )
    return broadcast_to(reshape(astype(bias, FLOAT), own), (*own[:2], *scores[2:]))


@recorded
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    dropout: float = 0,
    scale: float | None = None,
    window: int | None = None,
    bias: Any = None,
) -> Tensor:
    """Computes ``softmax(scale * q @ k.T + bias) @ v`` by head, never holding all the weights.

    Parameters
    ----------
    q, k, v : each ``(batch, length, heads, size)``. If k and v have fewer heads, neighbouring
        heads of q share one. v may have another size than q and k.
    mask : ``(batch, length of k)``, true at real tokens. A query that sees no key gives zeros.
    causal : query i sees the keys up to i.
    dropout : of the weights, in training.
    scale : by default ``1 / sqrt(size)``.
    window : query i sees key j only if ``abs(i - j) < window``. The time follows the window.
    bias : broadcasts to ``(batch, heads, length of q, length of k)``, and gets its gradient.
        A bias of ``-inf`` hides a key.
    """
    q, k, v = _heads("q", q), _heads("k", k), _heads("v", v)
    (batch, _, heads, size), site = q.sizes, current_site()
    assert site is not None
    if differ(k.sizes[:3], v.sizes[:3]):
        raise ValueError(f"k and v may differ in size only, but are {k.sizes} and {v.sizes}")
    if differ((batch, size), k.sizes[::3]):
        raise ValueError(f"q and k must agree in batch and size, but are {q.sizes} and {k.sizes}")
    if heads % k.sizes[2]:
        raise ValueError(f"the heads of k ({k.sizes[2]}) must divide those of q ({heads})")
    if mask is not None:
        if (mask := tensor(mask, name="mask")).dtype == FLOAT:
            raise TypeError("mask must hold booleans or integers, true at real tokens, not floats")
        if differ(mask.sizes, k.sizes[:2]):
            raise ValueError(f"mask must have shape {k.sizes[:2]}, as k does, not {mask.sizes}")
        mask = astype(mask, BOOL)
    scale = size**-0.5 if scale is None else checks.finite("scale", scale, -1e38, 1e38)
    dropout = checks.finite("dropout", dropout, 0, 1) * site.training
    reach = 0 if window is None else checks.integer("window", window, 1, 2**31 - 1)
    bias = None if bias is None else _bias(bias, (batch, heads, q.sizes[1], k.sizes[1]))
    attend = Attend(checks.flag("causal", causal), scale, dropout, site, reach)
    return attend(q=q, k=k, v=v, mask=mask, bias=bias)


@recorded
def rope(x: Any, theta: float = 10000, *, frequencies: Any = None) -> Tensor:
    """Applies rotary positions to an x of ``(batch, length, ..., size)``.

    Values i and ``i + size / 2`` turn together, by ``position / theta ** (2 * i / size)``, or by
    ``position * frequencies[i]`` if those ``size / 2`` numbers are given.
    """
    x = tensor(x, FLOAT)
    if x.ndim < 3 or x.sizes[-1] % 2 != 0:
        raise ValueError(
            f"x must have shape (batch, length, ..., size) with an even size, not {x.sizes}"
        )
    if isinstance(frequencies, Tensor):
        raise TypeError("frequencies must be fixed numbers, not a tensor: they get no gradient")
    if frequencies is not None:
        values = real_array("frequencies", frequencies)
        if differ(values.shape, (x.sizes[-1] // 2,)) or not np.isfinite(values).all():
            raise ValueError(
                f"frequencies must be {x.sizes[-1] // 2} finite numbers, half of x's last axis"
            )
        frequencies = tensor(values, FLOAT)
    return Rotate(checks.finite("theta", theta, 1), x.sizes[1])(x=x, frequencies=frequencies)
