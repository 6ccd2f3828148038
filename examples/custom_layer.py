"""A layer written in NumPy, trained inside a model, saved and loaded."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import nnacl_py as nn


class Snake(nn.TrainableFunction):
    """``x + sin(a * x) ** 2``, with a trained frequency ``a`` for each channel."""

    def __init__(self, frequency: float = 1.0) -> None:
        super().__init__()
        self.frequency = frequency

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def build(self, input_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, Any]:
        return {"a": np.full(input_shape[-1], self.frequency)}

    def forward(self, training: bool) -> None:
        self.output[...] = self.input + np.sin(self.params["a"] * self.input) ** 2

    def backward(self) -> None:
        a, x, dy = self.params["a"], self.input, self.back_prop_output
        wave = dy * np.sin(2 * a * x)
        nn.ops.bias_grad(wave * x, out=self.grads["a"])
        if self.back_prop_input is not None:
            self.back_prop_input[...] = dy + wave * a

    def get_config(self) -> dict[str, Any]:
        return {"frequency": self.frequency}


(x, y), (x_test, y_test) = nn.data.load_digits()
model = nn.Sequential([nn.Flatten(), nn.Dense(64), Snake(2.0), nn.Dense(10)], input_shape=(8, 8, 1))
nn.Trainer(model, optimizer=nn.Adam(1e-2)).fit(x / 16, y, epochs=10, progress=False)

with tempfile.TemporaryDirectory() as folder:
    model.save(path := Path(folder, "snake.safetensors"))
    loaded = nn.load_model(path, custom_layers=[Snake])
print(f"test accuracy {np.mean(loaded.predict(x_test / 16).argmax(1) == y_test):.4f}")
