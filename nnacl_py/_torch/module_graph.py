"""A module's exported program as our graph, whose inputs are the module's inputs and weights."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_unflatten

from .._graph.sizes import Dim, is_fixed
from .._graph.tensor import Tensor, Type
from .._lowering.values import UnsupportedError
from .importing import UnsupportedGraphError, imported
from .symbols import Symbols

LEAST_TRACED_SIZE = 2  # PyTorch traces a free size as if it were never less, and allows less


class ModuleGraph(NamedTuple):
    outputs: list[Tensor]
    keys: list[str] | None  # of the outputs, if the module gives a plain dict
    counts: dict[int, int]  # by a buffer's id, what each pass adds to it
    constants: set[int]  # the ids of the buffers whose values are now part of the graph
    conditions: dict[str, Dim]  # on the inputs' sizes, each with its shortfall


def _is_statistic(placeholder: fx.Node) -> bool:
    norms = (torch.ops.aten.batch_norm.default, torch.ops.aten.instance_norm.default)
    users = placeholder.users
    return bool(users) and all(n.target in norms and placeholder in n.args[3:5] for n in users)


def _count(placeholder: fx.Node) -> int | None:
    """Returns what is added to a buffer that only counts, as ``num_batches_tracked`` does."""
    node, total = placeholder, 0
    while node.users:
        node, *others = node.users
        if others or node.target is not torch.ops.aten.add_.Tensor or node.kwargs:
            return None
        if type(node.args[1]) is not int:
            return None
        total += node.args[1]
    example = placeholder.meta["val"]
    return total if example.dtype == torch.int64 and not example.ndim else None


def _is_about_strides(condition: Any, place: str) -> bool:
    """PyTorch asks whether a size is 1, or a slice is the whole, to tell what is contiguous."""
    is_unequal = type(condition).__name__ == "Unequality"
    return is_unequal and (1 in condition.args or "contiguous" in place.rpartition(" in ")[2])


def _conditions(program: Any, symbols: Symbols, inputs: Sequence[Any]) -> dict[str, Dim]:
    """Returns all that tracing has assumed of the free sizes."""
    assumed, environment = [], inputs[0].shape[0].node.shape_env
    for size, bounds in program.range_constraints.items():
        assumed += [size >= bounds.lower] if bounds.lower > LEAST_TRACED_SIZE else []
        assumed += [size <= bounds.upper] if bounds.upper.is_Integer else []
    for guard in environment.guards:
        condition = environment.simplify(guard.expr)
        if condition.free_symbols and not _is_about_strides(condition, str(guard.sloc)):
            assumed.append(condition)
    try:
        shortfalls = {f"the traced sizes need {c}": symbols.shortfall(c) for c in assumed}
    except UnsupportedError as error:
        raise ValueError(f"its graph holds only {error}; make that axis fixed") from None
    axes = [(i, axis, size) for i, x in enumerate(inputs) for axis, size in enumerate(x.shape)]
    names = {str(size): f"inputs[{i}].shape[{axis}]" for i, axis, size in reversed(axes)}
    return {
        re.sub(r"\bs\d+\b", lambda symbol: names.get(symbol[0], symbol[0]), text): shortfall
        for text, shortfall in (symbols.conditions | shortfalls).items()
        if not is_fixed([shortfall])
    }


class ModuleReader:
    """Reads a module's programs. ``weights`` has, by id, each one's tensor in all the graphs."""

    def __init__(self, module: torch.nn.Module, inputs: Sequence[Tensor]) -> None:
        self._module, self._inputs = module, inputs
        self.weights: dict[int, tuple[Tensor, str, torch.Tensor]] = {}
        self.refusals: dict[fx.Node, str] = {}
        self.faults: list[str] = []  # what is unsupported, and no node's fault

    def _source(self, program: Any, spec: Any) -> torch.Tensor:
        if spec.kind == InputKind.PARAMETER:
            return self._module.get_parameter(spec.target)
        if spec.kind == InputKind.BUFFER:
            return self._module.get_buffer(spec.target)
        if spec.kind != InputKind.CONSTANT_TENSOR:
            raise ValueError(
                f"it uses the object {spec.target or spec.arg.name}, which is no tensor"
            )
        return program.constants[spec.target]

    def _weight(self, name: str, value: torch.Tensor) -> Tensor:
        entry = Tensor.of(Type(tuple(value.shape))), name, value
        return self.weights.setdefault(id(value), entry)[0]

    def _counts(self, program: Any, written: Iterable[int]) -> dict[int, int]:
        """Notes a fault for each write that is more than counting. An input stays as it is."""
        placeholders, counts = program.graph.find_nodes(op="placeholder"), {}
        for index in written:
            if (spec := program.graph_signature.input_specs[index]).kind != InputKind.USER_INPUT:
                if (count := _count(placeholders[index])) is None:
                    self.faults.append(f"writing to {spec.target} in forward()")
                counts[id(self._source(program, spec))] = count or 0
        return counts

    def read(self, program: Any) -> ModuleGraph | None:
        """Returns None if anything is refused."""
        placeholders, specs = (
            program.graph.find_nodes(op="placeholder"),
            program.graph_signature.input_specs,
        )
        inputs, arguments, constants = iter(self._inputs), list[Any](), set[int]()
        for placeholder, spec in zip(placeholders, specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                arguments.append(next(inputs))
                continue
            value = self._source(program, spec)
            is_statistic = spec.kind == InputKind.BUFFER and _is_statistic(placeholder)
            if is_statistic or (spec.kind == InputKind.PARAMETER and value.is_floating_point()):
                arguments.append(self._weight(spec.target, value))
            else:
                arguments.append(value.detach())
                constants |= (
                    {id(value)} if _count(placeholder) is None and placeholder.users else set()
                )
        try:
            result = imported(program.graph_module, arguments)
        except UnsupportedGraphError as error:
            self.refusals |= error.refusals
            self._counts(program, error.written)
            return None
        counts = self._counts(program, result.written)
        outputs = [y for y in result.outputs if y is not None]
        if not outputs or not all(isinstance(y, Tensor) for y in outputs):
            raise ValueError("it must give a tensor, or a tuple or dict of them")
        given = tree_unflatten(result.outputs, program.call_spec.out_spec)
        is_named = type(given) is dict and all(isinstance(y, Tensor) for y in given.values())
        examples = [node.meta["val"] for node in placeholders[-len(self._inputs) :]]
        conditions = _conditions(program, result.symbols, examples)
        return ModuleGraph(
            outputs, list(map(str, given)) if is_named else None, counts, constants, conditions
        )
