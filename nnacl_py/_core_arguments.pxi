# From Python's values to the fields of an operation's arguments; see csrc/base/arguments.h.

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsSsize_t
from cpython.number cimport PyNumber_Index
from libc.math cimport INFINITY
from libc.stddef cimport ptrdiff_t

cdef extern from "net/program.h" nogil:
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
    ctypedef bint Flag
    ctypedef struct Clamp:
        float low, high
    ctypedef struct Shape:
        size_t rank
        size_t of[MOST_AXES]
    ctypedef struct Strides:
        size_t rank
        ptrdiff_t of[MOST_AXES]
    ctypedef struct Buffer:
        void *data
        size_t length
    ctypedef struct Field:
        const char *name
        size_t offset
        FieldKind kind
        const char *words
        bint written, optional
    ctypedef struct Operation:
        const char *name
        size_t argument_bytes, field_count
        const Field *fields
    const Operation *nnacl_find_operation(const char *name)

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
@cython.internal
cdef class Argument:
    """One field of an operation. Each ``put`` checks a value and stores it at ``target``."""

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

    cdef int put_number(self, value, void *target) except -1:
        """A size, a real, or one element of a shape or of strides."""
        if self.field.kind == FIELD_REAL:
            (<double *>target)[0] = self.real(value)
        elif self.field.kind == FIELD_STRIDES:
            (<ptrdiff_t *>target)[0] = self.integer(value)
        else:
            (<size_t *>target)[0] = self.size(value)
        return 0

    cdef int put_flag(self, value, Flag *target) except -1:
        if value not in (False, True):
            raise self.wrong(TypeError, "True or False", repr(value))
        target[0] = bool(value)
        return 0

    cdef int put_clamp(self, value, Clamp *target) except -1:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise self.wrong(TypeError, "a pair (low, high)", repr(value))
        target[0] = Clamp(<float>self.real(value[0]), <float>self.real(value[1]))
        return 0

    cdef int put_choice(self, value, int *target) except -1:
        if value not in self.words:
            raise self.wrong(ValueError, "one of " + ", ".join(self.words), repr(value))
        target[0] = self.words.index(value)
        return 0

    cdef int check_memory(self, cnp.ndarray array) except -1:
        if not cnp.PyArray_ISCARRAY_RO(array):
            raise ValueError(f"{self.operation}: {self.name} must be contiguous and aligned")
        if self.field.written and not cnp.PyArray_ISWRITEABLE(array):
            raise self.wrong(ValueError, "writable", "read-only")
        return 0

    cdef int put_array(self, value, Buffer *target) except -1:
        if not cnp.PyArray_Check(value):
            raise self.wrong(TypeError, "an array", type(value).__name__)
        cdef cnp.ndarray array = <cnp.ndarray>value
        if not type_bit(array) & self.types:
            raise self.wrong(TypeError, " or ".join(self.words), value.dtype)
        self.check_memory(array)
        target[0] = Buffer(cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array))
        return 0

    cdef str shown(self, const char *args):
        """This argument for an error message, if its value can make an operation invalid."""
        cdef const void *at = args + self.field.offset
        cdef const Shape *shape = <const Shape *>at
        cdef const Strides *strides = <const Strides *>at
        cdef FieldKind kind = self.field.kind
        if kind == FIELD_SIZE:
            return f"{self.name}={(<const size_t *>at)[0]}"
        if kind == FIELD_REAL:
            return f"{self.name}={(<const double *>at)[0]}"
        if kind == FIELD_CHOICE:
            return f"{self.name}={self.words[(<const int *>at)[0]]}"
        if kind == FIELD_SHAPE:
            return f"{self.name}={[shape.of[i] for i in range(shape.rank)]}"
        if kind == FIELD_STRIDES:
            return f"{self.name}={[strides.of[i] for i in range(strides.rank)]}"
        if kind == FIELD_BUFFER and (<const Buffer *>at).data != NULL:
            return f"{self.name} of length {(<const Buffer *>at).length}"
        return ""


@cython.final
@cython.internal
cdef class Signature:
    cdef const Operation *operation
    cdef str name
    cdef dict arguments
    cdef list required
    cdef frozenset optional_buffers

    cdef Argument argument(self, name):
        argument = self.arguments.get(name)
        if argument is None:
            raise TypeError(f"{self.name} has no argument {name}")
        return <Argument>argument

    cdef void put_defaults(self, char *args) noexcept:
        """Into memory that is zeroed, where every buffer is absent."""
        cdef const Field *fields = self.operation.fields
        for i in range(self.operation.field_count):
            if fields[i].kind == FIELD_CLAMP:
                (<Clamp *>(args + fields[i].offset))[0] = Clamp(-INFINITY, INFINITY)

    cdef str shown(self, const char *args):
        cdef Argument argument
        shown = [argument.shown(args) for argument in self.arguments.values()]
        return ", ".join(filter(None, shown))


cdef dict signatures = {}


cdef Signature signature_of(str name):
    known = signatures.get(name)
    if known is None:
        known = signatures[name] = read_signature(name)
    return <Signature>known


cdef Signature read_signature(str name):
    cdef Signature signature = Signature()
    cdef Argument argument
    signature.operation = nnacl_find_operation(name.encode())
    if signature.operation == NULL:
        raise ValueError(f"there is no operation {name}")
    signature.name, signature.arguments, signature.required, optional = name, {}, [], []
    for i in range(signature.operation.field_count):
        argument = Argument()
        argument.field = &signature.operation.fields[i]
        argument.operation, argument.name = name, intern(argument.field.name.decode())
        if argument.field.words != NULL:
            argument.words = tuple(argument.field.words.decode().lower().split())
        if argument.field.kind == FIELD_BUFFER:
            argument.types = sum([TYPE_BITS[word] for word in argument.words])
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
