"""torch.compile(backend="nnacl") behaves as eager PyTorch does."""

import concurrent.futures
import gc
import weakref

import pytest

import nnacl_py as nn
from nnacl_py._compiler import lent_plan

from .compiled_twins import (
    Function,
    assert_alike,
    assert_close,
    assert_same_state,
    compiled,
    torch,
    twins,
)
from .support import import_peer, python
from .torch_zoo import GPTBlock

F, slow = torch.nn.functional, pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def network():
    parts = [torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.BatchNorm2d(4), torch.nn.ReLU(True)]
    return torch.nn.Sequential(*parts, torch.nn.Flatten(), torch.nn.Linear(64, 2))


def images(rows=3):
    return torch.randn(rows, 3, 4, 4)


def once(*shape):
    """One forward and one backward pass, which gives the outputs and the input's gradient."""

    def use(module):
        x = torch.randn(shape or (3, 4), requires_grad=True)
        ys = module(x * 1)
        ys = [ys] if torch.is_tensor(ys) else ys
        sum((y * torch.randn(y.shape)).sum() for y in ys).backward()
        return [*ys, x.grad]

    return use


def test_gradients_accumulate_and_forward_passes_may_wait():
    w = torch.ones((), requires_grad=True)
    product = compiled(lambda x: (w * x).sum())
    for x in 1.0, 2.0:
        product(torch.tensor([x])).backward()
    assert w.grad == 3
    first, second = product(torch.tensor([3.0])), product(torch.tensor([5.0]))
    assert [torch.autograd.grad(y, w)[0] for y in (first, second)] == [3, 5]
    assert nn.torch_report(product) == []


def test_changing_batches_with_all_forward_passes_first_and_a_retained_graph():
    def use(module):
        ys = [module(images(rows)) for rows in (3, 5, 2, 40, 5)]
        for y in ys:
            y.square().sum().backward(retain_graph=True)
            y.sum().backward()
        with pytest.raises(RuntimeError, match="a second time"):
            y.sum().backward()
        return ys

    assert_alike(network(), use)


def test_what_we_cannot_run_stays_in_pytorch_and_is_named():
    def forward(self, x):
        h = self.linear(x)
        return self.solid(h.tanh()[None, None, None]).sum(1) * self.weight + h

    assert_alike(Function(forward, solid=torch.nn.Conv3d(1, 2, 1)), once(), ["conv3d in"])


def test_a_second_derivative_is_an_error():
    x = torch.randn(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(compiled(lambda x: (x * x).sum())(x), x, create_graph=True)


def test_dropout_follows_the_seed_and_each_backward_pass_has_its_own_mask():
    drop, x = compiled(lambda x: F.dropout(x) + 2 * F.dropout(x)), torch.ones(999).requires_grad_()
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)
    assert first.unique().tolist() == [0, 2, 4, 6]
    assert all(torch.equal(torch.autograd.grad(y.sum(), x)[0], y) for y in (first, second))


@slow
def test_without_noise_no_random_number_is_drawn():
    before = torch.get_rng_state()
    compiled(lambda x: F.scaled_dot_product_attention(x, x, F.dropout(x, 0)))(
        torch.ones(1, 1, 2, 2)
    )
    assert torch.equal(torch.get_rng_state(), before)


@slow
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_in_training_and_evaluation(mode):
    def use(module):
        with mode():
            ys = [module(images()), module.eval()(images())]
        assert not any(y.requires_grad for y in ys)
        module(images()).sum().backward()
        return ys

    assert_alike(network(), use)


@slow
@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last])
def test_strided_inputs_and_outputs(weights):
    def use(module):
        x = torch.randn(3, 3, 8, 4, requires_grad=True)
        last = x.contiguous(memory_format=torch.channels_last)
        ys = [module(part) for part in (last, x[:, :, ::2], x.mT, x[:1].expand(2, 3, 8, 4))]
        sum(y.mT.square().sum() + y.sum() for y in ys).backward()
        assert all(p.grad.stride() == p.stride() for p in module.parameters())
        return [*ys, x.grad, torch.tensor([y.stride() for y in ys])]

    assert_alike(network()[:3].to(memory_format=weights), use)


@slow
def test_one_graph_serves_other_modules_and_weights_that_move():
    first, second = twins(network())[1], twins(network())
    x = images()
    first(x)
    assert_close(second[1](x), second[0](x))
    for module in second:
        for p in module.parameters():
            p.data = p.data * 2
    assert_close(second[1](x), second[0](x))


@slow
def test_hooks_on_parameters_frozen_ones_and_outputs_that_go_unused():
    def forward(self, x):
        return self.linear(x), (x * self.weight * 0).sqrt(), x.detach().exp(), x > 0

    def use(module):
        module.linear.weight.register_hook(lambda gradient: 2 * gradient)
        module.linear.bias.requires_grad = False
        x = torch.rand(3, 4, requires_grad=True)
        ys = module(x)
        assert [y.requires_grad for y in ys] == [True, True, False, False]
        ys[0].square().sum().backward()
        return [*ys, x.grad]

    assert_alike(Function(forward), use)


