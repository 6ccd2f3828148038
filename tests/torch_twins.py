"""Compares a model from PyTorch with the module that it came from."""

import numpy as np
import torch

import nnacl_py as nn
from nnacl_py._model.model import network_of

from .support import assert_close


def arrays_of(tensors):
    arrays = [x.detach().numpy().copy() for x in tensors]
    return arrays if arrays[1:] else arrays[0]


def listed(outputs):
    if isinstance(outputs, dict):
        return list(outputs.values())
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def torch_gradients(model):
    """Its gradients by PyTorch's names and layouts, with NaN for frozen weights."""
    kept = model.state_dict()
    for name, array in model.params.items():
        array[...] = model.grads.get(name, np.nan)
    gradients = model.torch_weights()
    model.load_state_dict(kept)
    return gradients


def assert_same_outputs(found, expected, tolerance=1e-4):
    for y, wanted in zip(listed(found), listed(expected), strict=True):
        assert_close(1.0 * y, 1.0 * wanted.detach().numpy(), tolerance, floor=1e-3)


def assert_same_state(model, module, tolerance=1e-4):
    found, expected = model.torch_weights(), module.state_dict()
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert found[name].dtype == value.numpy().dtype, name
        assert_close(1.0 * found[name], 1.0 * value.numpy(), tolerance, floor=1e-2, name=name)


def assert_same_pass(model, module, batch, loss, tolerance=1e-4):
    """One pass in training, forward and backward. Both are left with their gradients."""
    module.zero_grad()
    outputs = module(*[x.clone() for x in batch])
    floats = [y for y in listed(outputs) if y.requires_grad]
    loss(floats).backward()
    assert_same_outputs(found := model.forward(arrays_of(batch), training=True), outputs, tolerance)
    # Each output's own share, without what reaches it by way of another.
    leaves = [y.detach().requires_grad_() for y in floats]
    dys = dict(zip(map(id, floats), torch.autograd.grad(loss(leaves), leaves)))
    dy = [dys.get(id(y), torch.zeros(y.shape)).numpy() for y in listed(outputs)]
    model.backward(dict(zip(found, dy)) if isinstance(found, dict) else dy if dy[1:] else dy[0])
    gradients, named = torch_gradients(model), dict(module.named_parameters())
    largest = max(float(p.grad.abs().max()) for p in named.values() if p.grad is not None)
    for name, parameter in named.items():
        if parameter.grad is not None:
            assert_close(
                gradients[name], parameter.grad.numpy(), 10 * tolerance, largest / 100, name
            )
        else:  # it is frozen, or the model does not have it
            is_kept = np.array_equal(gradients[name], parameter.detach().numpy())
            assert is_kept or np.isnan(gradients[name]).all(), name


def assert_learns_alike(model, module, batches, loss, rate=0.01, tolerance=1e-4):
    """Steps of plain SGD, and then a prediction."""
    optimizer = torch.optim.SGD(module.parameters(), rate)
    for batch in batches:
        assert_same_pass(model, module, batch, loss, tolerance)
        optimizer.step()
        for name, gradient in model.grads.items():
            model.params[name][...] -= rate * gradient
        assert_same_state(model, module, tolerance)
    flags = {part: part.training for part in module.modules()}
    expected = module.eval()(*[x.clone() for x in batch])
    assert_same_outputs(model.predict(arrays_of(batch)), expected, tolerance)
    for part, flag in flags.items():
        part.training = flag


def functions_in(model):
    return [getattr(node.op, "name", None) for node in network_of(model).graph.nodes]


def reloaded(model, folder):
    model.save(folder / "model.safetensors")
    return nn.load_model(folder / "model.safetensors")
