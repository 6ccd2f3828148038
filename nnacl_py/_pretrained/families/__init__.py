"""The families, by a config's ``model_type``."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._base import checks
from ..._graph.tensor import Tensor
from ...layers import Layer
from . import (
    bert,
    decoder,
    dinov2,
    distilbert,
    gemma3,
    gpt2,
    llama,
    mistral,
    modernbert,
    mpnet,
    qwen,
    roberta,
    smollm3,
    vit,
)

# What PyTorch's DataParallel and compile() put into names.
WRAPPERS = re.compile(r"^(module\.)+|_orig_mod\.")
# The names that transformers 5 gives these layers, and so PEFT too; and the checkpoints' names.
ATTENTION_NAMES = {
    ".attention.q_proj.": ".attention.attention.query.",
    ".attention.k_proj.": ".attention.attention.key.",
    ".attention.v_proj.": ".attention.attention.value.",
    ".attention.o_proj.": ".attention.output.dense.",
}
VIT_NAMES = ATTENTION_NAMES | {
    ".layers.": ".encoder.layer.",
    ".mlp.fc1.": ".intermediate.dense.",
    ".mlp.fc2.": ".output.dense.",
}
IRREGULAR_CLASSES = {
    "GPT2ForCausalLM": "GPT2LMHeadModel",
    "Gemma3TextForCausalLM": "Gemma3ForCausalLM",
}
TIED_HEAD = "lm_head"
OLD_NORM_NAMES = {".gamma.": ".weight.", ".beta.": ".bias."}


class Family(NamedTuple):
    stem: str  # of transformers' classes
    prefix: str  # the body's name
    config: type
    body: Callable[[Any], Layer]
    classify: Callable[..., Tensor]
    generate: Callable[..., Tensor] | None = None
    tag: Callable[..., Tensor] | None = None
    token_types: str = "ignored"  # "used", or "refused" where transformers would use them
    takes_images: bool = False
    keras_layout: bool = False
    newer_names: Mapping[str, str] = {}
    token_table: str = ""  # the embedding to which a language model's head may be tied

    @property
    def tasks(self) -> tuple[str, ...]:
        has = {"generate": self.generate, "tag": self.tag, "embed": not self.takes_images}
        return ("features", "classify", *filter(has.get, has))

    def architecture(self, task: str) -> str:
        classifier = f"For{'Image' if self.takes_images else 'Sequence'}Classification"
        endings = {"features": "Model", "classify": classifier, "generate": "ForCausalLM"}
        endings |= {"embed": "Model", "tag": "ForTokenClassification"}
        return IRREGULAR_CLASSES.get(regular := self.stem + endings[task], regular)

    def plain_name(self, name: str) -> str:
        """Returns one spelling for all that checkpoints have of a name.

        It leaves out the prefix.
        """
        name = f".{WRAPPERS.sub('', name).removeprefix(f'{self.prefix}.')}."
        for other, own in (OLD_NORM_NAMES | dict(self.newer_names)).items():
            name = name.replace(other, own)
        return name[1:-1]

    def module_name(self, name: str) -> str:
        """Returns what transformers calls a layer once it has loaded it."""
        name = f".{name}."
        for newer, own in self.newer_names.items():
            name = name.replace(own, newer)
        return name[1:-1]


_ROBERTA = Family(
    "Roberta",
    "roberta",
    roberta.Config,
    roberta.Roberta,
    roberta.classify,
    tag=roberta.tag,
    token_types="used",
)
_LLAMA = Family(
    "Llama",
    "model",
    llama.Config,
    decoder.Decoder,
    decoder.classify,
    decoder.generate,
    token_table="model.embed_tokens",
)
FAMILIES = {
    "bert": Family(
        "Bert", "bert", bert.Config, bert.Bert, bert.classify, tag=bert.tag, token_types="used"
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(stem="XLMRoberta", config=roberta.XLMConfig),
    "distilbert": Family(
        "DistilBert",
        "distilbert",
        distilbert.Config,
        distilbert.DistilBert,
        distilbert.classify,
        tag=distilbert.tag,
    ),
    "modernbert": Family(
        "ModernBert",
        "model",
        modernbert.Config,
        modernbert.ModernBert,
        modernbert.classify,
        tag=modernbert.tag,
    ),
    "mpnet": Family("MPNet", "mpnet", mpnet.Config, mpnet.MPNet, mpnet.classify, tag=mpnet.tag),
    "gpt2": Family(
        "GPT2",
        "transformer",
        gpt2.Config,
        gpt2.GPT2,
        gpt2.classify,
        gpt2.generate,
        token_types="refused",
        keras_layout=True,
        token_table="transformer.wte",
    ),
    "llama": _LLAMA,
    "qwen2": _LLAMA._replace(stem="Qwen2", config=qwen.Qwen2Config),
    "qwen3": _LLAMA._replace(stem="Qwen3", config=qwen.Qwen3Config),
    "mistral": _LLAMA._replace(stem="Mistral", config=mistral.Config),
    "smollm3": _LLAMA._replace(stem="SmolLM3", config=smollm3.Config),
    "gemma3_text": _LLAMA._replace(stem="Gemma3Text", config=gemma3.Config),
    "vit": Family(
        "ViT", "vit", vit.Config, vit.ViT, vit.classify, takes_images=True, newer_names=VIT_NAMES
    ),
    "dinov2": Family(
        "Dinov2",
        "dinov2",
        dinov2.Config,
        dinov2.Dinov2,
        dinov2.classify,
        takes_images=True,
        newer_names=ATTENTION_NAMES,
    ),
}


def family_of(config: Mapping[str, Any]) -> Family:
    if not isinstance(kind := config.get("model_type"), str) or kind not in FAMILIES:
        known = checks.listing(list(FAMILIES), len(FAMILIES))
        raise ValueError(f"model_type {kind!r:.80} is not implemented; there are {known}")
    return FAMILIES[kind]
