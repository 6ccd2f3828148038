"""`python -m tools.demo` builds the package in .venv, and trains on the embedded digits."""

from tools.environment import PYTHON, prepare, run

if __name__ == "__main__":
    prepare("extension")
    run(PYTHON, "-m", "nnacl_py", "train")
