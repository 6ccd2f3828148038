# From Python's values to the code of an operation's arguments; see csrc/runtime/program.h.

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsSsize_t
from cpython.number cimport PyNumber_Index

cdef extern from "runtime/operations.h" nogil:
    enum:
        MOST_AXES "MAX_RANK"
    ctypedef enum FieldKind:
        FIELD_SIZE
        FIELD_REAL
        FIELD_FLAG
        FIELD_CLAMP
        FIELD_SHAPE
        FIELD_STRIDES
        FIELD_CHOICE
        FIELD_BUFFER
    ctypedef struct Field:
        const char *name
        FieldKind kind
        const char *words
        bint written, optional
    ctypedef struct Operation:
        const char *name
        size_t field_count
        const Field *fields
    const Operation *nnacl_operation(size_t number)

# The types of elements, each a bit.
cdef enum:
    FLOAT32 = 1
    INT32 = 2
    FLOAT64 = 4
    INT64 = 8

cdef dict TYPE_BITS = {"float32": FLOAT32, "int32": INT32, "float64": FLOAT64, "int64": INT64}


cdef int type_bit(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return 0
    if number == cnp.NPY_FLOAT32:
        return FLOAT32
    if number == cnp.NPY_FLOAT64:
        return FLOAT64
    if not cnp.PyTypeNum_ISSIGNED(number):
        return 0
    cdef size_t size = cnp.PyArray_ITEMSIZE(array)
    return INT32 if size == 4 else INT64 if size == 8 else 0


@cython.final
cdef class Late:
    """A number that is the frame's value at this index."""

    cdef readonly Py_ssize_t index

    def __init__(self, Py_ssize_t index):
        if index < 0:
            raise ValueError(f"index must be at least 0, not {index}")
        self.index = index


@cython.final
cdef class Slot:
    """Memory that the caller lends anew for each run, as the entry at this index."""

    cdef readonly size_t index

    def __init__(self, size_t index):
        self.index = index


@cython.final
cdef class Region:
    """Part of an array, of a slot or, for an int, of the arena from ``places[base]`` on."""

    cdef object base, offset, length
    cdef str dtype
    cdef int type

    def __cinit__(self, base, offset, length, str dtype):
        self.base, self.offset, self.length, self.dtype = base, offset, length, dtype
        self.type = TYPE_BITS.get(dtype, 0) & (FLOAT32 | INT32)
        if not self.type:
            raise ValueError(f"a region's dtype must be float32 or int32, not {dtype}")


@cython.final
@cython.internal
cdef class Argument:
    """One field of an operation. Each ``put`` checks a value and writes its code."""

    cdef const Field *field
    cdef str operation, name
    cdef tuple words
    cdef int types

    cdef object wrong(self, error, str wanted, found):
        return error(f"{self.operation}: {self.name} must be {wanted}, not {found}")

    cdef Py_ssize_t integer(self, value) except? -1:
        try:
            return PyLong_AsSsize_t(PyNumber_Index(value))
        except TypeError:
            raise self.wrong(TypeError, "an integer", repr(value)) from None
        except OverflowError:
            raise self.wrong(ValueError, "within the range of sizes", value) from None

    cdef Py_ssize_t size(self, value) except -1:
        cdef Py_ssize_t size = self.integer(value)
        if size < 0:
            raise self.wrong(ValueError, "at least 0", size)
        return size

    cdef double real(self, value) except? -1:
        try:
            return PyFloat_AsDouble(value)
        except TypeError:
            raise self.wrong(TypeError, "a number", repr(value)) from None
        except OverflowError:
            raise self.wrong(ValueError, "within the range of floats", value) from None

    cdef int put_number(self, value, Writer code) except -1:
        """A size, a real, or one element of a shape, of strides or of a region."""
        if isinstance(value, Late):
            return code.number((<Late>value).index + 1)
        code.number(0)
        if self.field.kind == FIELD_REAL:
            return code.real(self.real(value))
        is_stride = self.field.kind == FIELD_STRIDES
        return code.signed_number(self.integer(value) if is_stride else self.size(value))

    cdef int put_axes(self, value, Writer code) except -1:
        if not isinstance(value, (tuple, list)):
            raise self.wrong(TypeError, "a tuple", repr(value))
        cdef tuple axes = tuple(value)
        if len(axes) > MOST_AXES:
            raise self.wrong(ValueError, f"of at most {MOST_AXES} axes", len(axes))
        code.number(len(axes))
        for axis in axes:
            self.put_number(axis, code)
        return 0

    cdef int put_flag(self, value, Writer code) except -1:
        if value not in (False, True):
            raise self.wrong(TypeError, "True or False", repr(value))
        return code.number(bool(value))

    cdef int put_clamp(self, value, Writer code) except -1:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise self.wrong(TypeError, "a pair (low, high)", repr(value))
        code.number(1)
        code.real(self.real(value[0]))
        return code.real(self.real(value[1]))

    cdef int put_choice(self, value, Writer code) except -1:
        if value not in self.words:
            raise self.wrong(ValueError, "one of " + ", ".join(self.words), repr(value))
        return code.number(self.words.index(value))

    cdef int check_memory(self, cnp.ndarray array) except -1:
        if not cnp.PyArray_ISCARRAY_RO(array):
            raise ValueError(f"{self.operation}: {self.name} must be contiguous and aligned")
        if self.field.written and not cnp.PyArray_ISWRITEABLE(array):
            raise self.wrong(ValueError, "writable", "read-only")
        return 0

    cdef int check_array(self, value) except -1:
        if not cnp.PyArray_Check(value):
            raise self.wrong(TypeError, "an array", type(value).__name__)
        if not type_bit(<cnp.ndarray>value) & self.types:
            raise self.wrong(TypeError, " or ".join(self.words), value.dtype)
        return self.check_memory(<cnp.ndarray>value)

    cdef int check_region(self, Region region) except -1:
        if not region.type & self.types:
            raise self.wrong(TypeError, " or ".join(self.words), region.dtype)
        if not cnp.PyArray_Check(region.base):
            return 0
        if not type_bit(<cnp.ndarray>region.base) & (FLOAT32 | INT32):
            raise self.wrong(TypeError, "in an array of float32 or int32", region.base.dtype)
        return self.check_memory(<cnp.ndarray>region.base)


@cython.final
@cython.internal
cdef class Signature:
    cdef size_t number
    cdef str name
    cdef dict arguments
    cdef list required
    cdef frozenset optional_buffers
    cdef bint reads_integers  # and so may meet a bad index

    cdef Argument argument(self, name):
        argument = self.arguments.get(name)
        if argument is None:
            raise TypeError(f"{self.name} has no argument {name}")
        return <Argument>argument

    cdef int check_names(self, dict given) except -1:
        cdef Py_ssize_t required = 0
        for name in given:
            required += not self.argument(name).field.optional
        if required < len(self.required):
            missing = [name for name in self.required if name not in given]
            raise TypeError(f"{self.name} needs {', '.join(missing)}")
        return 0


cdef dict signatures = {}


cdef Signature signature_of(str name):
    known = signatures.get(name)
    if known is None:
        known = signatures[name] = read_signature(name)
    return <Signature>known


def operation_number(str name not None):
    cdef size_t number = 0
    while nnacl_operation(number) != NULL:
        if nnacl_operation(number).name.decode() == name:
            return number
        number += 1
    raise ValueError(f"there is no operation {name}")


cdef Signature read_signature(str name):
    cdef Signature signature = Signature()
    cdef Argument argument
    signature.number = operation_number(name)
    signature.name, signature.arguments, signature.required, optional = name, {}, [], []
    cdef const Operation *operation = nnacl_operation(signature.number)
    for i in range(operation.field_count):
        argument = Argument()
        argument.field = &operation.fields[i]
        argument.operation, argument.name = name, intern(argument.field.name.decode())
        if argument.field.words != NULL:
            argument.words = tuple(argument.field.words.decode().lower().split())
        if argument.field.kind == FIELD_BUFFER:
            argument.types = sum([TYPE_BITS[word] for word in argument.words])
            signature.reads_integers |= argument.types == INT32 and not argument.field.written
        if not argument.field.optional:
            signature.required.append(argument.name)
        elif argument.field.kind == FIELD_BUFFER:
            optional.append(argument.name)
        signature.arguments[argument.name] = argument
    signature.optional_buffers = frozenset(optional)
    return signature


def choices(str operation not None, str argument not None):
    """The names that an argument may have, in the order of their numbers in C."""
    cdef Argument found = signature_of(operation).argument(argument)
    if found.field.kind != FIELD_CHOICE:
        raise ValueError(f"{operation}: {argument} is not a choice")
    return found.words


def optional_buffers(str operation not None):
    return signature_of(operation).optional_buffers
