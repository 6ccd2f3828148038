# Programs: operations bound to arrays, or to sizes and places that come later.

import threading

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.weakref cimport PyWeakref_NewRef
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport SIZE_MAX

cdef extern from "net/program.h" nogil:
    enum:
        NNACL_OK
        NNACL_ERR
        NNACL_PARAM_INVALID
        CALL_STOPPED
        CALL_BAD_INDEX
    ctypedef struct Instruction:
        const Operation *operation
        void *args
    ctypedef struct Outcome:
        int status
        size_t instruction
        ptrdiff_t bad_index
        size_t index_limit
    int nnacl_plan_instruction(const Instruction *instruction, size_t *scratch_bytes)
    Outcome nnacl_run_program(const Instruction *program, size_t count, void *scratch,
                              size_t scratch_bytes, double *seconds)

cdef enum:
    MOST_PROGRAMS = 12  # in one call
    WORD = 4  # bytes in an element of a region


cdef class Late:
    """A number that is ``values[index]`` of a later ``Program.settle``."""

    cdef readonly Py_ssize_t index

    def __init__(self, Py_ssize_t index):
        if index < 0:
            raise ValueError(f"index must be at least 0, not {index}")
        self.index = index


@cython.final
cdef class Region:
    """Part of an array or, where ``base`` is an int, of the arena from ``places[base]`` on."""

    cdef object base, offset, length
    cdef str dtype
    cdef int type

    def __cinit__(self, base, offset, length, str dtype):
        self.base, self.offset, self.length, self.dtype = base, offset, length, dtype
        self.type = TYPE_BITS.get(dtype, 0) & (FLOAT32 | INT32)
        if not self.type:
            raise ValueError(f"a region's dtype must be float32 or int32, not {dtype}")


class BadIndex(Exception):
    """An index in the data was out of range, which ended the run."""

    def __init__(self, program, instruction, index, size):
        super().__init__(f"index {index} is out of range for a size of {size}")
        self.program, self.instruction, self.index, self.size = program, instruction, index, size


cdef object per_thread = threading.local()


cpdef cnp.ndarray scratch(size_t size):
    """This thread's scratch, grown to ``size`` bytes. It holds nothing between operations."""
    memory = getattr(per_thread, "scratch", None)
    if memory is None or <size_t>len(memory) < size:
        memory = per_thread.scratch = None
        memory = per_thread.scratch = np.empty(size, np.uint8)
    return memory


cdef int hold(list held, cnp.ndarray array) except -1:
    """Keeps an array's memory where it is, for as long as ``held`` lives."""
    held.append(array)
    while cnp.PyArray_BASE(array) != NULL and cnp.PyArray_Check(<object>cnp.PyArray_BASE(array)):
        array = <cnp.ndarray>cnp.PyArray_BASE(array)
    # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
    held.append(PyWeakref_NewRef(array, None))
    return 0


cdef int reserve(void **items, size_t count, size_t item_bytes) except -1:
    """Room for one more, in an array that doubles whenever its count is a power of two."""
    if count & (count - 1):
        return 0
    cdef void *grown = PyMem_Realloc(items[0], max(2 * count, <size_t>1) * item_bytes)
    if grown == NULL:
        raise MemoryError()
    items[0] = grown
    return 0


cdef struct Size:
    size_t value  # or the index of a Late
    bint late


# What ``settle`` stores into an instruction's arguments: a Late, or a Region of a buffer.
cdef struct Patch:
    void *argument  # an Argument; those live for ever
    void *target
    size_t instruction
    size_t index  # into the values or the places
    char *base  # NULL for the arena
    size_t base_length
    Size offset, length


cdef object entry(list entries, size_t index, str name):
    if index >= <size_t>len(entries):
        raise ValueError(f"{name} has {len(entries)} entries, and entry {index} is needed")
    return entries[index]


cdef Size early_size(Argument argument, value) except *:
    if isinstance(value, Late):
        return Size((<Late>value).index, True)
    return Size(argument.size(value), False)


cdef Py_ssize_t settled_size(Argument argument, Size size, list values) except -1:
    return argument.size(entry(values, size.value, "values")) if size.late else size.value


cdef int apply(const Patch *patch, list values, list places, cnp.ndarray arena) except -1:
    cdef Argument argument = <Argument>patch.argument
    if argument.field.kind != FIELD_BUFFER:
        return argument.put_number(entry(values, patch.index, "values"), patch.target)
    cdef size_t first = settled_size(argument, patch.offset, values)
    cdef size_t length = settled_size(argument, patch.length, values)
    cdef char *base = patch.base
    cdef size_t room = patch.base_length
    if base == NULL:
        base, room = <char *>cnp.PyArray_DATA(arena), cnp.PyArray_SIZE(arena)
        first += <size_t>argument.size(entry(places, patch.index, "places"))
    if first > room or length > room - first:
        raise argument.wrong(
            ValueError, f"within {room} elements", f"{length} from element {first} on")
    (<Buffer *>patch.target)[0] = Buffer(base + first * WORD, length)
    return 0


