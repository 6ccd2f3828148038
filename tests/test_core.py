"""The extension module's checks of arguments, and its late binding of sizes and memory."""

import gc
import itertools
import weakref
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from nnacl_py import _core
from nnacl_py._compiler.formulas import set_formulas
from nnacl_py._core import Frame, Late, Program, Region
from nnacl_py._graph.sizes import Trace, derive
from nnacl_py._network.describing import SIZE_FUNCTIONS

from .conftest import DEFAULT_ISA

CONV = {
    **dict.fromkeys(["batch", "kernel_h", "kernel_w", "stride_h", "stride_w", "groups"], 1),
    **dict.fromkeys(["dilation_h", "dilation_w"], 1),
    **dict.fromkeys(["pad_top", "pad_bottom", "pad_left", "pad_right"], 0),
    **dict.fromkeys(["in_h", "in_w", "in_c", "out_c"], 4),
}


def floats(*values: float) -> NDArray[np.float32]:
    return np.array(values, np.float32)


def zeros(length: int) -> NDArray[np.float32]:
    return np.zeros(length, np.float32)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def run(operation: str, **arguments: Any) -> None:
    program = Program()
    program.add(operation, **arguments)
    program.run()


def relu(**changes: Any) -> dict[str, Any]:
    sizes = {"kind": "clamp", "length": 2, "alpha": np.inf, "beta": 0}
    return {**sizes, "x": floats(-1, 2), "y": zeros(2), **changes}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"size": 2}, TypeError, " has no argument size"),
        ({"kind": "CLAMP"}, ValueError, ": kind must be one of clamp, leaky_relu"),
        ({"length": 2.0}, TypeError, ": length must be an integer"),
        ({"length": -1}, ValueError, ": length must be at least 0"),
        ({"length": 2**64}, ValueError, ": length must be within the range"),
        ({"length": 3}, ValueError, " cannot run with .*length=3.* x of length 2"),
        ({"alpha": "1"}, TypeError, ": alpha must be a number"),
        ({"x": None}, TypeError, ": x must be an array"),
        ({"x": np.zeros(2)}, TypeError, ": x must be float32, not float64"),
        ({"x": np.zeros(2, np.int32)}, TypeError, ": x must be float32, not int32"),
        ({"x": np.zeros(2, np.dtype("f4").newbyteorder())}, TypeError, ": x must be float32"),
        ({"x": zeros(4)[::2]}, ValueError, ": x must be contiguous"),
        ({"x": np.zeros(9, np.uint8)[1:].view(np.float32)}, ValueError, ": x must be .* aligned"),
        ({"y": read_only(zeros(2))}, ValueError, ": y must be writable"),
        ({"x": Region(0, 0, 2, "int32")}, TypeError, ": x must be float32, not int32"),
        ({"x": Region(np.zeros(2), 0, 2, "float32")}, TypeError, ": x must be in an array of"),
        ({"y": Region(read_only(zeros(2)), 0, 2, "float32")}, ValueError, ": y must be writable"),
    ],
)
def test_a_bad_argument_is_named_and_adds_nothing(
    changes: dict[str, Any], error: type[Exception], message: str
) -> None:
    program = Program()
    with pytest.raises(error, match="activation" + message):
        program.add("activation", **relu(**changes))
    good = relu(x=read_only(floats(-1, 2)))
    program.add("activation", **good)
    assert len(program.timed()) == 1
    assert good["y"].tolist() == [0, 2]


def test_missing_arguments_and_operations_are_named() -> None:
    with pytest.raises(TypeError, match="softmax needs logarithm, y"):
        Program().add("softmax", rows=1, columns=1, x=zeros(1))
    with pytest.raises(ValueError, match="there is no operation softmin"):
        Program().add("softmin")


