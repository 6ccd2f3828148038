import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._base.runtime import ISAS
from nnacl_py._compiler import norm_fusion, pool_fusion

# Many tests start a Python, which would spend most of its time compiling the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The workers fill the cores already, and NumPy's and PyTorch's spare threads would only spin.
os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# NNACL_TEST_EFFORT=100 runs a hundred times the random cases.
EFFORT = int(os.environ.get("NNACL_TEST_EFFORT", "1"))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60 * EFFORT,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DEFAULT_ISA = nn.isa()


def runnable_isas():
    found = []
    for name in ISAS:
        _core.cap_isa(name)
        found += [name] if nn.isa() == name else []
    _core.cap_isa(DEFAULT_ISA)
    return found


@pytest.fixture(params=runnable_isas())
def isa(request):
    _core.cap_isa(request.param)
    yield request.param
    _core.cap_isa(DEFAULT_ISA)


# For a test of what lies above the kernels, in a file whose others run on each instruction set.
one_isa = pytest.mark.parametrize("isa", [DEFAULT_ISA], indirect=True)


def on_each_isa(function):
    """Returns its result on each instruction set, for a test whose reference costs the most."""
    names, results = runnable_isas(), {}
    if "ASAN_OPTIONS" in os.environ and names[1:]:
        names.remove("portable")  # slow there, and the C tests cover it
    try:
        for name in names:
            _core.cap_isa(name)
            results[name] = function()
    finally:
        _core.cap_isa(DEFAULT_ISA)
    return results


@pytest.fixture(autouse=True)
def restored_thread_count():
    count = nn.get_num_threads()
    yield
    nn.set_num_threads(count)


@pytest.fixture(autouse=True, scope="session")
def no_litter(pytestconfig):
    """Without --output, train saves in its working directory."""
    before = set(pytestconfig.rootpath.glob("runs/*"))
    yield
    assert set(pytestconfig.rootpath.glob("runs/*")) == before


@pytest.fixture
def fused_at_any_size(monkeypatch):
    monkeypatch.setattr(norm_fusion, "LARGE_INPUT_FLOATS", 0)
    monkeypatch.setattr(norm_fusion, "FEWEST_JOINT_PIXELS", 1)
    monkeypatch.setattr(pool_fusion, "LARGE_OUTPUT_FLOATS", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
