"""The arguments of ``generate`` and ``chat``."""

from argparse import ArgumentParser

from .._graph.compact_parameter import STORAGES

USUAL_NEW_TOKENS, USUAL_BATCH = 100, 8


def _add_shared(parser: ArgumentParser, usual_length: object) -> None:
    add = parser.add_argument
    add("--adapters", metavar="FOLDER", help="LoRA adapters for the model, in PEFT's files")
    add(
        "--weights",
        choices=("float32", *STORAGES),
        help="store a pretrained model's matrices in this type; int8 is fastest, but rounds them "
        "(default: as the checkpoint has them)",
    )
    add("--system", metavar="STRING", help="a chat's system message")
    add("--seed", metavar="N", type=int, default=0, help="default: 0")

    add = parser.add_argument_group("decoding (these override generation_config.json)").add_argument
    add("--max-new-tokens", metavar="N", type=int, help=f"default: {usual_length}")
    add("--temperature", metavar="X", type=float, help="default: 0, which is greedy")
    add("--top-k", metavar="N", type=int, help="sample from the N likeliest tokens; 0 for all")
    add("--top-p", metavar="X", type=float, help="sample from the top X of the probability mass")
    add("--min-p", metavar="X", type=float, help="drop tokens under X times the top probability")
    add("--repetition-penalty", metavar="X", type=float, help="such as 1.1 (default: 1, none)")
    add("--no-generation-config", action="store_true", help="use only that file's stop tokens")


def add_generate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", nargs="?")
    add(
        "--prompts",
        metavar="FILE",
        help="a prompt in each line, or a table or JSON with the column prompt; prints JSON Lines",
    )
    add("--encoding", metavar="NAME", help="that file's encoding (default: utf-8)")
    add("--batch-size", metavar="N", type=int, help=f"prompts at once (default: {USUAL_BATCH})")
    add("--raw", action="store_true", help="continue the prompt, even if the model can chat")
    _add_shared(parser, USUAL_NEW_TOKENS)


def add_chat_flags(parser: ArgumentParser) -> None:
    _add_shared(parser, "all that the context has room for")
