"""Runs a command, under the rule that a user's mistake is one line."""

import os
import warnings
from collections.abc import Sequence

from .. import _core
from .._base.runtime import get_num_threads, isa
from .._base.version import __version__
from .._training.interrupts import exit_status, stopping_in_order
from .._training.progress import say
from .arguments import check_numbers, new_parser
from .chat import chat
from .evaluate import evaluate
from .export import export
from .generate import generate
from .predict import predict
from .terminal import plain_stdout
from .train import train

COMMANDS = {
    command.__name__: command for command in (train, predict, evaluate, export, generate, chat)
}
CLOSED_PIPE_STATUS = 141  # as a shell reports death by SIGPIPE


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    say(f"nnacl_py: warning: {message}")


def _info() -> None:
    text = f"nnacl_py {__version__}\ninstruction set: {isa()}\nthreads: {get_num_threads()}\n"
    faster = [name for name in ("int16", "int8", "bfloat16") if _core.speed_of(name) > 1]
    text += f"faster than float32: {', '.join(faster) or 'nothing'}\n"
    print(text, end="")  # one write, so that `head -1` cannot close the pipe halfway


def _run(arguments: Sequence[str] | None) -> int:
    args = (parser := new_parser()).parse_args(arguments)
    if args.command is None:
        parser.print_help()
        return 0
    if args.command == "info":
        _info()
        return 0
    try:
        check_numbers(args)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            COMMANDS[args.command](args)
    except KeyboardInterrupt as stop:
        return exit_status(stop)
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say(" ".join(["nnacl_py: error:", *(str(error) or "out of memory").split()]))
        return 1
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with plain_stdout():
            try:
                with stopping_in_order():
                    return _run(arguments)
            finally:
                print(end="", flush=True)
    except BrokenPipeError:
        # The reader has gone. Python flushes both streams at exit, and would complain again.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
        return CLOSED_PIPE_STATUS
