"""The commands and their arguments."""

import argparse
import functools
import re
from typing import Any, NoReturn

from .._base import checks
from .._base.version import __version__
from .._compiler.precision import PRECISIONS
from .._graph.compact_parameter import STORAGES
from .._tasks.kinds import KINDS
from .._tasks.options import Default, DefaultName, flag
from .._tasks.starting_model import BUILT_IN
from ..data._numbers import MARKS
from ..data._texts import PAIR_COLUMN
from ..gguf import TYPES, USUAL_TYPE
from .generation_flags import add_chat_flags, add_generate_flags
from .meaning_flags import add_pixel_flags, add_task_flag

SAVED = "a saved model or checkpoint, an .onnx file, a Hugging Face folder or a hub name"
LEAST = {
    **dict.fromkeys(("epochs", "seed"), 0),
    **dict.fromkeys(("accumulate", "validate_every"), 1),
    **dict.fromkeys(("batch_size", "size", "lora", "patience", "max_length", "max_new_tokens"), 1),
}
UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nnacl_py: error: {message}\n")


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?((?:[kmg]i?)?)b?", text.strip().lower())
    if not match or not (count := round(float(match[1]) * UNITS[match[2]])):
        raise argparse.ArgumentTypeError(f"must be a size such as 200MB or 1.5GiB, not {text!r}")
    return count


def _names(text: str) -> str:
    if not (names := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError(f"must be names such as q_proj,v_proj, not {text!r}")
    return ",".join(names)


def _add_text_files(group: Any, *names: str) -> None:
    for name in names:
        usual = PAIR_COLUMN if name == "pair" else name
        group.add_argument(
            f"--{name}-column", metavar="NAME", help=f"the column to read (default: {usual})"
        )
    help = "the decimal mark, for numbers such as 1,500 (default: inferred from the table)"
    group.add_argument("--decimal", choices=tuple(MARKS), help=help)
    help = "the encoding of text files without a BOM, such as windows-1252 (default: utf-8)"
    group.add_argument("--encoding", metavar="NAME", help=help)


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        metavar="PATH",
        help="a table, a folder of images by class or with masks, a folder of IDX files or an "
        ".npz; for a text model, also JSON, CoNLL, plain text or a folder of them (default: the "
        "embedded digits)",
    )
    add(
        "--model",
        metavar="NAME",
        default=DefaultName("cnn"),
        help=f"{', '.join(BUILT_IN)}; or {SAVED}",
    )
    add(
        "--task",
        choices=tuple(KINDS),
        help="what to learn (default: inferred from the model and the data)",
    )
    add(
        "--weights",
        metavar="FILE",
        help="start from a safetensors file, PyTorch's or nnacl_py's; or its name on the hub",
    )

    add = parser.add_argument_group("results").add_argument
    add(
        "--output",
        metavar="PATH",
        help="a .safetensors, .onnx or .gguf file or, for a pretrained model, a folder "
        "(default: a fresh name in runs/)",
    )
    add("--plot", metavar="FILE.png", help="plot the training curves and the test results")
    add("--log", metavar="FOLDER", help="write each step's loss and all scores for TensorBoard")
    add("--validate-every", metavar="N", type=int, help="also show the scores every N steps")
    add("--checkpoint", metavar="FILE", help="also keep the whole trainer here, after each epoch")
    add("--resume", action="store_true", help="continue where the same command stopped")

    add = parser.add_argument_group("recipe").add_argument
    add(
        "--epochs",
        metavar="N",
        type=int,
        default=Default(10),
        help="the total, even when resuming (default: 10; 3 for transformers, up to 30 for tables)",
    )
    add("--batch-size", metavar="N", type=int, help="default: 64, or less for a transformer")
    add("--accumulate", metavar="N", type=int, help="accumulate gradients over N batches")
    add("--lr", metavar="X", type=float, help="default: 0.001, or less for a transformer")
    add("--seed", metavar="N", type=int, default=Default(0), help="default: 0")
    add("--freeze", action="store_true", help="train only the head")
    add("--lora", metavar="RANK", type=int, help="train only low-rank adapters, and the head")
    add("--lora-alpha", metavar="X", type=float, help="LoRA's alpha (default: twice the rank)")
    add(
        "--lora-targets",
        metavar="NAMES",
        type=_names,
        help="the layers to adapt, as q_proj,v_proj (default: all dense layers but the head)",
    )
    add(
        "--beta",
        metavar="X",
        type=float,
        help="DPO's beta: a larger value changes the model less (default: 0.1)",
    )
    add("--balance", action="store_true", help="weight all classes equally in the loss")
    add(
        "--patience",
        metavar="N",
        type=int,
        help="stop after N epochs without a lower validation loss, and keep the best weights",
    )
    add(
        "--test-fraction",
        metavar="X",
        type=float,
        help="hold out this share of the rows; 0 trains on all (default: 0.2, up to 3,000 rows)",
    )

    add = parser.add_argument_group("speed and memory").add_argument
    add(
        "--precision",
        choices=PRECISIONS,
        help="for matrix multiplication (default: auto for a pretrained transformer, else float32)",
    )
    add(
        "--memory-limit",
        metavar="SIZE",
        type=_bytes,
        help="recompute activations to keep them within this size: bytes, 200MB or 1.5GiB",
    )
    add(
        "--frozen-weights",
        choices=tuple(STORAGES),
        help="with --lora or --freeze, store a transformer's large matrices in this type",
    )

    images = parser.add_argument_group("images")
    images.add_argument("--augment", action="store_true", help="shift and flip images at random")
    add_pixel_flags(images, "the model's own, or for photos 224 or 32")
    help = "the mask value or colour to ignore, or none (default: 255, unless it is white)"
    images.add_argument("--ignore-value", metavar="N", help=help)

    text = parser.add_argument_group("text and tables")
    _add_text_files(text, "text", "pair", "label")
    text.add_argument(
        "--max-length",
        metavar="N",
        type=int,
        help="truncate to N tokens (default: the model's limit; for a classifier up to 512)",
    )
    help = "numeric columns to treat as categories, as zip,region"
    text.add_argument("--categories", metavar="NAMES", help=help)
    text.add_argument("--ignore-columns", metavar="NAMES", help="columns not to learn from")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="*", help="photos, tables or text files, or their folders")
    add("--text", metavar="STRING", action="append", help="an input text; may be repeated")
    add(
        "--text-pair",
        metavar="STRING",
        action="append",
        help="a pair's second text; may be repeated",
    )
    help = "an .npy file for vectors, or a folder for masks"
    add("--output", metavar="PATH", dest="answers_path", help=help)
    add("--prompt-name", metavar="NAME", help="an embedding model's prompt, as query or document")
    add("--precision", choices=PRECISIONS, help="for matrix multiplication (default: float32)")
    _add_text_files(parser, "text", "pair")
    add_task_flag(parser)
    add_pixel_flags(parser)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="PATH", help="as for train: its test part, or else all of it")
    add("--trained-rows", action="store_true", help="also score rows that the model was trained on")
    add("--plot", metavar="FILE.png", help="draw the confusion matrix, or the like")
    add_task_flag(parser)
    _add_text_files(parser, "text", "pair", "label")
    add_pixel_flags(parser)


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file", metavar="FILE", help="ends in .onnx, .gguf for llama.cpp, or .nnacl to train from C"
    )
    add("--type", type=str.lower, choices=TYPES, help=f"for .gguf; default: {USUAL_TYPE}")
    add("--batch-size", metavar="N", type=int, help="for .nnacl: the largest batch; default: 16")
    add("--max-length", metavar="N", type=int, help="for .nnacl: the largest size of a free axis")


