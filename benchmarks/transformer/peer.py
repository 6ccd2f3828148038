"""transformers with its default attention, PEFT and fused AdamW."""

import functools
from typing import Any

import peft
import torch
import transformers

from ..cases import CLASSES
from ..peer import Prepared, channels_last
from ..timing import median_seconds
from .cases import RATE, TINY_GPT, Workload

set_num_threads = torch.set_num_threads
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _write_tiny_gpt(case: Workload) -> None:
    layers, width, _, vocabulary = case.sizes
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(
        vocab_size=vocabulary,
        n_positions=case.length,
        n_embd=width,
        n_layer=layers,
        n_head=4,
        **rates,
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(TINY_GPT)


def _model(case: Workload) -> Any:
    if case.source == TINY_GPT:
        _write_tiny_gpt(case)
    if case.task == "generate":
        model = transformers.AutoModelForCausalLM.from_pretrained(case.source, dtype=torch.float32)
        model.config.use_cache = False
    else:
        kind = "Sequence" if case.sizes.vocabulary else "Image"
        loader = getattr(transformers, f"AutoModelFor{kind}Classification")
        model = loader.from_pretrained(case.source, num_labels=CLASSES, dtype=torch.float32)
    if case.lora:
        config = peft.LoraConfig(r=case.lora, lora_alpha=16, target_modules="all-linear")
        model = peft.get_peft_model(model, config)
    return model


def autocast_pays() -> bool:
    """Tells whether this CPU multiplies faster in bfloat16 than in float32."""
    matrices = [torch.randn(1024, 1024).to(dtype) for dtype in (torch.bfloat16, torch.float32)]
    narrow, wide = (median_seconds(functools.partial(torch.mm, m, m), 0.3) for m in matrices)
    return narrow < wide


def step(case: Workload, head: None) -> Prepared:
    model, (given, labels) = _model(case), case.inputs()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, y = torch.optim.AdamW(trained, RATE, fused=True), torch.from_numpy(labels)
    if case.sizes.vocabulary:
        x = {name: torch.from_numpy(array) for name, array in given.items()}
    else:
        x = {"pixel_values": channels_last(given)}

    def loss() -> Any:
        return torch.nn.functional.cross_entropy(model(**x).logits.flatten(0, -2), y.flatten())

    def run() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled="precision" in dict(case.settings)):
            value = loss()
        value.backward()
        optimizer.step()
        return float(value.item())

    state = model.eval().state_dict()
    weights = {key: state[key].numpy().copy() for key in state if key.startswith("classifier.")}
    with torch.no_grad():
        results = {"weights": weights, "loss": loss().item()}
    model.train()
    return run, results
