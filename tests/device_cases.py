"""Small trainers of each kind, with batches of any size, for the tests of the C library."""

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F

from .pretrained_folders import VOCABULARY, write_folder

ROWS, LENGTH = 6, 9  # the largest


def _resnet20(folder):
    def batch(rng, rows, length):
        rows = 3 * rows  # past the sizes at which the fusions change
        return rng.random((rows, 8, 8, 3), np.float32), rng.integers(0, 5, rows)

    optimizer = nn.SGD(0.02, momentum=0.9, nesterov=True, groups={"*.bias": {"lr_factor": 2}})
    model, schedule = nn.models.resnet20((8, 8, 3), 5), nn.CosineDecay(15, warmup=3, floor=0.1)
    return nn.Trainer(model, optimizer=optimizer, schedule=schedule), batch


def _gru(folder):
    def batch(rng, rows, length):
        return rng.normal(size=(rows, length, 3)), rng.random((rows, 2))

    x = nn.Input((None, 3))
    model = nn.Model(x, nn.Dense(2)(nn.GRU(5, bidirectional=True)(nn.Dropout(0.2)(x))))
    schedule = nn.StepDecay([2, 4], 0.5, warmup=2)
    return nn.Trainer(model, nn.BinaryCrossEntropy(), accumulate=3, schedule=schedule), batch


def _padded(model, rng, rows, length):
    mask = np.arange(length) < rng.integers(1, length + 1, (rows, 1))
    given = {"input_ids": rng.integers(3, VOCABULARY, mask.shape), "attention_mask": mask}
    return {key: given.get(key, np.zeros(mask.shape, int)) for key in model.input}


def _bert(folder):
    def batch(rng, rows, length):
        return _padded(model, rng, rows, length), rng.integers(0, 3, rows)

    model = nn.from_pretrained(write_folder(folder / "bert", "bert"), "classify")
    loss = nn.SoftmaxCrossEntropy(0.1, class_weights=[0.3, 1.1, 2.7])
    return nn.Trainer(model, loss, nn.AdamW(), clip_norm=0.5, accumulate=2), batch


def _llama(folder):
    def batch(rng, rows, length):
        x = _padded(model, rng, rows, length)
        counts = x["attention_mask"] & (np.arange(length) >= rng.integers(0, length, (rows, 1)))
        return x, np.where(counts, rng.integers(0, VOCABULARY, (rows, length)), -100)

    base = nn.from_pretrained(write_folder(folder / "llama", "llama"), "generate", weights="int8")
    model = nn.lora.add(base, rank=2, dropout=0.1)
    return nn.Trainer(model, nn.SoftmaxCrossEntropy(ignore_index=-100), nn.Adam(1e-2)), batch


def _two_heads(folder):
    def batch(rng, rows, length):
        x = [rng.normal(size=(rows, length, 4)), rng.normal(size=(rows, LENGTH // 2, 4))]
        probabilities = rng.dirichlet(np.ones(3), rows)
        return x, {"kind": probabilities, "track": rng.normal(size=(rows, length, 2))}

    a, b = nn.Input((None, 4)), nn.Input((None, 4))
    frozen = nn.Dense(6, activation="tanh")
    hidden = frozen(a) + F.mean(nn.Dense(6)(b), axis=1, keepdims=True)
    outputs = {"kind": nn.Dense(3)(F.mean(hidden, axis=1)), "track": nn.Dense(2)(hidden)}
    model, frozen.trainable = nn.Model([a, b], outputs), False
    own = nn.GraphLoss(lambda outputs, targets: F.mean(F.abs(outputs - targets)))
    losses = {"kind": nn.SoftmaxCrossEntropy(), "track": own}
    return nn.Trainer(model, losses, loss_weights={"kind": 0.3, "track": 2}), batch


CASES = {f.__name__[1:]: f for f in (_resnet20, _gru, _bert, _llama, _two_heads)}


def exported(name, folder):
    """Returns the trainer, its file, and twenty batches of changing sizes."""
    rng, (trainer, batch) = np.random.default_rng(0), CASES[name](folder)
    trainer.export(path := folder / "net.nnacl", *batch(rng, ROWS, LENGTH))
    sizes = [(ROWS, LENGTH), (1, 1), *rng.integers(1, [ROWS + 1, LENGTH + 1], (18, 2)).tolist()]
    return trainer, path, [batch(rng, *pair) for pair in sizes]
