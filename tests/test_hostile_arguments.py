"""No public call crashes, whatever its arguments or their order; it raises a documented error."""

import copy
import functools
import random
from collections import Counter

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import ops, primitives
from nnacl_py._model.restoring import BUILTIN

from .conftest import EFFORT, isas_in_turn, one_isa
from .layer_cases import CASES, case_model
from .support import python, small_data, small_model, uses

DOCUMENTED = (ValueError, TypeError, MemoryError, RuntimeError, OSError)
pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def ones(*shape):
    return np.ones(shape, np.float32)


def hostile_values():
    return [
        None,
        True,
        0,
        1,
        2,
        -1,
        -7,
        0.5,
        np.nan,
        np.inf,
        2**31,
        2**63,
        10**400,
        "same",
        "",
        b"a",
        [],
        (),
        {},
        object(),
        (1,),
        (0, 0),
        (2, 3),
        (-1, 2),
        (1, 2, 3),
        ((0, 1), (2, 0)),
        (2, 2**40, 2**40, 2),
        [[1], [2, 3]],
        [None, None],
        ones(),
        ones(0),
        ones(2),
        ones(2, 3),
        ones(0, 6, 6, 2),
        ones(2, 0, 6, 2),
        ones(2, 6, 6, 0),
        ones(2, 6, 6, 2),
        ones(2, 6, 6, 2)[..., ::-1],
        ones(*[1] * 9),
        [ones(2, 6, 6, 2)] * 2,
        np.array(["a"]),
        np.ones(2, complex),
        np.broadcast_to(np.float32(1), (2, 6, 6, 2)),
    ]


def attempts(function, arguments, keywords):
    """Replaces each argument in turn by each hostile value, and yields the results."""
    for place in (*range(len(arguments)), *keywords):
        for value in hostile_values():
            given = dict(enumerate(arguments)) | keywords | {place: value}
            try:
                yield function(*(given.pop(i) for i in range(len(arguments))), **given)
            except DOCUMENTED as error:
                assert str(error)
                yield error


def refusals(function, *arguments, **keywords):
    return sum(isinstance(result, Exception) for result in attempts(function, arguments, keywords))


def test_functions():
    x, w, window = (
        ones(2, 6, 6, 2),
        ones(1, 1, 2, 2),
        {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "out": None},
    )

    def weights_primitive(dy, x, weights, **settings):
        return primitives.ConvolutionGradWeights(weights, conv_grad=True, **settings)(dy, x)

    assert all(
        [
            refusals(ops.gelu, x, out=None),
            refusals(ops.leaky_relu, x, 0.1, out=None),
            refusals(ops.leaky_relu_grad, x, x, ones(2), out=None),
            refusals(ops.elu_grad, x, x, 1, out=None),
            refusals(ops.bias_grad, x, out=None),
            refusals(ops.conv2d, x, w, None, **window),
            refusals(ops.conv2d_grad_input, x, w, x.shape, **window),
            refusals(ops.conv2d_grad_weights, x, x, 1, **window),
            refusals(
                lambda dy, x, *settings: primitives.ActivationGrad(*settings)(dy, x),
                x,
                x,
                2,
                (0, 0),
                None,
            ),
            refusals(
                weights_primitive,
                x,
                x,
                [w],
                bias=None,
                stride=1,
                input_offset=0,
                dilation=1,
                prev_weights_grad=None,
                lr=0,
            ),
            refusals(nn.set_num_threads, 1),
            refusals(lambda *a, **k: nn.data.Normalized(*a, **k)[:1], x, 0, 1, size=None),
            refusals(nn.models.cnn, (6, 6, 2), 3, seed=0),
            *(
                refusals(loss(), ones(2, 3), ones(2, 3))
                for loss in (nn.SoftmaxCrossEntropy, nn.BinaryCrossEntropy, nn.Huber)
            ),
            *(refusals(kind, **kind(0.1).get_config()) for kind in (nn.SGD, nn.Adam)),
            refusals(nn.CosineDecay, 5, warmup=0, floor=0),
            refusals(nn.StepDecay, [1], 0.5, warmup=0),
        ]
    )


