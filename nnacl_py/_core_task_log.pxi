# The times of a step's tasks, for the benchmarks' estimate of more cores than the machine has.

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport SIZE_MAX

cdef extern from "base/task_log.h":
    ctypedef struct Stretch:
        const char *operation
        size_t thread
        double seconds
    void nnacl_start_task_log(Stretch *stretches, size_t capacity)
    size_t nnacl_stop_task_log()


def timed_tasks(work, size_t capacity):
    """Calls ``work``, and lists (operation, thread, seconds); base/task_log.h says of what.

    The thread of a serial stretch is None, and so is the operation of Python's time.
    """
    cdef Stretch *log = <Stretch *>PyMem_Calloc(capacity, sizeof(Stretch))
    cdef size_t count
    if log == NULL:
        raise MemoryError()
    try:
        nnacl_start_task_log(log, capacity)
        try:
            work()
        finally:
            count = nnacl_stop_task_log()
        if count > capacity:
            raise ValueError(f"capacity must be at least {count}, not {capacity}")
        return [
            (s.operation.decode() if s.operation else None,
             None if s.thread == SIZE_MAX else s.thread,
             s.seconds)
            for s in log[:count]
        ]
    finally:
        PyMem_Free(log)
