"""Resizing, and the U-Net that is built on it."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import assert_close, assert_same_arrays, compiled_calls, import_peer
from .test_signals import check_against_torch

torch = import_peer("torch")
interpolate = torch.nn.functional.interpolate

each_way = pytest.mark.parametrize(
    ("interpolation", "corners"), [("nearest", False), ("bilinear", False), ("bilinear", True)]
)


def resizer(shape, size, interpolation="nearest", corners=False):
    x = nn.Input(shape)
    return nn.Model(x, F.resize(x, size, interpolation=interpolation, align_corners=corners))


@each_way
@pytest.mark.usefixtures("isa")
def test_agrees_with_torch(interpolation, corners, rng):
    for size, channels in (((1, 22), 1), ((13, 6), 19), ((8, 1), 32)):
        model = resizer((None, None, channels), size, interpolation, corners)
        for source in ((1, 1), (4, 3), (13, 26), (30, 11)):
            check_against_torch(
                model,
                lambda x, size=size: interpolate(x, size, None, interpolation, corners or None),
                rng.standard_normal((2, *source, channels)),
                rng,
            )


@pytest.mark.slow
def test_nearest_rounds_its_ratio_as_torch_does():
    x, like = nn.Input((1, None, 1)), nn.Input((None,))
    model = nn.Model([x, like], F.resize(x, (1, F.size(like, 1))))
    for size in range(3, 50):
        row = torch.arange(size, dtype=torch.float32).reshape(1, 1, 1, size)
        for length in range(1, 100):
            found = model.predict([row.numpy().reshape(1, 1, size, 1), np.zeros((1, length))])
            assert np.array_equal(found.ravel(), interpolate(row, (1, length)).ravel())


@pytest.mark.parametrize("size", [2, (3, 41)])
def test_upsampling_repeats_each_pixel(size, rng):
    x, (down, across) = rng.standard_normal((2, 3, 4, 5), np.float32), np.broadcast_to(size, 2)
    x[0, 1, 1, :2] = np.inf, np.nan
    found = nn.Sequential([nn.UpSampling2D(size)], (None, None, 5)).predict(x)
    assert np.array_equal(found, x.repeat(down, 1).repeat(across, 2), equal_nan=True)


def test_bilinear_upsampling_agrees_with_torch(rng):
    model = nn.Sequential([nn.UpSampling2D((2, 3), interpolation="bilinear")], (5, 4, 3))
    x = rng.standard_normal((2, 5, 4, 3))
    check_against_torch(model, lambda x: interpolate(x, None, (2, 3), "bilinear"), x, rng)


@each_way
def test_the_same_bits_at_any_thread_count(interpolation, corners, rng):
    model = resizer((40, 33, 20), (97, 25), interpolation, corners)
    x, dy = rng.standard_normal((3, 40, 33, 20)), rng.standard_normal((3, 97, 25, 20))
    results = []
    for threads in (1, 2, 7):
        nn.set_num_threads(threads)
        y = model.forward(x, training=True)
        results.append({"y": y, "dx": model.backward(dy, input_grad=True)})
        assert_same_arrays(results[-1], results[0])


def test_mistakes_are_named():
    x = nn.Input((None, 4, 3))
    for error, message, call in (
        (ValueError, "4 axes", lambda: F.resize(x[:, 0], 2)),
        (ValueError, "4 axes", lambda: nn.UpSampling2D()(x[:, 0])),
        (ValueError, "size must be at least 1", lambda: F.resize(x, (0, 2))),
        (ValueError, r"\(height, width\)", lambda: F.resize(x, (1, 2, 3))),
        (TypeError, "size must be an integer", lambda: F.resize(x, 1.5)),
        (TypeError, r"functional.size\(\)", lambda: F.resize(x, x.shape[1:3])),
        (ValueError, "has no pixels", lambda: F.resize(x[:, :, :0], 2)),
        (ValueError, "'nearest' or 'bilinear'", lambda: F.resize(x, 2, interpolation="cubic")),
        (ValueError, "'nearest' or 'bilinear'", lambda: nn.UpSampling2D(interpolation="linear")),
        (ValueError, "align_corners needs", lambda: F.resize(x, 2, align_corners=True)),
        (ValueError, "widths", lambda: nn.models.unet((8, 8, 1), 2, widths=())),
    ):
        with pytest.raises(error, match=message):
            call()


def test_the_unet_agrees_with_torch_at_odd_sizes(rng):
    from benchmarks.signals import CLASSES, torch_unet

    torch.manual_seed(0)
    modules, forward = torch_unet(3, CLASSES)
    model = nn.models.unet((None, None, 3), CLASSES)
    weights = [array.numpy() for array in modules.state_dict().values() if array.ndim]
    model.load_torch_weights(dict(zip(model.state_dict(), weights, strict=True)))
    modules.double()
    x, dy = rng.standard_normal((2, 19, 25, 3)), rng.standard_normal((2, 19, 25, CLASSES))
    (y := forward(torch.tensor(x)).movedim(1, -1)).backward(torch.tensor(dy))
    assert_close(model.forward(x, training=True), y.detach(), 1e-4)
    model.backward(dy)
    for (name, found), array in zip(model.grads.items(), modules.parameters(), strict=True):
        expected = array.grad.permute(2, 3, 1, 0) if array.ndim == 4 else array.grad
        # By norms, since rounding may flip a ReLU.
        assert np.linalg.norm(found - expected.numpy()) < 0.02 * expected.norm(), name


def test_one_unet_serves_all_sizes_and_is_saved(rng, tmp_path):
    model = nn.models.unet((None, None, 2), 3, widths=(4, 8))
    model.save(tmp_path / "unet.safetensors")
    loaded = nn.load_model(tmp_path / "unet.safetensors")
    with compiled_calls() as calls:
        for size in ((12, 16), (13, 9), (7, 22)):
            y = loaded.predict(x := rng.standard_normal((2, *size, 2)))
            assert y.shape == (2, *size, 3)
    assert [call.action for call in calls].count("resize") == 1
    assert np.array_equal(y, model.predict(x))
