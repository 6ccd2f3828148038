# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, binding=False
"""The one extension module: arrays in, status codes out as exceptions."""

cimport numpy as cnp
from libc.stdint cimport SIZE_MAX

cnp.import_array()

cdef extern from "nnacl.h" nogil:
    enum:
        NNACL_MAX_THREADS
    const char *nnacl_isa()
    int nnacl_get_num_threads()
    int nnacl_set_num_threads(int count)

cdef extern from "matmul/gemm.h":
    size_t c_packed_length "packed_length"(size_t depth, size_t columns)
    size_t c_quantised_length "quantised_length"(int precision, size_t depth, size_t columns)
    double nnacl_speed_of(int precision)

cdef extern from "copy/copy.h" nogil:
    void nnacl_copy_now(const float *source, float *destination, size_t length)

cdef extern from "isa/isa.h":
    """static const char *const isa_names[] = {ISA_NAMES, NULL};"""
    const char **isa_names
    void nnacl_cap_isa(const char *cap)

cdef extern from "base/axis.h":
    size_t count_windows "window_count" (
        size_t size, size_t kernel, size_t stride, size_t dilation, size_t padding)

cdef extern from "norm/layout.h":
    enum:
        MOMENT_ROWS "NORM_MOMENT_ROWS"
        SAVED_ROWS "NORM_SAVED_ROWS"
        SUM_ROWS "NORM_SUM_ROWS"
        LINE_ROWS "NORM_LINE_ROWS"

include "_core_code.pxi"
include "_core_arguments.pxi"
include "_core_frame.pxi"
include "_core_program.pxi"
include "_core_activation.pxi"
include "_core_step.pxi"
include "_core_task_log.pxi"

MAX_RANK = MOST_AXES
NORM_MOMENT_ROWS = MOMENT_ROWS
NORM_SAVED_ROWS = SAVED_ROWS
NORM_SUM_ROWS = SUM_ROWS
NORM_LINE_ROWS = LINE_ROWS
MAX_THREADS = NNACL_MAX_THREADS


def isas():
    names = []
    while isa_names[len(names)] != NULL:
        names.append(isa_names[len(names)].decode())
    return tuple(names)


def isa():
    return nnacl_isa().decode()


def cap_isa(str cap):
    nnacl_cap_isa(cap.encode())


def speed_of(str precision):
    """How fast a large product runs on this CPU, over one in float32; 0 if it cannot run."""
    return nnacl_speed_of(choices("matmul", "precision").index(precision))


def packed_length(size_t depth, size_t columns):
    return c_packed_length(depth, columns)


def quantised_length(str precision, size_t depth, size_t columns):
    """The words of a matrix that is quantised once; 0 if its products would run in floats."""
    return c_quantised_length(choices("matmul", "precision").index(precision), depth, columns)


def get_num_threads():
    return nnacl_get_num_threads()


def set_num_threads(int count):
    nnacl_set_num_threads(count)


cdef size_t saturated(number) except? 0:
    return 0 if number < 0 else SIZE_MAX if number > SIZE_MAX else <size_t>number


def window_count(size, kernel, stride, dilation, padding):
    """A window's positions along an axis, with the padding of both sides; 0 if it has none."""
    return count_windows(saturated(size), saturated(kernel), saturated(stride),
                         saturated(dilation), saturated(padding))


cdef fill_port(cnp.ndarray port, array):
    cdef const float *source = plain_data(array, port)
    cdef float *destination = plain_data(port, port)
    cdef size_t length = cnp.PyArray_SIZE(port)
    if source == NULL or destination == NULL or staggered(source, destination, length):
        port[...] = array
    elif length <= BRIEF:
        nnacl_copy_now(source, destination, length)
    else:
        with nogil:
            nnacl_copy_now(source, destination, length)


def fill(ports, arrays):
    """Do ``port[...] = array`` for each pair. The threads that read plain floats copy them."""
    for port, array in zip(ports, arrays):
        fill_port(port, array)
