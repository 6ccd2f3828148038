"""Random mixes of transposes, reshapes and what they sink through, beside onnxruntime."""

import contextlib
import math
import random

import numpy as np

import nnacl_py as nn

from .conftest import EFFORT
from .onnx_files import loaded_as_written, run_file, written
from .support import assert_close


class RandomGraph:
    """Each step adds nodes that read ``x``, and gives the result's name and shape, or None."""

    def __init__(self, seed):
        self.choose, self.lines, self.weights = random.Random(seed), [], {}
        self.rows = self.choose.choice([1, 2, 3])
        self.is_fixed = self.choose.random() < 0.6
        self.values = [("x", [self.rows, *self.choose.choices([1, 2, 3, 4], k=3)])]
        steps = [self.transpose, self.reshape] * 3 + [self.conv, self.dense, self.norm, self.scale]
        steps += [self.join, self.softmax, self.reduce, self.cut, self.pad, self.prelu]
        for _ in range(self.choose.randint(2, 9)):
            if result := self.choose.choice(steps)(*self.values[-1]):
                self.values.append(result)

    def text(self):
        sizes = ",".join(map(str, [self.rows if self.is_fixed else "N", *self.values[0][1][1:]]))
        body = "\n".join(self.lines)
        return f"(float[{sizes}] x) => (float[] y) {{ {body} y = Identity({self.values[-1][0]}) }}"

    def node(self, operator, *inputs):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"w{len(self.weights)}")
            if not isinstance(value, str):
                self.weights[names[-1]] = np.array(value) if isinstance(value, list) else value
        self.lines.append(f"t{len(self.lines)} = {operator}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def axis(self, shape):
        return self.choose.randrange(self.choose.random() < 0.9, len(shape))

    def transpose(self, x, shape):
        kept = int(self.choose.random() < 0.8)
        order = [0][:kept] + self.choose.sample(range(kept, len(shape)), len(shape) - kept)
        return self.node(f"Transpose<perm={order}>", x), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        target, rest = [], math.prod(shape[1:] if self.choose.random() < 0.8 else shape)
        for _ in range(self.choose.choice([0, 0, 1, 2, 2])):
            target.append(self.choose.choice([n for n in range(1, rest + 1) if rest % n == 0]))
            rest //= target[-1]
        target = [math.prod(shape) // math.prod(target) // rest, *target, rest]
        return self.node("Reshape", x, [-1, *target[1:]]), target

    def conv(self, x, shape):
        if len(shape) > 2:
            weight = (3, shape[1], *[1] * (len(shape) - 2))
            return self.node("Conv", x, weight), [shape[0], 3, *shape[2:]]

    def dense(self, x, shape):
        return self.node("Add", self.node("MatMul", x, (shape[-1], 2)), (2,)), [*shape[:-1], 2]

    def norm(self, x, shape):
        variance = np.linspace(1, 2, shape[1], dtype=np.float32)
        return self.node("BatchNormalization", x, *[(shape[1],)] * 3, variance), shape

    def broadcast_shape(self, shape):
        sizes = [self.choose.choice([1, 1, size]) for size in shape]
        return tuple(sizes[self.choose.randrange(1, len(shape)) :])

    def scale(self, x, shape):
        return self.node(self.choose.choice(["Mul", "Sub"]), x, self.broadcast_shape(shape)), shape

    def prelu(self, x, shape):
        return self.node("PRelu", x, self.broadcast_shape(shape)), shape

    def join(self, x, shape):
        other = self.choose.choice([name for name, sizes in self.values if sizes == shape])
        if self.choose.random() < 0.5:
            return self.node("Sub", self.node("Tanh", x), other), shape
        axis = self.axis(shape)
        joined = [size * (1 + (a == axis)) for a, size in enumerate(shape)]
        return self.node(f"Concat<axis={axis}>", x, other), joined

    def softmax(self, x, shape):
        return self.node(f"Softmax<axis={self.axis(shape)}>", x), shape

    def reduce(self, x, shape):
        operator = self.choose.choice(["ReduceMean", "ReduceMax"])
        return self.node("Add", x, self.node(f"{operator}<axes=[{self.axis(shape)}]>", x)), shape

    def cut(self, x, shape):
        axis = self.axis(shape)
        return self.node("Slice", x, [-1], [-999], [axis], [-1]), shape

    def pad(self, x, shape):
        pads = [0] * (2 * len(shape))
        pads[self.axis(shape)] = 1
        return self.node("Pad", x, pads), [size + extra for size, extra in zip(shape, pads)]


def as_in_file(y, expected):
    """The model has images, and signals that a convolution has made, with their channels last."""
    y = np.moveaxis(y, -1, 1) if y.ndim == 4 else y
    return y[:, :, 0] if y.ndim > expected.ndim else y


def test_random_graphs(rng, tmp_path):
    took_more_rows = 0
    for seed in range(75 * EFFORT):
        graph = RandomGraph(seed)
        path, name = written(tmp_path / "m.onnx", graph.text(), graph.weights), f"seed {seed}"
        batches = rng.standard_normal((2, *graph.values[0][1]), np.float32)
        model, expected = nn.onnx.load(path, layout="NCHW"), [run_file(path, x) for x in batches]
        y = model.forward(np.moveaxis(batches[0], 1, -1))
        assert_close(as_in_file(y, expected[0]), expected[0], 1e-4, 1, name)

        model = loaded_as_written(path, batches[0])
        if graph.is_fixed:
            with contextlib.suppress(ValueError):  # if rows mix
                y = model.forward(np.concatenate(batches))
                assert_close(y, np.concatenate(expected), 1e-4, 1, name)
                took_more_rows += 1
    assert took_more_rows > 20 * EFFORT
