"""Builds a graph that does just what a graph of ATen operators does, one after another.

The graph must have PyTorch's fake tensors as its nodes' ``meta["val"]``. Whether dropout drops and
a batch norm learns is settled by the operators' own flags, so the result is compiled for training.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily

from .. import functional as F
from .._base import checks
from .._graph.tensor import FLOAT, Tensor, Type
from .._lowering.values import UnsupportedError, require
from .calls import Refused, by_name, functional_name, schema_of
from .cells import Cell, Contents, share_memory
from .decomposing import decomposed
from .evaluating import by_rule, can_fold, folded, leaves_of, listed
from .symbols import SYMBOLIC, Symbols
from .tensors import DTYPES, dtype_of

# What a rule raises when one of our functions does not take its arguments.
REFUSING = (UnsupportedError, ValueError, TypeError, IndexError)
# They check sizes or types, which tracing has settled.
ASSERTIONS = (
    *("_assert_tensor_metadata", "_assert_scalar"),
    *("sym_constrain_range", "sym_constrain_range_for_size"),
)
DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


class Imported(NamedTuple):
    inputs: list[Any]  # one for each placeholder: a tensor, a constant or a size
    outputs: list[Any]
    written: dict[int, Any]  # by a placeholder's index, its value after the writes in place
    statistics: list[int]  # the placeholders that batch norms write themselves
    effects: list[Tensor]  # the results of those batch norms
    symbols: Symbols


def operator_name(node: fx.Node) -> str:
    packet = getattr(node.target, "overloadpacket", None)
    return str(packet) if packet else getattr(node.target, "__name__", str(node.target))


def _modules_of(node: fx.Node) -> list[str]:
    stack = list(node.meta.get("nn_module_stack", {}).values())[-1:]
    return [f"{path or 'the module'} ({str(kind).rpartition('.')[2]})" for path, kind in stack]


class UnsupportedGraphError(ValueError):
    """Lists all that is unsupported, with the modules that use it."""

    def __init__(self, refusals: dict[fx.Node, str], others: Sequence[str] = ()) -> None:
        users: dict[str, dict[str, None]] = {reason: {} for reason in others}
        for node, reason in refusals.items():
            users.setdefault(reason, {}).update(dict.fromkeys(_modules_of(node)))
        lines = [
            f"\n  {reason}" + (f", in {checks.listing(list(names))}" if names else "")
            for reason, names in users.items()
        ]
        super().__init__(f"the module uses what is not supported:{''.join(lines)}")
        self.refusals, self.written = refusals, list[int]()  # the latter are placeholders


class _Walk:
    """A node's value is a cell for a tensor, a list of such, or a number."""

    def __init__(self) -> None:
        self.symbols, self.is_grad_enabled = Symbols(), True
        self.refusals: dict[fx.Node, str] = {}
        self.placeholders: list[Any] = []
        self.statistics: dict[int, None] = {}
        self.effects: list[Tensor] = []
        self._values: dict[fx.Node, Any] = {}

    def stand_in(self, example: Any) -> Any:
        """Makes a new input that is like PyTorch's value."""
        if isinstance(example, (list, tuple)):
            return [self.stand_in(part) for part in example]
        if isinstance(example, torch.Tensor):
            sizes = () if example.is_nested else self.symbols.invented(example.shape)
            return Tensor.of(Type(sizes, DTYPES.get(example.dtype, FLOAT)))
        return self.symbols.invented([example])[0]

    def held(self, contents: Any, example: Any) -> Any:
        if isinstance(contents, (list, tuple)):
            return [self.held(*pair) for pair in zip(contents, example)]
        if not isinstance(contents, (Tensor, torch.Tensor)):
            self.symbols.learn([example], [contents])
            return contents
        sizes = contents.sizes if isinstance(contents, Tensor) else contents.shape
        self.symbols.learn(example.shape, sizes)
        cell = Cell(contents)
        cell.may_need_gradient = self.is_grad_enabled and isinstance(contents, Tensor)
        return cell

    def run(self, module: fx.GraphModule, values: Sequence[Any]) -> Any:
        """Returns the graph's result. It goes on after a refusal, to find the others."""
        *nodes, output = module.graph.nodes
        self._values |= zip(module.graph.find_nodes(op="placeholder"), values, strict=True)
        for node in nodes:
            if node.op != "placeholder":
                try:
                    self._values[node] = self._visit(node)
                except REFUSING as error:
                    self.refuse(node, error)
        try:
            return fx.map_arg(output.args[0], self._value)
        except UnsupportedError as error:
            self.refuse(output, error)
            return []

    def refuse(self, node: fx.Node, error: Exception) -> None:
        cause = str(error) if isinstance(error, UnsupportedError) else f"({error})"
        self.refusals[node] = f"{operator_name(node)} {cause}".strip()
        example = node.meta.get("val")
        self._values[node] = self.held(self.stand_in(example), example)

    def _value(self, node: fx.Node) -> Any:
        """Sizes are worked out only when they are read, as most serve assertions alone."""
        example = node.meta.get("val")
        value = self.symbols(example) if isinstance(example, SYMBOLIC) else self._values[node]
        if isinstance(value, Refused):
            raise UnsupportedError(f"of {value.reason}")
        if isinstance(value, Cell) and not value.is_constant():
            dtype_of(example)
        return value

    def _visit(self, node: fx.Node) -> Any:
        target, example = node.target, node.meta.get("val")
        if node.op == "get_attr":
            constant = operator.attrgetter(target)(node.graph.owning_module)
            require(not is_fake(constant), "without values")
            return Cell(constant) if isinstance(constant, torch.Tensor) else constant
        name = operator_name(node).removeprefix("aten.")
        reads_values = name in ("item", "_local_scalar_dense")
        if name in ASSERTIONS or (isinstance(example, SYMBOLIC) and not reads_values):
            return None
        if name in ("sym_size", "sym_numel") and isinstance(example, int):
            return example
        if target is operator.getitem:
            source, index = node.args
            if isinstance(part := self._values[source][index], Refused) and node.users:
                self.refusals[source] = f"{operator_name(source)} {part.reason}"
                return self.held(self.stand_in(example), example)
            return part
        arguments, keywords = fx.map_arg((node.args, node.kwargs), self._value)
        if hasattr(target, "overloadpacket"):
            return self._operator(node, arguments, keywords)
        return self._control(name, arguments)

    def _control(self, name: str, arguments: Sequence[Any]) -> Any:
        """Follows ``no_grad``, as make_fx and as export record it."""
        if name == "_set_grad_enabled":
            self.is_grad_enabled = arguments[0]
            return None
        if name == "wrap_with_autocast":
            require(not arguments[2], "that is enabled")
            return self.run(arguments[4], arguments[5:])
        require(name == "wrap_with_set_grad_enabled", "")
        before, self.is_grad_enabled = self.is_grad_enabled, arguments[0]
        results = self.run(arguments[1], arguments[2:])
        self.is_grad_enabled = before
        return results

    def _results(
        self, node: fx.Node, arguments: Any, keywords: Any, is_grad_enabled: bool
    ) -> list[Contents] | None:
        if can_fold(node.target, by_name(node.target, arguments, keywords)):
            return listed(folded(node.target, arguments, keywords))
        return self._by_rule(node, arguments, keywords, is_grad_enabled)

    def _by_rule(
        self, node: fx.Node, arguments: Any, keywords: Any, is_grad_enabled: bool
    ) -> list[Contents] | None:
        if (found := by_rule(node, arguments, keywords, self.symbols)) is None:
            return None
        results, statistics = found
        if statistics:
            self._note_statistics(node, statistics)
            self.effects += [y for y in results if isinstance(y, Tensor)]
        # An operator that gives its argument itself, as contiguous() may, leaves the gradient on.
        first = arguments[0].contents() if arguments and isinstance(arguments[0], Cell) else None
        keeps = _is_view(node, node.meta["val"]) and results[0] is first
        if is_grad_enabled or (keeps and not node.target.overloadpacket.__name__.endswith("_")):
            return results
        return [_without_gradient(y) for y in results]

    def _note_statistics(self, node: fx.Node, statistics: Sequence[Tensor]) -> None:
        """The kernel overwrites them at a time that no other reader could rely on."""
        for source in node.all_input_nodes:
            if isinstance(cell := self._values[source], Cell) and cell.tensor() in statistics:
                is_plain = cell in self.placeholders and not (cell.is_constant() or cell.writes)
                is_private = all(user.target is node.target for user in source.users)
                require(is_plain and is_private, "with running statistics that serve others too")
                self.statistics[self.placeholders.index(cell)] = None

    def _operator(self, node: fx.Node, arguments: Any, keywords: Any) -> Any:
        example, target = node.meta.get("val"), node.target
        declared = schema_of(target).arguments
        written = [a.name for a in declared if a.alias_info and a.alias_info.is_write]
        if torch.Tag.inplace_view in target.tags:
            require(arguments[0] not in self.placeholders, "of an input or a buffer")
        elif written:
            require(written == [declared[0].name], f"writing into its argument {written[-1]}")
            require(isinstance(arguments[0], Cell), "")
            return self._in_place(node, arguments, keywords)
        compute = functools.partial(self._results, node, arguments, keywords, self.is_grad_enabled)
        if (results := compute()) is None:
            return self._decomposed(node)
        values = self.held(results, listed(example))
        for index, part in enumerate(listed(example)):
            if _is_view(node, part) and isinstance(values[index], Cell):
                remake = functools.partial(_remade, compute, index)
                values[index] = Cell(results[index], arguments[0], remake)
        return values if isinstance(example, (list, tuple)) else values[0]

    def _in_place(self, node: fx.Node, arguments: Any, keywords: Any) -> Cell:
        cell: Cell = arguments[0]
        is_constant = can_fold(node.target, by_name(node.target, arguments, keywords))
        if is_constant and cell.writable_constant() is not None:
            folded(node.target, arguments, keywords)
            return cell
        # PyTorch would change the values, and yet pass the gradient on as if it had not.
        is_hidden = not self.is_grad_enabled and cell.root.may_need_gradient
        require(not is_hidden, "under no_grad, of a tensor that may need a gradient")
        if (results := self._by_rule(node, arguments, keywords, self.is_grad_enabled)) is None:
            return self._decomposed(node)
        cell.write(Cell(results[0]).tensor())
        cell.root.may_need_gradient |= self.is_grad_enabled
        return cell

    def _decomposed(self, node: fx.Node) -> Any:
        free = self.symbols.count_free()
        parts = decomposed(node)
        require(self.symbols.count_free() == free, "of a free size")
        result = self.run(parts, [self._value(source) for source in node.all_input_nodes])
        causes = [self.refusals.pop(part) for part in parts.graph.nodes if part in self.refusals]
        require(not causes, f"by way of {causes and causes[0]}")
        return result


