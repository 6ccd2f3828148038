"""Records a graph's forward pass on a tape, and then its backward pass in reverse."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._activations import CLAMP, NO_CLAMP
from .._arrays import Array
from .._checks import Shape
from . import broadcast
from .fusion import fuse
from .node import Call, DeferredNormGrad, Gradients, Node, Upstream
from .tape import Buffer, Tape


class _Recorded(NamedTuple):
    node: Node
    call: Call
    output: Buffer
    backward: Callable[[Upstream], Gradients]


class ForwardPass:
    """``shapes`` has every tensor's shape, with the batch. The last node's output is the result.

    ``input_grad`` says whether a backward pass may be asked for the inputs' gradients.
    """

    def __init__(
        self,
        tape: Tape,
        nodes: Sequence[Node],
        shapes: dict[int, Shape],
        inputs: Sequence[Buffer],
        *,
        training: bool,
        input_grad: bool,
        counter: Array,
    ) -> None:
        self._tape = tape
        self._inputs = range(len(inputs))
        self._result = nodes[-1].output if nodes else 0
        self._recorded: list[_Recorded] = []
        buffers = dict(enumerate(inputs))
        calls: dict[int, Call] = {}
        differentiable = set(self._inputs if input_grad else ())
        fused = fuse(nodes, shapes)
        measured = {
            n.inputs[0] for n in fused if training and n.layer._is_batch_norm and n.layer._learns
        }
        for node in fused:
            before = calls.get(node.inputs[0])
            learns = training and node.layer._learns
            if learns or (training and not differentiable.isdisjoint(node.reads)):
                differentiable.add(node.output)
            call = calls[node.output] = Call(
                inputs=[buffers[tensor] for tensor in node.inputs],
                input_shapes=[shapes[tensor] for tensor in node.inputs],
                output_shape=shapes[node.output],
                listed=node.listed,
                addend=None if node.addend is None else buffers[node.addend],
                clamp=node.clamp,
                training=training,
                learns=learns,
                recording=node.output in differentiable,
                counter=counter,
                position=abs(node.output),
                deferred=node.deferred,
                input_norm=before.output_norm if before else None,
                input_moments=before.output_moments if before else None,
                measured=node.output in measured,
            )
            tape.label = node.name
            buffers[node.output], backward = node.layer._lower(tape, call)
            self._recorded.append(_Recorded(node, call, buffers[node.output], backward))
        self.output = buffers[self._result]

    def _deferrable_gradients(self, wanted: set[int]) -> set[int]:
        """Tensors whose producer can apply the gradient of a batch norm that alone reads them."""
        readers = Counter(tensor for r in self._recorded for tensor in r.node.reads)
        return {
            node.output
            for node, call, _, _ in self._recorded
            if readers[node.output] == 1
            and node.inputs[0] in wanted
            and node.layer._applies_norm_grad(call)
        }

    def record_backward(self, dy: Buffer, input_grads: Sequence[bool]) -> list[Buffer | None]:
        """Goes no further back than the earliest layer that learns or input that is asked for."""
        tape = self._tape
        tape.backward = True
        wanted = {tensor for tensor in self._inputs if input_grads[tensor]}
        for node, call, _, _ in self._recorded:
            if call.learns or not wanted.isdisjoint(node.reads):
                wanted.add(node.output)
        gradients = {self._result: dy}
        deferrable = self._deferrable_gradients(wanted)
        deferred: dict[int, DeferredNormGrad | None] = {}

        def contribute(tensor: int, gradient: Buffer | None) -> None:
            if gradient is not None and tensor in wanted:
                earlier = gradients.get(tensor)
                gradients[tensor] = (
                    gradient if earlier is None else broadcast.add(tape, earlier, gradient)
                )

        for node, call, y, backward in reversed(self._recorded):
            if node.output not in wanted:
                continue
            tape.label = node.name
            dy = gradients.pop(node.output)
            if call.clamp != NO_CLAMP and not node.layer._masks_its_clamp(call):
                dy = tape.compute(
                    "activation_grad",
                    (CLAMP, y.size),
                    [dy, y],
                    call.output_shape,
                    call.clamp[::-1],
                    overwrites=[dy, y],
                )
            if node.addend is not None:
                contribute(node.addend, dy)
            asked = [tensor in wanted for tensor in node.inputs]
            if not (call.learns or any(asked)):
                continue
            pending = gradients.pop(node.inputs[0], None) if node.layer._adds_to_pending else None
            up = Upstream(
                dy, asked, pending, deferred.get(node.output), node.inputs[0] in deferrable
            )
            for tensor, gradient in zip(node.inputs, backward(up)):
                contribute(tensor, gradient)
            deferred[node.inputs[0]] = up.dx_norm
        return [gradients[tensor] if input_grads[tensor] else None for tensor in self._inputs]
