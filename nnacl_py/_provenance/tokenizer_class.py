"""Corrects a tokenizer's class where it would lose steps with which the model was trained.

transformers 5 builds a ``GPT2Tokenizer`` with GPT-2's split alone, whatever ``tokenizer.json`` has.
SmolLM2 names that class, but learnt with its digits split off first. Without that step, it finds
each item of a numbered list hundreds of times less likely.
"""

from collections.abc import Mapping
from typing import Any

from .._files.json_files import json_bytes, json_object

CONFIG, STEPS = "tokenizer_config.json", "tokenizer.json"
GPT2_CLASSES = ("GPT2Tokenizer", "GPT2TokenizerFast")
# What the plain class must be told, to be like that one otherwise.
GPT2_DEFAULTS = {
    **dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "model_input_names": ["input_ids", "attention_mask"],
}


def keeping_steps(config: dict[str, Any], steps: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the settings under which the steps of ``tokenizer.json`` are kept."""
    match steps.get("pre_tokenizer"):
        case {"pretokenizers": [_, _, *_]} if config.get("tokenizer_class") in GPT2_CLASSES:
            if not config.get("add_prefix_space"):  # which only that class follows
                return GPT2_DEFAULTS | config | {"tokenizer_class": "PreTrainedTokenizerFast"}
    return config


def corrected_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Gives what to replace among a folder's files, so that transformers has our ids."""
    try:
        if (config := json_object(files[CONFIG])).get("tokenizer_class") not in GPT2_CLASSES:
            return {}
        corrected = keeping_steps(config, json_object(files[STEPS]))
    except (KeyError, ValueError):  # whoever needs the tokenizer reports it
        return {}
    return {} if corrected is config else {CONFIG: json_bytes(corrected)}
