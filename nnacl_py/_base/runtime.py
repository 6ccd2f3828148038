"""The instruction set and the thread pool."""

import contextlib
import os

from .. import _core
from . import checks
from .version import __version__

ISAS = _core.isas()


def isa() -> str:
    """Names the instruction set in use: ``"avx512"``, ``"avx2"``, ``"neon"`` or ``"portable"``."""
    return _core.isa()


def get_num_threads() -> int:
    """Returns the most threads that an operation uses, the caller's included."""
    return _core.get_num_threads()


def set_num_threads(n: int) -> None:
    """Set the number of threads, for the whole process. Results do not depend on it."""
    _core.set_num_threads(checks.integer("n", n, 1, _core.MAX_THREADS))


def check_environment() -> None:
    """Checks the package's environment variables.

    C ignores a setting that it cannot read; a misspelt one should not pass unseen.
    """
    cap = os.environ.get("NNACL_ISA")
    if cap and cap.lower() not in ISAS:
        raise ValueError(f"NNACL_ISA must be one of {', '.join(ISAS)}, not {cap!r}")
    threads = os.environ.get("NNACL_NUM_THREADS", "").strip()
    if threads and not (threads.isdecimal() and int(threads) > 0):
        raise ValueError(f"NNACL_NUM_THREADS must be a positive integer, not {threads!r}")


def register_with_threadpoolctl() -> None:
    with contextlib.suppress(ImportError):
        from threadpoolctl import LibController, register

        class Controller(LibController):
            user_api = internal_api = "nnacl_py"
            filename_prefixes = ("_core.",)
            check_symbols = ("nnacl_get_num_threads",)

            def get_num_threads(self) -> int:
                return get_num_threads()

            def set_num_threads(self, num_threads: int) -> None:
                set_num_threads(min(num_threads, _core.MAX_THREADS))

            def get_version(self) -> str:
                return __version__

        register(Controller)
