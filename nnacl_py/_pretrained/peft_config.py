"""What an adapter's files say, as PEFT reads them."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from .._base import checks
from .._files.container import blamed
from .._files.json_files import read_json
from .._provenance.adapters import DOWN, UP, Adapters
from .._provenance.meaning import Meaning
from .._provenance.meaning_files import MOST_SETTINGS_BYTES
from .._provenance.origin import ADAPTER_CONFIG, ADAPTER_MEANING, ADAPTER_WEIGHTS, TASKS
from .checkpoint import Checkpoint
from .families import TIED_HEAD
from .refusal import unimplemented

MAX_CONFIG_BYTES = 1 << 20
PREFIX = "base_model.model."  # of every tensor's name
CLASSIFIERS = ("classifier", "score", "pre_classifier")  # PEFT saves them whole, unasked

NUMBERS = {"r": 8, "lora_alpha": 8, "lora_dropout": 0, "use_rslora": False}
CHOICES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "task_type": (None, "FEATURE_EXTRACTION", "SEQ_CLS", "TOKEN_CLS", "CAUSAL_LM"),
    "bias": ("none",),
    # Other ways to start, such as PiSSA, change the base model's weights too.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}
FOLLOWED = {
    *NUMBERS,
    *CHOICES,
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "ensure_weight_tying"),
}
HARMLESS = {
    *("base_model_name_or_path", "revision", "auto_mapping"),  # the caller gives the base model
    *("fan_in_fan_out", "inference_mode"),  # PEFT sets them itself as it loads
    *("peft_version", "runtime_config", "merge_weights"),
    # These only qualify a setting that is checked.
    *("eva_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config"),
    *("megatron_core", "qalora_group_size"),
}
# Just these were written until nnacl_py had file format 3. PEFT has always written others too.
OUR_FIRST_KEYS = {
    *NUMBERS,
    *("peft_type", "task_type", "base_model_name_or_path", "bias", "fan_in_fan_out"),
    *("target_modules", "modules_to_save", "inference_mode"),
}


def module_path(tensor: str) -> str:
    """Returns a tensor's name without what PEFT has added to it."""
    return tensor.removeprefix(PREFIX).replace(".base_layer.", ".")


def has_ending(name: str, ending: str) -> bool:
    return f".{name}".endswith(f".{ending}")


def _is_on(name: str, value: Any) -> bool:
    """An empty dict switches a variant on, with its defaults."""
    return bool(value) or (value == {} and not name.endswith("_pattern"))


def _listed(name: str, value: Any, kind: type) -> list[Any]:
    values = [] if value is None else value if isinstance(value, list) else [value]
    if not all(type(one) is kind for one in values):
        raise ValueError(f"{name} must be a list of {kind.__name__}, not {value!r:.80}")
    return values


def _chooser(name: str, value: Any) -> Callable[[str], Any]:
    """A string is a pattern for a module's whole name, and a list has ends of names."""
    if not isinstance(value, str):
        endings = _listed(name, value, str)
        return lambda module: any(has_ending(module, ending) for ending in endings)
    try:
        return re.compile(value).fullmatch
    except re.error as error:
        raise ValueError(f"{name} is no regular expression ({error})") from None


