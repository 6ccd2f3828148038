"""A training loop written by hand, over layers bound to arrays, as in onert."""

import math

import numpy as np

import nnacl_py as nn
from nnacl_py import ElementwiseActivationType

BATCH = 32

images, labels = nn.data.load_digits()[0]
x, hidden, active, logits = (np.empty((BATCH, width), np.float32) for width in (64, 48, 48, 10))
d_hidden, d_active, d_logits = map(np.empty_like, (hidden, active, logits))

first, relu, last = nn.Dense(48), nn.ElementwiseActivationLayer(), nn.Dense(10)
first.configure(x, hidden)
relu.configure(hidden, active, math.inf, 0.0, ElementwiseActivationType.kReLU)
last.configure(active, logits)
first.configureBackward(x, None, d_hidden)  # nothing needs the images' gradient
relu.configureBackward(hidden, d_hidden, d_active, math.inf, 0.0, ElementwiseActivationType.kReLU)
last.configureBackward(active, d_active, d_logits)

loss, optimizer, rng = nn.SoftmaxCrossEntropy(), nn.Adam(1e-2), np.random.default_rng(0)
for _ in range(500):
    rows = rng.integers(len(images), size=BATCH)
    x[...] = images[rows].reshape(BATCH, 64) / 16
    for layer in (first, relu, last):
        layer.forward(True)
    value, d_logits[...] = loss(logits, labels[rows])
    for layer in (last, relu, first):
        layer.backward()
        optimizer.step(layer)
print(f"accuracy on the last batch {np.mean(logits.argmax(1) == labels[rows]):.4f}")
