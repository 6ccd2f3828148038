"""Whole networks and optimizers against PyTorch in float64."""

import copy

import numpy as np
import pytest
import safetensors.numpy

import nnacl_py as nn

from .conftest import isas_in_turn, slow_on_other_isas
from .support import assert_close, assert_same_arrays, import_peer, small_data, small_model
from .torch_reference import Twin, tensor, torch

networks = import_peer("benchmarks.torch_networks")


def nchw(x):
    return tensor(x).permute(0, 3, 1, 2).contiguous()


def torch_pass(network, x, y):
    logits = network(nchw(x).to(next(network.parameters()).dtype))
    torch.nn.functional.cross_entropy(logits, torch.tensor(y)).backward()
    return logits.detach().numpy(), network.state_dict() | {
        key: p.grad for key, p in network.named_parameters()
    }


def closest_runner_up(network, x):
    stem = copy.deepcopy(torch.nn.Sequential(network.conv1, network.bn1)).double()
    windows = torch.nn.functional.unfold(stem(nchw(x)).flatten(0, 1)[:, None], 3, 1, 1, 2)
    best, second = windows.topk(2, dim=1).values.unbind(1)
    return (best - second)[best > 0].min()


def relative_error(found, expected):
    found, expected = (
        np.concatenate([a.reshape(-1) for a in arrays.values()]) for arrays in (found, expected)
    )
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(
    scope="module",
    params=[
        "resnet20",
        "resnet18",
        "mobilenet_v2",
        pytest.param("resnet50", marks=pytest.mark.slow),
    ],
)
def reference(request):
    """A model, a batch and PyTorch's results, which serve all instruction sets."""
    name, rng = request.param, np.random.default_rng(0)
    shape = (20, 16, 3) if name == "resnet20" else (64, 48, 3)
    x, y = rng.standard_normal((4, *shape), np.float32), np.arange(4)
    network = networks.network(name, shape, 5)
    # One input that rounds to the other side of a ReLU's kink changes a gradient by far more than
    # rounding. So each norm's outputs sit clear of the kinks: mostly open, in some channels shut.
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.1, 0.3)
                module.bias.uniform_(2, 3)[::5] *= -2.5
    while hasattr(network, "maxpool") and closest_runner_up(network, x) < 1e-6:  # likewise for ties
        x = rng.standard_normal(x.shape, np.float32)
    model = getattr(nn.models, name)(shape, 5)
    model.load_torch_weights(network.state_dict())
    predicted = network.double().eval()(nchw(x)).detach()
    if name == "mobilenet_v2":
        network.classifier[0].p = 0
        model = nn.Model(model.input, model.layers[-1](model.get_tensor("avgpool")))

    def in_our_layout(arrays):
        holder = copy.deepcopy(model)
        holder.load_torch_weights(arrays)
        return holder.state_dict()

    _, single = torch_pass(copy.deepcopy(network.train()).float(), x, y)
    logits, double = torch_pass(network, x, y)
    return model, x, y, predicted, logits, in_our_layout(single), in_our_layout(double)


@slow_on_other_isas
def test_outputs_and_all_gradients(reference, isa):
    model, x, y, predicted, logits, single, double = reference
    model = copy.deepcopy(model)
    assert_close(model.predict(x), predicted)
    found_logits = model.forward(x, training=True)
    model.backward(nn.SoftmaxCrossEntropy()(found_logits, y)[1])
    assert_close(found_logits, logits, 1e-4)
    found = model.state_dict() | dict(model.grads)
    largest = max(abs(double[key]).max() for key in model.grads)
    for key, expected in double.items():
        # No further from the truth than float32 rounding takes PyTorch itself.
        allowed = (
            5 * abs(single[key] - expected).max() + 1e-4 * abs(expected).max() + 1e-6 * largest
        )
        assert abs(found[key] - expected).max() <= allowed, key
    assert relative_error(model.grads, {key: double[key] for key in model.grads}) < 1e-3


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5}),
]


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("clip_norm", [None, 0.3])
@isas_in_turn
def test_optimizers_follow_for_twenty_steps(name, settings, clip_norm, isa):
    model = nn.Sequential(
        [layer for layer in small_model().layers if not isinstance(layer, nn.Dropout)], (6, 6, 2)
    )
    twin, trainer = (
        Twin(model),
        nn.Trainer(model, optimizer=getattr(nn, name)(0.02, **settings), clip_norm=clip_norm),
    )
    parameters = [twin.arrays[key] for key in model.params]
    optimizer = getattr(torch.optim, name)(parameters, 0.02, **settings)
    for step in range(20):
        x, y = small_data(8, step)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(tensor(x), True), torch.tensor(y))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, clip_norm or np.inf)
        optimizer.step()
        assert trainer.step(x, y) == pytest.approx(loss.item(), 1e-4)
    for key, array in model.state_dict().items():
        assert_close(array, twin.arrays[key].detach(), 1e-4, name=key)


