"""Runs programs on PyTorch's threads, so that two pools do not spin against each other."""

import ctypes

import torch

from ... import _core
from . import internals


def _openmp_functions() -> tuple[int, int] | None:
    """Finds the OpenMP that PyTorch is linked with. Some builds have none with GNU's interface."""
    library = ctypes.CDLL(internals.EXTENSION_PATH)
    try:
        functions = library.GOMP_parallel, library.omp_get_thread_num
    except AttributeError:
        return None
    parallel, thread_number = (ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions)
    return parallel, thread_number


_OPENMP = _openmp_functions()


def run(program: _core.Program) -> None:
    if _OPENMP is None:
        program.run()
    else:
        program.run_on_team(*_OPENMP, torch.get_num_threads())
