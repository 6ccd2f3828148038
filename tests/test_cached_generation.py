"""The cache gives what running the whole row gives, and is used only where that is proven."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._generation import reading
from nnacl_py._generation.generating import Request, continued
from nnacl_py._generation.reading import CachedReader, Reader, reader_for
from nnacl_py._generation.sampling import Sampling, penalised

from .pretrained_folders import CONFIGS, LONGEST, write_folder

VOCABULARY, WIDTH = 11, 12
DECODERS = ("gemma", "llama", "mistral", "qwen", "smollm")
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(200, WIDTH)).astype(np.float32)
SLOPES = np.float32([0.5, 0.1, 0.02, 0])[:, None, None]


def attended(x, heads=4, kv_heads=2, turn=lambda x: x, **options):
    q, k, v = (
        F.reshape(nn.Dense(n * size)(x), (None, None, n, size))
        for n, size in ((heads, 6), (kv_heads, 6), (kv_heads, 5))
    )
    y = F.attention(turn(q), turn(k), v, **{"causal": True} | options)
    return x + nn.Dense(WIDTH)(F.reshape(y, (None, None, heads * 5)))


def steps(x):
    return F.arange(F.size(x, 1))


def by_hand(x, ids):
    x = x / F.sqrt(F.mean(x * x, -1, keepdims=True)) - F.max(x, -1, keepdims=True)
    x = F.concat([x[:, :, 6:], F.softmax(x[:, :, :6])], -1)
    return attended(F.permute_dims(F.tanh(F.permute_dims(x, (2, 1, 0))), (2, 1, 0)))


def distances(x):
    return steps(x)[None, :] - steps(x)[:, None]


CAUSAL = {
    "no attention": lambda x, ids: x,
    "rotary": lambda x, ids: attended(attended(x, turn=F.rope), turn=lambda x: F.rope(x, 50)),
    "frequencies": lambda x, ids: attended(x, turn=lambda x: F.rope(x, frequencies=[1, 0.3, 0])),
    "window": lambda x, ids: attended(attended(x, window=3), window=70, scale=0.7),
    "learnt positions": lambda x, ids: attended(x + nn.Embedding(200, WIDTH)(steps(x))),
    "a formula": lambda x, ids: attended(
        x + F.tanh(F.arange(3, 3 + F.size(x, 1))[:, None] * TABLE[0])
    ),
    "a table": lambda x, ids: attended(x + F.take(F.asarray(TABLE), steps(x), axis=0)),
    "a bias": lambda x, ids: attended(attended(x, bias=SLOPES * distances(x)), bias=distances(x)),
    "a mask": lambda x, ids: attended(attended(x, mask=ids > 3), mask=ids != 5),
    "by hand": by_hand,
}
NOT_CAUSAL = {
    "both ways": lambda x, ids: attended(attended(x, causal=False)),
    "a mean": lambda x, ids: attended(x - F.mean(x, 1, keepdims=True)),
    "the length": lambda x, ids: attended(x + (steps(x) / F.size(x, 1))[:, None]),
    "from the end": lambda x, ids: attended(x + (F.size(x, 1) - steps(x))[:, None]),
    "the first token": lambda x, ids: attended(x + x[:, :1]),
    "the last token": lambda x, ids: attended(x + x[:, -1:]),
    "reversed": lambda x, ids: attended(x[:, ::-1]),
    "shifted": lambda x, ids: attended(F.concat([x[:, :1], x], 1)[:, :-1]),
    "softmax over tokens": lambda x, ids: attended(F.softmax(x, 1)),
    "a bias of ids": lambda x, ids: attended(x, bias=0.3 * ids[:, None, None, :]),
    "recurrent": lambda x, ids: attended(nn.GRU(WIDTH, return_sequences=True)(x)),
}


def language_model(body, length=None):
    ids, tokens = nn.Input((length,), dtype="int32"), nn.Embedding(VOCABULARY, WIDTH)
    return nn.Model(ids, tokens.attend(nn.LayerNorm()(body(tokens(ids), ids))))


def assert_reads_right(model, lengths, vocabulary=VOCABULARY):
    cached, plain = CachedReader(model, None, 1), Reader(model, None)
    row = RNG.integers(vocabulary, size=max(lengths)).tolist()
    for length in lengths:
        rows = {0: row[:length]}
        np.testing.assert_allclose(cached(rows)[0], plain(rows)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CAUSAL)
def test_cached_logits_are_those_of_the_whole_row(name, monkeypatch):
    monkeypatch.setattr(reading, "FIRST_ROOM", 1)  # so that the cache grows
    monkeypatch.setattr(reading, "TOKENS_AT_ONCE", 50)
    assert_reads_right(language_model(CAUSAL[name]), [6, 7, 8, 11, 64, 65, 190, 191, 130, 1])


@pytest.mark.parametrize("length", [None, 9])
@pytest.mark.parametrize("name", NOT_CAUSAL)
def test_what_is_not_proven_causal_runs_whole(name, length):
    model = language_model(NOT_CAUSAL[name], length)
    if length and name in ("the length", "from the end"):  # which are then constant
        assert_reads_right(model, [2, 3, 9])
    else:
        assert type(reader_for(model, None)) is Reader


def test_rows_of_a_fixed_length_and_tables_of_positions():
    bias = RNG.normal(size=(4, 9, 9))
    fixed = language_model(lambda x, ids: attended(x + TABLE[:9], bias=bias, turn=F.rope), 9)
    assert_reads_right(fixed, [1, 2, 6, 9, 10, 11])
    cut = language_model(lambda x, ids: attended(x + F.asarray(TABLE)[: F.size(x, 1)]))
    assert_reads_right(cut, [6, 7, 40])


@pytest.mark.parametrize("weights", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_pretrained_models_with_adapters(family, weights, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, family), "generate", weights=weights)
    tuned = nn.lora.add(model)
    for name in tuned.grads:
        tuned.params[name][...] = RNG.normal(0, 0.1, tuned.params[name].shape)
    assert_reads_right(tuned, [3, 4, 5, LONGEST, LONGEST + 1])


@pytest.mark.parametrize("family", [name for name in CONFIGS if name.startswith(DECODERS)])
def test_every_family_of_decoders_is_cached(family, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, family), "generate")
    assert_reads_right(model, [6, 7, 8, LONGEST])


def test_a_loaded_model(tmp_path):
    language_model(CAUSAL["rotary"]).save(tmp_path / "own.safetensors")
    assert_reads_right(nn.load_model(tmp_path / "own.safetensors"), [6, 7, 8])


def test_each_token_is_run_once(monkeypatch):
    read, run = CachedReader._read, []
    monkeypatch.setattr(CachedReader, "_read", lambda s, t, c: run.append(t) or read(s, t, c))
    nn.generate(language_model(CAUSAL["rotary"]), [1] * 6, 4)
    positions = [[position for _, position, _ in tokens] for tokens in run]
    assert positions == [[0, 1, 2, 3, 4, 5], [6], [7], [8]]


@pytest.mark.parametrize("name", ["rotary", "a bias", "a mask"])
def test_rows_in_a_batch_get_what_they_get_alone(name):
    model, sampling = language_model(CAUSAL[name]), Sampling(temperature=3)
    prompts = [RNG.integers(VOCABULARY, size=n).tolist() for n in (5, 70, 1, 20, 3)]
    requests = [Request(ids, 9, {2}, np.random.default_rng(0)) for ids in prompts]
    rows = [list(ids) for ids in prompts]
    for number, token, _ in continued(CachedReader(model, None, 3), requests, sampling, 3):
        rows[number].append(token)
    assert rows == [nn.generate(model, ids, 9, 3, stop_ids=2).tolist() for ids in prompts]


def test_the_repetition_penalty_lowers_each_seen_token_once():
    assert penalised(np.array([-2.0, 2, 3]), [0, 1, 1], 2).tolist() == [-4, 1, 3]
    ids = nn.Input((None,), dtype="int32")
    model = nn.Model(ids, 0 * ids[:, :, None] + np.float32([8, 7, 5, 1]))
    assert nn.generate(model, [0], 4, repetition_penalty=2).tolist() == [0, 1, 2, 0, 0]
