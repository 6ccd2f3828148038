"""``--resume``: finding a run's checkpoint, and making sure that the command is that run's."""

import glob
import os
from argparse import Namespace
from typing import Any, NamedTuple

from .._base import checks
from .._base.arrays import checksum
from .._files.container import blamed, opened_file
from .._tasks.options import flag
from .._training.progress import say
from .arguments import check_numbers, given_flags
from .output import beside, runs_folder

CHECKPOINT = ".checkpoint"
SOURCES = {"data": "other", "model": "another", "weights": "other"}
PLACES = ("output", "checkpoint", "resume", "plot", "log", "validate_every")
# Runs that differ in these alone are the same run, taken further or on another machine.
EXTENT = ("epochs", "precision", "memory_limit")
CHANGEABLE = (*EXTENT, "lr", "batch_size", "patience", "augment")


class Run(NamedTuple):
    """What a checkpoint notes of its command. It holds no path, since users share checkpoints."""

    command: int  # a checksum of the first command, which tells the runs in a folder apart
    flags: dict[str, Any]
    sources: dict[str, int]  # a checksum for each of SOURCES that is known so far

    @classmethod
    def of(cls, args: Namespace, earlier: "Earlier | None" = None) -> "Run":
        given = {name: value for name, value in given_flags(args).items() if name not in PLACES}
        command = checksum([], [item for item in given.items() if item[0] not in EXTENT])
        flags = {name: value for name, value in given.items() if name not in SOURCES}
        if earlier and earlier.run:
            return cls(earlier.run.command, flags, dict(earlier.run.sources))
        return cls(command, flags, {})


class Earlier(NamedTuple):
    """The checkpoint that a run goes on from."""

    path: str
    is_whole: bool  # a trainer, rather than just what training has changed
    run: Run | None  # None if it was saved from Python, or by a release that noted none

    def check_sources(self, run: Run) -> None:
        if self.run is None:
            return
        for name, known in self.run.sources.items():
            if run.sources[name] != known:
                if name == "data" and "patience" in run.flags.keys() - self.run.flags.keys():
                    raise ValueError(
                        f"{self.path} was trained without --patience, which would now choose on "
                        "rows that it has seen; leave out --patience, or --resume to start anew"
                    )
                raise ValueError(
                    f"{self.path} was trained with {SOURCES[name]} {flag(name)}; give the same, "
                    "or leave out --resume to start anew"
                )


def _earlier(path: str) -> Earlier:
    with opened_file(path) as file:
        entry, is_whole = file.description.get("run"), "model" in file.description
        run = entry and Run(entry["command"], dict(entry["flags"]), dict(entry["sources"]))
    return Earlier(path, is_whole, run)


def _newest_in(runs: str, command: int) -> str | None:
    paths = sorted(glob.glob(os.path.join(runs, f"*{CHECKPOINT}")), key=os.path.getmtime)[::-1]
    for path in paths:
        if (run := _earlier(path).run) and run.command == command:
            return path
    if paths:
        outputs = [path.removesuffix(CHECKPOINT) for path in paths]
        raise ValueError(
            f"no stopped run in {runs}/ had these flags, --data and --model; repeat its command, "
            f"choose it by --output ({checks.listing(outputs, 3)}), or leave out --resume"
        )
    return None


def _take_flags(args: Namespace, path: str, flags: dict[str, Any]) -> None:
    """Let the run's flags stand for those that are left out now."""
    given = Run.of(args).flags
    for name, value in given.items():
        earlier = flags.get(name, 0 if name == "seed" else None)
        if name not in CHANGEABLE and value != earlier:
            words = f"with {flag(name)} {earlier}" if name in flags else f"without {flag(name)}"
            raise ValueError(f"{path} was trained {words}, which cannot change on resuming")
    known = vars(args).keys() - {*given, *SOURCES, *PLACES}
    vars(args).update({name: value for name, value in flags.items() if name in known})
    with blamed(path):
        check_numbers(args)


def find_earlier(args: Namespace) -> Earlier | None:
    """Find what ``--resume`` goes on from, and complete ``args`` by that run's flags and output."""
    if not args.resume:
        return None
    path = args.checkpoint or (args.output and beside(args.output, CHECKPOINT))
    if not path and (path := _newest_in(runs_folder(args), Run.of(args).command)):
        args.output = path.removesuffix(CHECKPOINT)
    if not (path and os.path.lexists(path)):
        # The run may have been stopped while it still read its data.
        say(f"there is no {path or 'checkpoint'} to resume, so this run starts from the beginning")
        return None
    if (earlier := _earlier(path)).run:
        _take_flags(args, path, earlier.run.flags)
    return earlier
