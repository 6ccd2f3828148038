# Writes the plain data that csrc/runtime/reader.h reads.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from "runtime/reader.h" nogil:
    ctypedef bint Bool "bool"
    ctypedef struct Reader:
        const uint8_t *at
        size_t left
        Bool failed
    uint64_t reversed_bytes "__builtin_bswap64" (uint64_t bits)

cdef enum:
    LONGEST_NUMBER = 10  # in bytes


@cython.final
@cython.internal
cdef class Writer:
    cdef uint8_t *data
    cdef size_t length, capacity

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int reserve(self, size_t more) except -1:
        if self.length + more <= self.capacity:
            return 0
        cdef size_t capacity = max(2 * (self.length + more), <size_t>256)
        cdef void *grown = PyMem_Realloc(self.data, capacity)
        if grown == NULL:
            raise MemoryError()
        self.data, self.capacity = <uint8_t *>grown, capacity
        return 0

    cdef int number(self, uint64_t number) except -1:
        self.reserve(LONGEST_NUMBER)
        while number >= 128:
            self.data[self.length] = number & 127 | 128
            self.length += 1
            number >>= 7
        self.data[self.length] = <uint8_t>number
        self.length += 1
        return 0

    cdef int signed_number(self, int64_t number) except -1:
        return self.number(<uint64_t>number << 1 ^ -<uint64_t>(number < 0))

    cdef int real(self, double real) except -1:
        cdef uint64_t bits
        memcpy(&bits, &real, sizeof(bits))
        return self.number(reversed_bytes(bits))

    cdef int append(self, const void *data, size_t length) except -1:
        self.reserve(length)
        if length:
            memcpy(self.data + self.length, data, length)
        self.length += length
        return 0

    cdef int part(self, const void *data, size_t length) except -1:
        self.number(length)
        return self.append(data, length)

    cdef int item(self, value) except -1:
        if isinstance(value, float):
            return self.real(value)
        if isinstance(value, str):
            value = value.encode(errors="replace")
        if isinstance(value, bytes):
            return self.part(<const char *>value, len(value))
        if isinstance(value, list):
            self.number(len(value))
        elif not isinstance(value, tuple):
            return self.number(value)
        for element in value:
            self.item(element)
        return 0

    cdef bytes written(self):
        return self.data[:self.length] if self.length else b""


def encoded(*items):
    """Numbers, reals, and parts of bytes or text. A list has its length first; a tuple has not."""
    cdef Writer writer = Writer()
    writer.item(items)
    return writer.written()
