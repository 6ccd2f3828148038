"""Ordinary PyTorch models, as people write them, with random weights.

``ZOO[name]()`` is small enough for a test, and ``ZOO[name](large=True)`` is worth timing. None
draws random numbers, so that two runs can be compared.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


class Case(NamedTuple):
    module: nn.Module  # takes tensors, and gives one or a tuple
    makers: tuple[Callable, ...]  # for each input: its batch, from the rows and a generator
    rows: int

    def batch(self, rows=None, seed=0):
        generator = torch.Generator().manual_seed(seed)
        return tuple(make(rows or self.rows, generator) for make in self.makers)


ZOO = {}


def in_zoo(build):
    def seeded(large=False):
        torch.manual_seed(0)
        module, rows, *makers = build(large)
        return Case(module.train(), tuple(makers), rows if large else 3)

    ZOO[build.__name__] = seeded
    return seeded


def loss(outputs):
    """A squared error against a fixed pattern, so that every value has its own gradient."""
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    return sum(F.mse_loss(y, torch.arange(y.shape[-1]).sin().expand_as(y)) for y in outputs)


def floats(*shape):
    return lambda rows, generator: torch.randn(rows, *shape, generator=generator)


def ids(count, *shape):
    return lambda rows, generator: torch.randint(count, (rows, *shape), generator=generator)


def padding_mask(length):
    def make(rows, generator):
        lengths = torch.randint(length // 2, length, (rows, 1), generator=generator)
        return (torch.arange(length) < lengths).long()

    return make


class Logits(nn.Module):
    """A model of transformers, with its inputs by position."""

    def __init__(self, kind, config_kind, names, **config):
        import transformers

        super().__init__()
        self.model = getattr(transformers, kind)(getattr(transformers, config_kind)(**config))
        self.names = names.split()

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs))).logits


def classifier(family, **config):
    kind = f"{family}ForImageClassification"
    return Logits(kind, f"{family}Config", "pixel_values", num_labels=10, **config)


@in_zoo
def convnext(large):
    config = (
        {"hidden_sizes": [40, 80, 160, 320], "depths": [2, 2, 6, 2]}
        if large
        else {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
    )
    side = 128 if large else 32
    return classifier("ConvNext", layer_scale_init_value=0.5, **config), 16, floats(3, side, side)


@in_zoo
def efficientnet(large):
    config = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    if not large:
        config |= {"in_channels": [32, 8], "out_channels": [8, 16], "kernel_sizes": [3, 5]}
        config |= {"strides": [1, 2], "num_block_repeats": [1, 2], "expand_ratios": [1, 2]}
    side = 128 if large else 32
    module = classifier("EfficientNet", dropout_rate=0.0, drop_connect_rate=0.0, **config)
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.ones_(norm.weight)  # transformers draws them around 0, and all signals fade
    return module, 16, floats(3, side, side)


@in_zoo
def mobilevit(large):
    config = (
        {"hidden_sizes": [64, 80, 96], "neck_hidden_sizes": [16, 16, 24, 48, 64, 80, 320]}
        if large
        else {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8, 8, 8, 8, 8, 8, 16]}
    )
    config |= {"hidden_dropout_prob": 0.0, "classifier_dropout_prob": 0.0, "expand_ratio": 2.0}
    side = 128 if large else 64
    return classifier("MobileViT", **config), 16, floats(3, side, side)


@in_zoo
def swin(large):
    config = (
        {"image_size": 112, "embed_dim": 96, "depths": [2, 2, 2], "num_heads": [3, 6, 12]}
        if large
        else {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2]}
    )
    module = classifier("Swin", window_size=7 if large else 4, drop_path_rate=0.0, **config)
    return module, 8, floats(3, config["image_size"], config["image_size"])


@in_zoo
def segformer(large):
    config = {"drop_path_rate": 0.0, "classifier_dropout_prob": 0.0, "num_labels": 5}
    if not large:
        config |= {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1]}
        config |= {"hidden_sizes": [8, 16], "num_attention_heads": [1, 2], "decoder_hidden_size": 8}
    side = 128 if large else 32
    module = Logits("SegformerForSemanticSegmentation", "SegformerConfig", "pixel_values", **config)
    return module, 8, floats(3, side, side)


@in_zoo
def t5(large):
    words, width, layers, length = (4000, 256, 3, 64) if large else (50, 16, 2, 8)
    module = Logits(
        *("T5ForConditionalGeneration", "T5Config", "input_ids attention_mask decoder_input_ids"),
        **{"vocab_size": words, "d_model": width, "d_kv": width // 4, "d_ff": 4 * width},
        **{"num_layers": layers, "num_heads": 4, "dropout_rate": 0.0, "use_cache": False},
    )
    return module, 16, ids(words, length), padding_mask(length), ids(words, length // 2)


@in_zoo
def whisper(large):
    words, width, layers, frames, bands = (4000, 256, 3, 400, 80) if large else (50, 16, 1, 20, 8)
    each = {"layers": layers, "attention_heads": 4, "ffn_dim": 4 * width}
    module = Logits(
        *("WhisperForConditionalGeneration", "WhisperConfig", "input_features decoder_input_ids"),
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in each.items()},
        **{f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")},
        **{"vocab_size": words, "d_model": width, "num_mel_bins": bands, "use_cache": False},
        **{"max_source_positions": frames // 2, "max_target_positions": 64},
    )
    return module, 4, floats(bands, frames), ids(words, 32 if large else 6)


@in_zoo
def wav2vec2(large):
    width, layers, channels, samples = (256, 4, 128, 16000) if large else (16, 1, 8, 400)
    dropouts = ("hidden", "activation", "attention", "final")
    config = {f"{kind}_dropout": 0.0 for kind in dropouts}
    config |= {"layerdrop": 0.0, "mask_time_prob": 0.0, "conv_dim": [channels] * 7}
    if not large:
        config |= {"conv_dim": [channels] * 2, "conv_stride": [5, 2], "conv_kernel": [10, 3]}
        config |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    module = Logits(
        *("Wav2Vec2ForCTC", "Wav2Vec2Config", "input_values"),
        **{"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 4},
        **{"intermediate_size": 4 * width, **config},
    )
    return module, 8, floats(samples)


class GPTBlock(nn.Module):
    def __init__(self, width, heads, length):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width, bias=False)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )
        self.register_buffer("seen", torch.ones(length, length).tril().view(1, 1, length, length))

    def forward(self, x):
        rows, length, width = x.shape
        q, k, v = (
            part.view(rows, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.norm1(x)).split(width, dim=2)
        )
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.seen[:, :, :length, :length] == 0, float("-inf"))
        x = x + self.out((F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(x.shape))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, words, width, layers, length):
        super().__init__()
        self.tokens, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*[GPTBlock(width, 4, length) for _ in range(layers)])
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, tokens):
        x = self.tokens(tokens) + self.places(torch.arange(tokens.size(1)))
        return self.head(self.norm(self.blocks(x)))


@in_zoo
def gpt(large):
    words, width, layers, length = (256, 256, 4, 256) if large else (50, 16, 2, 12)
    return GPT(words, width, layers, length), 8, ids(words, length)


class Encoder(nn.Module):
    def __init__(self, words, width, layers):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width, padding_idx=0), nn.Linear(width, 4)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)

    def forward(self, tokens, mask):
        x = self.encoder(self.embedding(tokens), src_key_padding_mask=mask == 0)
        return self.head((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


@in_zoo
def transformer_encoder(large):
    words, width, layers, length = (4000, 256, 4, 128) if large else (10, 16, 2, 8)
    return Encoder(words, width, layers), 16, ids(words, length), padding_mask(length)


class VAE(nn.Module):
    """Takes its noise as an input."""

    def __init__(self, width, latents):
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, width, 4, 2, 1), nn.ReLU(), nn.Conv2d(width, 2 * width, 4, 2, 1)),
            *(nn.ReLU(), nn.Flatten(), nn.Linear(2 * width * 49, 2 * latents)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(latents, 2 * width * 49), nn.ReLU(), nn.Unflatten(1, (2 * width, 7, 7))),
            *(nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.ReLU()),
            *(nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Sigmoid()),
        )

    def forward(self, images, noise):
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        divergence = -0.5 * (1 + log_variance - mean.pow(2) - log_variance.exp()).sum(1, True)
        return self.decoder(mean + noise * torch.exp(0.5 * log_variance)), divergence


@in_zoo
def vae(large):
    return VAE(32 if large else 4, 16), 128, floats(1, 28, 28), floats(16)


@in_zoo
def dcgan_generator(large):
    width = 64 if large else 4
    parts = []
    for before, after, stride in (
        (100, 4 * width, 1),
        (4 * width, 2 * width, 2),
        (2 * width, width, 2),
    ):
        parts += [nn.ConvTranspose2d(before, after, 4, stride, stride - 1, bias=False)]
        parts += [nn.BatchNorm2d(after), nn.ReLU(True)]
    module = nn.Sequential(*parts, nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False), nn.Tanh())
    return module, 64, floats(100, 1, 1)


@in_zoo
def dcgan_discriminator(large):
    width = 64 if large else 4
    parts = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)]
    for before in width, 2 * width:
        parts += [nn.Conv2d(before, 2 * before, 4, 2, 1, bias=False), nn.BatchNorm2d(2 * before)]
        parts += [nn.LeakyReLU(0.2, inplace=True)]
    module = nn.Sequential(
        *parts, nn.Conv2d(4 * width, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten()
    )
    return module, 64, floats(3, 32, 32)


class TimedBlock(nn.Module):
    def __init__(self, before, after, times):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(4, before), nn.SiLU(), nn.Conv2d(before, after, 3, 1, 1)
        )
        self.second = nn.Sequential(
            nn.GroupNorm(4, after), nn.SiLU(), nn.Conv2d(after, after, 3, 1, 1)
        )
        self.time = nn.Linear(times, after)
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        h = self.first(x)
        h += self.time(F.silu(time))[:, :, None, None]
        return self.second(h) + self.skip(x)


class DiffusionUNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width, wide, times = width, 2 * width, 4 * width
        self.time = nn.Sequential(nn.Linear(width, times), nn.SiLU(), nn.Linear(times, times))
        self.stem, self.shrink = nn.Conv2d(3, width, 3, 1, 1), nn.Conv2d(width, width, 3, 2, 1)
        self.down, self.middle = TimedBlock(width, width, times), TimedBlock(width, wide, times)
        self.norm, self.attention = (
            nn.GroupNorm(4, wide),
            nn.MultiheadAttention(wide, 2, batch_first=True),
        )
        self.up, self.head = TimedBlock(wide + width, width, times), nn.Conv2d(width, 3, 3, 1, 1)

    def forward(self, x, steps):
        half = self.width // 2
        angles = steps[:, None].float() * torch.exp(-math.log(10000) * torch.arange(half) / half)
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=-1))
        skip = self.down(self.stem(x), time)
        h = self.middle(self.shrink(skip), time)
        tokens = self.norm(h).flatten(2).transpose(1, 2)
        attended, _ = self.attention(tokens, tokens, tokens, need_weights=False)
        h = h + attended.transpose(1, 2).reshape(h.shape)
        return self.head(self.up(torch.cat([F.interpolate(h, scale_factor=2.0), skip], 1), time))


@in_zoo
def diffusion_unet(large):
    width, side = (64, 32) if large else (8, 8)
    return DiffusionUNet(width), 16, floats(3, side, side), ids(1000)


class Tagger(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding = nn.Embedding(words, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 9)

    def forward(self, tokens):
        return F.log_softmax(self.head(self.lstm(self.embedding(tokens))[0]), dim=-1)


@in_zoo
def lstm_tagger(large):
    words, width, length = (5000, 128, 50) if large else (10, 8, 6)
    return Tagger(words, width), 32, ids(words, length)


class Translator(nn.Module):
    """The decoder starts from the encoder's state, and attends to its steps."""

    def __init__(self, words, width):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(2 * width, words)
        self.encoder, self.decoder = nn.LSTM(width, width), nn.LSTM(width, width)

    def forward(self, source, target):
        memory, state = self.encoder(self.embedding(source.t()))
        steps, _ = self.decoder(self.embedding(target.t()), state)
        weights = torch.einsum("tbd,sbd->bts", steps, memory).softmax(-1)
        context = torch.bmm(weights, memory.transpose(0, 1))
        return self.head(torch.cat([steps.transpose(0, 1), context], -1))