@pytest.mark.parametrize("kind", BUILTIN.values(), ids=lambda kind: kind.__name__)
@isas_in_turn
def test_layer_settings_and_bindings(kind, rng):
    layers = (layer for case in CASES for layer in case_model(case, rng)[0].layers)
    embeds = kind is nn.Embedding
    layer = kind(4, 2, padding_idx=0) if embeds else next(x for x in layers if type(x) is kind)

    def run(**settings):
        layer, x = kind(**settings), nn.Input((6, 6, 2), "int32" if embeds else "float32")
        model = nn.Model(x, layer([x, x] if layer._inputs[1] > 1 else x))
        model.backward(model.forward(ones(2, 6, 6, 2), True), input_grad=True)

    x = [ones(2, 6, 6, 2)] * 2 if layer._inputs[1] > 1 else ones(2, 6, 6, 2)
    assert refusals(run, name=None, **layer.get_config())
    assert refusals(layer.output_shape, None)
    assert refusals(layer.configure, x, ones(2, 6, 6, 2), seed=0)


def test_models_and_trainers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), model = small_data(2), small_model()
    trainer, fit = (
        nn.Trainer(model),
        {
            "epochs": 1,
            "batch_size": 2,
            "shuffle": True,
            "validation": None,
            "checkpoint": None,
            "progress": False,
        },
    )
    assert all(
        [
            refusals(model.forward, x, True),
            refusals(
                lambda *arguments: (model.forward(x, True), model.backward(*arguments)),
                ones(2, 3),
                True,
            ),
            refusals(model.predict, x, 2),
            refusals(model.load_state_dict, model.state_dict(), True),
            refusals(model.load_torch_weights, {}, False),
            refusals(model.get_layer, "dense"),
            refusals(model.save, "model"),
            refusals(model.summary, 2, show=False),
            refusals(nn.load_model, "absent", ()),
            refusals(nn.Sequential, [], (2,), seed=0),
            refusals(nn.Model, model.input, model.output),
            refusals(
                nn.Trainer,
                model,
                None,
                None,
                schedule=None,
                accumulate=1,
                clip_norm=None,
                seed=None,
            ),
            refusals(trainer.optimizer.step, model),
            refusals(trainer.step, x, y),
            refusals(trainer.evaluate, x, y, 2),
            refusals(trainer.fit, x, y, **fit),
        ]
    )
    assert np.isfinite(trainer.step(x, y))


@one_isa
def test_calls_in_any_order():
    model, choose, outcomes = small_model(), random.Random(0), Counter()
    trainer, (x, y) = nn.Trainer(model, accumulate=2), small_data(5)

    row_shapes = [model.input_shape, *(use.row_shape for use in uses(model))]

    def bind(layer, rows):
        array = ones(rows, *row_shapes[model.layers.index(layer)])
        layer.configure(array, ones(*layer.output_shape(array.shape)))

    for _ in range(1500 * EFFORT):
        layer, rows = choose.choice(model.layers), choose.randrange(5)
        calls = [
            (model.forward, x[:rows], choose.random() < 0.7),
            (model.backward, ones(rows, 3), choose.random() < 0.5),
            (trainer.step, x[:rows], y[:rows]),
            (trainer.optimizer.step, choose.choice([layer, model])),
            (setattr, layer, "trainable", choose.random() < 0.7),
            (setattr, trainer, "accumulate", rows),
            (nn.set_num_threads, rows),
            (bind, layer, rows),
            (layer.forward, True),
            (layer.backward,),
            (copy.copy, layer),
            (layer.configureBackward, layer.input, copy.copy(layer.input), copy.copy(layer.output)),
        ]
        try:
            functools.partial(*choose.choice(calls))()
            outcomes["ran"] += 1
        except (ValueError, RuntimeError):
            outcomes["refused"] += 1
    assert outcomes["ran"] > outcomes["refused"] > 0
    assert np.isfinite(trainer.step(x, y))


def test_the_largest_settings_that_pass_the_checks():
    script = """
        import numpy as np, nnacl_py as nn
        big, x = 2**31 - 1, np.arange(8.0).reshape(1, 2, 2, 2)
        for layer in (
            nn.Conv2D(3, 1, stride=big, dilation=big),
            nn.DepthwiseConv2D(1, stride=big),
            nn.MaxPool2D(1, stride=big),
            nn.Conv2D(3, 1, stride=big, padding=big),
            nn.AvgPool2D(40000, padding=20000),
            nn.Conv2D(3, 2, dilation=big, padding=((0, big), (big, 0))),
            nn.DepthwiseConv2D(2, dilation=big, padding=((0, big), (big, 0))),
            nn.Pad(2**25),
            nn.Conv2DTranspose(1, 1, stride=2**26),
        ):
            model = nn.Sequential([layer], x.shape[1:])
            try:
                print(np.isfinite(model.backward(model.forward(x, True), input_grad=True)).all())
            except MemoryError:
                print("memory")
    """
    assert python(script).stdout.split() == [
        "True",
        "True",
        "True",
        "memory",
        "True",
        "True",
        "True",
        "memory",
        "memory",
    ]
