"""A module in eager PyTorch beside a copy of it on our back end."""

import copy

import nnacl_py as nn

from .torch_reference import torch


def compiled(function, **settings):
    return torch.compile(function, backend="nnacl", **settings)


def twins(module, **settings):
    return module, compiled(copy.deepcopy(module), **settings)


def assert_close(found, expected, tolerance=1e-4):
    """Of tensors, or of lists of them and None, relative to the largest value among them."""
    found, expected = ([x] if torch.is_tensor(x) else list(x) for x in (found, expected))
    assert [x is None for x in found] == [x is None for x in expected]
    floats = [x.detach() for x in expected if x is not None and x.is_floating_point() and x.numel()]
    scale = max([float(x.abs().max()) for x in floats], default=0)
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale)


def state_of(module):
    return [[p.grad for p in module.parameters()], list(module.buffers())]


def assert_same_state(ours, eager, tolerance=1e-4):
    for found, expected in zip(state_of(ours), state_of(eager)):
        assert_close(found, expected, tolerance)


def assert_alike(module, use, report=(), **settings):
    """``use(module)`` gives tensors. ``report`` has a word of each line that is expected."""
    eager, ours = twins(module, **settings)
    results = []
    for side in ours, eager:
        torch.manual_seed(0)
        results.append(use(side))
    assert_close(*(result if result is not None else [] for result in results))
    assert_same_state(ours, eager)
    lines = nn.torch_report(ours)
    assert len(lines) == len(report) and all(map(str.__contains__, lines, report)), lines


class Function(torch.nn.Module):
    """Its forward pass is ``function(self, *inputs)``. It has a `linear` and a `weight`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.linear = function, torch.nn.Linear(4, 4)
        self.weight = torch.nn.Parameter(torch.randn(4))
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)
