"""A perceptron's loss and gradients, as scikit-learn defines them, in one compiled program."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import functional as F
from .._base.arrays import Array
from .._compiler.arena import Arena
from .._compiler.gradients import gradients
from .._compiler.inlining import first_site, inlined
from .._compiler.passes import before_gradients
from .._compiler.plan import Section
from .._graph.graph import Graph
from .._graph.sizes import Size
from .._graph.tensor import FLOAT, INT, Parameter, Tensor, Type
from .._operations.elementwise import ONE
from .._operations.shaping import Store
from ._rows import Rows

_TINY = float(np.finfo(np.float32).tiny)
_HIDDEN: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "logistic": F.sigmoid,
    "tanh": F.tanh,
    "relu": F.relu,
}
# By the output's activation: the terms of the loss, from what comes before that and the targets.
_TERMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "softmax": lambda z, y: -(y * F.log_softmax(z)),
    "logistic": lambda z, y: F.softplus(z * (1 - 2 * y)),
    "identity": lambda z, y: 0.5 * F.square(z - y),
    "exp": lambda z, y: y * (F.log(F.maximum(y, _TINY)) - z - 1) + F.exp(z),
}


class Activations(NamedTuple):
    hidden: str
    output: str


def _loss(activations: Activations, batch: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    targets, shares, x, *columns = batch
    depth = len(weights) // 2
    for layer, (coef, intercept) in enumerate(zip(weights, weights[depth:])):
        if layer == 0 and columns:
            x = F.sum(F.take(coef, columns[0], axis=0) * F.expand_dims(x, 2), axis=1) + intercept
        else:
            x = (_HIDDEN[activations.hidden](x) if layer else x) @ coef + intercept
    return F.sum(_TERMS[activations.output](x, targets) * shares)


class Network:
    """Computes the gradients of ``parameters``, which are all coefficients, then all intercepts."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters, self._arena = parameters, Arena()

    def _record(self, activations: Activations, free: Sequence[Size]) -> dict[str, Section]:
        rows, *longest = free
        features, outputs = self._parameters[0].shape[0], self._parameters[-1].shape[0]
        kinds = [Type((rows, outputs)), Type((rows, 1))]
        if longest:
            kinds += [Type((rows, *longest), dtype) for dtype in (FLOAT, INT)]
        else:
            kinds.append(Type((rows, features)))
        batch = [Tensor.of(kind) for kind in kinds]
        weights = [Tensor.of(Type(p.shape)) for p in self._parameters]
        calls = Graph([_loss(activations, batch, weights)], [*batch, *weights])
        names, site = ["the network"] * len(calls.nodes), first_site(True, np.zeros(3, np.int64))
        (loss,) = before_gradients(inlined(calls, [*batch, *self._parameters], names, site))
        found = gradients([(loss, ONE)], self._parameters)
        stores = [Store(p.grad)(x=grad) for p, grad in zip(self._parameters, found)]
        return {"": Section(batch, [loss], stores)}

    def run(self, activations: Activations, data: Rows, rows: Array, shares: Array) -> float:
        """Writes the gradients for a batch, and returns its loss. ``shares`` weigh its rows."""
        free = (len(rows), data.longest) if data.longest else (len(rows),)
        record = functools.partial(self._record, activations)
        plan = self._arena.plan((activations, len(free)), free, record)
        targets, factors, *features = plan.inputs[""]
        data.y.take(rows, 0, targets, "clip")
        factors[:, 0] = shares
        data.write_features(rows, features)
        plan.run("")
        loss = float(plan.outputs[""][0])
        # scikit-learn reports the outputs' mean squared error, but descends on their sum.
        return loss / targets.shape[1] if activations.output == "identity" else loss