def writes_its_input(self, x):
    y = self.linear(x.clone())
    x[:, :2] *= self.weight[:2]
    return y, x.mT


def writes_under_no_grad(self, x):
    h = self.linear(x)
    with torch.no_grad():
        self.mean.mul_(0.9).add_(h.mean(0))
        self.weight.clamp_(-0.1, 0.1)
    return h * self.weight + self.mean


def writes_a_view_in_pytorch(self, x):
    h = self.linear(x)
    part = h[:, :2]
    part.lgamma_()
    return h * self.weight


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def under_autocast(self, x):
    with torch.autocast("cpu"):
        h = self.linear(x)
    return h.float() * self.weight


def branches(self, x):
    h = self.linear(x)
    return h * self.weight if h.sum() > 0 else h - self.weight


def masks_twice(self, x):
    seen = torch.ones(3, 4, dtype=torch.bool).tril()
    return self.linear(x.where(seen, 1)).where(seen, self.weight)


def checkpointed(self, x):
    return torch.utils.checkpoint.checkpoint(self.linear, x, use_reentrant=False) * self.weight


UNUSUAL = {
    masks_twice: [],
    writes_its_input: [],
    writes_under_no_grad: [],
    writes_a_view_in_pytorch: ["lgamma_"],
    under_autocast: ["under autocast", "bfloat16"],
    branches: ["dynamo ends its graph", "as one graph"],
    checkpointed: ["a checkpoint"],
    lambda self, x: Reversal.apply(self.linear(x)) * self.weight: ["a custom gradient"],
    lambda self, x: self.linear(x.data) * self.weight + x: ["autograd"],
    lambda self, x: torch.vmap(self.linear)(x) * self.weight: ["a whole graph"],
    lambda self, x: (x * self.weight).double().sum(): ["float64", "float64"],
    lambda self, x: (x.round() * self.weight.sign(), x, x[0]): [],
}


@slow
@pytest.mark.parametrize("forward", UNUSUAL, ids=lambda function: function.__name__)
def test_unusual_forward_passes(forward):
    assert_alike(Function(forward, mean=torch.ones(4)), once(), UNUSUAL[forward])


@slow
def test_outputs_share_memory_as_in_eager_mode_and_may_be_written():
    def use(module):
        whole, part = module(torch.randn(3, 4))
        part *= 3
        whole.square().sum().backward()
        return whole, part

    assert_alike(Function(lambda self, x: ((h := self.linear(x)), h[1:])), use)


@slow
def test_what_eager_mode_does_not_save_may_be_overwritten():
    def use(module):
        x = torch.randn(1, 3, 4)
        y = module(x)
        x += 1
        y *= 3
        y.square().sum().backward()
        return y

    assert_alike(Function(lambda self, x: F.max_pool1d(self.linear(x.clone()).relu(), 2)), use)


@slow
def test_inputs_that_share_memory_and_are_written():
    def use(module):
        x = torch.randn(3, 4)
        return [module(x[:2], x[1:]), x]

    assert_alike(Function(lambda self, a, b: a.mul_(2) + b), use, ["shares memory"])


@slow
def test_a_weight_that_changes_before_the_backward_pass_is_an_error():
    module = compiled(torch.nn.Linear(4, 4))
    y = module(torch.randn(3, 4, requires_grad=True))
    with torch.no_grad():
        module.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@slow
def test_integers_beyond_32_bits_and_bad_indices_are_pytorchs():
    def use(module):
        ys = [module(torch.tensor([n, 1])) for n in (2, 2**40 + 1, 2**31 - 2)]
        with pytest.raises(IndexError):
            module(torch.tensor([4, 1]))
        return ys

    module = Function(lambda self, ids: F.embedding(ids * 6 % 5, self.linear.weight))
    assert_alike(module, use, ["32 bits", "out of range"])


@slow
@pytest.mark.parametrize("dynamic", [None, True])
def test_numbers_that_change(dynamic):
    def forward(self, x, factor, slope):
        h = F.leaky_relu(self.linear(x), slope) * (1 - factor) / x.shape[0]
        return h.reshape(x.shape[0] * 2, -1).lgamma()[: x.shape[0] - 1] * 2, x.shape[0] + 1

    def use(module):
        ys = [module(torch.randn(2 + i, 4), i / 20, 0.1 if i < 9 else 0.2) for i in range(12)]
        sum(y.sum() for y, _ in ys).backward()
        return [part for y, count in ys for part in (y, torch.tensor(count))]

    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        assert_alike(Function(forward), use, ["lgamma"], dynamic=dynamic)


@slow
def test_an_empty_batch():
    assert_alike(Function(lambda self, x: self.linear(x)), once(0, 4), ["empty tensor"])


@slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_around_a_compiled_module_with_dropout(reentrant):
    module = compiled(Function(lambda self, x: F.dropout(self.linear(x).tanh())))
    x, found = torch.randn(50, 4, requires_grad=True), []
    checkpoint = torch.utils.checkpoint.checkpoint
    for call in module, lambda x: checkpoint(module, x, use_reentrant=reentrant):
        torch.manual_seed(0)
        call(x).square().sum().backward()
        found.append(x.grad)
        x.grad = None
    assert torch.equal(*found)


