"""Computing only the rows that count in the loss must change nothing but rounding."""

import copy
import re
from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import heads, passes, plan

from .pretrained_folders import VOCABULARY, batch, disturb, write_folder
from .support import assert_close, assert_same_arrays, compiled_calls, import_peer, slow
from .test_padding import body
from .test_positions_read import masked
from .test_pretrained_against_transformers import peer_output, written_peer

LOSS = nn.SoftmaxCrossEntropy(ignore_index=-100)
CLASSES, SHAPE = 7, (3, 20)


def every_row():
    return mock.patch.object(passes, "labels_served", lambda graph: {})


def head(x, classes=CLASSES):
    return nn.Dense(classes)(x)


# Each with how many counts a step then settles: of the real tokens, and of the rows that count.
ENDINGS = {
    "masked": (lambda x, mask: head(masked(nn.Dropout(0.5)(x), mask)), 2),
    "not masked": (lambda x, mask: F.tanh(head(nn.Dropout(0.5)(x))), 2),
    "a joined head": (lambda x, mask: head(x, heads.FEWEST_CLASSES), 2),
    "a deep head": (lambda x, mask: head(nn.Dense(5, activation="gelu")(masked(x, mask))), 3),
    "times the mask": (lambda x, mask: head(x * mask[:, :, None]), 2),
    "filled from itself": (lambda x, mask: head(F.where(mask[..., None], x, x * x)), 1),
    "read by all": (lambda x, mask: head(x - F.mean(x, 1, keepdims=True)), 1),
    "undefined at zero": (lambda x, mask: head(masked(F.log(x * x), mask)), 1),
    "a norm without eps": (lambda x, mask: head(nn.LayerNorm(eps=0)(x)), 1),
}


def model_of(name):
    ids, mask = nn.Input((None,), "int32"), nn.Input((None,), "bool")
    return nn.Model([ids, mask], ENDINGS[name][0](body(ids, mask, causal=True), mask))


def batches():
    """Some have no real token, no label that counts, or labels that count in the padding."""
    rng = np.random.default_rng(0)
    for real, counting in [(0.6, 0.3), (1, 1), (0, 0.5), (0.8, 0), (0.9, 0.8), (0.1, 1)]:
        labels = np.where(rng.random(SHAPE) < counting, rng.integers(CLASSES, size=SHAPE), -100)
        yield [rng.integers(9, size=SHAPE), rng.random(SHAPE) < real], labels


def results(model, steps, loss=LOSS, **settings):
    trainer, found = nn.Trainer(model := copy.deepcopy(model), loss, nn.SGD(0.05), **settings), {}
    for i, (x, y) in enumerate(steps):
        found[i, "loss"] = np.float32(trainer.step(x, y))
        found |= {(i, key): grad.copy() for key, grad in model.grads.items()}
    scores = trainer.evaluate(*steps[0])
    return found | model.state_dict() | {key: np.float32(value) for key, value in scores.items()}


def check_against_every_row(model, steps, **settings):
    found = results(model, steps, **settings)
    with every_row():
        expected = results(model, steps, **settings)
    for key, whole in expected.items():
        assert_close(found[key], whole, 5e-5, floor=1, name=str(key))


def counts_in_a_step(model, loss=LOSS):
    x, y = list(batches())[1]
    with compiled_calls() as calls:
        nn.Trainer(copy.deepcopy(model), loss).step(x, y)
    return sum(call.action == "find_real" for call in calls)


@pytest.mark.parametrize("name", [*list(ENDINGS)[:3], *map(slow, list(ENDINGS)[3:])])
def test_losses_gradients_and_dropout_masks_stay(name):
    check_against_every_row(model := model_of(name), list(batches()))
    assert counts_in_a_step(model) == ENDINGS[name][1]


@pytest.mark.parametrize("name", ["masked", slow("not masked")])
def test_with_accumulation_and_weighted_classes(name):
    loss = nn.SoftmaxCrossEntropy(0.1, ignore_index=-100, class_weights=np.arange(CLASSES) + 1)
    check_against_every_row(model_of(name), list(batches()), loss=loss, accumulate=2)


def test_a_loss_that_ignores_nothing_counts_only_real_tokens():
    assert counts_in_a_step(model_of("not masked"), nn.SoftmaxCrossEntropy()) == 1


@pytest.mark.slow
def test_bits_depend_neither_on_threads_nor_on_a_memory_limit():
    model, steps = model_of("masked"), list(batches())
    nn.set_num_threads(1)
    expected = results(model, steps)
    nn.set_num_threads(3)
    with pytest.raises(ValueError, match="memory_limit") as refusal:
        results(model, steps, memory_limit=1)
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    with mock.patch.object(plan, "within_limit", wraps=plan.within_limit) as recomputing:
        assert_same_arrays(results(model, steps, memory_limit=least), expected)
    assert recomputing.called


def chat(kind):
    """Returns a padded batch of which only the last two tokens of each row count."""
    mask = (x := batch(kind))["attention_mask"]
    is_answer = (mask > 0) & (np.arange(mask.shape[1]) >= mask.sum(1, keepdims=True) - 2)
    return x, np.where(is_answer, (x["input_ids"] + 1) % VOCABULARY, -100)


@pytest.mark.parametrize("kind", ["llama", slow("gpt2"), slow("gemma3_text")])
def test_the_last_layer_of_a_language_model_with_adapters(kind, tmp_path):
    base = nn.from_pretrained(write_folder(tmp_path, kind), "generate")
    model, (x, y) = disturb(nn.lora.add(base, rank=2, dropout=0.2)), chat(kind)
    check_against_every_row(model, [(x, y)])
    profile = nn.Trainer(model, LOSS).profile(x, y, repeats=1)
    flops = {layer.name: layer.flops for layer in profile.layers}
    last = [name for name in flops if ".1." in name and flops[name]]
    shares = {name: flops[name] / flops[name.replace(".1.", ".0.")] for name in last}
    narrowed = [name for name in last if "mlp" in name or "o_proj" in name or "c_proj" in name]
    share = (y >= 0).sum() / x["attention_mask"].sum()
    assert narrowed and all(shares[name] == pytest.approx(share) for name in narrowed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_gradients_are_those_of_transformers_in_float64(kind, tmp_path):
    torch = import_peer("torch")
    peer, (x, y) = written_peer(torch, tmp_path, kind, "generate"), chat(kind)
    logits = peer_output(torch, peer, x).flatten(0, 1)
    (expected := torch.nn.functional.cross_entropy(logits, torch.tensor(y).flatten())).backward()
    model = nn.from_pretrained(tmp_path, "generate", dropout=0)
    assert_close(nn.Trainer(model, LOSS, nn.SGD(0)).step(x, y), expected.item())
    for name, parameter in peer.named_parameters():
        is_transposed = kind == "llama" and parameter.ndim == 2 and "embed" not in name
        found = model.grads[name].T if is_transposed else model.grads[name]
        assert_close(found, parameter.grad.numpy(), 1e-4, floor=0.01, name=name)
