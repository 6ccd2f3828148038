"""BERT's tokenizer, for checkpoints that have only a ``vocab.txt``."""

from collections.abc import Mapping
from typing import Any

BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
}


def _added(number: int, content: str, special: bool) -> dict[str, Any]:
    stripping = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    return stripping | {
        "id": number,
        "content": content,
        "normalized": not special,
        "special": special,
    }


def wordpiece_tokenizer(
    vocabulary: str, settings: Mapping[str, Any], added: Mapping[str, int]
) -> dict[str, Any]:
    """What ``tokenizer.json`` would hold. ``settings`` are those of ``tokenizer_config.json``."""
    kind = str(settings.get("tokenizer_class", "BertTokenizer"))
    if not kind.removesuffix("Fast").endswith(("BertTokenizer", "ElectraTokenizer")):
        raise ValueError(f"its {kind} needs a tokenizer.json")
    ids = {token: n for n, token in enumerate(vocabulary.removesuffix("\n").split("\n"))}
    unknown, first, last = (settings[f"{role}_token"] for role in ("unk", "cls", "sep"))
    if missing := [token for token in (unknown, first, last) if token not in ids]:
        raise ValueError(f"vocab.txt lacks {missing[0]}")
    special = {token: ids[token] for role in BERT_TOKENS if (token := settings[role]) in ids}
    whole = sorted((number, token) for token, number in {**added, **special}.items())
    return {
        "version": "1.0",
        "added_tokens": [_added(number, token, token in special) for number, token in whole],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": [first, ids[first]],
            "sep": [last, ids[last]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
