"""The arguments, and the rule that a user's mistake is one line."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import models
from .._base import checks
from .._base.runtime import get_num_threads, isa
from .._base.version import __version__
from .train import train


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nnacl_py: error: {message}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="python -m nnacl_py", description="Train neural networks on the CPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the version, instruction set and thread count")
    add = commands.add_parser("train", help="train a classifier with Adam").add_argument
    add(
        "--data",
        metavar="PATH",
        help="a folder of IDX files, an .npz, "
        "or a folder of images by class (default: the embedded digits)",
    )
    add(
        "--model",
        metavar="NAME",
        default="cnn",
        help=f"{', '.join(models.__all__)}, or an .onnx file (default: cnn)",
    )
    add(
        "--epochs",
        metavar="N",
        type=int,
        default=10,
        help="in all, resumed ones included (default: 10)",
    )
    add("--batch-size", metavar="N", type=int, help="default: 64")
    add("--lr", metavar="X", type=float, help="default: 0.001")
    add("--seed", metavar="N", type=int, default=0, help="default: 0")
    add("--weights", metavar="FILE", help="start from a safetensors file, PyTorch's or nnacl_py's")
    add("--freeze", action="store_true", help="train only the last layer")
    add("--checkpoint", metavar="FILE", help="save here after each epoch, and on Ctrl-C")
    add("--resume", action="store_true", help="go on from --checkpoint")
    add(
        "--size",
        metavar="N",
        type=int,
        help="resize images to N×N (default for photos: 224 or 32, by model)",
    )
    add(
        "--normalize",
        choices=("unit", "imagenet"),
        help="0..1, or ImageNet's statistics (default: as --weights expect)",
    )
    return parser


def _check(args: argparse.Namespace) -> None:
    imported = args.model.lower().endswith(".onnx")
    if args.model.lower().endswith((".pt", ".pth")):
        raise ValueError(
            f"--model {args.model} is named as PyTorch's pickles are, which are never read; "
            "convert a model with torch.onnx.export(model, (x,), 'model.onnx'), or its weights, "
            "for --weights, with safetensors.torch.save_file(state_dict, 'weights.safetensors')"
        )
    if args.model not in models.__all__ and not imported:
        raise ValueError(
            f"--model must be {', '.join(models.__all__)} or an .onnx file, not {args.model!r}"
        )
    if args.resume and not args.checkpoint:
        raise ValueError("--resume needs --checkpoint")
    if args.freeze and not (args.weights or imported or args.resume):
        raise ValueError("--freeze needs --weights or an .onnx model")
    for name, least in (("epochs", 0), ("batch_size", 1), ("size", 1), ("seed", 0)):
        if (value := getattr(args, name)) is not None:
            checks.integer(f"--{name.replace('_', '-')}", value, least, 2**63 - 1)
    if args.lr is not None:
        checks.finite("--lr", args.lr, 0)


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print("nnacl_py: warning:", message, file=sys.stderr)


def _info() -> None:
    text = f"nnacl_py {__version__}\ninstruction set: {isa()}\nthreads: {get_num_threads()}\n"
    print(text, end="")  # one write, so that `head -1` cannot close the pipe halfway


def _run(arguments: Sequence[str] | None) -> int:
    args = _parser().parse_args(arguments)
    if args.command == "info":
        _info()
        return 0
    try:
        _check(args)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            train(args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print("nnacl_py: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 1
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(arguments)
        finally:
            print(end="", flush=True)
    except BrokenPipeError:
        # The reader has gone. Python flushes both streams at exit, and would complain again.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
        return 128 + signal.SIGPIPE
