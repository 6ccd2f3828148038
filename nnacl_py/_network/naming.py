"""The names of a model's layers."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from .._base import checks
from .._graph.graph import Graph
from ..layers._base import TrainableFunction
from ..layers._building import WeightOf, layers_of
from ..layers._inside import given_name_of, inner_layers_of, name_automatically, name_stem_of

Layers = dict[str, TrainableFunction]

LONGEST_INNER_NAME = 1_000  # each repeats its holder's, so a small file could make huge ones


class AutomaticName(str):
    """Models that share a layer may number it differently, so they know its name by identity."""


def give_names(layers: Layers) -> None:
    """Gives the layers their names.

    A layer keeps the name that an earlier model gave it, unless names would then repeat.
    """
    names = [layer.name or name for name, layer in layers.items()]
    repeats = len(set(names)) < len(names)
    for name, layer in layers.items():
        if layer.name is None or (repeats and given_name_of(layer) is None):
            name_automatically(layer, AutomaticName(name))


def find_layer(layers: Mapping[str, TrainableFunction], name: str) -> TrainableFunction:
    """Finds a layer by its own ``name``, or by its key in ``layers``."""
    if name in layers and not isinstance(name, AutomaticName):
        return layers[name]
    candidates = itertools.chain(
        (layer for layer in layers.values() if layer.name is name),
        [layers[name]] if name in layers else [],
        (layer for layer in layers.values() if layer.name == name),
    )
    if (found := next(candidates, None)) is None:
        raise ValueError(f"no layer is named {name!r}; there are {checks.listing(list(layers))}")
    return found


def _layer_names(layers: Sequence[TrainableFunction]) -> list[str]:
    given = [name for layer in layers if (name := given_name_of(layer))]
    _check_distinct(given)
    names, taken, counts = [], set(given), Counter[str]()
    for layer in layers:
        name = given_name_of(layer) or ""
        stem = (
            name_stem_of(layer)
            or re.sub(r"(?<=[a-zD])(?=[A-Z][a-z])", "_", type(layer).__name__).lower()
        )
        if not name:
            while (name := f"{stem}_{counts[stem]}" if counts[stem] else stem) in taken:
                counts[stem] += 1
            taken.add(name)
        names.append(name)
    return names


def _check_distinct(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"layer names must differ, but these repeat: {checks.listing(twice)}")


def named_layers(graph: Graph) -> tuple[Layers, list[str]]:
    """Returns all layers, by their first use, and the names of those that are in no other.

    An inner layer is named by its path of attributes. One that has several gets the first.
    """
    used = {id(layer): layer for node in graph.nodes for layer in layers_of(node)}
    called = [node for node in graph.nodes if node.scope or not isinstance(node.op, WeightOf)]
    outermost = {id(layer) for node in called for layer in layers_of(node)[:1]}
    paths: dict[int, tuple[int, str]] = {}
    for key, layer in used.items():
        for path, inner in inner_layers_of(layer).items() if key not in paths else ():
            if id(inner) not in outermost and id(inner) not in _holders(key, paths):
                paths.setdefault(id(inner), (key, path))
    top = [key for key in used if key not in paths]
    top_names = dict(zip(top, _layer_names([used[key] for key in top])))

    @functools.cache
    def name(key: int) -> str:
        if key in top_names:
            return top_names[key]
        if len(whole := f"{name(paths[key][0])}.{paths[key][1]}") > LONGEST_INNER_NAME:
            raise ValueError(f"the name {whole[:40]}... has over {LONGEST_INNER_NAME:,} characters")
        return whole

    names = [name(key) for key in used]
    _check_distinct(names)
    return dict(zip(names, used.values())), list(top_names.values())


def _holders(key: int, paths: Mapping[int, tuple[int, str]]) -> list[int]:
    return [key, *_holders(paths[key][0], paths)] if key in paths else [key]
