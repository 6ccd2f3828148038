"""A tokenizer as the keys from which llama.cpp builds its own.

llama.cpp reads no steps. It has a fixed set of ways to split a text, which a file names. So the
name follows from the steps that our tokenizer really takes, and any other steps are refused.
"""

import re
from collections.abc import Mapping
from typing import Any

from gguf import TokenType

from .._text.chat import Chat
from .._text.chat_template import templates_of
from .._text.tokenizer import Tokenizer
from .._text.tokenizer_classes import QWEN2_WORDS, SPACE, Steps
from .._text.tokenizer_settings import CONFIG, TokenizerSettings

Keys = dict[str, Any]  # without "tokenizer." before them
Merges = list[tuple[str, ...]]  # pairs

LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
GPT2_SPLIT, NO_SPLIT, DIGITS = "ByteLevel", "ByteLevel without its regex", "Digits"
# By the steps, and by whether a word that is a token skips the merges.
PRE_TOKENIZERS = {
    ((GPT2_SPLIT,), False): "gpt-2",
    ((DIGITS, GPT2_SPLIT), False): "smollm",
    ((QWEN2_WORDS, NO_SPLIT), False): "qwen2",
    (("NFC", QWEN2_WORDS, NO_SPLIT), False): "qwen2",
    ((LLAMA3_WORDS, NO_SPLIT), True): "llama-bpe",
    ((LLAMA3_WORDS, NO_SPLIT), False): "dbrx",
}
MARK_SPACES, ADD_SPACE = f"Replace ' ' by {SPACE}", f"Prepend {SPACE}"
SENTENCEPIECE_STEPS = ((MARK_SPACES,), (ADD_SPACE, MARK_SPACES))
BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
BYTES = 256
STOP_KEYS = ("eos", "eot", "eom")
# Some of the tokens at which llama.cpp stops whatever a file says.
KNOWN_STOPS = ("<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<end_of_turn>")


def _described(step: Steps | None) -> list[str]:
    """Describe a normalizer or a pre-tokenizer by all that changes its result."""
    match step:
        case None:
            return []
        case {"normalizers": steps} | {"pretokenizers": steps}:
            return [text for inner in steps for text in _described(inner)]
        case {"type": "ByteLevel", "add_prefix_space": True}:
            return ["ByteLevel with add_prefix_space"]
        case {"type": "ByteLevel"}:
            return [GPT2_SPLIT if step.get("use_regex", True) else NO_SPLIT]
        case {"type": "Digits"}:
            return [DIGITS if step["individual_digits"] else "Digits in runs"]
        case {"pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}:
            return [words]
        case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
            return [MARK_SPACES]
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}:
            return [MARK_SPACES]
        case {"type": "Metaspace"}:
            return ["Metaspace with add_prefix_space"]
        case {"type": "Prepend", "prepend": "▁"}:
            return [ADD_SPACE]
    return [step["type"]]


def _byte_level_keys(steps: tuple[str, ...], model: Steps, merges: Merges) -> Keys:
    if not (name := PRE_TOKENIZERS.get((steps, bool(model.get("ignore_merges"))))):
        ways = ", ".join(step[:40] for step in steps) or "no steps"
        advice = f"; set that to false in {CONFIG} before tuning" * ("add_prefix_space" in ways)
        raise ValueError(f"llama.cpp cannot split a text as its tokenizer does ({ways}){advice}")
    if model.get("unk_token") and sum(len(token) == 1 for token in model["vocab"]) < BYTES:
        raise ValueError("its tokenizer has an unk_token for some bytes, which llama.cpp drops")
    # llama.cpp wants a merge, and byte-level text never holds this character.
    pairs = [" ".join(pair) for pair in merges or [(SPACE, SPACE)]]
    return {"ggml.model": "gpt2", "ggml.pre": name, "ggml.merges": pairs}


def _sentencepiece_keys(model: Steps, merges: Merges, tokens: list[str], types: list[int]) -> Keys:
    """llama.cpp joins any two pieces that make a token, best score first, and reads no merges."""
    vocabulary, listed = model["vocab"], set(merges)
    has_bytes = all(
        f"<0x{code:02X}>" in vocabulary or chr(code) in vocabulary for code in range(BYTES)
    )
    if not (model.get("byte_fallback") and has_bytes) or model.get("ignore_merges"):
        raise ValueError("llama.cpp needs byte_fallback, and no ignore_merges, in such a tokenizer")
    for token in (token for token, kind in zip(tokens, types) if kind == TokenType.NORMAL):
        for pair in ((token[:cut], token[cut:]) for cut in range(1, len(token))):
            if pair[0] in vocabulary and pair[1] in vocabulary and pair not in listed:
                raise ValueError(f"its tokenizer lacks the merge {pair}, which llama.cpp makes")
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(token, len(merges))) for token in tokens]
    return {"ggml.model": "llama", "ggml.pre": "default", "ggml.scores": scores}