@functools.cache
def new_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nnacl", description="Train neural networks on the CPU.")
    parser.add_argument("--version", action="version", version=f"nnacl_py {__version__}")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("info", help="show the version, instruction set and thread count")
    _add_train(commands.add_parser("train", help="train a model on a table, photos or text"))
    for name, add_arguments, help in (
        ("predict", _add_predict, "print predictions for photos, texts or rows as CSV"),
        ("evaluate", _add_evaluate, "score a model on data that it has not seen"),
        ("export", _add_export, "write a model as ONNX or GGUF, or for training from C"),
        ("generate", add_generate_flags, "let a language model answer or continue prompts"),
        ("chat", add_chat_flags, "talk with a language model"),
    ):
        command = commands.add_parser(name, help=help)
        command.add_argument("--model", metavar="PATH", required=True, help=SAVED)
        add_arguments(command)
    return parser


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Give those that the user has typed, in the order of their names."""
    defaults = vars(new_parser().parse_args([args.command]))
    return {
        name: value
        for name, value in sorted(vars(args).items())
        if (type(value), value) != (type(defaults[name]), defaults[name])
    }


def check_numbers(args: argparse.Namespace) -> None:
    for name, value in vars(args).items():
        if value is not None and name in LEAST:
            checks.integer(flag(name), value, LEAST[name], 2**63 - 1)
        elif value is not None and name in ("lr", "temperature", "test_fraction"):
            checks.finite(flag(name), value, 0)
        elif value is not None and name in ("lora_alpha", "beta"):
            checks.positive(flag(name), value)
    if (vars(args).get("test_fraction") or 0) >= 1:
        raise ValueError("--test-fraction must be below 1, such as 0.1 for a tenth")