@slow
def test_saved_state_may_be_moved_by_hooks():
    def use(module):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            y = module(images())
        module(images())
        y.square().sum().backward()

    assert_alike(network(), use)


@slow
def test_memory_is_used_again_and_then_let_go(monkeypatch):
    from nnacl_py._torch.backend import arenas

    blocks, allocate, module = [], arenas.allocate, compiled(network())

    def watched(*arguments):
        blocks.append(weakref.ref(block := allocate(*arguments)))
        return block

    monkeypatch.setattr(arenas, "allocate", watched)
    gc.disable()
    try:
        losses = []
        for _ in range(5):
            losses.append(module(images()).sum())
            losses[-1].backward()
            module(images())
    finally:
        gc.enable()
    assert len(blocks) == 1
    torch.compiler.reset()
    assert blocks[0]() is None


@slow
def test_the_same_bits_on_any_number_of_pytorchs_threads_and_from_several_callers():
    module = compiled(torch.nn.Sequential(torch.nn.Linear(200, 300), torch.nn.GELU()))
    x, before = torch.randn(256, 200), torch.get_num_threads()

    def gradient(threads):
        torch.set_num_threads(threads)
        return torch.autograd.grad(module(x).sum(), module._orig_mod[0].weight)[0]

    nn.set_num_threads(3)
    try:
        expected = gradient(1)
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert all(torch.equal(dw, expected) for dw in pool.map(gradient, [2, 4, 1] * 3))
    finally:
        torch.set_num_threads(before)


@slow
def test_each_compiled_object_has_its_own_report():
    plain, special = compiled(torch.nn.Linear(4, 4)), compiled(torch.nn.Linear(4, 4).double())
    assert "no graph has reached" in nn.torch_report(plain)[0]
    plain(torch.ones(4)), special(torch.ones(4).double())
    assert nn.torch_report(plain) == [] and "float64" in nn.torch_report(special)[0]
    outer = torch.nn.Sequential(torch.nn.Linear(4, 4), Function(lambda self, x: x.lgamma()))
    outer[1].compile(backend="nnacl")
    outer(torch.ones(4))
    assert "lgamma" in nn.torch_report(outer)[0]
    with pytest.raises(TypeError, match=r"must come from torch\.compile"):
        nn.torch_report(outer[0])


@pytest.fixture
def kinds(monkeypatch):
    """A set that fills with the kinds of operation that are compiled."""
    kinds, step_of = set(), lent_plan.step_of

    def spy(node, graph):
        kinds.add(type(node.op).__name__)
        return step_of(node, graph)

    monkeypatch.setattr(lent_plan, "step_of", spy)
    return kinds


@slow
def test_attention_that_is_spelt_out_and_norms_after_convolutions_are_fused(kinds):
    assert_alike(GPTBlock(16, 2, 12), once(3, 12, 16))
    assert "Attend" in kinds and "Softmax" not in kinds
    kinds.clear()
    assert_alike(network(), once(3, 3, 4, 4))
    assert "Normalize" in kinds and kinds.isdisjoint(["Activate", "Moments"])


@slow
def test_distributed_data_parallel_cuts_the_graph_at_its_buckets():
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.testing._internal.distributed.fake_pg import FakeStore

    wide = torch.nn.Sequential(*[torch.nn.Linear(600, 600) for _ in range(3)])
    eager, copy = twins(
        Function(lambda self, x: self.linear(self.wide(x)[:, :4]) * self.weight, wide=wide)
    )
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(copy._orig_mod, bucket_cap_mb=1)
        parallel.register_comm_hook(None, noop_hook)
        ours = compiled(parallel)
        for rows in 2, 3:
            x = torch.randn(rows, 600)
            for side in ours, eager:
                side(x).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_same_state(ours, eager)
    assert nn.torch_report(ours) == []


@slow
def test_an_rms_norm_that_is_spelt_out_is_one_operation(kinds):
    def forward(self, x):
        h = self.linear(x)
        return self.weight * (h * torch.rsqrt(h.float().pow(2).mean(-1, keepdim=True) + 1e-2))

    def along_the_rows(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-2))

    assert_alike(Function(forward), once())
    assert "LayerNormalize" in kinds and "Binary" not in kinds
    assert_alike(Function(along_the_rows), once(4, 4))


OUR_HOOKS = "[finder for finder in sys.meta_path if 'accelerate' in repr(finder)]"


@slow
@pytest.mark.parametrize("modules", ["nnacl_py, accelerate", "accelerate, nnacl_py"])
def test_accelerate_takes_the_name_in_either_order_of_imports(modules):
    import_peer("accelerate")
    settings = "accelerate.utils.TorchDynamoPlugin('nnacl').to_kwargs()"
    script = f"import sys, {modules}; print({settings}['backend'], {OUR_HOOKS})"
    assert python(script).stdout == "nnacl []\n"


def test_imports_are_not_hooked_where_accelerate_is_absent():
    absent = "import importlib.util as u, sys; u.find_spec = lambda name: None"
    assert python(f"{absent}; import nnacl_py; print({OUR_HOOKS})").stdout == "[]\n"
