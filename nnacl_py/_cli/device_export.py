"""``export`` to a ``.nnacl`` file: a trainer, and a batch of the largest sizes that it will see."""

import os
from argparse import Namespace
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._files.container import is_own_file, opened_file
from .._files.earlier_runs import keep_previous
from .._files.formats import holds_a_model
from .._graph.tensor import Tensor
from .._model.model import Model, ports_of
from .._predicting.opening import is_onnx, is_pretrained, open_model
from .._predicting.pixels import takes_images
from .._provenance.meaning import meaning_of
from .._tasks.kinds import kind_of
from .._training.losses import SoftmaxCrossEntropy
from .._training.stepping import stepper_of
from .._training.terms import GraphTerm, Term
from .._training.trainer import Trainer

BATCH_SIZE = 16


def _holds_a_trainer(source: str) -> bool:
    if is_pretrained(source) or is_onnx(source) or not is_own_file(source):
        return False
    with opened_file(source) as file:
        return "trainer" in file.description


def _new_trainer(model: Model, source: str) -> Trainer:
    """Gives the model the loss of its task, and the optimizer that ``train`` would."""
    if (kind := kind_of(model)) is None or not isinstance(model.output, Tensor):
        raise ValueError(
            f"{source} does not say which loss trains it; give a checkpoint as --model, or make a "
            "Trainer in Python and call its export()"
        )
    return kind.trainer(model)


def _free_sizes(model: Model, args: Namespace) -> list[int]:
    """Returns the largest size of each free axis of the inputs."""
    meaning, axes = meaning_of(model), ports_of(model).free_axes
    if not axes:
        if args.max_length is not None:
            raise ValueError("--max-length is for free axes, and this model's sizes are all fixed")
        return []
    if args.max_length is not None:
        return [checks.integer("--max-length", args.max_length)] * len(axes)
    if takes_images(model) and (framing := meaning.framing_for(model.input_shape)):
        return [framing.size[axis - 1] for _, axis in axes]
    if meaning.max_length is None:
        raise ValueError("give --max-length, the most tokens or steps that the device will see")
    return [meaning.max_length] * len(axes)


def _blank(tensor: Tensor, free: list[int]) -> Array:
    """Returns an array whose free axes take these sizes in turn, and then the last again."""
    sizes = iter(free)
    return np.ones([next(sizes, free[-1]) if n is None else n for n in tensor.shape], tensor.dtype)


def _blank_target(term: Term, shape: tuple[int, ...], free: list[int]) -> Any:
    if isinstance(term, GraphTerm):
        graph = term.loss.traced_graphs[0]
        arrays = (_blank(target, free) for target in graph.target_inputs)
        return graph.targets.build([next(arrays) if there else None for there in graph.present])
    return (
        np.zeros(shape[:-1], int) if isinstance(term.loss, SoftmaxCrossEntropy) else np.zeros(shape)
    )


def export_for_device(args: Namespace) -> list[str]:
    """Writes the file, and returns what to tell the user."""
    rows = (
        BATCH_SIZE if args.batch_size is None else checks.integer("--batch-size", args.batch_size)
    )
    if _holds_a_trainer(args.model):
        trainer = Trainer.load(args.model)
    else:
        trainer = _new_trainer(open_model(args.model), args.model)
    model, objective = trainer.model, stepper_of(trainer).objective
    is_taken = os.path.isfile(args.file) and os.path.getsize(args.file) > 0
    if is_taken and not holds_a_model(args.file):
        raise ValueError(f"{args.file} exists and is not a model; name another file")
    free = [rows, *_free_sizes(model, args)]
    xs = [np.ones(x.sizes, x.dtype) for x in ports_of(model).placeholders(free)]
    shapes = ports_of(model).output_shapes(tuple(free))
    targets = {
        t.chosen.start: _blank_target(t, shapes[t.chosen.start], free) for t in objective.terms
    }
    y = targets.get(0)
    if objective.by_output:
        y = ports_of(model).outputs.build([*map(targets.get, range(len(shapes)))])
    x = ports_of(model).inputs.build(xs)
    notes = [f"the earlier model {keep_previous(args.file)}"] if is_taken else []
    trainer.export(args.file, x, y)
    sizes = " and ".join(dict.fromkeys(str(array.shape) for array in xs))
    summary = f"it trains on up to {sizes}, with {trainer.loss!r} and {trainer.optimizer!r}"
    return [f"saved {args.file}", *notes, summary]
