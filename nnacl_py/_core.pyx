# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The one extension module: arrays in, status codes out as exceptions."""

import threading
import weakref

import numpy as np

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport SIZE_MAX
from libc.string cimport memset

cnp.import_array()

cdef extern from "nnacl.h" nogil:
    enum:
        NNACL_OK
        NNACL_MAX_THREADS
    const char *nnacl_isa()
    int nnacl_get_num_threads()
    int nnacl_set_num_threads(int count)

cdef extern from "isa/isa.h":
    void nnacl_cap_isa(const char *cap)

cdef extern from "activation/activation.h" nogil:
    enum:
        ACTIVATION_CLAMP
    ctypedef struct Activation:
        int kind
        float alpha, beta
    void nnacl_activate_now(
        Activation f, const float *dy, const float *x, float *result, size_t length)

cdef extern from "conv/conv.h":
    bint nnacl_conv_uses_winograd(const size_t *dims)

cdef extern from "net/program.h" nogil:
    enum:
        MAX_DIMS
        MAX_SCALARS
        MAX_BUFFERS
        CALL_STOPPED
    ctypedef struct Buffer:
        float *data
        size_t length
        bint writable
    ctypedef struct Arguments:
        size_t dims[MAX_DIMS]
        double scalars[MAX_SCALARS]
        Buffer buffers[MAX_BUFFERS]
    ctypedef struct Operation:
        pass
    ctypedef struct Instruction:
        Operation *operation
        Arguments args
    Operation *nnacl_find_operation(const char *name)
    int nnacl_plan_instruction(const Instruction *instruction, size_t *scratch_bytes)
    int nnacl_run_program(const Instruction *program, size_t count, void *scratch,
                          size_t scratch_bytes, double *seconds)

MAX_THREADS = NNACL_MAX_THREADS


def isa():
    return nnacl_isa().decode()


def cap_isa(str cap):
    nnacl_cap_isa(cap.encode())


def get_num_threads():
    return nnacl_get_num_threads()


def set_num_threads(int count):
    nnacl_set_num_threads(count)


def uses_winograd(dims):
    """Whether a convolution with these dims does, on this instruction set."""
    cdef size_t[16] fields = dims
    return nnacl_conv_uses_winograd(fields)


cdef object per_thread = threading.local()


cpdef cnp.ndarray scratch(size_t size):
    """This thread's scratch, grown to ``size`` bytes. It holds nothing between operations."""
    memory = getattr(per_thread, "scratch", None)
    if memory is None or <size_t>len(memory) < size:
        memory = per_thread.scratch = None
        memory = per_thread.scratch = np.empty(size, np.uint8)
    return memory


cdef object pin(array):
    # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
    while isinstance(array.base, np.ndarray):
        array = array.base
    return weakref.ref(array)


cdef enum:
    MOST_PROGRAMS = 8  # in one call


cdef void execute(tuple programs, double *seconds) except *:
    cdef const Instruction *codes[MOST_PROGRAMS]
    cdef size_t counts[MOST_PROGRAMS]
    cdef size_t i, size = 0, total = len(programs)
    cdef Program program
    if total > MOST_PROGRAMS:
        raise ValueError(f"one call runs at most {MOST_PROGRAMS} programs")
    for i in range(total):
        program = <Program?>programs[i]
        codes[i], counts[i], size = program.code, program.count, max(size, program.scratch_bytes)
    cdef cnp.ndarray memory = scratch(size)
    cdef void *data = cnp.PyArray_DATA(memory)
    cdef int status = NNACL_OK
    with nogil:
        for i in range(total):
            if status == NNACL_OK:
                status = nnacl_run_program(codes[i], counts[i], data, size, seconds)
    if status != NNACL_OK and status != CALL_STOPPED:
        raise RuntimeError("the instruction set has changed since this program was planned")


