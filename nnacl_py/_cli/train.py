"""``train``."""

import os
import time
from argparse import Namespace
from typing import Any

from .._base.arrays import checksum
from .._base.runtime import get_num_threads, isa
from .._files.container import opened_file
from .._model.model import Model
from .._predicting.opening import is_onnx, is_pretrained, open_model
from .._predicting.text_models import generates, takes_text
from .._provenance.meaning import meaning_of, origin_of
from .._training import plots
from .._training.checkpoint import restore_changes
from .._training.fitting import Fit
from .._training.preference import Preference
from .._training.step_reports import StepReports
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from . import checksums, recipe
from .arguments import given_flags, refuse
from .checkpointing import RunCheckpoint
from .image_job import image_job
from .job import Job, say, settings_of
from .output import check_distinct, check_output, fresh_output, write_output
from .resuming import Earlier, Run, find_earlier
from .score_notes import remarks
from .starting_model import BUILT_IN, weights_file
from .text_job import text_job

MOST_CLASSES_TABLED = 50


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
        given, own = given_flags(args) if earlier.run else {}, os.path.realpath(earlier.path)
        names = {name for name in names & set(given) if os.path.realpath(given[name]) != own}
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


def _prepare(args: Namespace, run: Run, earlier: Earlier | None) -> tuple[Job, int]:
    """Also gives the number of epochs in all."""
    start = _checked_start(args, run, earlier)
    resumed = Trainer.load(earlier.path) if earlier and earlier.is_whole else None
    args.resume = resumed is not None  # any other job must be built just as it first was
    start = resumed.model if resumed else start
    if not resumed and (start is None or origin_of(start) is None):
        refuse(args, ("frozen_weights",), "is for pretrained transformers")
    settings = settings_of(args, resumed.model.metadata if resumed else {})
    if start is not None and takes_text(start):
        job = text_job(args, settings, resumed, start)
    else:
        if args.beta or args.task not in (None, "classify"):
            raise ValueError("--beta, and any --task but classify, need a language model")
        job = image_job(args, settings, resumed, start)
    sets = [data for pair in (job.train, job.validation, job.test) for data in pair or ()]
    run.sources["data"] = checksums.of_data(sets, meaning_of(job.trainer.model).classes)
    if earlier:
        earlier.check_sources(run)
    if earlier and not earlier.is_whole:
        with opened_file(earlier.path) as file:
            restore_changes(stepper_of(job.trainer), file)
    return job, recipe.settle(job.trainer, args, settings, job.train[0])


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


def _run_epochs(job: Job, fit: Fit, epochs: int) -> None:
    trainer = job.trainer
    say(*job.notes, recipe.described(trainer))
    if trainer.steps:
        say(f"resuming after step {trainer.steps:,}, with {trainer.epoch} epochs done")
    elif epochs and job.test and isinstance(trainer.loss, Preference):
        say(f"before training, the test accuracy is {_scores(job, job.test)['accuracy']:.4f}")
    elif epochs and job.test and generates(trainer.model):
        say(f"before training, the test loss is {_loss(job, job.test):.4f}")
    start = time.perf_counter()
    done = len(fit.run(epochs)["loss"])
    seconds = time.perf_counter() - start
    say(f"{done} epochs in {seconds:.1f} s on {isa()}, {get_num_threads()} threads")


def _classifier_result(job: Job, test: tuple[Any, Any], args: Namespace) -> str:
    report = job.trainer.report(*test, job.trainer.model.metadata["batch_size"])
    if len(report.classes) <= MOST_CLASSES_TABLED:
        say(*str(report).splitlines()[:-1])
    say(*remarks(report))
    if args.plot:
        report.plot(args.plot)
    return f"test accuracy {report.accuracy:.4f}"


def _scores(job: Job, rows: tuple[Any, Any]) -> dict[str, float]:
    return job.trainer.evaluate(*rows, job.trainer.model.metadata["batch_size"])


def _loss(job: Job, rows: tuple[Any, Any]) -> float:
    return _scores(job, rows)["loss"]


def _result(job: Job, args: Namespace) -> str:
    if job.test and not generates(job.trainer.model):
        return _classifier_result(job, job.test, args)
    if args.plot:
        plots.draw(args.plot, job.trainer.history)
    if job.test and isinstance(job.trainer.loss, Preference):
        scores = _scores(job, job.test)
        say(f"test loss {scores['loss']:.4f}, reward accuracy {scores['reward_accuracy']:.4f}")
        return f"test accuracy {scores['accuracy']:.4f}"
    if job.test:
        return f"test loss {_loss(job, job.test):.4f}"
    losses = job.trainer.history["loss"]
    is_latest = losses and not job.validation  # which may have chosen an earlier epoch
    return f"training loss {losses[-1] if is_latest else _loss(job, job.train):.4f}"


def train(args: Namespace) -> None:
    earlier = find_earlier(args)
    _check(args, earlier)
    run, reports = Run.of(args, earlier), StepReports(None, args.validate_every, args.log)
    job, last_epoch = _prepare(args, run, earlier)
    trainer, model = job.trainer, job.trainer.model
    if not args.output:
        args.output = fresh_output(model, args)
        job.notes.append(f"there is no --output, so the model will be saved as {args.output}")
    check_output(model, args.output, args.checkpoint)
    checkpoint = RunCheckpoint(trainer, args, run, is_resumed=earlier is not None)
    fit = _checked_fit(job, checkpoint, reports)
    with checkpoint.guarding():
        _run_epochs(job, fit, max(last_epoch - trainer.epoch, 0))
        notes = write_output(model, args.output)  # first, so that nothing else can cost the model
        checkpoint.note_safe_output()
        say(*notes)
        print(_result(job, args))
