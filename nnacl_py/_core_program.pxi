# Programs: calls of operations, as the plain data that the driver in csrc/runtime binds and runs.

import threading

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc

cdef extern from "runtime/program.h" nogil:
    enum:
        NNACL_OK
        NNACL_PARAM_INVALID
        NNACL_NOT_FINITE
        NNACL_NO_MEMORY
    ctypedef struct CProgram "Program":
        Reader code
        const Array *arrays
        size_t array_count
        CFrame *frame
        void *owner
        Bool is_bound
        size_t scratch_bytes
    ctypedef struct Host:
        void *scratch
        size_t scratch_bytes
        Bool (*grow_scratch)(Host *, size_t bytes) noexcept
        Bool (*call)(Host *, const CProgram *, size_t function) noexcept
    const char *nnacl_last_error()
    int nnacl_bind(CProgram *program)
    void nnacl_release_program(CProgram *program)
    int nnacl_run(CProgram *program, Host *host, double *seconds)

cdef extern from "base/team.h" nogil:
    ctypedef void (*Member)(void *) noexcept
    ctypedef struct Team:
        void (*parallel)(Member, void *, unsigned, unsigned) noexcept
        int (*thread_number)() noexcept
        size_t threads
    void nnacl_use_team(const Team *team)

cdef float no_elements  # stands in for an empty slot, whose address may be null
cdef object per_thread = threading.local()


cpdef cnp.ndarray scratch(size_t size):
    """This thread's scratch, grown to ``size`` bytes. It holds nothing between operations."""
    memory = getattr(per_thread, "scratch", None)
    if memory is None or <size_t>len(memory) < size:
        memory = per_thread.scratch = None
        memory = per_thread.scratch = np.empty(size, np.uint8)
    return memory


cdef int check(int status) except -1:
    if status == NNACL_OK:
        return 0
    kinds = {NNACL_PARAM_INVALID: ValueError, NNACL_NO_MEMORY: MemoryError}
    raise kinds.get(status, RuntimeError)(nnacl_last_error().decode(errors="replace"))


cdef struct PythonHost:
    Host host
    void *run


@cython.final
@cython.internal
cdef class Run:
    """Python as the host of one call into the driver."""

    cdef PythonHost c
    cdef object memory, error

    def __cinit__(self):
        self.c = PythonHost(Host(NULL, 0, grow_scratch, call_python), <void *>self)
        self.take_scratch(0)

    cdef int take_scratch(self, size_t size) except -1:
        self.memory, self.c.host.scratch_bytes = None, 0  # lets the old memory go first
        cdef cnp.ndarray memory = scratch(size)
        self.memory = memory
        self.c.host.scratch, self.c.host.scratch_bytes = cnp.PyArray_DATA(memory), len(memory)
        return 0

    cdef int finish(self, int status) except -1:
        error, self.error = self.error, None
        if error is not None:
            raise error
        return check(status)


cdef Bool grow_scratch(Host *host, size_t size) noexcept with gil:
    cdef Run run = <Run>(<PythonHost *>host).run
    try:
        run.take_scratch(size)
    except BaseException as error:
        run.error = error
    return run.error is None


cdef Bool call_python(Host *host, const CProgram *program, size_t function) noexcept with gil:
    cdef Run run = <Run>(<PythonHost *>host).run
    try:
        (<Program>program.owner).functions[function]()
    except BaseException as error:
        run.error = error
    return run.error is None


cdef Frame NO_FRAME = Frame()


