"""Tied heads, chosen layers and adapters beside a model, with PEFT and transformers in float64."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._pretrained.families import FAMILIES

from .pretrained_folders import batch, disturb
from .support import assert_close, import_peer
from .test_pretrained_against_transformers import (
    assert_same_output,
    peer_class,
    peer_output,
    randomize,
    reopened,
    written_peer,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]


@pytest.fixture(scope="module")
def torch():
    return import_peer("torch")


def written_adapters(torch, tmp_path, kind, task, saving=None, **options):
    """PEFT's model for them, read from their files as a user would get it."""
    peft = import_peer("peft")
    peer = written_peer(torch, tmp_path / "base", kind, task).float()
    peer = peft.get_peft_model(peer, peft.LoraConfig(r=3, lora_alpha=5, **options))
    changed = [(n, p) for n, p in peer.named_parameters() if p.requires_grad or saving]
    randomize(torch, changed[::-1])
    peer.save_pretrained(tmp_path / "adapters", **saving or {})
    return with_adapters(tmp_path, tmp_path / "adapters", kind, task)


def with_adapters(tmp_path, adapters, kind, task):
    base = peer_class(kind, task).from_pretrained(tmp_path / "base")
    peer = import_peer("peft").PeftModel.from_pretrained(base, adapters, is_trainable=True)
    return peer.double().eval()


def put_beside(tmp_path):
    for path in (tmp_path / "adapters").glob("adapter_*"):
        (tmp_path / "base" / path.name).write_bytes(path.read_bytes())


@pytest.mark.parametrize(
    "kind, options",
    [
        ("qwen2", {"modules_to_save": ["embed_tokens"]}),
        ("qwen2", {"modules_to_save": ["lm_head"]}),
        ("qwen2", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("qwen2", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("qwen2", {"modules_to_save": ["lm_head"], "ensure_weight_tying": True}),
        ("qwen2", {"target_modules": ["q_proj", "lm_head"]}),
        ("qwen2", {"saving": {"save_embedding_layers": True}}),
        ("gpt2", {"modules_to_save": ["wte"], "ensure_weight_tying": True}),
        ("gpt2", {"modules_to_save": ["lm_head"], "ensure_weight_tying": True}),
        ("gpt2", {"target_modules": ["c_fc", "lm_head"]}),
    ],
)
def test_pefts_adapters_on_a_tied_model(kind, options, torch, tmp_path, rng):
    peer, x = written_adapters(torch, tmp_path, kind, "generate", **options), batch(kind)
    model = nn.from_pretrained(tmp_path / "base", "generate", dropout=0)
    before, tuned = model.predict(x), nn.lora.load(model, tmp_path / "adapters")
    expected = peer_output(torch, peer, x)
    assert_close(tuned.forward(x, training=True), expected.detach().numpy(), 1e-4)
    tuned.backward(dy := rng.standard_normal(expected.shape))
    expected.backward(torch.tensor(dy))
    theirs = [p.grad.norm().item() for p in peer.parameters() if p.grad is not None]
    assert_close(sorted(map(np.linalg.norm, tuned.grads.values())), sorted(theirs), 1e-4)
    assert np.array_equal(model.predict(x), before)

    tuned.save(tmp_path / "tuned")
    nn.lora.save(tuned := nn.load_model(tmp_path / "tuned"), tmp_path / "again")
    again = with_adapters(tmp_path, tmp_path / "again", kind, "generate")
    assert_same_output(torch, tuned, again, x, 1e-4)
    tuned.save_pretrained(tmp_path / "merged")
    assert_same_output(torch, tuned, reopened(tmp_path / "merged", kind, "generate"), x, 1e-4)
    put_beside(tmp_path)
    assert_same_output(torch, nn.from_pretrained(tmp_path / "base", "generate"), peer, x, 1e-4)


@pytest.mark.parametrize("kind", ["qwen2", "gpt2"])
def test_peft_keeps_the_tie_of_an_embedding_that_we_trained(kind, torch, tmp_path):
    written_peer(torch, tmp_path / "base", kind, "generate")
    tuned = nn.lora.add(nn.from_pretrained(tmp_path / "base", "generate"))
    tuned.get_layer(FAMILIES[kind].token_table).trainable = True
    nn.lora.save(disturb(tuned), tmp_path / "adapters")
    peer = with_adapters(tmp_path, tmp_path / "adapters", kind, "generate")
    assert_same_output(torch, tuned, peer, batch(kind))
    assert peer.get_input_embeddings().weight is peer.get_output_embeddings().weight


def test_peft_reads_an_adapter_in_a_head_of_two_layers(torch, tmp_path):
    written_peer(torch, tmp_path / "base", "roberta", "classify")
    tuned = nn.lora.add(nn.from_pretrained(tmp_path / "base", "classify"), targets=["dense"])
    nn.lora.save(disturb(tuned), tmp_path / "adapters")
    peer = with_adapters(tmp_path, tmp_path / "adapters", "roberta", "classify")
    assert_same_output(torch, tuned, peer, batch("roberta"))


@pytest.mark.parametrize(
    "kind, task, options",
    [
        ("bert", "classify", {"task_type": "SEQ_CLS", "target_modules": "all-linear"}),
        ("bert", "features", {"layers_to_transform": 0, "use_rslora": True}),
        ("gpt2", "classify", {"task_type": "SEQ_CLS", "exclude_modules": ["0.attn.c_attn"]}),
        ("llama", "generate", {"layers_to_transform": [1], "layers_pattern": "layers"}),
        ("vit", "classify", {"target_modules": ["q_proj"], "modules_to_save": ["classifier"]}),
    ],
)
def test_adapters_beside_a_whole_model(kind, task, options, torch, tmp_path):
    peer, x = written_adapters(torch, tmp_path, kind, task, **options), batch(kind)
    tuned = nn.lora.load(nn.from_pretrained(tmp_path / "base", task), tmp_path / "adapters")
    assert_same_output(torch, tuned, peer, x, 1e-4)
    put_beside(tmp_path)
    model = nn.from_pretrained(tmp_path / "base", task)
    assert_same_output(torch, model, peer, x, 1e-4)
    assert_same_output(
        torch, model, peer_class(kind, task).from_pretrained(tmp_path / "base").double(), x, 1e-4
    )
    model.save_pretrained(tmp_path / "base")  # after which they must not be added again
    assert_same_output(torch, model, reopened(tmp_path / "base", kind, task), x, 1e-4)
