"""``train``."""

import functools
import os
import time
from argparse import Namespace

import numpy as np

from .._base.runtime import get_num_threads, isa
from .._model.model import Model
from .._predicting.carried import generates, takes_text
from .._predicting.opening import is_onnx, is_pretrained, open_model
from .._training import plots
from .._training.trainer import Trainer
from .._training.watching import trained_arrays
from . import recipe
from .arguments import refuse
from .image_job import image_job
from .job import Job, say, settings_of
from .output import check_distinct, check_output, write_output
from .scores import remarks
from .starting import BUILT_IN
from .text_job import text_job

MOST_CLASSES_TABLED = 50


def _check(args: Namespace) -> None:
    if args.model.lower().endswith((".pt", ".pth")):
        raise ValueError(
            f"--model {args.model} is named as PyTorch's pickles are, which are never read; "
            "convert a model with torch.onnx.export(model, (x,), 'model.onnx'), or its weights, "
            "for --weights, with safetensors.torch.save_file(state_dict, 'weights.safetensors')"
        )
    is_file = os.path.exists(args.model) or is_onnx(args.model)
    if not (args.model in BUILT_IN or is_file or is_pretrained(args.model)):
        raise ValueError(
            f"--model must be {', '.join(BUILT_IN)}, a saved model, an .onnx file, a pretrained "
            f"folder or a name on the hub, as owner/name; not {args.model!r}"
        )
    if args.resume and not args.checkpoint:
        raise ValueError("--resume needs --checkpoint")
    if args.model in BUILT_IN and not (args.weights or args.resume):
        refuse(args, ("freeze", "lora"), "needs --weights, or a --model that is trained already")
    if not (args.lora or args.freeze or args.resume):
        refuse(args, ("frozen_weights",), "needs --lora or --freeze")
    if args.lora:
        refuse(args, ("freeze",), "and --lora exclude each other: --lora freezes the rest itself")
    read = ("data", "weights") if args.model in BUILT_IN else ("data", "weights", "model")
    check_distinct(args, ("output", "plot"), ("checkpoint", *read))
    if args.plot:
        plots.check_plottable(args.plot)


def _prepare(args: Namespace) -> tuple[Job, int]:
    """Also gives the number of epochs in all."""
    resumed = Trainer.load(args.checkpoint) if args.resume else None
    start: Model | None = resumed.model if resumed else None
    if start is None and args.model not in BUILT_IN:
        start = open_model(args.model, args.frozen_weights or "float32")
    if not resumed and (start is None or start._origin is None):
        refuse(args, ("frozen_weights",), "is for pretrained transformers")
    settings = settings_of(args, resumed.model.metadata if resumed else {})
    if start is not None and takes_text(start):
        job = text_job(args, settings, resumed, start)
    else:
        job = image_job(args, settings, resumed, start)
    return job, recipe.settle(job.trainer, args, settings, len(job.train[1]))


def _fit(job: Job, args: Namespace, epochs: int) -> None:
    trainer, settings = job.trainer, job.trainer.model.metadata
    fit = functools.partial(
        trainer.fit,
        *job.train,
        batch_size=settings["batch_size"],
        validation=job.test,
        checkpoint=args.checkpoint,
        patience=settings.get("patience"),
        keep_best="patience" in settings,
    )
    fit(epochs=0)  # only its checks, so that a mistake is one line and touches no file
    say(*job.notes, recipe.described(trainer))
    if epochs and not (args.output or args.checkpoint):
        say("there is no --output, so the model will not be saved")
    start = time.perf_counter()
    try:
        done = len(fit(epochs=epochs)["loss"])
    except KeyboardInterrupt:
        finite = all(np.isfinite(a).all() for a in trained_arrays(trainer).values())
        if epochs and args.checkpoint and finite:
            trainer.save(args.checkpoint)
            say(f"saved {args.checkpoint}; --resume goes on from here")
        else:
            say("stopped, and nothing was saved")
        raise
    seconds = time.perf_counter() - start
    say(f"{done} epochs in {seconds:.1f} s on {isa()}, {get_num_threads()} threads")


def _classifier_result(job: Job, args: Namespace) -> str:
    report = job.trainer.report(*job.test, job.trainer.model.metadata["batch_size"])
    if len(report.classes) <= MOST_CLASSES_TABLED:
        say(*str(report).splitlines()[:-1])
    say(*remarks(report))
    if args.plot:
        report.plot(args.plot)
    return f"test accuracy {report.accuracy:.4f}"


def _test_loss(job: Job) -> float:
    return job.trainer.evaluate(*job.test, job.trainer.model.metadata["batch_size"])["loss"]


def train(args: Namespace) -> None:
    _check(args)
    job, last_epoch = _prepare(args)
    trainer, model = job.trainer, job.trainer.model
    if args.output:
        check_output(model, args.output)
    epochs = max(last_epoch - trainer.epoch, 0)
    if generates(model) and epochs and not trainer.steps:
        job.notes.append(f"before training, the test loss is {_test_loss(job):.4f}")
    _fit(job, args, epochs)
    if args.output:  # first, so that nothing that follows can cost the model
        say(write_output(model, args.output))
    result = (
        f"test loss {_test_loss(job):.4f}" if generates(model) else _classifier_result(job, args)
    )
    if args.plot and generates(model):
        plots.draw(args.plot, trainer.history)
    if not (args.output or (args.checkpoint and (epochs or args.resume))):
        say("nothing was saved; --output PATH keeps the model")
    print(result)