@cython.final
cdef class Program:
    """Calls that run in one call without the GIL. With a frame, they take Lates and Regions."""

    cdef CProgram c
    cdef Frame frame
    cdef Writer writer
    cdef Array *table
    cdef readonly list arrays  # those that the code names, by their indices
    cdef readonly dict slots  # the indices among those arrays, by the slots' own
    cdef dict indices, functions
    cdef list held
    cdef size_t count

    def __cinit__(self, Frame frame=None):
        self.frame = NO_FRAME if frame is None else frame
        self.c.frame, self.c.owner = &self.frame.c, <void *>self
        self.writer, self.arrays, self.held = Writer(), [], []
        self.indices, self.functions, self.slots = {}, {}, {}

    def __dealloc__(self):
        nnacl_release_program(&self.c)
        PyMem_Free(self.table)

    @property
    def code(self):
        return self.writer.written()

    cdef Py_ssize_t index_of(self, array) except -1:
        cdef size_t count = len(self.arrays)
        cdef void *grown
        known = self.indices.get(id(array))
        if known is not None:
            return known
        if not count & (count - 1):  # the table doubles whenever it is full
            grown = PyMem_Realloc(self.table, max(2 * count, <size_t>1) * sizeof(Array))
            if grown == NULL:
                raise MemoryError()
            self.c.arrays = self.table = <Array *>grown
        if isinstance(array, Slot):
            self.table[count] = Array(NULL, 0, True)
            self.slots[(<Slot>array).index] = count
        else:
            hold(self.held, array)
            self.table[count] = memory_of(array)
        self.arrays.append(array)
        self.indices[id(array)], self.c.array_count = count, count + 1
        return count

    cdef int put_buffer(self, Argument argument, value, Writer code) except -1:
        cdef Region region
        if isinstance(value, Region):
            region = <Region>value
            argument.check_region(region)
            base, offset, length = region.base, region.offset, region.length
        else:
            argument.check_array(value)
            base, offset, length = value, 0, cnp.PyArray_SIZE(<cnp.ndarray>value)
        if cnp.PyArray_Check(base) or isinstance(base, Slot):
            code.number(1 + 2 * self.index_of(base))
        else:
            code.number(2 + 2 * <size_t>argument.size(base))
        argument.put_number(offset, code)
        return argument.put_number(length, code)

    cdef int put(self, Argument argument, value, Writer code) except -1:
        cdef FieldKind kind = argument.field.kind
        if value is None and argument.field.optional:
            return argument.put_number(0, code) if kind == FIELD_SIZE else code.number(0)
        if kind == FIELD_SIZE or kind == FIELD_REAL:
            return argument.put_number(value, code)
        if kind == FIELD_SHAPE or kind == FIELD_STRIDES:
            return argument.put_axes(value, code)
        if kind == FIELD_FLAG:
            return argument.put_flag(value, code)
        if kind == FIELD_CLAMP:
            return argument.put_clamp(value, code)
        if kind == FIELD_CHOICE:
            return argument.put_choice(value, code)
        return self.put_buffer(argument, value, code)

    cdef Writer call(self, Signature signature, str label, dict arguments):
        cdef Writer body = Writer(), call = Writer()
        signature.check_names(arguments)
        body.item(label if signature.reads_integers else "")
        for name, argument in signature.arguments.items():
            self.put(<Argument>argument, arguments.get(name), body)
        call.number(signature.number)
        call.part(body.data, body.length)
        return call

    cdef int try_alone(self, Writer call) noexcept:
        cdef CProgram alone = NO_CODE
        alone.code, alone.frame = Reader(call.data, call.length, False), self.c.frame
        alone.arrays, alone.array_count = self.c.arrays, self.c.array_count
        cdef int status = nnacl_bind(&alone)
        nnacl_release_program(&alone)
        return status

    def add(self, str operation not None, str label not None="", /, **arguments):
        """Append an operation; its definition under csrc lists its arguments.

        ``label`` starts the message for a bad index. Without a frame, the call is checked at once.
        """
        cdef Writer call = self.call(signature_of(operation), label, arguments)
        if self.frame is NO_FRAME:
            check(self.try_alone(call))
        self.writer.append(call.data, call.length)
        self.c.code, self.c.is_bound = Reader(self.writer.data, self.writer.length, False), False
        self.count += 1

    def add_call(self, function):
        """Append a call of a Python function. What that raises ends the run."""
        self.add("call_host", function=len(self.functions))
        self.functions[len(self.functions)] = function

    cpdef size_t bind(self) except? 0:
        """Check all calls against the frame as it stands, and return their bytes of scratch."""
        if self.frame is not NO_FRAME and self.frame.held is None:
            raise RuntimeError("this program's frame must be settled before it runs")
        check(nnacl_bind(&self.c))
        return self.c.scratch_bytes

    cdef int execute(self, double *seconds) except -1:
        cdef Run run = Run.__new__(Run)
        cdef int status
        self.bind()
        with nogil:
            status = nnacl_run(&self.c, &run.c.host, seconds)
        return run.finish(status)

    def run(self):
        self.execute(NULL)

    def lend(self, lenders):
        """Give each slot the memory of its lender, which has ``data_ptr()`` and ``nbytes``.

        That memory must be contiguous, and stay where it is until the run is over.
        """
        cdef size_t address, size, index
        for slot, index in self.slots.items():
            address, size = lenders[slot].data_ptr(), lenders[slot].nbytes
            self.table[index].data = <void *>address if size else <void *>&no_elements
            self.table[index].bytes = size
        self.c.is_bound = False

    def run_on_team(self, size_t parallel, size_t thread_number, size_t threads):
        """Run on OpenMP's threads, given the addresses of the functions in csrc/base/team.h."""
        cdef Team team = Team(
            <void (*)(Member, void *, unsigned, unsigned) noexcept nogil>parallel,
            <int (*)() noexcept nogil>thread_number, max(threads, <size_t>1))
        nnacl_use_team(&team)
        try:
            self.execute(NULL)
        finally:
            nnacl_use_team(NULL)

    def timed(self):
        """Run this program, and return the seconds that each call took."""
        cdef cnp.ndarray seconds = np.zeros(self.count)
        self.execute(doubles(seconds))
        return seconds


cdef CProgram NO_CODE  # all zeros


def accepts(str operation not None, /, **arguments):
    """Whether an operation is valid with these arguments, on this instruction set."""
    cdef Program program = Program()
    cdef Writer call = program.call(signature_of(operation), "", arguments)
    return program.try_alone(call) != NNACL_PARAM_INVALID
