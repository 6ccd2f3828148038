"""Runs any model's graph in PyTorch, in float64, from the layers' public settings."""

import numpy as np

import nnacl_py as nn

from .support import Scale, import_peer, uses

torch = import_peer("torch")
torch.set_num_threads(1)  # its threads would spin on the cores of the other test processes
F = torch.nn.functional

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "hswish": F.hardswish,
    "hsigmoid": F.hardsigmoid,
    "elu": F.elu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "softplus": F.softplus,
}
KINKS = {"relu": (0,), "relu6": (0, 6), "leaky_relu": (0,), "hswish": (-3, 3), "hsigmoid": (-3, 3)}
ARITHMETIC = {
    nn.Add: torch.add,
    nn.Subtract: torch.sub,
    nn.Multiply: torch.mul,
    nn.Divide: torch.div,
}


def tensor(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64, requires_grad=True)


def pads(padding, sizes, kernel, stride, dilation=(1, 1)):
    """In the order of F.pad."""
    if padding == "same":
        totals = [
            max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
            for n, k, s, d in zip(sizes, kernel, stride, dilation)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    return (*padding[1], *padding[0])


def transposed(layer, x, w):
    y = F.conv_transpose2d(x, w, None, layer.stride, 0, 0, 1, layer.dilation)
    sizes = [n * s for n, s in zip(x.shape[2:], layer.stride)]
    left, right, top, bottom = pads(
        layer.padding, sizes, layer.kernel_size, layer.stride, layer.dilation
    )
    if layer.padding != "same":
        sizes = np.array(y.shape[2:]) + layer.output_padding - (top + bottom, left + right)
    return F.pad(y, (0, sizes[1], 0, sizes[0]))[:, :, top : top + sizes[0], left : left + sizes[1]]


def pooled(layer, x):
    border = pads(layer.padding, x.shape[2:], layer.size, layer.stride)
    window = {"kernel_size": layer.size, "stride": layer.stride, "ceil_mode": layer.ceil_mode}
    if border[0] == border[1] and border[2] == border[3]:
        window["padding"], border = (border[2], border[0]), (0, 0, 0, 0)
    if isinstance(layer, nn.MaxPool2D):
        return F.max_pool2d(F.pad(x, border, value=-np.inf), **window)
    y = F.avg_pool2d(F.pad(x, border), **window, count_include_pad=layer.count_include_pad)
    if layer.count_include_pad or not any(border):
        return y
    return y / F.avg_pool2d(F.pad(torch.ones_like(x), border), **window)


def along_signal(layer, x, p):
    """As the layer's twin for images of one row."""
    padding, settings = layer.padding, layer.get_config()
    if padding == "causal":
        padding = ((layer.kernel_size - 1) * layer.dilation, 0)
    settings["padding"] = padding if padding == "same" else (0, padding)
    for key in {"kernel_size", "size", "stride", "dilation"} & settings.keys():
        settings[key] = (1, settings[key])
    twin = getattr(nn, type(layer).__name__.replace("1D", "2D"))(**settings)
    return channels_first(twin, x[:, :, None], {key: p[key][None] for key in p}, False)[:, :, 0]


def recurrent(layer, x, p, mask=None):
    """Each row's real steps go through PyTorch's own layer."""
    peer = getattr(torch.nn, type(layer).__name__)(
        x.shape[-1], layer.units, bidirectional=layer.bidirectional, dtype=torch.float64
    )
    names = [name for name, _ in peer.named_parameters()]
    weights = {name: p[name.replace("_l0", "")].t() for name in names}
    width = layer.units * (1 + layer.bidirectional)
    y = x.new_zeros((*x.shape[: 1 + layer.return_sequences], width))
    for row, real in enumerate(torch.ones(x.shape[:2], dtype=bool) if mask is None else mask != 0):
        if real.any():
            steps, final = torch.func.functional_call(peer, weights, x[row, real])
            if layer.return_sequences:
                y[row, real] = steps
            else:
                y[row] = (final[0] if isinstance(layer, nn.LSTM) else final).reshape(-1)
    return y


def channels_first(layer, x, p, training):
    if isinstance(layer, (nn.Conv1D, nn.MaxPool1D, nn.AvgPool1D)):
        return along_signal(layer, x, p)
    if isinstance(layer, nn.Conv2DTranspose):
        return transposed(layer, x, p["weight"].permute(3, 2, 0, 1).contiguous())
    if isinstance(layer, (nn.Conv2D, nn.DepthwiseConv2D)):
        border = pads(layer.padding, x.shape[2:], layer.kernel_size, layer.stride, layer.dilation)
        w = p["weight"].permute(3, 2, 0, 1).contiguous()
        return F.conv2d(
            F.pad(x, border),
            w,
            None,
            layer.stride,
            0,
            layer.dilation,
            getattr(layer, "groups", x.shape[1]),
        )
    # On images one pixel wide, PyTorch 2.13's norms mistake dy's layout; so they get three axes.
    flat, affine = x.reshape(*x.shape[:2], -1), (p.get("weight"), p.get("bias"))
    if isinstance(layer, nn.BatchNorm):
        statistics, learns = (p["running_mean"], p["running_var"]), training and layer.trainable
        y = F.batch_norm(flat, *statistics, *affine, learns, layer.momentum, layer.eps)
        return y.reshape(x.shape)
    if isinstance(layer, nn.GroupNorm):
        return torch.group_norm(flat, layer.groups, *affine, layer.eps).reshape(x.shape)
    if isinstance(layer, nn.PReLU):
        return F.prelu(x, p["weight"])
    if isinstance(layer, nn.Pad):
        return F.pad(x, (*layer.padding[1], *layer.padding[0]))
    if isinstance(layer, (nn.GlobalAvgPool1D, nn.GlobalAvgPool2D)):
        return x.mean(tuple(range(2, x.ndim)), keepdim=layer.keepdims)
    if isinstance(layer, (nn.GlobalMaxPool1D, nn.GlobalMaxPool2D)):
        y = F.adaptive_max_pool1d(flat, 1)
        return y.reshape(*x.shape[:2], *[1] * (x.ndim - 2) * layer.keepdims)
    if isinstance(layer, nn.UpSampling2D):
        return F.interpolate(x, None, layer.size, layer.interpolation)
    return pooled(layer, x)


def before_activation(layer, xs, p, training):
    x = xs[0]
    if type(layer) in ARITHMETIC:
        return ARITHMETIC[type(layer)](*xs)
    if isinstance(layer, (nn.LSTM, nn.GRU)):
        return recurrent(layer, x, p, *xs[1:])
    simple = {
        nn.Activation: lambda: x,
        nn.Dropout: lambda: x,  # for rate 0 and outside training
        nn.Concatenate: lambda: torch.cat(xs, -1),
        nn.Dense: lambda: x @ p["weight"],
        nn.Flatten: lambda: x.reshape(len(x), -1),
        nn.Reshape: lambda: x.reshape(len(x), *layer.shape),
        nn.Softmax: lambda: x.log_softmax(-1) if layer.log else x.softmax(-1),
        nn.Mean: lambda: x.mean(layer.axis, keepdim=layer.keepdims),
        nn.LayerNorm: lambda: F.layer_norm(x, x.shape[-1:], p["weight"], None, layer.eps),
        nn.RMSNorm: lambda: F.rms_norm(x, x.shape[-1:], p["weight"], layer.eps),
        nn.Embedding: lambda: F.embedding(x, p["weight"], layer.padding_idx),
        Scale: lambda: layer.power * p["weight"] * x,
    }
    if type(layer) in simple:
        y = simple[type(layer)]()
    else:
        y = channels_first(layer, x.movedim(-1, 1).contiguous(), p, training).movedim(1, -1)
    return y + p["bias"] if getattr(layer, "use_bias", False) else y


def leads_of_winners(pool, x, y, own):
    """How far each maximum falls once all the winners are gone."""
    x = x.detach().requires_grad_()
    (wins,) = torch.autograd.grad(before_activation(pool, [x], own, False).sum(), x)
    return y - before_activation(pool, [x.masked_fill(wins > 0, -np.inf)], own, False)


class Twin:
    """``arrays`` are its own copies of the model's weights and statistics."""

    def __init__(self, model):
        self.model = model
        self.arrays = {
            key: tensor(array).requires_grad_(key in model.params)
            for key, array in model.state_dict().items()
        }

    def __call__(self, x, training):
        values = [x]
        self.nearest_kink = np.inf  # near one, rounding may put us on its other side
        for node in uses(self.model):
            layer = node.layer
            own = {key: self.arrays[f"{node.name}.{key}"] for key in (*layer.params, *layer.state)}
            y = before_activation(layer, [values[i] for i in node.inputs], own, training)
            name = getattr(layer, "activation", None)
            kinks = KINKS.get(name, (0,) if isinstance(layer, nn.PReLU) else ())
            gaps = [y - kink for kink in kinks]
            if isinstance(layer, nn.MaxPool2D):
                gaps.append(leads_of_winners(layer, values[node.inputs[0]], y, own))
            for distances in (gap.detach().abs().numpy() for gap in gaps):
                self.nearest_kink = distances.min(where=distances > 0, initial=self.nearest_kink)
            values.append(ACTIVATIONS[name](y))
        return values[-1]

    def gradients(self, x, dy):
        """Returns y, and the gradients by name, with dx as "x"."""
        wanted = {"x": tensor(x)} | {key: self.arrays[key] for key in self.model.grads}
        y = self(wanted["x"], training=True)
        found = torch.autograd.grad(y, list(wanted.values()), torch.tensor(dy, dtype=torch.float64))
        return y.detach().numpy(), {key: gradient.numpy() for key, gradient in zip(wanted, found)}
