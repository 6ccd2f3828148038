"""Forward and backward passes on memory that the caller lends."""

from types import SimpleNamespace

import numpy as np
import pytest

from nnacl_py._compiler.gradients import gradients
from nnacl_py._compiler.inlining import Label
from nnacl_py._compiler.lent_plan import LentPlan
from nnacl_py._graph.node import placed
from nnacl_py._graph.sizes import Trace
from nnacl_py._graph.tensor import Type
from nnacl_py._operations.elementwise import multiply
from nnacl_py._operations.lending import Lent, deliver

X, W, Y, Z, DY, DZ, DX = range(7)


@pytest.fixture
def plan():
    """y = x * x * x and z = x * w."""
    trace = Trace([3])
    x, w, dy, dz = (Lent(Type(tuple(trace.free)), slot) for slot in (X, W, DY, DZ))
    with placed(Label("")):
        y, z = multiply(multiply(x, x), x), multiply(x, w)
        (dx,) = gradients([(y, dy), (z, dz)], [x])
    return LentPlan([deliver(y, Y), deliver(z, Z)], [deliver(dx, DX)], [dy, dz], trace)


def run(plan, program, fitting, arena, arrays):
    lenders = [SimpleNamespace(data_ptr=lambda a=a: a.ctypes.data, nbytes=a.nbytes) for a in arrays]
    plan.bind(program, fitting, arena, dict(enumerate(lenders)))
    program.run()


def after_forward(plan, rng, size):
    fitting, arrays = plan.fitted([size]), rng.standard_normal((7, size), np.float32)
    state = fitting, np.empty(fitting.floats, np.float32), arrays
    run(plan, plan.forward, *state)
    return state


def test_passes_of_other_sizes_may_come_between_forward_and_backward(plan, rng):
    for state in [after_forward(plan, rng, size) for size in (3, 100, 5)]:
        run(plan, plan.backward(frozenset([DY, DZ]), frozenset([DX])), *state)
        x, w, y, z, dy, dz, dx = state[-1]
        np.testing.assert_allclose([y, z], [x**3, x * w], rtol=1e-6)
        np.testing.assert_allclose(dx, 3 * x * x * dy + w * dz, atol=1e-5)


def test_what_follows_from_an_absent_gradient_is_not_computed(plan, rng):
    *_, arrays = state = after_forward(plan, rng, 4)
    arrays[W] = arrays[DZ] = np.inf
    run(plan, plan.backward(frozenset([DY]), frozenset([DX])), *state)
    np.testing.assert_allclose(arrays[DX], 3 * arrays[X] ** 2 * arrays[DY], atol=1e-5)


def test_a_slot_that_is_too_short_is_refused(plan):
    fitting = plan.fitted([8])
    with pytest.raises(ValueError, match="within 4 elements"):
        run(plan, plan.forward, fitting, np.empty(fitting.floats, "f"), np.ones((7, 4), "f"))
