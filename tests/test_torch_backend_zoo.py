"""Whole models train on our back end as they do in eager PyTorch."""

import pytest

import nnacl_py as nn

from .compiled_twins import assert_close, assert_same_state, torch, twins
from .torch_zoo import ZOO, loss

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