class PeftConfig:
    """Any setting that is on, and neither followed nor harmless, is an error."""

    def __init__(self, config: dict[str, Any]) -> None:
        for name, value in config.items():
            is_unknown = name not in FOLLOWED | HARMLESS and _is_on(name, value)
            if is_unknown or value not in CHOICES.get(name, [value]):
                raise unimplemented(name, value)
        try:
            self.adapters = Adapters.checked(*[config.get(*pair) for pair in NUMBERS.items()])
        except TypeError as error:
            raise ValueError(f"{error!s:.200}") from None
        self.base = config.get("base_model_name_or_path")
        self.tags = config.get("task_type") == "TOKEN_CLS"
        self.classifies = self.tags or config.get("task_type") == "SEQ_CLS"
        self.meaning = Meaning()
        self.is_our_first = config.keys() == OUR_FIRST_KEYS

        targets = config.get("target_modules")
        self._names_targets = not (self.is_our_first or targets in (None, "all-linear"))
        self._full_names = targets if isinstance(targets, list) else None
        self._is_target = _chooser("target_modules", targets)
        self._is_excluded = _chooser("exclude_modules", config.get("exclude_modules"))
        self._depths = _listed("layers_to_transform", config.get("layers_to_transform"), int)
        self._stacks = _listed("layers_pattern", config.get("layers_pattern") or None, str)

        self._saved = [*_listed("modules_to_save", config.get("modules_to_save"), str)]
        has_table = any(
            name.rpartition(".")[2] in ("embed_tokens", TIED_HEAD) for name in self._saved
        )
        self._keeps_tie = self.is_our_first or (has_table and config.get("ensure_weight_tying"))
        self._saved += CLASSIFIERS if self.classifies else ()

    @classmethod
    def of_folder(cls, folder: Path) -> "PeftConfig":
        config = read_json(folder / ADAPTER_CONFIG, MAX_CONFIG_BYTES)
        with blamed(folder / ADAPTER_CONFIG):
            own = cls(config)
        if (path := folder / ADAPTER_MEANING).exists():
            facts = read_json(path, MOST_SETTINGS_BYTES)
            with blamed(path):
                own.meaning = own.meaning.with_facts(facts)
        return own

    def facts_for(self, task: str | None) -> dict[str, Any]:
        """Returns what they were trained to mean, unless they now serve in another task."""
        own = self.meaning.task if self.meaning.task in TASKS else "classify"
        return self.meaning.facts() if task in (None, own) else {}

    def saves_whole(self, module: str) -> bool:
        """Tells whether PEFT trains a copy of this module, or of one that holds it."""
        return any(f".{name}." in f".{module}." for name in self._saved)

    def _adapts(self, module: str) -> bool:
        if self._is_excluded(module) or self.saves_whole(module) or not self._is_target(module):
            return False
        if not self._depths or self._full_names is None or module in self._full_names:
            return True
        places = [rf"(?:^|.*?\.){re.escape(stack)}" for stack in self._stacks] or [r".*?\.[^.]*"]
        found = (re.match(rf"{place}\.(\d+)\.", module) for place in places)
        return next((int(match[1]) for match in found if match), None) in self._depths

    def check_targets(self, adapted: Collection[str], others: Iterable[str]) -> None:
        """The config must choose the modules that have tensors, and none of the ``others``."""
        if not adapted:
            raise ValueError("it holds no adapters")
        if not self._names_targets:
            return
        if unchosen := [module for module in adapted if not self._adapts(module)]:
            raise ValueError(
                f"it has adapters for {checks.listing(unchosen, 3)}, which the config leaves out "
                "by target_modules, exclude_modules, layers_to_transform or modules_to_save"
            )
        if bare := [module for module in others if self._adapts(module)]:
            raise ValueError(
                f"target_modules chooses {checks.listing(bare, 3)}, but it has no adapters for "
                "them; give the base model that the adapters were made for"
            )

    def tied_sources(self, table: str, file: Checkpoint) -> dict[str, str | None]:
        """Maps a tied model's embedding and head to the module whose tensor in the file each takes.

        None is the base model's weight. A module that is saved whole gets a weight of its own, and
        so ends the tie; the others share one, which the last of their tensors replaces.
        """
        pair = (table, TIED_HEAD)
        apart = [] if self._keeps_tie else [module for module in pair if self.saves_whole(module)]
        shared = [module for module in pair if module not in apart and f"{module}.weight" in file]
        return {m: m if m in apart else shared[-1] if shared else None for m in pair}


def weights_path(folder: Path) -> Path:
    if not (path := folder / ADAPTER_WEIGHTS).exists():
        raise FileNotFoundError(
            f"{folder} has no {ADAPTER_WEIGHTS}. Pickles such as adapter_model.bin are never read"
        )
    return path


def adapted_modules(file: Checkpoint) -> dict[str, str]:
    """Maps the plain name of each module with an adapter in PEFT's weights to PEFT's own."""
    down, up = (f"{end}.weight" for end in (DOWN, UP))
    modules = {
        name.removesuffix(down): module_path(file.stored_name(name)).removesuffix(down)
        for name in file.names()
        if name.endswith(down)
    }
    paired = {module + end for module in modules for end in (down, up)}
    if others := [name for name in file.names() if ".lora_" in name and name not in paired]:
        raise ValueError(
            f"only adapters of dense layers are implemented, not {checks.listing(others, 3)}"
        )
    return modules


def touches_tie(file: Checkpoint, table: str) -> bool:
    """Tells whether PEFT's weights have any for this embedding, or for a language model's head."""
    modules = (table, TIED_HEAD, TIED_HEAD + DOWN) if table else ()
    return any(f"{module}.weight" in file for module in modules)