def test_losses(isa, rng):
    p, t, labels = rng.normal(size=(6, 5)), rng.random((6, 5)), rng.integers(5, size=6)
    t /= t.sum(1, keepdims=True)
    for ours, theirs, target in [
        (nn.SoftmaxCrossEntropy(0.1), torch.nn.CrossEntropyLoss(label_smoothing=0.1), labels),
        (nn.SoftmaxCrossEntropy(0.1), torch.nn.CrossEntropyLoss(label_smoothing=0.1), t),
        (nn.BinaryCrossEntropy(), torch.nn.BCEWithLogitsLoss(), t),
        (nn.MeanSquaredError(), torch.nn.MSELoss(), t),
        (nn.Huber(0.5), torch.nn.HuberLoss(delta=0.5), t),
    ]:
        (expected := theirs(prediction := tensor(p), torch.tensor(target))).backward()
        value, dy = ours(prediction, torch.tensor(target))
        assert value == pytest.approx(expected.item(), 1e-6)
        assert_close(dy, prediction.grad)


@pytest.mark.downloads
def test_pretrained_resnet18_gives_pytorchs_logits(rng):
    path = import_peer("huggingface_hub").hf_hub_download(
        "timm/resnet18.a1_in1k", "model.safetensors"
    )
    network, model = (
        networks.network("resnet18", (224, 224, 3), 1000),
        nn.models.resnet18((224, 224, 3), 1000),
    )
    network.load_state_dict(
        {key: torch.tensor(a) for key, a in safetensors.numpy.load_file(path).items()}
    )
    assert model.load_torch_weights(path) == []
    x = nn.data.Normalized(
        rng.integers(256, size=(3, 14, 14, 3)),
        nn.data.IMAGENET_MEAN,
        nn.data.IMAGENET_STD,
        size=224,
    )[:]
    assert abs(model.predict(x) - network.eval()(nchw(x).float()).detach().numpy()).max() < 1e-3
    assert nn.models.resnet18((32, 32, 3), 7).load_torch_weights(path, strict=False) == [
        "fc.weight",
        "fc.bias",
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_layouts_and_the_order_after_flatten(dtype, tmp_path, rng):
    t = torch.nn
    network = t.Sequential(
        t.Conv2d(2, 4, (3, 2)),
        t.ConvTranspose2d(4, 3, 2),
        t.Flatten(),
        t.BatchNorm1d(90),
        t.ReLU(),
        t.Linear(90, 5),
    )
    network[3].running_mean.normal_()
    layers = [
        nn.Conv2D(4, (3, 2), name="0"),
        nn.Conv2DTranspose(3, 2, name="1"),
        nn.Flatten(),
        nn.BatchNorm(name="3"),
        nn.Activation("relu"),
        nn.Dense(5, name="5"),
    ]
    import_peer("safetensors.torch").save_file(
        network.to(getattr(torch, dtype)).state_dict(), tmp_path / "weights"
    )
    model, x = nn.Sequential(layers, (6, 6, 2)), small_data(3)[0]
    model.load_torch_weights(tmp_path / "weights")
    assert_close(model.predict(x), network.double().eval()(nchw(x)).detach())


def test_pickles_are_never_read(tmp_path):
    torch.save({"dense.bias": torch.zeros(3)}, tmp_path / "weights.pt")
    with pytest.raises(ValueError, match="pickles are never read") as caught:
        small_model().load_torch_weights(tmp_path / "weights.pt")
    assert "safetensors.torch.save_file(torch.load(" in str(caught.value)


def test_torch_tensors_are_taken_as_input():
    (x, y), trainers = small_data(), [nn.Trainer(small_model()) for _ in range(2)]
    trainers[0].fit(x, y, progress=False)
    trainers[1].fit(torch.tensor(x, requires_grad=True), torch.tensor(y), progress=False)
    assert_same_arrays(*(trainer.model.state_dict() for trainer in trainers))
