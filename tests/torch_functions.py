"""The names of ``nnacl_py.functional`` in PyTorch, so that one piece of code runs in both."""

import functools

import numpy as np

import nnacl_py as nn
from nnacl_py.layers._base import parameters_of

from .torch_reference import ACTIVATIONS, before_activation, torch

functional = torch.nn.functional
DTYPES = {"float32": torch.float64, "int32": torch.int64, "bool": torch.bool}
ALIKE = """
abs add ceil cos divide erf exp floor greater greater_equal less less_equal log logical_and
logical_not logical_or maximum minimum multiply negative not_equal pow round sin sqrt square
subtract
"""


def widened(value):
    array = np.asarray(value)
    return torch.tensor(
        array, dtype=DTYPES[{"f": "float32", "b": "bool"}.get(array.dtype.kind, "int32")]
    )


def promoted(values):
    tensors = [value if torch.is_tensor(value) else widened(value) for value in values]
    dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    return [tensor.to(dtype) for tensor in tensors]


def _on_promoted(function):
    return staticmethod(lambda *values: function(*promoted(values)))


def _reduction(function):
    return staticmethod(
        lambda x, axis=None, keepdims=False: function(x, dim=axis, keepdim=keepdims)
    )


class Theirs:
    """In float64. ``weights`` has a copy of each parameter."""

    def __init__(self, training=True):
        self.training, self.weights = training, {}

    def weight(self, layer, key):
        copy = widened(layer.params[key]).requires_grad_()
        return self.weights.setdefault(parameters_of(layer)[key], copy)

    def call(self, layer, *inputs):
        if hasattr(layer, "formula"):
            return layer.formula(self, *inputs)
        if isinstance(layer, nn.MultiHeadAttention):
            return self._multi_head(layer, *inputs)
        arrays = {key: self.weight(layer, key) for key in layer.params}
        arrays |= {key: widened(array) for key, array in layer.state.items()}
        xs = promoted(inputs[0] if isinstance(inputs[0], list) else inputs)
        y = before_activation(layer, xs, arrays, self.training)
        return ACTIVATIONS[getattr(layer, "activation", None)](y)

    def _multi_head(self, layer, x, mask=None, context=None):
        source = x if context is None else context
        q = self.call(layer.query, x).unflatten(-1, (layer.heads, -1))
        k = self.call(layer.key, source).unflatten(-1, (layer.kv_heads, -1))
        v = self.call(layer.value, source).unflatten(-1, (layer.kv_heads, -1))
        if layer.rope_theta:
            q, k = self.rope(q, layer.rope_theta), self.rope(k, layer.rope_theta)
        y = self.attention(q, k, v, mask=mask, causal=layer.causal)
        return self.call(layer.output, y.flatten(-2))

    def attention(self, q, k, v, mask=None, causal=False, scale=None, window=None, bias=None):
        if q.shape[0] != k.shape[0] or (mask is not None and mask.shape != k.shape[:2]):
            raise ValueError("nothing broadcasts")
        seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool)
        seen = seen.tril() if causal else seen
        seen = seen.tril(window - 1).triu(1 - window) if window else seen
        seen = seen if mask is None else seen & (mask != 0)[:, None, None]
        seen = seen if bias is None else torch.where(seen, bias, -torch.inf)
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        attend = functional.scaled_dot_product_attention
        return attend(q, k, v, seen, scale=scale, enable_gqa=True).transpose(1, 2)

    def rope(self, x, theta=10000, frequencies=None):
        half = x.shape[-1] // 2
        steps = theta ** -(np.arange(half) / half) if frequencies is None else frequencies
        angles = widened(np.arange(x.shape[1])[:, None] * steps)
        turns = torch.polar(torch.ones_like(angles), angles).reshape(-1, *[1] * (x.ndim - 3), half)
        turned = torch.complex(x[..., :half], x[..., half:]) * turns
        return torch.cat([turned.real, turned.imag], -1)

    def index(self, x, key):
        """By NumPy's rules, since PyTorch has no negative steps."""
        places = np.arange(x.numel()).reshape(x.shape)[key.numpy() if torch.is_tensor(key) else key]
        return x.reshape(-1)[widened(np.array(places))]

    def take(self, x, indices, axis):
        return self.index(x, (slice(None),) * (axis % x.ndim) + (np.asarray(indices),))

    def reshape(self, x, shape):
        return x.reshape([x.shape[i] if size is None else size for i, size in enumerate(shape)])

    def broadcast_to(self, x, shape):
        return x.expand([-1 if size is None else size for size in shape])

    def pad(self, x, pad_width):
        return functional.pad(x, [n for pair in reversed(pad_width) for n in pair])

    def clip(self, x, min=None, max=None):
        return torch.clamp(x, min, max)

    def where(self, condition, x1, x2):
        return torch.where(condition != 0, *promoted([x1, x2]))

    def concat(self, arrays, axis):
        return torch.cat(promoted(arrays), axis)

    def stack(self, arrays, axis):
        return torch.stack(promoted(arrays), axis)

    def resize(self, x, size, interpolation="nearest", align_corners=False):
        y = functional.interpolate(
            x.movedim(-1, 1).contiguous(), size, None, interpolation, bool(align_corners) or None
        )
        return y.movedim(1, -1)

    def astype(self, x, dtype):
        return x.to(DTYPES[dtype])

    def arange(self, *ends):
        return widened(np.arange(*ends))

    def random_normal_like(self, x):
        return torch.full(x.shape, 0.7, dtype=torch.float64)

    def random_uniform_like(self, x):
        return self.random_normal_like(x)

    def random_bernoulli_like(self, x, p):
        return (self.random_uniform_like(x) < p).double()

    def in_training(self, x1, x2):
        return x1 + 0 * x2

    def stochastic_depth(self, x, rate):
        return x

    def argmax(self, x, axis=None, keepdims=False):
        return x.argmax(axis, keepdims)

    def argmin(self, x, axis=None, keepdims=False):
        return x.argmin(axis, keepdims)

    def top_k(self, x, k, axis=-1, largest=True):
        return [
            part.narrow(axis, 0, k) for part in x.sort(dim=axis, descending=largest, stable=True)
        ]

    def cumulative_sum(self, x, axis=0, reverse=False):
        return x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)

    def _along(self, x, indices, axis):
        """Gives the indices x's rank, and counts them from the start."""
        if not ((-x.shape[axis] <= indices) & (indices < x.shape[axis])).all():
            raise IndexError
        shape = [-1 if a == axis % x.ndim else 1 for a in range(x.ndim)]
        return (indices.reshape(shape) if indices.ndim == 1 else indices) % x.shape[axis]

    def take_along_axis(self, x, indices, axis=-1):
        return torch.take_along_dim(x, self._along(x, indices, axis), axis)

    def scatter(self, x, indices, values, axis=0, function=torch.scatter):
        (x, values), indices, shape = (
            promoted([x, values]),
            self._along(x, indices, axis),
            [*x.shape],
        )
        shape[axis] = indices.shape[axis]
        return function(x, axis, indices.expand(shape), values.expand(shape))

    def scatter_add(self, x, indices, values, axis=0):
        return self.scatter(x, indices, values, axis, torch.scatter_add)

    def assign(self, x, key, values):
        x, values = promoted([x, values])
        places = self.index(torch.arange(x.numel()).reshape(x.shape), key)
        return x.put(places, values.expand(places.shape))

    def embedding(self, table, ids, padding_idx=None):
        return functional.embedding(ids, table, padding_idx)

    def embedding_bag(self, table, ids, offsets=None, weights=None, **settings):
        return functional.embedding_bag(ids, table, offsets, per_sample_weights=weights, **settings)

    def _convolved(self, function, x, weight, bias, settings):
        weight = weight.movedim((-1, -2), (0, 1))
        return function(x.movedim(-1, 1), weight, bias, **settings).movedim(1, -1)

    def conv1d(self, x, weight, bias=None, **settings):
        return self._convolved(functional.conv1d, x, weight, bias, settings)

    def conv2d(self, x, weight, bias=None, **settings):
        return self._convolved(functional.conv2d, x, weight, bias, settings)

    def conv2d_transpose(self, x, weight, bias=None, **settings):
        return self._convolved(functional.conv_transpose2d, x, weight, bias, settings)

    def layer_norm(self, x, weight=None, bias=None, eps=1e-5):
        return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def rms_norm(self, x, weight=None, eps=1e-6):
        return functional.rms_norm(x, x.shape[-1:], weight, eps)

    def group_norm(self, x, groups, weight=None, bias=None, eps=1e-5):
        return functional.group_norm(x.movedim(-1, 1), groups, weight, bias, eps).movedim(1, -1)

    def _scanned(self, cell, x, weights, state, mask=None, reverse=False):
        """Runs PyTorch's cell, from and to a list of the state's parts."""
        weights = [weight.T if weight.ndim == 2 else weight for weight in weights]
        state, steps = [part.expand(len(x), weights[1].shape[1]) for part in state], {}
        for step in range(x.shape[1])[:: -1 if reverse else 1]:
            is_real = torch.tensor(True) if mask is None else mask[:, step, None]
            new = cell(x[:, step], state, *weights)
            state = [torch.where(is_real, *pair) for pair in zip(new, state)]
            steps[step] = torch.where(is_real, new[0], 0)
        return torch.stack([steps[step] for step in sorted(steps)], 1), state

    def lstm(self, x, *weights, state=None, **settings):
        return self._scanned(torch.lstm_cell, x, weights, state or [x.new_zeros(1)] * 2, **settings)

    def gru(self, x, *weights, state=None, **settings):
        def cell(x, state, *weights):
            return [torch.gru_cell(x, state[0], *weights, *[0 * weights[-1]] * (len(weights) == 3))]

        first = x.new_zeros(1) if state is None else state
        steps, (final,) = self._scanned(cell, x, weights, [first], **settings)
        return steps, final

    operand = asarray = staticmethod(widened)
    size = staticmethod(torch.Tensor.size)
    stop_gradient = staticmethod(torch.detach)
    expand_dims, squeeze = staticmethod(torch.unsqueeze), staticmethod(torch.squeeze)
    permute_dims, matrix_transpose = staticmethod(torch.permute), staticmethod(torch.adjoint)
    softmax, log_softmax = staticmethod(torch.softmax), staticmethod(torch.log_softmax)
    equal, matmul = _on_promoted(torch.eq), _on_promoted(torch.matmul)
    trunc_divide = _on_promoted(functools.partial(torch.div, rounding_mode="trunc"))
    sum, mean = _reduction(torch.sum), _reduction(torch.mean)
    max, min = _reduction(torch.amax), _reduction(torch.amin)


for _name in ALIKE.split():
    setattr(Theirs, _name, _on_promoted(getattr(torch, _name)))
for _name in filter(None, ACTIVATIONS):
    setattr(Theirs, _name, staticmethod(ACTIVATIONS[_name]))
