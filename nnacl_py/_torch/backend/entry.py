"""What ``torch.compile(backend="nnacl")`` calls for each graph that dynamo captures."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx

from ..importing import REFUSING, UnsupportedGraphError
from . import report
from .arenas import ARENAS
from .cutting import Cut, Run, runs
from .planning import Planner
from .sides import is_part, left_in_pytorch, name_of, why_none_runs_here
from .sizes import Formulas
from .stretch import Stretch
from .tracing import ORIGIN, Untraceable, traced

Reasons = dict[fx.Node, str]


def _place(node: fx.Node) -> str:
    """Names a node, its module and its line, as far as dynamo has noted them."""
    words = name_of(node)
    if modules := node.meta.get("nn_module_stack"):
        path = re.sub(r"\._modules\['(\w+)'\]", r".\1", [*modules.values()][-1][0])
        words += " in " + re.sub(r"^L\['(\w+)'\]", r"\1", path)
    if lines := re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or ""):
        words += " ({}:{})".format(*lines[-1])
    return words


def _maker(node: fx.Node) -> fx.Node:
    return _maker(node.all_input_nodes[0]) if is_part(node) else node


def _stretch(cut: Cut) -> Stretch | Reasons:
    """Returns why some of the nodes must stay in PyTorch, unless we can run all of them."""
    members = cut.run.nodes
    try:
        planner = Planner(traced(cut))
        return Stretch(planner, cut.module, f"the operations from {_place(members[0])} on")
    except Untraceable as error:
        refused: dict[Any, str] = {error.node: error.reason}
    except UnsupportedGraphError as error:
        refused = {
            node.meta.get(ORIGIN): f"there is no support for {what}"
            for node, what in error.refusals.items()
        }
    except REFUSING as error:
        refused = {None: f"its graph cannot be compiled: {error}"}
    blamed = {_maker(node): why for node, why in refused.items() if node in members}
    return blamed or dict.fromkeys(map(_maker, members), next(iter(refused.values())))


def _stretches(graph: fx.Graph, formulas: Formulas, left: Reasons) -> dict[Cut, Stretch]:
    """Adds to the nodes that are ``left`` in PyTorch, until we can run all the others."""
    known: dict[Run, tuple[Cut, Stretch]] = {}
    while True:
        found = list(runs(graph, formulas, left))
        for run in found:
            if run in known:
                continue
            outcome = _stretch(cut := Cut(run, formulas))
            if isinstance(outcome, Stretch):
                known[run] = cut, outcome
            else:
                left |= outcome
        if all(run in known for run in found):
            return dict(known[run] for run in found)


def _joined(module: fx.GraphModule, stretches: Mapping[Cut, Stretch]) -> fx.GraphModule:
    """Makes the graph that PyTorch runs, in which each stretch is one call."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    members = {node for cut in stretches for node in cut.run.nodes}
    ends = {_maker(cut.run.nodes[-1]): cut for cut in stretches}
    for node in module.graph.nodes:
        if node not in members:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        elif cut := ends.get(node):
            planner = stretches[cut].planner
            if planner.results or planner.statistics:
                free = tuple(copies[symbol] for symbol in cut.symbols)
                call = graph.call_function(stretches[cut], (free, *map(copies.get, cut.inputs)))
                for i, output in enumerate(cut.outputs):
                    copies[output] = graph.call_function(operator.getitem, (call, i))
            for member in cut.run.nodes:
                if member in cut.same:
                    copies[member] = copies[cut.same[member]]
                elif member in cut.views:
                    copies[member] = graph.node_copy(member, copies.__getitem__)
    return fx.GraphModule(module, graph)


def _after_the_graph(module: fx.GraphModule) -> list[str]:
    """Names what dynamo could not capture. Nothing lies between data-parallel training's parts."""
    ending = getattr(module, "compile_subgraph_reason", None)
    if ending is None or not ending.graph_break or ending.reason.startswith("DDPOptimizer"):
        return []
    at = "".join(f" at {frame.filename}:{frame.lineno}" for frame in ending.user_stack[-1:])
    return [f"the code{at}: dynamo ends its graph: {ending.reason.splitlines()[0]}"]


class Backend:
    def __call__(
        self, module: fx.GraphModule, inputs: list[Any], **settings: Any
    ) -> Callable[..., Any]:
        """The modes of ``torch.compile`` tune inductor alone, and change nothing here."""
        if settings.get("options"):
            raise ValueError(f'the back end "nnacl" has no options, but got {settings["options"]}')
        graph, lines = module.graph, _after_the_graph(module)
        formulas = Formulas(graph)
        if reason := why_none_runs_here(graph, formulas, inputs):
            lines.append(f"a whole graph: {reason}")
            left, stretches = {}, {}
        else:
            left = left_in_pytorch(graph, formulas)
            stretches = _stretches(graph, formulas, left)
        lines += [f"{_place(node)}: {left[node]}" for node in graph.nodes if node in left]
        joined = _joined(module, stretches).forward

        def run(*arguments: Any) -> Any:
            report.note(lines)
            return joined(*arguments)

        return run

    def reset(self) -> None:
        """Frees the idle memory, for ``torch.compiler.reset()``."""
        ARENAS.clear()


backend = Backend()