@pytest.mark.parametrize(("clamp", "expected"), [(None, [-3, 9]), ((0, 6), [0, 6])])
def test_none_is_an_absent_buffer_or_no_clamp(clamp: Any, expected: list[int]) -> None:
    y = zeros(2)
    sizes = {"samples": 1, "rows": 2, "channels": 1, "groups": 1}
    identity = {"saved": floats(0, 1, 1), "bias": zeros(1)}
    run("normalize", **sizes, **identity, clamp=clamp, x=floats(-3, 9), addend=None, y=y)
    assert y.tolist() == expected


def test_an_empty_buffer_is_present() -> None:
    loss = {"rows": 0, "classes": 3, "smoothing": 0, "scale": 1, "value": zeros(1)}
    loss |= {"prediction": zeros(0), "gradient": zeros(0)}
    assert _core.accepts("cross_entropy", **loss, labels=np.zeros(0, np.int32))
    assert not _core.accepts("cross_entropy", **loss)


def test_a_program_keeps_its_arrays_in_place() -> None:
    owner, program = zeros(4), Program()
    program.add("activation", **relu(y=owner[:2]))
    with pytest.raises(ValueError, match="cannot resize"):
        owner.resize(100, refcheck=False)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is not None
    del program
    assert alive() is None


def test_a_call_into_python_runs_in_its_turn_and_may_end_the_run() -> None:
    before, after, program, seen = relu(), relu(), Program(), []

    def look():
        seen.append((before["y"].tolist(), after["y"].tolist()))
        if len(seen) == 1:
            raise KeyboardInterrupt

    program.add("activation", **before)
    program.add_call(look)
    program.add("activation", **after)
    with pytest.raises(KeyboardInterrupt):
        program.run()
    assert len(program.timed()) == 3
    assert seen == [([0, 2], [0, 0])] * 2
    assert after["y"].tolist() == [0, 2]


def late_clamp(source: NDArray[np.float32]) -> tuple[Frame, Program]:
    """Its values are a length, an offset into the source and an upper bound."""
    program = Program(frame := Frame())
    x, y = Region(source, Late(1), Late(0), "float32"), Region(1, 1, Late(0), "float32")
    program.add("activation", **relu(length=Late(0), alpha=Late(2), x=x, y=y))
    return frame, program


def test_settling_gives_new_sizes_and_places() -> None:
    frame, program = late_clamp(floats(1, 2, 3, 4))
    for values, place, expected in [
        ([2, 0, 9], 0, [0, 1, 2, 0, 0]),
        ([3, 1, 3.5], 1, [0, 0, 2, 3, 3.5]),
        ([0, 4, 9], 4, [0, 0, 0, 0, 0]),
    ]:
        arena = zeros(5)
        frame.settle(values, (0, place), arena)
        program.run()
        assert arena.tolist() == expected


@pytest.mark.parametrize(
    ("values", "places", "message"),
    [
        ([2, 3, 9], [0, 0], "x must be within 4 elements, not 2 from element 3"),
        ([2, 0, 9], [0, 3], "y must be within 5 elements, not 2 from element 4"),
        ([2, 0, 9], [0, 2**63 - 1], "y must be within 5 elements"),
        ([2, 0, 9], [0, -1], "y must be within 5 elements"),
        ([-2, 0, 9], [0, 0], "length must be at least 0"),
        ([1.5, 0, 9], [0, 0], "length must be an integer"),
        ([2, 0], [0, 0], "damaged"),
        ([2, 0, 9], [0], "damaged"),
    ],
)
def test_a_program_that_does_not_fit_its_frame_does_not_run(
    values: list[int], places: list[int], message: str
) -> None:
    frame, program = late_clamp(floats(1, 2, 3, 4))
    frame.settle([2, 0, 9], [0, 0], zeros(5))
    program.run()
    frame.settle(values, places, arena := zeros(5))
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            program.run()
    assert not arena.any()