def _is_view(node: fx.Node, result: Any) -> bool:
    """Tells whether a result lies in the memory of the first argument."""
    if functional_name(node.target) in DROPOUTS:  # which copies if traced, but not if it is run
        return not (node.args[1] and node.args[2])
    first = node.args[0] if node.args else None
    return isinstance(first, fx.Node) and share_memory(result, first.meta.get("val"))


def _without_gradient(y: Contents) -> Contents:
    return F.stop_gradient(y) if isinstance(y, Tensor) and y.dtype == FLOAT else y


def _remade(compute: Any, index: int) -> Contents:
    results = compute()
    require(results is not None, "of a view that has been overwritten")
    return results[index]


def imported(module: fx.GraphModule, arguments: Sequence[Any] | None = None) -> Imported:
    """Imports a graph, or raises an :class:`UnsupportedGraphError`.

    ``arguments`` has, for each placeholder, a tensor in PyTorch's shape, one of PyTorch's own
    tensors as a constant, or a number. By default they are made from the graph's metadata.
    """
    walk, examples = _Walk(), [n.meta.get("val") for n in module.graph.find_nodes(op="placeholder")]
    inputs = walk.stand_in(examples) if arguments is None else list(arguments)
    for x, example in zip(inputs, examples, strict=True):
        if isinstance(x, Tensor) and not example.is_nested:
            walk.symbols.learn_input(example.shape, x.sizes)
    walk.placeholders = walk.held(inputs, examples)
    cells = {i: cell for i, cell in enumerate(walk.placeholders) if isinstance(cell, Cell)}
    for index, cell in cells.items():
        cell.may_need_gradient = examples[index].requires_grad
    with unset_fake_temporarily():
        results, outputs = leaves_of(walk.run(module, walk.placeholders)), []
        output = module.graph.output_node()
        try:
            for source in output.all_input_nodes:
                if isinstance(example := source.meta.get("val"), torch.Tensor):
                    dtype_of(example)
            outputs = [y.tensor() if isinstance(y, Cell) else y for y in results]
        except REFUSING as error:
            walk.refuse(output, error)
    written = {index: cell.contents() for index, cell in cells.items() if cell.writes}
    if walk.refusals:
        refusal = UnsupportedGraphError(walk.refusals)
        refusal.written += written
        raise refusal
    return Imported(inputs, outputs, written, list(walk.statistics), walk.effects, walk.symbols)


def refusals(module: fx.GraphModule) -> dict[fx.Node, str]:
    """Returns the nodes that cannot be imported, each with its operator and the reason."""
    try:
        imported(module)
    except UnsupportedGraphError as error:
        return error.refusals
    return {}
