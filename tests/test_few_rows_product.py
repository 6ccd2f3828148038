"""The product of a few rows, against float64."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._graph.compact_parameter import CompactParameter
from nnacl_py._operations.widening import compact_arguments


def multiplied(a, weights, transposed, columns, **epilogue):
    y, program = np.empty((len(a), columns), np.float32), _core.Program()
    sizes = {"rows": len(a), "depth": a.shape[1], "columns": columns, "transposed": transposed}
    program.add("few_rows_matmul", a=a, y=y, **weights, **sizes, **epilogue)
    program.run()
    return y


@pytest.mark.parametrize("storage", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 3, 2), (3, 581, 1301), (19, 40, 777)])
def test_it_is_right_and_has_the_same_bits_in_any_company(
    storage, transposed, rows, depth, columns, isa
):
    rng = np.random.default_rng(0)
    a, b, bias, addend = (
        rng.standard_normal(shape, np.float32)
        for shape in ((rows, depth), (depth, columns), columns, (rows, columns))
    )
    held = b.T.copy() if transposed else b
    weights = {"b": held}
    if storage != "float32":
        compact = CompactParameter.rounded(held, storage, int(not transposed))
        weights, b = compact_arguments(compact), compact.value.T if transposed else compact.value
    y = multiplied(a, weights, transposed, columns, bias=bias, addend=addend, clamp=(-9, 20))
    np.testing.assert_allclose(y, (a.astype(float) @ b + bias + addend).clip(-9, 20), atol=1e-4)

    together = multiplied(a, weights, transposed, columns)
    nn.set_num_threads(5)
    assert np.array_equal(multiplied(a[-1:], weights, transposed, columns), together[-1:])
