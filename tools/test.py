"""`python -m tools.test` builds the package in .venv, and runs the C tests and pytest.

Any arguments go to pytest.
"""

import sys

from tools.environment import PYTHON, prepare, run

if __name__ == "__main__":
    prepare("extension", "test")
    run(PYTHON, "-m", "tools.c_tests")  # on Windows, only that Python has the compiler
    run(
        PYTHON,
        "-m",
        "pytest",
        "-n",
        "auto",
        "--maxprocesses",
        "4",
        "--dist",
        "worksteal",
        *sys.argv[1:],
    )
