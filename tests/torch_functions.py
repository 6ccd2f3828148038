"""The names of ``nnacl_py.functional`` in PyTorch, so that one piece of code runs in both."""

import functools

import numpy as np

import nnacl_py as nn
from nnacl_py.layers._base import parameters_of

from .torch_reference import ACTIVATIONS, before_activation, torch

DTYPES = {"float32": torch.float64, "int32": torch.int64, "bool": torch.bool}
ALIKE = """
abs add ceil divide erf exp floor greater greater_equal less less_equal log logical_and logical_not
logical_or maximum minimum multiply negative not_equal pow sqrt square subtract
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


class Ours:
    """``functional``, and what else differs from PyTorch. It notes the names that are used."""

    def __init__(self):
        self.used = set()

    def __getattr__(self, name):
        self.used.add(name)
        return getattr(nn.functional, name)

    def call(self, layer, *inputs):
        return layer(*inputs)

    def weight(self, layer, key):
        return layer.weight(key)

    def operand(self, array):
        return array

    def index(self, x, key):
        return x[key]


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
        attend = torch.nn.functional.scaled_dot_product_attention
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
        return x.reshape(-1)[widened(places)]

    def take(self, x, indices, axis):
        return self.index(x, (slice(None),) * (axis % x.ndim) + (np.asarray(indices),))

    def reshape(self, x, shape):
        return x.reshape([x.shape[i] if size is None else size for i, size in enumerate(shape)])

    def broadcast_to(self, x, shape):
        return x.expand([-1 if size is None else size for size in shape])

    def pad(self, x, pad_width):
        return torch.nn.functional.pad(x, [n for pair in reversed(pad_width) for n in pair])

    def clip(self, x, min=None, max=None):
        return torch.clamp(x, min, max)

    def where(self, condition, x1, x2):
        return torch.where(condition != 0, *promoted([x1, x2]))

    def concat(self, arrays, axis):
        return torch.cat(promoted(arrays), axis)

    def stack(self, arrays, axis):
        return torch.stack(promoted(arrays), axis)

    def resize(self, x, size, interpolation="nearest", align_corners=False):
        y = torch.nn.functional.interpolate(
            x.movedim(-1, 1).contiguous(), size, None, interpolation, align_corners or None
        )
        return y.movedim(1, -1)

    def astype(self, x, dtype):
        return x.to(DTYPES[dtype])

    def arange(self, *ends):
        return widened(np.arange(*ends))

    def random_normal_like(self, x):
        return torch.full(x.shape, 0.7, dtype=torch.float64)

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
