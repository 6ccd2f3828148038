"""What a model with LoRA's adapters knows of them. They are ordinary layers of its graph."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array, checksum
from .._graph.tensor import Tensor
from .._network.naming import Layers
from .._network.network import Network
from ..layers import Dense, TrainableFunction
from ..layers._base import LayerCall, can_learn, parameters_of
from ..layers._inside import stored_arrays_of
from ..layers._storage import storage_of

MAX_RANK = 4096
# Each follows an adapted layer's name. The first two are PEFT's.
DOWN, UP, DROPOUT, ACTIVATION = ".lora_A", ".lora_B", ".lora_dropout", ".lora_activation"


def _checksum_of(layer: TrainableFunction) -> int:
    return checksum(array for _, array in sorted(stored_arrays_of(layer).items()))


class Adapters(NamedTuple):
    rank: int
    alpha: float
    dropout: float
    stabilized: bool  # divides by the root of the rank
    layers: tuple[str, ...] = ()  # the dense layers that have one
    replaced: tuple[str, ...] = ()  # the layers whose weights are not the base model's
    frozen: tuple[str, ...] = ()  # the layers that the base model had frozen
    checksums: tuple[tuple[str, int], ...] = ()  # of the layers that came with the base's weights

    @classmethod
    def checked(cls, rank: Any, alpha: Any, dropout: Any, stabilized: Any = False) -> "Adapters":
        return cls(
            checks.integer("rank", rank, 1, MAX_RANK),
            checks.finite("alpha", alpha, 0),
            checks.finite("dropout", dropout, 0, 1),
            checks.flag("stabilized", stabilized),
        )

    @classmethod
    def restored(cls, entry: Mapping[str, Any], network: Network) -> "Adapters":
        names: dict[str, Any] = {key: tuple(entry[key]) for key in ("layers", "replaced", "frozen")}
        adapters = cls.checked(*[entry[key] for key in cls._fields[:4]])._replace(**names)
        checksums = dict(entry.get("checksums", ()))
        if not {*adapters.replaced, *adapters.frozen, *checksums} <= set(network.layers):
            raise ValueError("its adapters name a layer that it lacks")
        for name in adapters.layers:
            parts = [network.layers[name + end] for end in ("", DOWN, UP)]
            (rows, columns), *shapes = [parameters_of(part)["weight"].shape for part in parts]
            fits = shapes == [(rows, adapters.rank), (adapters.rank, columns)]
            if not (fits and all(isinstance(part, Dense) for part in parts)):
                raise ValueError(f"its adapter does not suit {name}")
        if "checksums" in entry:
            return adapters._replace(checksums=tuple(checksums.items()))
        # An earlier release's file: its frozen layers are taken to have the base's weights.
        layers = {n: layer for n, layer in network.layers.items() if n not in adapters.own_layers}
        own = [n for n, layer in layers.items() if layer.trainable or n in adapters.replaced]
        return adapters.over(layers, own)

    def over(self, layers: Layers, replaced: Sequence[str]) -> "Adapters":
        """Notes the weights that the base gave these layers, so that any change to them shows.

        Those held in fewer bits cannot be trained, and are spared the time.
        """
        checksums = tuple(
            (name, _checksum_of(layer))
            for name, layer in layers.items()
            if can_learn(layer) and name not in replaced and not storage_of(parameters_of(layer))
        )
        return self._replace(replaced=tuple(replaced), checksums=checksums)

    def changed_layers(self, network: Network) -> set[str]:
        """Returns the layers whose weights are no longer the base's, by training or otherwise."""
        layers = network.layers
        return {*self.replaced, *(n for n, was in self.checksums if _checksum_of(layers[n]) != was)}

    @property
    def scale(self) -> float:
        return self.alpha / self.rank ** (0.5 if self.stabilized else 1)

    @property
    def own_layers(self) -> set[str]:
        return {name + end for name in self.layers for end in (DOWN, UP, DROPOUT, ACTIVATION)}

    def merged_weight(self, name: str, network: Network) -> Array:
        return self.merged(*[network.layers[name + end].params["weight"] for end in ("", DOWN, UP)])

    def merged(self, weight: Array, down: Array, up: Array) -> Array:
        # In double precision, so that the result does not depend on how NumPy orders the sums.
        merged = (down * np.float64(self.scale)).astype(np.float64) @ up
        merged += weight
        return merged.astype(np.float32)

    def result_of(self, layer: TrainableFunction, network: Network) -> Tensor | None:
        """Returns what a layer's first call gives with its adapter, if it has one."""
        graph, layers = network.graph, network.layers
        for name in (name for name in self.layers if layers[name] is layer):
            last = layers.get(name + ACTIVATION, layers[name + UP])
            call = next(
                n for n in graph.nodes if isinstance(n.op, LayerCall) and n.op.layer is last
            )
            reader = graph.readers[call.result][0]  # of the adapter's result, the sum
            return reader.result if reader and last is layers[name + UP] else call.result
        return None