cdef class Program:
    """Operations bound to arrays, run in one call without the GIL."""

    cdef Instruction *code
    cdef size_t count, capacity
    cdef list held
    cdef readonly size_t scratch_bytes

    def __cinit__(self):
        self.held = []

    def __dealloc__(self):
        PyMem_Free(self.code)

    cdef Buffer bind(self, array) except *:
        # Counters and labels travel as the floats that have their bits.
        cdef const float[::1] view = array.reshape(-1).view(np.float32)
        self.held += view, pin(array)
        return Buffer(<float *>&view[0], view.shape[0], array.flags.writeable)

    def add(self, str name, dims, buffers, scalars=()):
        """Append an operation; its definition under csrc lists its arguments."""
        cdef Instruction instruction
        cdef size_t needed
        memset(&instruction, 0, sizeof(instruction))
        instruction.operation = nnacl_find_operation(name.encode())
        if (instruction.operation == NULL or len(dims) > MAX_DIMS
                or len(scalars) > MAX_SCALARS or len(buffers) > MAX_BUFFERS):
            raise ValueError(f"there is no operation {name} with so many arguments")
        for i, dim in enumerate(dims):
            instruction.args.dims[i] = dim
        for i, scalar in enumerate(scalars):
            instruction.args.scalars[i] = scalar
        for i, array in enumerate(buffers):
            if array is None:
                continue
            if not (array.flags.c_contiguous and array.flags.aligned):
                raise ValueError(f"{name}: array {i} is not contiguous and aligned")
            instruction.args.buffers[i] = self.bind(array)
        if nnacl_plan_instruction(&instruction, &needed) != NNACL_OK:
            raise ValueError(f"{name} cannot run with the sizes {tuple(dims)}")
        if needed == SIZE_MAX:
            raise MemoryError(f"{name} with the sizes {tuple(dims)} needs too much memory")
        self.scratch_bytes = max(self.scratch_bytes, needed)
        self.make_room()
        self.code[self.count] = instruction
        self.count += 1

    cdef void make_room(self) except *:
        if self.count < self.capacity:
            return
        cdef size_t capacity = 2 * self.capacity + 1
        cdef void *code = PyMem_Realloc(self.code, capacity * sizeof(Instruction))
        if code == NULL:
            raise MemoryError()
        self.code, self.capacity = <Instruction *>code, capacity

    def run(self, *then):
        """Run this program and those of ``then`` in one call, unless a check among them stops."""
        execute((self,) + then, NULL)

    def timed(self):
        """Run this program, and return the seconds that each operation took."""
        seconds = np.zeros(self.count)
        cdef double[::1] view = seconds
        execute((self,), &view[0])
        return seconds


cdef float *plain_data(array, cnp.ndarray like):
    """The data of an array that a kernel can use as it is and that has the shape of ``like``."""
    if not cnp.PyArray_CheckExact(array):
        return NULL
    cdef cnp.ndarray a = <cnp.ndarray>array
    if (cnp.PyArray_TYPE(a) != cnp.NPY_FLOAT32 or not cnp.PyArray_ISCARRAY_RO(a)
            or not cnp.PyArray_SAMESHAPE(a, like)):
        return NULL
    return <float *>cnp.PyArray_DATA(a)


def narrow_labels(cnp.ndarray labels, cnp.int64_t classes):
    """Contiguous int64 labels as uint32; None for other arrays, or if one is not a class.

    NumPy's four calls for this would take a thirtieth of a small model's step.
    """
    if cnp.PyArray_TYPE(labels) != cnp.NPY_INT64 or not cnp.PyArray_ISCARRAY_RO(labels):
        return None
    cdef cnp.ndarray narrow = cnp.PyArray_EMPTY(
        cnp.PyArray_NDIM(labels), cnp.PyArray_DIMS(labels), cnp.NPY_UINT32, 0)
    cdef const cnp.int64_t *source = <const cnp.int64_t *>cnp.PyArray_DATA(labels)
    cdef cnp.uint32_t *dest = <cnp.uint32_t *>cnp.PyArray_DATA(narrow)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(labels)):
        if not 0 <= source[i] < classes:
            return None
        dest[i] = <cnp.uint32_t>source[i]
    return narrow


cdef bint staggered(const float *a, const float *b, size_t length):
    return a != NULL and a != b and a < b + length and b < a + length


cdef object activate(int kind, alpha, bint gradient, dy, x, out):
    """An activation or its gradient, or None if the arguments need checking or converting first.

    This looks at the arrays directly: acquiring three memoryviews costs several times as much as
    the kernel does on a thousand elements.
    """
    if type(alpha) is not float and type(alpha) is not int or not cnp.PyArray_CheckExact(x):
        return None
    if kind != ACTIVATION_CLAMP and not -1e38 < alpha < 1e38:
        return None
    cdef cnp.ndarray like = <cnp.ndarray>x
    cdef const float *x_data = plain_data(x, like)
    cdef const float *dy_data = plain_data(dy, like) if gradient else NULL
    if x_data == NULL or (gradient and dy_data == NULL):
        return None
    if out is None:
        out = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), cnp.NPY_FLOAT32, 0)
    cdef float *result = plain_data(out, like)
    cdef size_t length = cnp.PyArray_SIZE(like)
    if (result == NULL or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>out)
            or staggered(x_data, result, length) or staggered(dy_data, result, length)):
        return None
    cdef Activation f = Activation(kind, alpha, 0)
    if length <= 4096:  # over before another thread could use the GIL
        nnacl_activate_now(f, dy_data, x_data, result, length)
    else:
        with nogil:
            nnacl_activate_now(f, dy_data, x_data, result, length)
    return out


def fast_activation(general):
    """A decorator: plain arguments go straight to the kernel, with no Python frame."""
    def forward(int kind, alpha, x, out, /):
        result = activate(kind, alpha, False, None, x, out)
        return general(kind, alpha, x, out) if result is None else result
    return forward


def fast_gradient(general):
    """The same, for an activation's gradient."""
    def gradient(int kind, alpha, dy, x, out, /):
        result = activate(kind, alpha, True, dy, x, out)
        return general(kind, alpha, dy, x, out) if result is None else result
    return gradient
