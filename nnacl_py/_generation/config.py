"""Reads generation_config.json as transformers does: each key is followed or refused."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base import checks
from .sampling import Sampling

# Keys that would change the text, with the value at which they do nothing. Others change no text,
# or only together with one of these.
NOT_IMPLEMENTED = {
    **{"num_beams": 1, "num_beam_groups": 1, "num_return_sequences": 1, "guidance_scale": 1},
    **{"encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "penalty_alpha": 0},
    **{"no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0, "token_healing": False},
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "constraints", "sequence_bias")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "stop_strings", "max_time")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "watermarking_config")),
    **dict.fromkeys(("exponential_decay_length_penalty", "dola_layers")),
}
NOT_IMPLEMENTED_IN_DRAWING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
DRAWING_DEFAULTS = {"temperature": 1, "top_k": 50}  # transformers', under do_sample


class GenerationConfig(NamedTuple):
    sampling: Sampling
    max_new_tokens: int | None
    max_length: int | None  # with the prompt

    @classmethod
    def of(cls, file: Mapping[str, Any], given: Mapping[str, Any]) -> "GenerationConfig":
        """Combines a file's settings with the user's.

        ``given`` has the user's choices, which come first. In both, None is no choice.
        """
        own, chosen = ({k: v for k, v in d.items() if v is not None} for d in (file, given))
        if checks.flag("do_sample", own.get("do_sample", False)):
            settings = DRAWING_DEFAULTS | own | chosen
        else:
            settings = own | {"temperature": 0} | chosen
        settings["top_k"] = settings.get("top_k") or None
        sampling = Sampling(**{k: settings[k] for k in Sampling._fields if k in settings}).checked()
        refused = NOT_IMPLEMENTED | (NOT_IMPLEMENTED_IN_DRAWING if sampling.temperature else {})
        if found := [key for key in refused if own.get(key, []) not in (refused[key], [], {})]:
            raise ValueError(f"it sets {checks.listing(found)}, which is not implemented")
        lengths = (
            checks.integer(key, settings[key], 1, 2**63 - 1) if key in settings else None
            for key in ("max_new_tokens", "max_length")
        )
        return cls(sampling, *lengths)

    def most_after(self, prompt_length: int) -> int | None:
        """Returns the number of new tokens that it allows, if it has a limit."""
        if self.max_new_tokens or self.max_length is None:
            return self.max_new_tokens
        if prompt_length >= self.max_length:
            raise ValueError(
                f"the prompt has {prompt_length} tokens, but generation_config.json has a "
                f"max_length of {self.max_length}; give --max-new-tokens"
            )
        return self.max_length - prompt_length
