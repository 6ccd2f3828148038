"""``train``."""

import os
import time
from argparse import Namespace

from .._base.arrays import checksum
from .._base.runtime import get_num_threads, isa
from .._base.system import path_key
from .._files.container import opened_file
from .._model.model import Model
from .._predicting.opening import is_onnx, is_pretrained, open_model
from .._provenance.meaning import meaning_of, origin_of
from .._tasks import recipe
from .._tasks.kind import Kind, Result
from .._tasks.kinds import prepared
from .._tasks.options import Options, refuse
from .._tasks.setup import Job
from .._tasks.starting_model import BUILT_IN, weights_file
from .._training import plots
from .._training.checkpoint import restore_changes
from .._training.fitting import Fit
from .._training.progress import say
from .._training.step_reports import StepReports
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from . import checksums
from .arguments import given_flags
from .checkpointing import RunCheckpoint
from .output import check_distinct, check_output, fresh_output, write_output
from .resuming import Earlier, Run, find_earlier


def _check(args: Namespace, earlier: Earlier | None) -> None:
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
    if args.model in BUILT_IN and not (args.weights or earlier):
        refuse(args, ("freeze", "lora"), "needs --weights, or a --model that is trained already")
    if not (args.lora or args.freeze or earlier):
        refuse(args, ("frozen_weights",), "needs --lora or --freeze")
    if args.lora:
        refuse(args, ("freeze",), "and --lora exclude each other: --lora freezes the rest itself")
    elif not earlier:
        refuse(args, ("lora_alpha", "lora_targets"), "needs --lora")
    read = ("data", "weights") if args.model in BUILT_IN else ("data", "weights", "model")
    check_distinct(args, ("output", "plot", "log"), ("checkpoint", *read))
    if args.plot:
        plots.check_plottable(args.plot)


def _opened_start(args: Namespace) -> Model | None:
    if args.model in BUILT_IN:
        return None
    return open_model(args.model, args.frozen_weights or "float32")


def _checked_start(args: Namespace, run: Run, earlier: Earlier | None) -> Model | None:
    """Open --model, and note it and --weights in the run. A resumed one must have had the same."""
    names, start = {"model", "weights"}, None
    if earlier and earlier.is_whole:  # it needs neither, and may since have replaced either
        given, own = given_flags(args) if earlier.run else {}, path_key(earlier.path)
        names = {name for name in names & set(given) if path_key(given[name]) != own}
    if "model" in names:
        start = _opened_start(args)
        run.sources["model"] = checksums.of_model(start) if start else checksum([], args.model)
    if "weights" in names:
        run.sources["weights"] = (
            checksums.of_file(weights_file(args.weights)) if args.weights else 0
        )
    if earlier:
        earlier.check_sources(run)
    return None if earlier and earlier.is_whole else start


def _prepare(args: Namespace, run: Run, earlier: Earlier | None) -> tuple[Kind, Job, int]:
    """Also gives the number of epochs in all."""
    start = _checked_start(args, run, earlier)
    resumed = Trainer.load(earlier.path) if earlier and earlier.is_whole else None
    # Any other job is built just as it first was, and then given what training has changed.
    start = resumed.model if resumed else start
    if not resumed and (start is None or origin_of(start) is None):
        refuse(args, ("frozen_weights",), "is for pretrained transformers")
    kind, setup, job = prepared(Options.of(vars(args)), start, resumed)
    sets = [data for pair in (job.train, job.validation, job.test) for data in pair or ()]
    run.sources["data"] = checksums.of_data(sets, meaning_of(job.trainer.model).classes)
    if earlier:
        earlier.check_sources(run)
    if earlier and not earlier.is_whole:
        with opened_file(earlier.path) as file:
            restore_changes(stepper_of(job.trainer), file)
    return kind, job, recipe.settle(job, setup, kind.batch_size)


def _checked_fit(job: Job, checkpoint: RunCheckpoint, reports: StepReports) -> Fit:
    settings = job.trainer.model.metadata
    if reports.validate_every and not (job.validation or job.test):
        raise ValueError("--validate-every needs rows to score, but none are held out")
    return Fit(
        job.trainer,
        *job.train,
        batch_size=settings["batch_size"],
        shuffle=True,
        validation=job.validation or job.test,  # the test part is only shown, and never chooses
        checkpoint=checkpoint,
        progress=True,
        callback=None,
        patience=settings.get("patience"),
        keep_best="patience" in settings,
        reports=reports,
    )


def _run_epochs(kind: Kind, job: Job, fit: Fit, epochs: int) -> None:
    trainer = job.trainer
    say(*job.notes, recipe.described(trainer))
    if trainer.steps:
        say(f"resuming after step {trainer.steps:,}, with {trainer.epoch} epochs done")
    elif epochs and job.test:
        say(*kind.before_training(job, job.test))
    start = time.perf_counter()
    done = len(fit.run(epochs)["loss"])
    seconds = time.perf_counter() - start
    say(f"{done} epochs in {seconds:.1f} s on {isa()}, {get_num_threads()} threads")


def _training_result(job: Job) -> Result:
    losses = job.trainer.history["loss"]
    is_latest = losses and not job.validation  # which may have chosen an earlier epoch
    return Result(f"training loss {losses[-1] if is_latest else job.scores(job.train)['loss']:.4f}")


def _result(kind: Kind, job: Job, plot: str | None) -> str:
    result = kind.tested(job, job.test) if job.test else _training_result(job)
    say(*result.details, *result.remarks)
    if plot:
        plots.draw(plot, job.trainer.history, result.panel)
    return result.last_line


def train(args: Namespace) -> None:
    earlier = find_earlier(args)
    _check(args, earlier)
    run, reports = Run.of(args, earlier), StepReports(None, args.validate_every, args.log)
    kind, job, last_epoch = _prepare(args, run, earlier)
    trainer, model = job.trainer, job.trainer.model
    if not args.output:
        args.output = fresh_output(model, args)
        job.notes.append(f"there is no --output, so the model will be saved as {args.output}")
    check_output(model, args.output, args.checkpoint)
    checkpoint = RunCheckpoint(trainer, args, run, is_resumed=earlier is not None)
    fit = _checked_fit(job, checkpoint, reports)
    with checkpoint.guarding():
        _run_epochs(kind, job, fit, max(last_epoch - trainer.epoch, 0))
        notes = write_output(model, args.output)  # first, so that nothing else can cost the model
        checkpoint.note_safe_output()
        say(*notes)
        print(_result(kind, job, args.plot))
