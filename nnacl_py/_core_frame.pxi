# A frame: the sizes and the memory that the programs of one compilation are bound to.

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from "runtime/program.h" nogil:
    const char *FORMULA_WORDS
    ctypedef enum Working:
        ALL_FORMULAS
    ctypedef struct Sizes:
        Reader formulas
        size_t free_count, count
        double *values
        Bool (*ask_host)(const Sizes *, size_t index) noexcept
        void *owner
    ctypedef struct Array:
        void *data
        size_t bytes
        Bool is_writable
    ctypedef struct CFrame "Frame":
        Sizes sizes
        Array arena
        const size_t *places
        size_t place_count
        uint64_t version
    Bool nnacl_work_out(const Sizes *sizes, Working working)

FORMULAS = tuple(FORMULA_WORDS.decode().lower().split())


cdef int hold(list held, cnp.ndarray array) except -1:
    """Keeps an array's memory where it is, for as long as ``held`` lives."""
    held.append(array)
    while cnp.PyArray_BASE(array) != NULL and cnp.PyArray_Check(<object>cnp.PyArray_BASE(array)):
        array = <cnp.ndarray>cnp.PyArray_BASE(array)
    # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
    held.append(PyWeakref_NewRef(array, None))
    return 0


cdef Array memory_of(cnp.ndarray array) noexcept:
    return Array(cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array), cnp.PyArray_ISWRITEABLE(array))


cdef double *doubles(cnp.ndarray array) noexcept:
    return <double *>cnp.PyArray_DATA(array)


cdef Bool ask_python(const Sizes *sizes, size_t index) noexcept with gil:
    """The owner is a list: the functions by index, the values, and room for an exception."""
    cdef list owner = <list>sizes.owner
    try:
        sizes.values[index] = owner[0][index](owner[1])
    except BaseException as error:
        owner.append(error)
        return False
    return True


@cython.final
cdef class Frame:
    """``values`` are those that it was settled with, and follow each count of real tokens."""

    cdef CFrame c
    cdef readonly bytes formulas
    cdef readonly size_t free_count, count
    cdef readonly cnp.ndarray values
    cdef dict functions
    cdef list held  # None unless settled

    def set_formulas(self, bytes formulas not None, size_t free_count, size_t count,
                     dict functions not None):
        """``functions`` give the host's values, by index, from the array of all earlier ones."""
        if free_count > count:
            raise ValueError("there must be a value for each free size")
        self.unsettle()
        self.formulas, self.functions = formulas, functions
        self.free_count, self.count = free_count, count
        self.c.sizes.formulas = Reader(<const uint8_t *>formulas, len(formulas), False)
        self.c.sizes.free_count = free_count

    cdef bint work_out(self, cnp.ndarray values) except -1:
        cdef list owner = [self.functions, values]
        cdef Sizes sizes = Sizes(self.c.sizes.formulas, self.free_count, self.count,
                                 doubles(values), ask_python, <void *>owner)
        if nnacl_work_out(&sizes, ALL_FORMULAS):
            return True
        # Compiling for these sizes will say whose fault they are.
        if len(owner) > 2 and not isinstance(owner[2], (ValueError, ArithmeticError)):
            raise owner.pop()
        return False

    def worked_out(self, free):
        """All the values for these free sizes, or None if an assumption fails."""
        cdef cnp.ndarray values = np.zeros(self.count)
        values[:self.free_count] = free
        return values if self.work_out(values) else None

    def survey(self, points, bounds=None):
        """Which rows of free sizes it serves within the values' bounds, and their largest there."""
        cdef cnp.ndarray rows = np.ascontiguousarray(points, float).reshape(-1, self.free_count)
        cdef cnp.ndarray holds = np.zeros(len(rows), bool)
        cdef cnp.ndarray values = np.zeros(self.count), largest = np.zeros(self.count)
        cdef cnp.ndarray ends = np.full(self.count, np.inf if bounds is None else bounds, float)
        cdef double *found = doubles(values)
        cdef double *most = doubles(largest)
        cdef size_t row, i
        for row in range(<size_t>len(rows)):
            memcpy(found, doubles(rows) + row * self.free_count, self.free_count * sizeof(double))
            if not self.work_out(values):
                continue
            for i in range(self.count):
                if found[i] > doubles(ends)[i]:
                    break
            else:
                (<uint8_t *>cnp.PyArray_DATA(holds))[row] = True
                for i in range(self.count):
                    most[i] = max(most[i], found[i])
        return holds, largest

    def settle(self, values, places, cnp.ndarray arena not None):
        """Give every Late its value and every Region its memory."""
        self.unsettle()
        if type_bit(arena) != FLOAT32 or not cnp.PyArray_ISCARRAY(arena):
            raise ValueError("arena must be a contiguous, aligned and writable array of float32")
        cdef cnp.ndarray starts = np.array(places, np.intp)
        cdef list held = []
        self.values = np.array(values, float)
        for array in (self.values, starts, arena):
            hold(held, array)
        self.c.sizes.values, self.c.sizes.count = doubles(self.values), self.values.size
        self.c.places, self.c.place_count = <size_t *>cnp.PyArray_DATA(starts), starts.size
        self.c.arena, self.held = memory_of(arena), held

    cpdef unsettle(self):
        """Let go of the arena."""
        self.c.sizes.count = self.c.place_count = 0
        self.c.version += 1
        self.held = None
