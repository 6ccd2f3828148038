import gc
import os
import sys
import zlib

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
# So would MPICH's ranks, while they wait for one that has no core.
os.environ.update(MPIR_CVAR_ENABLE_HEAVY_YIELD="1")
# A save would wait milliseconds for the disk. Those in the tests' subprocesses still do, and so do
# all on other systems, whose calls are choosier about their files.
if sys.platform == "linux":
    os.fsync = os.fstat
# Graphs are many small objects that die without the collector. At Python's threshold of 700, it
# would spend a tenth of the tests' time on walking them.
gc.set_threshold(100_000, 3, 3)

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


RUNNABLE_ISAS = runnable_isas()
# Under the sanitizers the portable kernels are slow, and the C tests cover them.
AFFORDABLE_ISAS = [
    name
    for name in RUNNABLE_ISAS
    if name != "portable" or name == DEFAULT_ISA or "ASAN_OPTIONS" not in os.environ
]
IN_TURN = "in turn"


@pytest.fixture(params=RUNNABLE_ISAS)
def isa(request):
    if (name := request.param) == IN_TURN:
        name = AFFORDABLE_ISAS[zlib.crc32(request.node.name.encode()) % len(AFFORDABLE_ISAS)]
        print("instruction set:", name)
    _core.cap_isa(name)
    yield name
    _core.cap_isa(DEFAULT_ISA)


def _on_isas(names):
    return pytest.mark.parametrize("isa", names, indirect=True)


# These marks spare a test that uses `isa` from running on each. The first is for what lies above
# the kernels. The second is for many cases of the same kernels, each of which gets one set.
one_isa = _on_isas([DEFAULT_ISA])
isas_in_turn = _on_isas([IN_TURN] if EFFORT == 1 else RUNNABLE_ISAS)
slow_on_other_isas = _on_isas(
    [pytest.param(n, marks=[pytest.mark.slow] * (n != DEFAULT_ISA)) for n in RUNNABLE_ISAS]
)


def on_each_isa(function):
    """Returns its result on each instruction set, for a test whose reference costs the most."""
    results = {}
    try:
        for name in AFFORDABLE_ISAS:
            _core.cap_isa(name)
            results[name] = function()
    finally:
        _core.cap_isa(DEFAULT_ISA)
    return results


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of PyTorch, and thousands of tests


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
