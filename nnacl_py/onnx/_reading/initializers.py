"""A file's initializers, with one name for each weight of the network that was exported.

Exporters merge weights that happen to be equal, as a fresh network's often are, and fold a shared
one into several copies. This undoes both, so that afterwards one name means one weight.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import onnx

from ..._base.arrays import Array
from .tensors import array_of

OURS, PYTORCH, KERAS = "nnacl_py", "pytorch", ("tf2onnx", "keras2onnx")

# Few files say what was trained. These are the names that exporters give to the constants that
# they fold, and that people give to buffers.
_FOLDED = re.compile(r"onnx::.*|\d+")
_NOT_TRAINED = re.compile(
    r"""
    onnx::.* | /.* | \d+ | (const|scalar|lifted_tensor|convert_element_type|_to_copy)[^.]*
    | (val|add|sub|mul|div|pow|neg|exp|sin|cos|cat|stack|view|expand|repeat|slice|select|clone
       |(un)?squeeze|permute|transpose|arange|where|tri[lu]|(ones|zeros|full)(_like)?|to|eye)(_\d+)?
    | (.*[._])? (mean|std|var|mask|pe|freqs?|(sin|cos)(_cached)?)
    """,
    re.VERBOSE | re.IGNORECASE,
)

Use = tuple[onnx.NodeProto, int, str]  # a node, one of its input slots, and the name there


def _is_uniform(array: Array) -> bool:
    return array.size > 0 and bool(array.min() == array.max())


class Initializers:
    """The methods change the graph's nodes to read the new names.

    ``trained`` are weights wherever they are read, and ``fixed`` nowhere. Each of the others is a
    weight only where an operator takes it as one, as a convolution takes its kernel.
    """

    def __init__(self, graph: onnx.GraphProto, path: str) -> None:
        self.arrays = {tensor.name: array_of(tensor, path) for tensor in graph.initializer}
        self.nodes, self._graph = list(graph.node), graph
        self.trained: set[str] = set()
        self.fixed: set[str] = set()
        self._taken = {name for node in graph.node for name in node.output} | set(self.arrays)
        self._taken |= {port.name for port in graph.input}
        self._owned: dict[Hashable, str] = {}
        self._given: set[str] = set()  # the names that have an owner
        self._digests: dict[str, bytes] = {}
        self._node_names = {node.name for node in graph.node}

    def floats(self) -> dict[str, Array]:
        return {name: array for name, array in self.arrays.items() if array.dtype.kind == "f"}

    def uses(self) -> Iterator[Use]:
        """Yields each reading of a float initializer."""
        floats = self.floats()
        for node in list(self.nodes):
            yield from ((node, i, name) for i, name in enumerate(node.input) if name in floats)

    def added(self, stem: str, array: Array | None = None) -> str:
        """Takes a name that is still free: for a new initializer or, with None, for a result."""
        name = f"{stem}/{len(self._taken)}" if stem in self._taken else stem
        while name in self._taken:
            name += "/"
        self._taken.add(name)
        if array is not None:
            self.arrays[name] = array
        return name

    def give_to(self, owner: Hashable, use: Use, stem: str | None = None) -> str:
        """Makes equal values one initializer for each owner, and another for each other owner."""
        node, slot, name = use
        array = self.arrays[name]
        if name not in self._digests:
            self._digests[name] = hashlib.sha256(array.tobytes()).digest()
        if (key := (owner, array.shape, self._digests[name])) not in self._owned:
            keeps_name = stem is None and name not in self._given
            self._owned[key] = name if keeps_name else self.added(stem or name, array)
            self._given.add(self._owned[key])
            if name in self.trained:
                self.trained.add(self._owned[key])
        node.input[slot] = self._owned[key]
        return self._owned[key]

    def derive(self, use: Use, source: str, *, transposed: bool = False) -> bool:
        """Makes the use read ``source``, if it was folded from that by a transpose or a reshape."""
        node, slot, name = use
        folded, original = self.arrays[name], self.arrays[source]
        candidate = original.T if transposed else original
        if not np.array_equal(folded.squeeze(), candidate.squeeze()):
            return False
        steps = [("Transpose", list[str]())] * transposed
        if folded.shape != candidate.shape:
            steps.append(("Reshape", [self.added("shape", np.array(folded.shape, np.int64))]))
        for operator, settings in reversed(steps):
            node.input[slot] = self.added(name)
            node, slot = onnx.helper.make_node(operator, ["", *settings], [node.input[slot]]), 0
            self.nodes.insert(0, node)
        node.input[slot] = source
        return True

    def tell_by_our_names(self) -> None:
        self.fixed = {name for name in self.floats() if re.fullmatch(r"constant_\d+", name)}
        self.trained = self.floats().keys() - self.fixed

    def guess_by_names(self, is_from_keras: bool) -> None:
        tables = {node.input[0] for node in self.nodes if node.op_type == "Gather"}
        for name, array in self.floats().items():
            if is_from_keras:
                is_named_so = "ReadVariableOp" in name or name in tables
            else:
                is_named_so = not _NOT_TRAINED.fullmatch(name)
            fewest = 1 if name.endswith((".weight", ".bias")) else 2
            # Masks hold huge numbers.
            if is_named_so and array.size >= fewest and -1e4 < array.min() <= array.max() < 1e4:
                self.trained.add(name)

    def copy_aliases(self) -> bool:
        """The tracing exporter stores equal weights once, and names the others by Identity."""
        outputs, others = {port.name for port in self._graph.output}, []
        for node in self.nodes:
            is_copy = node.op_type == "Identity" and node.input[0] in self.arrays
            if is_copy and "/" not in node.output[0] and node.output[0] not in outputs:
                self.arrays[node.output[0]] = self.arrays[node.input[0]]
            else:
                others.append(node)
        found, self.nodes = len(others) < len(self.nodes), others
        return found

    def _first_call(self, node: onnx.NodeProto) -> str:
        """The tracing exporter calls the second call of "/block/norm/Mul" "/block/norm_1/Mul"."""
        first = re.sub(r"_\d+(/[^/]*)$", r"\1", node.name)
        return first if first in self._node_names else node.name

    def join_folded_copies(self) -> None:
        """The tracing exporter folds a weight anew for each call, and for a head tied to it."""
        matrices = defaultdict(list)
        for name in self.trained:
            if (array := self.arrays[name]).ndim == 2 and not _is_uniform(array):
                matrices[array.shape, array[0].tobytes()].append(name)
        for use in self.uses():
            node, slot, name = use
            if not _FOLDED.fullmatch(name):
                continue
            turned = self.arrays[name].T
            is_matrix = turned.ndim == 2 and turned.size
            tied = matrices.get((turned.shape, turned[0].tobytes()), []) if is_matrix else []
            is_tied = len(tied) == 1 and self.derive(use, tied[0], transposed=True)
            if not is_tied and "/" in node.name:
                self.give_to((self._first_call(node), slot), use)

    def part_untrained(self) -> None:
        """Where an exporter merges and leaves no record, ones and zeros only seem to be shared.

        They stay one weight within a module, and beside a kernel that is really shared.
        """
        uniform = {name for name, array in self.floats().items() if _is_uniform(array)}
        varied = self.floats().keys() - uniform
        kernels = {n.output[0]: tuple(x for x in n.input if x in varied) for n in self.nodes}
        for node, slot, name in self.uses():
            if name in uniform:
                before = kernels.get(node.input[0]) if node.op_type == "Add" else None
                is_scoped = node.name.startswith("/")
                module = self._first_call(node).rpartition("/")[0] if is_scoped else node.output[0]
                self.give_to(kernels[node.output[0]] or before or module, (node, slot, name))
