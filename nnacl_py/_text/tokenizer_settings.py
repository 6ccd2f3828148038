"""What a checkpoint's small files say of its tokenizer, read as transformers reads them."""

from collections.abc import Mapping
from typing import Any

from .._provenance.tokenizer_class import keeping_steps
from ..data._rows.json_records import parse_json
from .tokenizer_classes import BERT, CLASSES, PLAIN_CLASSES, Steps, class_name, kind_of

Token = dict[str, Any]  # the arguments of the package's AddedToken

CONFIG = "tokenizer_config.json"
ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
NOT_IMPLEMENTED = ("split_special_tokens", "fast_tokenizer_files", "init_inputs", "auto_map")


def _token(value: str | Mapping[str, Any], *, special: bool = False) -> Token:
    given: Mapping[str, Any] = {"content": value} if isinstance(value, str) else value
    flags = {flag: given[flag] for flag in FLAGS if flag in given}
    flags["special"] = special = special or flags.get("special", False)
    return {"content": given["content"], "normalized": not special} | flags


def _is_token(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and "content" in value)


class TokenizerSettings:
    """``steps`` are for ``Tokenizer.from_str``, and ``added_tokens`` are then added in order."""

    def __init__(self, files: Mapping[str, str], source: str) -> None:
        self._files, self._source = files, source
        file = self._json("tokenizer.json")
        self.config = config = keeping_steps(self._json(CONFIG), file)
        self._refuse_what_is_not_implemented()
        self._lists_tokens = "added_tokens_decoder" in config  # then the older files are not read
        older = {} if self._lists_tokens else self._json("special_tokens_map.json")

        name = class_name(config, self._json("config.json"))
        file = file if "tokenizer.json" in files else self._bare(name)
        made_by = CLASSES.get(name or ("" if "tokenizer.json" in files else "Bert"))
        if made_by and made_by.kind != kind_of(file):  # it would garble this vocabulary
            made_by = None
        self.is_of_unknown_class = name not in (*CLASSES, *PLAIN_CLASSES)

        defaults = made_by.special_tokens if made_by else {}
        self._named, self._unnamed = self._special_tokens({**defaults, **config, **older})
        self.special_tokens = {role: token["content"] for role, token in self._named.items()}
        self.added_tokens = self._added_tokens(file)
        if made_by is CLASSES["Qwen2"]:  # which adds its special tokens again, with no flags
            special = [*self._named.values(), *self._unnamed]
            self.added_tokens += [_token(token["content"], special=True) for token in special]
        self.frame = made_by and made_by.frame and [self.special_tokens[r] for r in made_by.frame]
        # Of the classes with a frame, only BERT's has a single token between two texts.
        self.separators = 1 if made_by is BERT else 2
        usual_inputs = ["token_type_ids"] * (made_by is BERT)
        self.gives_types = "token_type_ids" in (config.get("model_input_names") or usual_inputs)

        if "tokenizer.json" not in files:
            needed = (self.special_tokens[f"{role}_token"] for role in ("unk", "cls", "sep"))
            if missing := [token for token in needed if token not in file["model"]["vocab"]]:
                raise ValueError(f"vocab.txt lacks {missing[0]}")

        usual_side = (file.get("truncation") or {}).get("direction", "right").lower()
        if (side := config.get("truncation_side", usual_side)) not in ("left", "right"):
            raise ValueError(f"truncation_side must be 'left' or 'right', not {side!r:.40}")
        self.keeps_ends: bool = side == "left"

        self.steps: Steps = file | {"truncation": None, "padding": None}
        if made_by:
            self.steps |= made_by.steps(file, config | self.special_tokens) | {"added_tokens": []}
        if self.steps["model"].get("dropout"):
            raise ValueError("the dropout in tokenizer.json is not implemented; set it to null")

    def _json(self, name: str) -> dict[str, Any]:
        path = f"{name} of {self._source}"
        if not isinstance(value := parse_json(self._files.get(name, "{}"), path), dict):
            raise ValueError(f"{path} must hold a JSON object")
        return value

    def _refuse_what_is_not_implemented(self) -> None:
        found = self.config
        if isinstance(classes := found.get("auto_map"), dict):  # which also names other code
            found = found | {"auto_map": classes.get("AutoTokenizer")}
        if key := next((key for key in NOT_IMPLEMENTED if found.get(key)), None):
            raise ValueError(f"{key} in {CONFIG} is not implemented")

    def _bare(self, name: str) -> Steps:
        """Returns what stands for ``tokenizer.json`` where there is only BERT's ``vocab.txt``."""
        if name and CLASSES.get(name) is not BERT:
            raise ValueError(f"its tokenizer_class, {name}Tokenizer, needs a tokenizer.json")
        lines = self._files["vocab.txt"].removesuffix("\n").split("\n")
        ids = {token.rstrip(): number for number, token in enumerate(lines)}
        model = {"vocab": ids, "continuing_subword_prefix": "##"}
        return {"version": "1.0", "post_processor": None, "model": model}

    def _special_tokens(self, given: Mapping[str, Any]) -> tuple[dict[str, Token], list[Token]]:
        """Returns the tokens with roles, such as ``eos_token``, and the others."""
        extra = given.get("extra_special_tokens") or given.get("additional_special_tokens") or []
        roles: dict[str, Any] = dict.fromkeys(ROLES)  # first, since new ids go by this order
        roles |= {key: value for key, value in given.items() if key.endswith("_token")}
        if isinstance(extra, dict):
            roles, extra = roles | extra, []
        named = {role: _token(v, special=True) for role, v in roles.items() if _is_token(v)}
        return named, [_token(value, special=True) for value in extra]

    def _added_tokens(self, file: Steps) -> list[Token]:
        special = [*self._named.values(), *self._unnamed]
        if self._lists_tokens:
            listed = {int(n): _token(t) for n, t in self.config["added_tokens_decoder"].items()}
        else:
            contents = {token["content"] for token in special}
            older = self._json("added_tokens.json").items()
            listed = {number: _token(text, special=text in contents) for text, number in older}
            listed |= {token["id"]: _token(token) for token in file.get("added_tokens", [])}
        tokens = {token["content"]: token for _, token in sorted(listed.items())}
        for token in special:
            known = tokens.setdefault(token["content"], token)
            known["special"] |= token["content"] in self.special_tokens.values()
        return list(tokens.values())
