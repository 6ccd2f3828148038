"""Data-parallel training over MPI. Needs the ``mpi`` extra.

From this module's import on, an uncaught error on one rank ends the job.
"""

from . import _ranks
from ._parallel import DataParallel

__all__ = ["DataParallel"]

_ranks.end_the_job_on_uncaught_errors()
