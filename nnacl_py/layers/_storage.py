"""Parameters as users and files see them, where some may be held in fewer bits."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from .._base.arrays import Array
from .._graph.compact_parameter import CompactParameter
from .._graph.tensor import Parameter

SCALES = "_scales"  # follows the key of an int8 weight


class _Widening(Mapping[str, Array]):
    """Makes each float32 copy only when it is asked for."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters

    def __getitem__(self, key: str) -> Array:
        return self._parameters[key].value

    def __contains__(self, key: object) -> bool:
        return key in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)


def storage_of(parameters: Mapping[str, Parameter]) -> str | None:
    """Names the format of the parameters that are compact, or gives None if all are float32."""
    return next((p.storage for p in parameters.values() if isinstance(p, CompactParameter)), None)


def values_of(parameters: Mapping[str, Parameter]) -> Mapping[str, Array]:
    if storage_of(parameters):
        return _Widening(parameters)
    return MappingProxyType({key: p.value for key, p in parameters.items()})


def gradients_of(parameters: Mapping[str, Parameter]) -> Mapping[str, Array]:
    return MappingProxyType(
        {key: p.grad for key, p in parameters.items() if not isinstance(p, CompactParameter)}
    )


def stored_arrays(parameters: Mapping[str, Parameter]) -> dict[str, Array]:
    """Returns the parameters' live arrays, in the form in which they are held."""
    arrays = {}
    for key, parameter in parameters.items():
        if not isinstance(parameter, CompactParameter):
            arrays[key] = parameter.value
            continue
        arrays[key] = parameter.elements
        if parameter.scales is not None:
            arrays[key + SCALES] = parameter.scales
    return arrays