cdef str described(const Instruction *instruction, str fault):
    cdef Signature signature = signature_of(instruction.operation.name.decode())
    return f"{signature.name} {fault} with {signature.shown(<const char *>instruction.args)}"


cdef str failure(const Instruction *instruction, int status):
    """What a status means, and the call that gave it."""
    if status == NNACL_PARAM_INVALID:
        return described(instruction, "cannot run")
    if status == NNACL_ERR:
        return described(instruction, "needs more scratch than was planned")
    return described(instruction, f"ended in the unknown status {status}")


cdef size_t plan(const Instruction *instruction) except? 0:
    """The scratch that an instruction needs."""
    cdef size_t needed
    cdef int status = nnacl_plan_instruction(instruction, &needed)
    if status == NNACL_OK and needed != SIZE_MAX:
        return needed
    if status != NNACL_OK:
        raise ValueError(failure(instruction, status))
    raise MemoryError(described(instruction, "needs too much memory"))


@cython.final
cdef class Program:
    """Operations bound to arrays, run in one call without the GIL."""

    cdef Instruction *code
    cdef Patch *patches  # in the order of their instructions
    cdef size_t count, patch_count
    cdef list held
    cdef list held_arena  # None unless settled
    cdef size_t early_scratch_bytes  # of the instructions that have no patches
    cdef readonly size_t scratch_bytes
    cdef const char *isa  # the instruction set that it was made for

    def __cinit__(self):
        self.held, self.isa = [], nnacl_isa()

    def __dealloc__(self):
        self.truncate(0, 0)
        PyMem_Free(self.code)
        PyMem_Free(self.patches)

    cdef void truncate(self, size_t count, size_t patch_count) noexcept:
        for i in range(count, self.count):
            PyMem_Free(self.code[i].args)
        self.count, self.patch_count = count, patch_count

    cdef Patch *new_patch(self, Argument argument, void *target) except NULL:
        reserve(<void **>&self.patches, self.patch_count, sizeof(Patch))
        cdef Patch *patch = &self.patches[self.patch_count]
        self.patch_count += 1
        patch.argument, patch.target, patch.instruction = <void *>argument, target, self.count - 1
        return patch

    cdef int bind_number(self, Argument argument, value, void *target) except -1:
        if not isinstance(value, Late):
            return argument.put_number(value, target)
        self.new_patch(argument, target).index = (<Late>value).index
        return 0

    cdef int bind_axes(self, Argument argument, value, Shape *target) except -1:
        """A shape or strides, which are laid out alike."""
        if not isinstance(value, (tuple, list)):
            raise argument.wrong(TypeError, "a tuple", repr(value))
        cdef tuple axes = tuple(value)
        if len(axes) > MOST_AXES:
            raise argument.wrong(ValueError, f"of at most {MOST_AXES} axes", len(axes))
        target.rank = len(axes)
        for i in range(target.rank):
            self.bind_number(argument, axes[i], &target.of[i])
        return 0

    cdef int bind_region(self, Argument argument, Region region, void *target) except -1:
        if not region.type & argument.types:
            raise argument.wrong(TypeError, " or ".join(argument.words), region.dtype)
        cdef Patch *patch = self.new_patch(argument, target)
        patch.offset = early_size(argument, region.offset)
        patch.length = early_size(argument, region.length)
        if not cnp.PyArray_Check(region.base):
            patch.base, patch.index = NULL, argument.size(region.base)
            return 0
        cdef cnp.ndarray base = <cnp.ndarray>region.base
        if not type_bit(base) & (FLOAT32 | INT32):
            raise argument.wrong(TypeError, "in an array of float32 or int32", region.base.dtype)
        argument.check_memory(base)
        patch.base, patch.base_length = <char *>cnp.PyArray_DATA(base), cnp.PyArray_SIZE(base)
        return hold(self.held, base)

    cdef int bind(self, Argument argument, value, void *target) except -1:
        cdef FieldKind kind = argument.field.kind
        if kind == FIELD_SIZE or kind == FIELD_REAL:
            return self.bind_number(argument, value, target)
        if kind == FIELD_SHAPE or kind == FIELD_STRIDES:
            return self.bind_axes(argument, value, <Shape *>target)
        if kind == FIELD_FLAG:
            return argument.put_flag(value, <Flag *>target)
        if kind == FIELD_CLAMP:
            return argument.put_clamp(value, <Clamp *>target)
        if kind == FIELD_CHOICE:
            return argument.put_choice(value, <int *>target)
        if isinstance(value, Region):
            return self.bind_region(argument, <Region>value, target)
        argument.put_array(value, <Buffer *>target)
        return hold(self.held, <cnp.ndarray>value)

    cdef int append(self, Signature signature, dict arguments) except -1:
        """Adds an instruction that is not yet planned."""
        reserve(<void **>&self.code, self.count, sizeof(Instruction))
        cdef char *args = <char *>PyMem_Calloc(1, signature.operation.argument_bytes)
        if args == NULL:
            raise MemoryError()
        self.code[self.count] = Instruction(signature.operation, args)
        self.count += 1
        signature.put_defaults(args)
        cdef Argument argument
        cdef Py_ssize_t required = 0
        for name, value in arguments.items():
            argument = signature.argument(name)
            required += not argument.field.optional
            if value is not None or not argument.field.optional:
                self.bind(argument, value, args + argument.field.offset)
        if required < len(signature.required):
            missing = [name for name in signature.required if name not in arguments]
            raise TypeError(f"{signature.name} needs {', '.join(missing)}")
        return 0

    def add(self, str operation not None, /, **arguments):
        """Append an operation; its definition under csrc lists its arguments."""
        cdef size_t count = self.count, patch_count = self.patch_count, needed = 0
        cdef Py_ssize_t held = len(self.held)
        try:
            self.append(signature_of(operation), arguments)
            if self.patch_count == patch_count:
                needed = plan(&self.code[count])
        except BaseException:
            self.truncate(count, patch_count)
            del self.held[held:]
            raise
        if self.patch_count > patch_count:
            self.held_arena = None
        self.early_scratch_bytes = max(self.early_scratch_bytes, needed)
        self.scratch_bytes = max(self.scratch_bytes, needed)

    def settle(self, list values not None, places, cnp.ndarray arena not None):
        """Give every Late its value and every Region its memory, and plan what they belong to."""
        self.held_arena = None
        if type_bit(arena) != FLOAT32 or not cnp.PyArray_ISCARRAY(arena):
            raise ValueError("arena must be a contiguous, aligned and writable array of float32")
        cdef list starts = places if type(places) is list else list(places)
        cdef size_t i, instruction, needed = self.early_scratch_bytes
        for i in range(self.patch_count):
            apply(&self.patches[i], values, starts, arena)
            instruction = self.patches[i].instruction
            if i + 1 == self.patch_count or self.patches[i + 1].instruction != instruction:
                needed = max(needed, plan(&self.code[instruction]))
        cdef list held = []
        hold(held, arena)
        self.scratch_bytes, self.held_arena = needed, held

    def unsettle(self):
        """Let go of the arena."""
        self.held_arena = None

    def run(self, *then):
        """Run this program and those of ``then`` in one call, unless a check among them stops."""
        execute((self,) + then, NULL)

    def timed(self):
        """Run this program, and return the seconds that each operation took."""
        cdef cnp.ndarray seconds = np.zeros(self.count)
        execute((self,), <double *>cnp.PyArray_DATA(seconds))
        return seconds


