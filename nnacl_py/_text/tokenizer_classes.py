"""The steps that transformers' tokenizer classes put around a checkpoint's vocabulary.

Such a class takes only the vocabulary and the merges from ``tokenizer.json``. It makes the other
steps from ``tokenizer_config.json``, and has its own defaults for the special tokens.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Steps = dict[str, Any]  # as tokenizer.json describes them
Settings = Mapping[str, Any]

SPACE = "▁"  # as SentencePiece writes it
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class TokenizerClass(NamedTuple):
    kind: str  # of the vocabularies that it is for; see kind_of()
    steps: Callable[[Steps, Settings], Steps]  # from those in the file
    special_tokens: Mapping[str, str]  # the defaults, by role
    frame: tuple[str, str] | None = None  # the roles around a text, unless the file tells them


def _replacing(old: str, new: str) -> Steps:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _metaspace(scheme: str, *, split: bool) -> Steps:
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": split}


def _byte_level(settings: Settings, *, use_regex: bool = True) -> Steps:
    adds_space = bool(settings.get("add_prefix_space"))
    options = {"add_prefix_space": adds_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel"} | options


def _bpe(file: Steps, **options: Any) -> Steps:
    return {"type": "BPE"} | {key: file["model"][key] for key in ("vocab", "merges")} | options


def _bert(file: Steps, settings: Settings) -> Steps:
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": settings["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": file["model"]["vocab"],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _gpt2(file: Steps, settings: Settings) -> Steps:
    level = _byte_level(settings)
    return {"normalizer": None, "pre_tokenizer": level, "model": _bpe(file), "decoder": level}


def _qwen2(file: Steps, settings: Settings) -> Steps:
    words = {"pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated", "invert": False}
    parts = [{"type": "Split"} | words, _byte_level(settings, use_regex=False)]
    return _gpt2(file, settings) | {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": parts},
    }


def _from_pieces(*then: Steps) -> Steps:
    decoders = [_replacing(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *then]
    return {"type": "Sequence", "decoders": decoders}


def _llama(file: Steps, settings: Settings) -> Steps:
    adds_space = settings.get("add_prefix_space") in (None, True)
    scheme = "never" if not adds_space else "always" if settings.get("legacy") else "first"
    stripping = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {
        "normalizer": None,
        "pre_tokenizer": _metaspace(scheme, split=False),
        "model": _bpe(file, fuse_unk=True, byte_fallback=True),
        "decoder": _from_pieces(*[stripping] * adds_space),
    }


def _gemma(file: Steps, settings: Settings) -> Steps:
    return {
        "normalizer": _replacing(" ", SPACE),
        "pre_tokenizer": None,
        "model": _bpe(file, fuse_unk=True, byte_fallback=True, unk_token=settings["unk_token"]),
        "decoder": _from_pieces(),
    }


def _xlm_roberta(file: Steps, settings: Settings) -> Steps:
    normalizer = file.get("normalizer") or {}
    maps = (n for n in normalizer.get("normalizers", [normalizer]) if "precompiled_charsmap" in n)
    spaces = _metaspace("always" if settings.get("add_prefix_space", True) else "never", split=True)
    words = [{"type": "WhitespaceSplit"}, spaces]
    return {
        "normalizer": next(maps, None),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": words},
        "model": {"type": "Unigram", "vocab": file["model"]["vocab"], "unk_id": 3},
        "decoder": spaces,
    }


def _roles(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_END = "<|endoftext|>"
_BERT = _roles(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_LLAMA = _roles(bos="<s>", eos="</s>", unk="<unk>")
_ROBERTA = _LLAMA | _roles(sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_GEMMA = _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
BERT = TokenizerClass("WordPiece", _bert, _BERT, ("cls_token", "sep_token"))
# By their names, without "Tokenizer" and "Fast".
CLASSES = dict.fromkeys(("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert"), BERT) | {
    "Roberta": TokenizerClass("ByteLevel", _gpt2, _ROBERTA, ("cls_token", "sep_token")),
    "XLMRoberta": TokenizerClass("Unigram", _xlm_roberta, _ROBERTA, ("bos_token", "eos_token")),
    "MPNet": BERT._replace(special_tokens=_ROBERTA | _roles(unk="[UNK]")),
    "GPT2": TokenizerClass("ByteLevel", _gpt2, _roles(bos=_END, eos=_END, unk=_END)),
    "Qwen2": TokenizerClass("ByteLevel", _qwen2, _roles(eos=_END, unk=_END, pad=_END)),
    "Llama": TokenizerClass("SentencePiece", _llama, _LLAMA),
    "Gemma": TokenizerClass("SentencePiece", _gemma, _GEMMA),
}
PLAIN_CLASSES = ("", "PreTrained", "TokenizersBackend", "PythonBackend", "Bloom")
CLASSES_OF_MODELS = {
    "bert": "Bert",
    "distilbert": "Bert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "gpt2": "GPT2",
    "mpnet": "MPNet",
    "qwen2": "Qwen2",
    "qwen3": "Qwen2",
    "gemma3_text": "Gemma",
}
# Their checkpoints often name a wrong class, so that transformers passes over it.
DISTRUSTED_MODELS = ("qwen2", "mistral", "modernbert")


def class_name(settings: Settings, model_config: Settings) -> str:
    """Returns the class that ``AutoTokenizer`` takes, as CLASSES names it."""
    model_type = str(model_config.get("model_type"))
    declared = settings.get("tokenizer_class") or model_config.get("tokenizer_class")
    if not declared or model_type in DISTRUSTED_MODELS:
        return CLASSES_OF_MODELS.get(model_type, "")
    return str(declared).removesuffix("Fast").removesuffix("Tokenizer")


def kind_of(file: Steps) -> str | None:
    """Returns the way in which a vocabulary was made. Old files do not name their model's type."""
    model = file["model"]
    if "merges" not in model:
        is_wordpiece = "continuing_subword_prefix" in model
        return "WordPiece" if is_wordpiece else "Unigram" if type(model["vocab"]) is list else None
    steps = json.dumps([file.get("normalizer"), file.get("pre_tokenizer")], ensure_ascii=False)
    return "ByteLevel" if "ByteLevel" in steps else "SentencePiece" if SPACE in steps else None
