"""Whole models train on our back end as they do in eager PyTorch."""

import pytest

import nnacl_py as nn

from .compiled_twins import assert_close, assert_same_state, torch, twins
from .support import import_peer
from .torch_zoo import ZOO, loss, padding_mask

pytestmark = pytest.mark.slow
STEPS = 5
# transformers installs hooks in the one's first call, and sets requires_grad in the other.
CUT_BY_DYNAMO = ("segformer", "wav2vec2")
COMPUTING = {"linear", "matmul", "convolution", "layer_norm", "batch_norm", "gelu", "add", "cat"}


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.mark.parametrize("name", [name for name in ZOO if not name.startswith("dcgan")])
def test_five_steps(name):
    case = ZOO[name]()
    eager, ours = twins(case.module)
    optimizers = [torch.optim.SGD(side.parameters(), 1e-3, momentum=0.9) for side in (eager, ours)]
    for step in range(STEPS):
        losses = []
        for side, optimizer in zip((eager, ours), optimizers):
            optimizer.zero_grad()
            losses.append(loss(side(*case.batch(seed=step))))
            losses[-1].backward()
            optimizer.step()
        assert_close(losses[1], losses[0])
        assert_same_state(ours, eager, 1e-3)
    lines = nn.torch_report(ours)
    if name.startswith("lstm"):
        assert "dynamo skips recurrent layers" in lines[-1]
    elif name in CUT_BY_DYNAMO:
        assert all("dynamo" in line for line in lines)
        with torch.profiler.profile() as profile:
            ours(*case.batch())
        assert COMPUTING.isdisjoint(event.name.removeprefix("aten::") for event in profile.events())
    else:
        assert lines == []


def assert_alike_on(module, batches, loss):
    eager, ours = twins(module)
    for batch in batches:
        losses = [loss(side, batch) for side in (ours, eager)]
        assert_close(*losses)
        sum(losses).backward()
    assert_same_state(ours, eager, 1e-3)
    assert nn.torch_report(ours) == []


@pytest.mark.parametrize("name", ["detector", "diffusion_unet", "dlrm", "graph_network", "swin"])
def test_batches_of_other_sizes(name):
    case = ZOO[name]()
    batches = [case.batch(rows) for rows in (3, 5, 2)]
    assert_alike_on(case.module, batches, lambda module, batch: loss(module(*batch)))


@pytest.mark.parametrize("name", ["lstm_tagger", "lstm_encoder_decoder"])
def test_recurrent_layers_where_dynamo_is_told_to_capture_them(name):
    case = ZOO[name]()
    with torch._dynamo.config.patch(allow_rnn=True):
        batches = [case.batch(rows) for rows in (3, 5)]
        assert_alike_on(case.module, batches, lambda module, batch: loss(module(*batch)))


def test_a_llama_with_adapters_and_its_own_loss_on_padded_batches_of_changing_lengths():
    transformers, peft = import_peer("transformers"), import_peer("peft")
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    adapters = peft.LoraConfig(r=2, init_lora_weights=False, task_type="CAUSAL_LM")
    module = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapters).train()
    batches = []
    for rows, length in (2, 6), (3, 9), (4, 7):
        ids, mask = torch.randint(50, (rows, length)), padding_mask(length)(rows, None)
        labels = ids.masked_fill(mask == 0, -100)
        batches.append({"input_ids": ids, "attention_mask": mask, "labels": labels})
    assert_alike_on(module, batches, lambda module, batch: module(**batch).loss)


def test_a_dcgan_with_its_two_optimizers():
    maker, judge = ZOO["dcgan_generator"](), ZOO["dcgan_discriminator"]()
    sides = list(zip(twins(maker.module), twins(judge.module)))
    optimizers = [[torch.optim.SGD(part.parameters(), 1e-2) for part in side] for side in sides]
    for step in range(STEPS):
        losses = []
        for (generator, discriminator), (for_generator, for_discriminator) in zip(
            sides, optimizers
        ):
            for_discriminator.zero_grad()
            fakes = generator(*maker.batch(seed=step))
            on_real, on_fakes = (
                discriminator(*judge.batch(seed=step)),
                discriminator(fakes.detach()),
            )
            judging = -on_real.log().mean() - (1 - on_fakes).log().mean()
            judging.backward()
            for_discriminator.step()
            for_generator.zero_grad()
            fooling = -discriminator(fakes).log().mean()
            fooling.backward()
            for_generator.step()
            losses.append([judging, fooling])
        assert_close(losses[1], losses[0])
        for eager, ours in zip(*sides):
            assert_same_state(ours, eager, 1e-3)
            assert nn.torch_report(ours) == []
