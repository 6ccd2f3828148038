"""Single ATen operators: PyTorch's own samples, and what those leave out."""

import random

import numpy as np
import pytest

import nnacl_py as nn

from .support import assert_close, import_peer

torch = import_peer("torch")

pytestmark = pytest.mark.filterwarnings("ignore")

FEWEST_RIGHT = 120


@pytest.mark.slow
def test_none_of_pytorchs_samples_is_wrong():
    import_peer("expecttest")
    from .torch_operators import op_db, survey

    counts, wrong = survey(random.Random(0).sample(op_db, 220), {torch.float32: 1, torch.int64: 1})
    assert wrong == []
    assert counts["right"] >= FEWEST_RIGHT


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def converted(function):
    free = ({1: torch.export.Dim.AUTO},)
    return nn.from_torch(Calling(function), (torch.randn(3, 5, 4),), dynamic_shapes=free)


def picked_and_put(x):
    y, (best, places) = x * 2, x.topk(2, 1)
    y[x > 1] = 0.5
    y[torch.arange(x.shape[0]), x[:, :, 0].argmax(1)] = x[:, 0]
    y[:, 1::2, 1:] += x.sort(1, True)[0][:, 1::2, :3]
    rows = torch.zeros(4, 4).index_add(0, x.argmin(-1).flatten(), x.flatten(0, 1))
    return y.scatter_add(1, places, best * x.gather(1, places)) + rows[0] + x.max(1, True)[0]


def test_picking_and_putting_serve_any_size():
    model = converted(picked_and_put)
    for shape in ((2, 7, 4), (5, 4, 4)):
        x = torch.randn(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
        (y := picked_and_put(x)).backward(dy := torch.cos(3 * x.detach()))
        assert_close(model.forward(x.detach().numpy(), training=True), y.detach().numpy())
        assert_close(model.backward(dy.numpy(), input_grad=True), x.grad.numpy())


def test_a_tensor_without_values_keeps_its_shape():
    model = converted(lambda x: (x, x[0, :3, :2].repeat(0, 2)))
    assert model.predict(np.ones((2, 5, 4)))[1].shape == (0, 4)


def test_a_bound_of_nan_gives_nan():
    model = converted(lambda x: x.clamp(min=x.flip(-1)))
    assert np.isnan(model.predict(np.full((1, 5, 4), [np.nan, 1, 1, 1]))[..., ::3]).all()


def test_an_operator_that_tracing_would_change_is_refused():
    with pytest.raises(ValueError, match="multilabel_margin_loss"):
        converted(lambda x: torch.nn.MultiLabelMarginLoss()(x[:, 0], -(x[:, 1] > 0).long()) * x)


def test_noise_has_pytorchs_distributions():
    def drawn(x):
        kept = x.new_empty(x.shape).bernoulli_(0.8)
        apart = torch.rand_like(x) - torch.rand(x.shape)
        return torch.stack([kept, apart, torch.bernoulli(x), torch.empty_like(x).uniform_(2, 8)], 1)

    found = converted(drawn).forward(np.full((100, 100, 4), 0.1), training=True)
    moments = [found.mean((0, 2, 3)), found.std((0, 2, 3))]
    np.testing.assert_allclose(moments, [(0.8, 0, 0.1, 5), (0.4, 6**-0.5, 0.3, 3**0.5)], atol=0.03)