def _tokens(
    tokenizer: Tokenizer, vocabulary: Mapping[str, int], count: int, steps: tuple[str, ...]
) -> tuple[list[str], list[int]]:
    """Give the text and the type of a token for each of the model's ``count`` embeddings."""
    if (largest := max(vocabulary.values())) >= count:
        raise ValueError(f"its tokenizer has token {largest}, but the model has only {count}")
    tokens, types = [f"[PAD{n}]" for n in range(count)], [int(TokenType.UNUSED)] * count
    has_pieces = steps in SENTENCEPIECE_STEPS
    for token, number in vocabulary.items():
        is_byte = has_pieces and BYTE_TOKEN.fullmatch(token)
        tokens[number], types[number] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for number, added in tokenizer.added_tokens.items():
        flags = ["lstrip", "rstrip", "single_word", *["normalized"] * (ADD_SPACE in steps)]
        if flag := next((flag for flag in flags if getattr(added, flag)), None):
            raise ValueError(f"its token {added.content} has {flag}, which llama.cpp lacks")
        # Gemma lists its runs of spaces here too. Only a normal token's marks become spaces again.
        is_spaces = has_pieces and not added.content.strip(SPACE) and added.content in vocabulary
        if number < count and not is_spaces:
            tokens[number] = added.content
            types[number] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    if len(set(tokens)) < count:
        raise ValueError("two of its tokens have the same text")
    return tokens, list(map(int, types))


def _role_keys(tokenizer: Tokenizer, tokens: list[str]) -> Keys:
    """Say which token starts a text, and which end one."""
    start, stops = tokenizer.prefix, tokenizer.end_ids
    if len(start) > 1:
        raise ValueError("its tokenizer starts a text with several tokens, and llama.cpp with one")
    adds_start = bool(start)
    if templates_of(tokenizer):
        ids, closing = Chat(tokenizer).prompt([{"role": "user", "content": "a"}])
        if closing is not None and closing not in stops:
            stops.append(closing)
        adds_start &= ids[:1].tolist() == start  # llama.cpp would add it to every chat
    if not (stops := [number for number in stops if number < len(tokens)]):
        raise ValueError(f"it names no token that ends a text; set eos_token in its {CONFIG}")
    # The first stays first, since a template's eos_token is that one.
    stops[1:] = sorted(stops[1:], key=lambda number: tokens[number] in KNOWN_STOPS)
    if any(tokens[number] not in KNOWN_STOPS for number in stops[len(STOP_KEYS) :]):
        raise ValueError(f"it has {len(stops)} stop tokens, and a file can name {len(STOP_KEYS)}")
    named = {r: tokens.index(t) for r, t in tokenizer.special_tokens.items() if t in tokens}
    roles = dict(zip(STOP_KEYS, stops))
    roles["bos"] = start[0] if start else named.get("bos_token", stops[0])
    roles |= {"unknown": named["unk_token"]} if "unk_token" in named else {}
    keys: Keys = {f"ggml.{role}_token_id": number for role, number in roles.items()}
    return keys | {"ggml.add_bos_token": adds_start, "ggml.add_eos_token": False}


def vocabulary_keys(tokenizer: Tokenizer, count: int) -> Keys:
    """Describe the tokenizer of a model that has ``count`` embeddings."""
    file = TokenizerSettings(tokenizer.files, tokenizer.source).steps
    model = file["model"]
    marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if "merges" not in model or marks_words:
        raise ValueError("its tokenizer is not byte-pair encoding, as GPT-2 or Llama have it")
    steps = (*_described(file.get("normalizer")), *_described(file.get("pre_tokenizer")))
    merges = [tuple(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]
    tokens, types = _tokens(tokenizer, model["vocab"], count, steps)
    if steps in SENTENCEPIECE_STEPS:
        keys = _sentencepiece_keys(model, merges, tokens, types)
        keys["ggml.add_space_prefix"] = ADD_SPACE in steps
    else:
        keys = _byte_level_keys(steps, model, merges)
    keys |= {"ggml.tokens": tokens, "ggml.token_type": types} | _role_keys(tokenizer, tokens)
    templates = templates_of(tokenizer)
    keys |= {f"chat_template.{name}".removesuffix(".default"): t for name, t in templates.items()}
    others = [name for name in templates if name != "default"]
    return keys | ({"chat_templates": others} if others else {})
