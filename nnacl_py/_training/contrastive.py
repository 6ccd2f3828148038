"""The loss that brings an anchor's vector near its positive's, and away from a batch's others."""

from collections.abc import Mapping
from typing import Any

from .. import functional as F

ANCHOR, POSITIVE, NEGATIVE = range(3)
SHARPNESS = 20  # multiplies the cosines
NEVER = -1e4  # a score that softmax gives no share


def in_batch_negatives(vectors: Any, rows: Mapping[str, Any]) -> Any:
    """Gives the cross-entropy with which each anchor picks its positive among all the answers.

    ``rows`` has each vector's ``match`` and ``role``, and numbers that tell equal texts: its own
    ``text``, and its match's ``anchor``. An answer that is right for an anchor too,
    or is that anchor, does not count against it.
    """
    units = vectors / F.sqrt(F.maximum(F.sum(vectors * vectors, 1, keepdims=True), 1e-24))
    role, is_positive = rows["role"], rows["role"] == POSITIVE

    def same(of_anchor: str, of_answer: str) -> Any:
        return F.equal(rows[of_anchor][:, None], rows[of_answer])

    is_own = same("match", "match") & is_positive
    is_other_positive = F.astype(same("anchor", "anchor") & is_positive, "float32")
    is_right = is_other_positive @ F.astype(same("text", "text"), "float32") > 0
    counts = is_own | ((role != ANCHOR) & ~(is_right | same("anchor", "text")))
    shares = F.log_softmax(F.where(counts, SHARPNESS * (units @ units.T), NEVER))
    is_anchor = F.astype(role == ANCHOR, "float32")
    return -F.sum(F.sum(F.where(is_own, shares, 0), 1) * is_anchor) / F.sum(is_anchor)