@in_zoo
def lstm_encoder_decoder(large):
    words, width, length = (2000, 256, 30) if large else (20, 8, 6)
    return Translator(words, width), 32, ids(words, length), ids(words, length - 1)


def perceptron(*widths):
    pairs = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*[part for pair in pairs for part in pair])


class DLRM(nn.Module):
    def __init__(self, tables, entries, width):
        super().__init__()
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(entries, width, mode="sum") for _ in range(tables)
        )
        self.bottom = perceptron(13, 8 * width, 4 * width, width)
        self.top = perceptron(width + tables * (tables + 1) // 2, 16 * width, 8 * width)
        self.head = nn.Linear(8 * width, 1)

    def forward(self, numbers, categories):
        dense = self.bottom(numbers)
        vectors = [dense, *(bag(categories[:, i]) for i, bag in enumerate(self.bags))]
        stacked = torch.stack(vectors, dim=1)
        rows, columns = torch.tril_indices(len(vectors), len(vectors), -1)
        pairs = torch.bmm(stacked, stacked.transpose(1, 2))[:, rows, columns]
        return torch.sigmoid(self.head(self.top(torch.cat([dense, pairs], dim=1))))


@in_zoo
def dlrm(large):
    tables, entries, width = (16, 2000, 32) if large else (3, 20, 4)
    return DLRM(tables, entries, width), 1024, floats(13), ids(entries, tables, 4)


class GraphNetwork(nn.Module):
    """Each row is a graph. As in PyTorch Geometric, a batch becomes one large graph."""

    def __init__(self, width, layers):
        super().__init__()
        self.stem, self.head = nn.Linear(9, width), nn.Linear(width, 2)
        self.messages = nn.ModuleList(perceptron(2 * width, width) for _ in range(layers))
        self.updates = nn.ModuleList(perceptron(width, width, width) for _ in range(layers))

    def forward(self, nodes, edges):
        graphs, count, _ = nodes.shape
        source, target = (edges + count * torch.arange(graphs)[:, None, None]).view(-1, 2).t()
        x = self.stem(nodes.flatten(0, 1))
        degree = x.new_zeros(x.size(0)).scatter_add_(0, target, x.new_ones(target.size(0)))
        for message, update in zip(self.messages, self.updates):
            sent = message(torch.cat([x[source], x.index_select(0, target)], dim=1))
            received = torch.zeros_like(x).index_add_(0, target, sent)
            x = x + update(received / degree.clamp(min=1).unsqueeze(1))
        return self.head(x.view(graphs, count, -1).mean(1))


@in_zoo
def graph_network(large):
    width, layers, nodes = (128, 4, 30) if large else (8, 2, 6)
    return GraphNetwork(width, layers), 64, floats(nodes, 9), ids(nodes, 2 * nodes, 2)


def stage(before, after):
    parts = [nn.Conv2d(before, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
    return nn.Sequential(*parts, nn.MaxPool2d(3, 2, 1))


class Detector(nn.Module):
    """A pyramid of features, whose levels share one head, as in FCOS."""

    def __init__(self, width):
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.stem = stage(3, width)
        self.stages = nn.ModuleList(stage(a, b) for a, b in zip([width, *widths], widths))
        self.laterals = nn.ModuleList(nn.Conv2d(n, 2 * width, 1) for n in widths)
        self.tower = nn.Sequential(
            nn.Conv2d(2 * width, 2 * width, 3, 1, 1), nn.GroupNorm(2, 2 * width), nn.ReLU()
        )
        self.classes, self.boxes = (nn.Conv2d(2 * width, n, 3, 1, 1) for n in (5, 4))
        self.scales = nn.Parameter(torch.ones(3))

    def forward(self, images):
        x, levels = self.stem(images), []
        for down, lateral in zip(self.stages, self.laterals):
            levels.append(lateral(x := down(x)))
        for i in 1, 0:
            levels[i] = levels[i] + F.interpolate(levels[i + 1], size=levels[i].shape[-2:])
        towers = [self.tower(level) for level in levels]
        classes = [self.classes(tower) for tower in towers]
        boxes = [(self.boxes(tower) * scale).exp() for tower, scale in zip(towers, self.scales)]
        return tuple(
            torch.cat([y.permute(0, 2, 3, 1).flatten(1, 2) for y in ys], dim=1)
            for ys in (classes, boxes)
        )


@in_zoo
def detector(large):
    width, side = (32, 128) if large else (4, 32)
    return Detector(width), 8, floats(3, side, side)
