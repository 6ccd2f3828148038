"""Random programs of all functions, operators and layers, on batches of changing sizes."""

import functools
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._model.model import network_of, runner_of
from nnacl_py._network.running import Runner
from nnacl_py.layers._bare import CompiledLayer

from .conftest import EFFORT, isas_in_turn
from .device import Device
from .function_cases import Ours, names_in_cases
from .random_programs import Program, extended
from .support import assert_same_arrays

USUAL_SEEDS = range(24)
NO_OPERATORS = ("__init__", "__repr__", "__bool__", "__hash__")

pytestmark = [
    pytest.mark.usefixtures("fused_at_any_size"),
    pytest.mark.filterwarnings("ignore:.*(channels|NCHW)"),
]


def forget_plans(model):
    runner = runner_of(model)
    model._runner = Runner(runner.network, runner.structures, runner.counter)


def is_float(y):
    return "float" in str(y.dtype)


def loss_of(F, ys):
    """The second output's gradient is a constant, and the others' depend on their values."""
    terms = [F.sum(y if i == 1 else F.square(y + 1)) for i, y in enumerate(ys) if is_float(y)]
    return sum(terms, F.asarray(0.0))


class Case(NamedTuple):
    program: Program
    weights: dict
    trained: list
    predicted: list


@functools.lru_cache(len(USUAL_SEEDS))
def case_of(seed):
    program = Program(seed)
    return Case(
        program,
        program.model.state_dict(),
        [program.expected(batch, loss_of) for batch in program.batches],
        [program.expected(batch, training=False) for batch in program.batches],
    )


@pytest.fixture(scope="module", params=range(len(USUAL_SEEDS) * EFFORT))
def case(request):
    return case_of(request.param)


def reset(model, weights):
    model.load_state_dict(weights)
    runner_of(model).counter[1] = 0
    for array in (runner_of(model).arena.memory, *model.grads.values()):
        array.fill(np.nan)


def numbered(ys):
    return {f"y{i}": y for i, y in enumerate(ys)}


def gradients(model):
    return {key: array.copy() for key, array in model.grads.items()}


def by_passes(model, batch):
    ys = model.forward(batch, training=True)
    dys = [np.ones_like(y) if i == 1 else 2 * (y + 1) for i, y in enumerate(ys)]
    model.backward(dys)
    without_inputs = gradients(model)
    dxs = model.backward(dys, input_grad=True)
    found = numbered(ys) | gradients(model) | {k: dx for k, dx in dxs.items() if dx is not None}
    return found, without_inputs


def assert_expected(found, expected):
    for key, array in found.items():
        values, tolerance = expected[key]
        assert np.shape(array) == values.shape, key
        assert np.asarray(array).dtype.kind == values.dtype.kind, key
        np.testing.assert_allclose(array * 1.0, values * 1.0, rtol=0, atol=tolerance, err_msg=key)


@isas_in_turn
def test_outputs_and_gradients_agree_with_pytorch(case, isa):
    model = case.program.model
    forget_plans(model)
    loss = nn.GraphLoss(lambda ys, _: loss_of(nn.functional, ys))
    trainer = nn.Trainer(model, loss, nn.SGD(1e-3))
    for batch, trained, predicted in zip(case.program.batches, case.trained, case.predicted):
        reset(model, case.weights)
        assert_expected(numbered(model.forward(batch)), predicted)
        reset(model, case.weights)
        found, without_inputs = by_passes(model, batch)
        assert {*found, "loss"} == set(trained)
        assert_expected(found, trained)
        assert_expected(without_inputs, trained)
        reset(model, case.weights)
        assert_expected({"loss": trainer.step(batch, None)} | gradients(model), trained)


def test_bits_depend_neither_on_threads_nor_on_earlier_batches(case):
    model, batches = case.program.model, case.program.batches

    def results(order, threads):
        forget_plans(model)
        nn.set_num_threads(threads)
        found = {}
        for i in order:
            reset(model, case.weights)
            found[i] = by_passes(model, batches[i])[0]
        return found

    expected = results([0, 1, 2, 3], 1)
    for i, found in results([3, 1, 2, 0, 3], 3).items():
        assert_same_arrays(found, expected[i])


@pytest.mark.slow
def test_a_device_gives_the_same_bits(case, tmp_path):
    model, path = case.program.model, tmp_path / "net.nnacl"
    smallest, largest = sorted(case.program.batches, key=lambda batch: batch["a"].size)[:2]
    trainer = nn.Trainer(
        model, nn.GraphLoss(lambda ys, _: loss_of(nn.functional, ys)), nn.SGD(1e-6)
    )
    reset(model, case.weights)
    if not all(isinstance(layer, CompiledLayer) for layer in network_of(model).layers.values()):
        with pytest.raises(TypeError, match="cannot run without Python"):
            trainer.export(path, largest, None)
        return
    trainer.export(path, largest, None)
    device = Device(path)
    fits = all(np.less_equal(smallest[key].shape, x.shape).all() for key, x in largest.items())
    for batch in (largest, smallest)[: 1 + fits]:
        assert device.step(batch, []) == trainer.step(batch, None)
        for found, expected in zip(device.predict(batch), model.forward(batch), strict=True):
            np.testing.assert_array_equal(found, expected)
    assert_same_arrays(device.weights(), network_of(model).live_arrays())


OPERATORS = {
    name: method
    for name, method in vars(nn.Tensor).items()
    if callable(method) and name[:2] == "__" and name not in NO_OPERATORS
}


def names_used_by(program):
    F = Ours()

    def noted(name, method):
        return lambda *operands: F.used.add(name) or method(*operands)

    with mock.patch.multiple(nn.Tensor, **{name: noted(name, m) for name, m in OPERATORS.items()}):
        extended(program.inputs.values(), program.steps, F)
    layers = network_of(program.model).layers.values()
    kinds = {kind for layer in layers for kind in type(layer).__mro__}
    return F.used | {name for name in nn.layers.__all__ if getattr(nn.layers, name) in kinds}


@pytest.mark.slow
def test_the_programs_leave_nothing_out():
    """What the usual seeds happen to miss is checked in the next program that has it."""
    missing = {*nn.layers.__all__, *nn.functional.__all__, *OPERATORS}
    missing.remove("ElementwiseActivationType")  # which is no layer
    missing -= names_in_cases()  # each of whose results is compared by itself
    for seed in USUAL_SEEDS:
        missing -= names_used_by(case_of(seed).program)
    for seed in range(len(USUAL_SEEDS), 1000):
        if missing and (found := missing & names_used_by(Program(seed))):
            test_outputs_and_gradients_agree_with_pytorch(case_of.__wrapped__(seed), nn.isa())
            missing -= found
    assert not missing, " ".join(sorted(missing))


def test_few_tolerances_are_wide():
    """Or the comparison would prove nothing. A long program may have many gradients that cancel."""

    def wide_share(case):
        expected = [pair for batch in case.trained for pair in batch.values()]
        return np.mean([t > 1e-3 * abs(array * 1.0).max(initial=1) for array, t in expected])

    shares = [wide_share(case_of(seed)) for seed in USUAL_SEEDS]
    assert np.median(shares) < 0.02 and np.mean(shares) < 0.1