def test_the_arena_is_held_only_while_settled() -> None:
    (frame, program), arena = late_clamp(zeros(4)), zeros(5)
    with pytest.raises(RuntimeError, match="must be settled"):
        program.run()
    with pytest.raises(ValueError, match="arena must be"):
        frame.settle([2, 0, 9], [0, 0], read_only(zeros(5)))
    frame.settle([2, 0, 9], [0, 0], arena)
    alive = weakref.ref(arena)
    del arena
    assert alive() is not None
    frame.unsettle()
    assert alive() is None
    with pytest.raises(RuntimeError, match="must be settled"):
        program.run()


def test_settling_plans_again() -> None:
    program, arena = Program(frame := Frame()), zeros(1 << 20)
    shape = {"samples": 1, "rows": Late(0), "columns": 1}
    x = Region(0, 0, Late(1), "float32")
    program.add("reduce", kind="sum", integers=False, **shape, x=x, y=zeros(1))
    sizes = []
    for length in (1, len(arena), 1):
        frame.settle([length, length], [0], arena)
        sizes.append(program.bind())
    assert sizes[0] == sizes[2] < sizes[1]
    frame.settle([2, 3], [0], arena)
    with pytest.raises(ValueError, match=r"reduce cannot run with .* rows=2, .* x of length 3"):
        program.bind()


@pytest.mark.parametrize(
    "function",
    [f for f in SIZE_FUNCTIONS.values() if f is not _core.window_count],
    ids=lambda f: f.__name__,
)
def test_the_driver_works_sizes_out_as_python_does(function) -> None:
    trace, frame = Trace([1, 1]), Frame()
    result = derive(function, *trace.free)
    set_formulas(frame, trace)
    for a, b in itertools.product([-7, -2, 0, 1, 3, 12, 2.5, 10**6], repeat=2):
        values = frame.worked_out([a, b])
        try:
            expected = function(a, b)
        except (ArithmeticError, ValueError):
            assert values is None
        else:
            assert values[result.index] == expected


def test_sizes_are_served_only_while_the_assumptions_hold() -> None:
    trace, frame = Trace([4, 6]), Frame()
    rows, length = trace.free
    assert (tokens := rows * length) > 10
    assert rows != length
    set_formulas(frame, trace)
    holds, largest = frame.survey([[4, 6], [2, 5], [5, 5], [9, 2]])
    assert holds.tolist() == [True, False, False, True]
    assert largest[[rows.index, tokens.index]].tolist() == [9, 24]


@pytest.mark.parametrize(
    ("changes", "joint", "reads_norm"),
    [
        ({}, True, True),
        ({"batch": 0}, False, True),
        ({"kernel_h": 2}, False, True),
        ({"groups": 4, "kernel_h": 3}, True, True),
        ({"groups": 4, "stride_h": 2}, False, True),
        ({"groups": 4, "out_c": 8}, False, False),
        (
            {"kernel_h": 3, "kernel_w": 3, "in_h": 34, "in_w": 34, "in_c": 64, "out_c": 64},
            True,
            True,
        ),
        ({"kernel_h": 5}, False, False),
    ],
)
def test_questions_about_a_convolution(
    changes: dict[str, int], joint: bool, reads_norm: bool
) -> None:
    assert _core.accepts("conv_has_joint_backward", **CONV | changes) == joint
    assert _core.accepts("conv_reads_norm", **CONV | changes) == reads_norm


@pytest.mark.parametrize(
    ("x", "mean", "variance"),
    [([1, 10, 3, 10], [1, 5], [1.5, 0.5]), ([1, 10, 3, np.inf], [0, 0], [1, 1])],
)
def test_running_statistics_change_together_or_not_at_all(
    x: list[float], mean: list[float], variance: list[float]
) -> None:
    sizes = {"samples": 1, "rows": 2, "channels": 2, "groups": 2}
    moments, running = zeros(2 * _core.NORM_MOMENT_ROWS), [zeros(2), floats(1, 1)]
    run("norm_moments", **sizes, x=floats(*x), moments=moments)
    run(
        "norm_statistics",
        **sizes,
        eps=1e-5,
        momentum=0.5,
        moments=moments,
        weight=floats(1, 1),
        running_mean=running[0],
        running_var=running[1],
        saved=zeros(2 * _core.NORM_SAVED_ROWS),
    )
    assert [array.tolist() for array in running] == [mean, variance]