def accepts(str operation not None, /, **arguments):
    """Whether an operation is valid with these arguments, on this instruction set."""
    cdef Program program = Program()
    cdef size_t needed
    program.append(signature_of(operation), arguments)
    if program.patch_count:
        raise TypeError(f"{operation}: a Late or a Region cannot be checked before it is settled")
    return nnacl_plan_instruction(program.code, &needed) == NNACL_OK


cdef int execute(tuple programs, double *seconds) except -1:
    cdef const Instruction *codes[MOST_PROGRAMS]
    cdef size_t counts[MOST_PROGRAMS]
    cdef size_t i, size = 0, total = len(programs)
    cdef Program program
    if total > MOST_PROGRAMS:
        raise ValueError(f"one call runs at most {MOST_PROGRAMS} programs")
    for i in range(total):
        program = <Program?>programs[i]
        if program.patch_count and program.held_arena is None:
            raise RuntimeError("this program must be settled before it runs")
        codes[i], counts[i], size = program.code, program.count, max(size, program.scratch_bytes)
    cdef cnp.ndarray memory = scratch(size)
    cdef void *data = cnp.PyArray_DATA(memory)
    cdef Outcome outcome = Outcome(NNACL_OK, 0, 0, 0)
    with nogil:
        for i in range(total):
            outcome = nnacl_run_program(codes[i], counts[i], data, size, seconds)
            if outcome.status != NNACL_OK:
                break
    if outcome.status == CALL_BAD_INDEX:
        raise BadIndex(programs[i], outcome.instruction, outcome.bad_index, outcome.index_limit)
    if outcome.status != NNACL_OK and outcome.status != CALL_STOPPED:
        program = programs[i]
        message = failure(&program.code[outcome.instruction], outcome.status)
        if program.isa != nnacl_isa():
            message += f": it was planned for {program.isa.decode()}, and now runs on {isa()}"
        raise RuntimeError(message)
    return 0