def test_descriptions_of_operations() -> None:
    assert _core.choices("pointwise_loss", "kind") == ("squared", "absolute", "huber", "logistic")
    assert _core.optional_buffers("max_pool") == {"winners"}
    with pytest.raises(ValueError, match="length is not a choice"):
        _core.choices("pointwise_loss", "length")


@pytest.mark.parametrize(
    ("window", "count"),
    [
        ((7, 3, 2, 1, 2), 4),
        ((5, 3, 1, 2, 0), 1),
        ((4, 3, 1, 2, 0), 0),
        ((0, 1, 1, 1, 2), 0),
        ((4, 1, 2**70, 2**70, 0), 1),
        ((4, 2**33 + 1, 1, 2**31, 0), 0),
        ((4, 1, 1, 1, 2**64 - 2), 0),
    ],
)
def test_window_count(window: tuple[int, ...], count: int) -> None:
    assert _core.window_count(*window) == count


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_labels_are_checked_and_counted(dtype) -> None:
    rule = _core.TargetRule("labels", 3, 2, np.array([0.5, 4, 9]))
    assert rule.first_fault(np.array([0, 2, 1], dtype)) is None
    assert rule.first_fault(np.array([0, 3, -1], dtype)) == 1
    labels = rule.labels(np.array([0, 2, 1], dtype))
    assert (labels.dtype, labels.tolist(), rule.terms(labels)) == (np.int32, [0, -1, 1], 4.5)


def test_shapes_and_strides_may_be_late() -> None:
    x, y, program = floats(1, 2, 3, 4, 5, 6), zeros(3), Program(frame := Frame())
    views = {"x_offset": Late(1), "x_strides": (Late(2),), "y_offset": 0, "y_strides": (1,)}
    program.add("copy", shape=(Late(0),), **views, x=x, y=y)
    frame.settle([3, 5, -2], [], zeros(0))
    program.run()
    assert y.tolist() == [6, 4, 2]
    frame.settle([4, 5, -2], [], zeros(0))
    with pytest.raises(ValueError, match=r"copy cannot run with shape=\[4\], x_offset=5"):
        program.run()
    with pytest.raises(ValueError, match=f"copy: shape must be of at most {_core.MAX_RANK} axes"):
        program.add("copy", shape=(1,) * (_core.MAX_RANK + 1), **views, x=x, y=y)


def test_a_bad_index_says_where_it_was_met() -> None:
    program, after = Program(), relu()
    sizes = {"outer": 1, "size": 3, "count": 1, "inner": 1}
    program.add("activation", "first", **relu())
    program.add("take", "table", **sizes, indices=np.array([7], np.int32), x=zeros(3), y=zeros(1))
    program.add("activation", **after)
    with pytest.raises(
        ValueError, match="table: the index 7 is out of range for an axis of size 3"
    ):
        program.run()
    assert after["y"].tolist() == [0, 0]


def test_a_failed_run_names_the_call_and_the_cause():
    """A program that was planned for narrow vectors lacks the scratch for wide ones."""
    if DEFAULT_ISA == "portable":
        pytest.skip("there is no other instruction set")
    sizes = CONV | {"in_c": 256}
    _core.cap_isa("portable")
    try:
        program = Program()
        program.add("conv_forward", **sizes, x=zeros(4096), weight=zeros(1024), y=zeros(64))
        program.bind()
    finally:
        _core.cap_isa(DEFAULT_ISA)
    cause = (
        f"conv_forward needs more scratch .* in_c=256.* planned for portable, .* on {DEFAULT_ISA}"
    )
    with pytest.raises(RuntimeError, match=cause):
        program.run()
