"""Living inside somebody else's process."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import nnacl_py as nn

from .support import assert_same_arrays, needs_plain_build, python

PRELUDE = """
import os, sys, threading, time
import numpy as np, nnacl_py as nn
nn.set_num_threads(4)
x, y = np.ones((32, 16, 16, 1)), np.arange(32) % 10
trainer = nn.Trainer(nn.models.cnn((16, 16, 1), 10))
"""
X, Y = np.random.default_rng(0).random((32, 16, 16, 1)), np.arange(32) % 10
COUNT_THREADS = "import nnacl_py; print(nnacl_py.get_num_threads())"


def trained(thread_counts=(2,) * 8):
    trainer = nn.Trainer(nn.models.cnn((16, 16, 1), 10))
    for count in thread_counts:
        nn.set_num_threads(count)
        trainer.step(X, Y)
    return trainer.model.state_dict()


def test_the_thread_count_may_change_between_steps(isa):
    assert_same_arrays(trained([1, 8, 2, 3, 64, 1, 5, 2]), trained())


def test_python_threads_each_train_a_model(isa):
    with ThreadPoolExecutor(4) as threads:
        for state in threads.map(lambda _: trained(), range(4)):
            assert_same_arrays(state, trained())


def test_two_threads_on_one_model_take_turns():
    trainer = nn.Trainer(nn.models.cnn((16, 16, 1), 10))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: (trainer.step(X, Y), trainer.model.predict(X[:9])), range(8)))
    assert_same_arrays(trainer.model.state_dict(), trained())


def test_fork_after_training(isa):
    script = """
trainer.step(x, y)
child = os.fork()
os.write(1, f"{trainer.step(x, y)} {trainer.step(x, y)}\\n".encode())
assert len(os.listdir("/proc/self/task")) >= 4
sys.exit(os.waitpid(child, 0)[1] if child else 0)
"""
    first, second = python(PRELUDE + script, environment={"NNACL_ISA": isa}).stdout.splitlines()
    assert first == second


def test_exit_while_a_thread_is_training():
    script = """
threading.Thread(target=lambda: trainer.fit(x, y, 10**6, progress=False), daemon=True).start()
time.sleep(0.2)
print("bye")
"""
    assert python(PRELUDE + script).stdout == "bye\n"


def test_an_idle_pool_sleeps():
    script = """
before = set(os.listdir("/proc/self/task"))
trainer.step(x, y)
time.sleep(0.3)
for task in set(os.listdir("/proc/self/task")) - before:
    print(open(f"/proc/self/task/{task}/stat").read().split()[2])
"""
    assert python(PRELUDE + script).stdout.split() == ["S"] * 3


def test_importing_starts_no_thread_and_loads_no_extra():
    script = """
        import os, sys, numpy
        before = os.listdir("/proc/self/task")
        import nnacl_py
        extras = {"tqdm", "PIL", "onnx", "mpi4py", "torch"}
        print(os.listdir("/proc/self/task") == before, extras & set(sys.modules))
    """
    assert python(script).stdout == "True set()\n"


def test_affinity_sets_the_default():
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " + COUNT_THREADS
    assert python(pinned, environment={"NNACL_NUM_THREADS": ""}).stdout == "1\n"


def test_a_real_cgroup_quota_sets_the_default():
    """tests/c covers the parsing of both cgroup versions without privileges."""
    group = Path(f"/sys/fs/cgroup/cpu/nnacl_py_test_{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("cannot make a version 1 cgroup")
    try:
        (group / "cpu.cfs_quota_us").write_text((group / "cpu.cfs_period_us").read_text())
        script = (
            f"import os; open('{group}/cgroup.procs', 'w').write(str(os.getpid())); "
            + COUNT_THREADS
        )
        assert python(script, environment={"NNACL_NUM_THREADS": ""}).stdout == "1\n"
    finally:
        group.rmdir()


@pytest.mark.parametrize("variable", ["NNACL_ISA", "NNACL_NUM_THREADS"])
def test_a_misspelt_setting_is_an_error(variable):
    assert (
        f"{variable} must be"
        in python(COUNT_THREADS, environment={variable: "avx"}, check=False).stderr
    )


def test_threadpoolctl_sees_and_limits_the_pool():
    nn.set_num_threads(3)
    assert [
        pool["num_threads"]
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "nnacl_py"
    ] == [3]
    with threadpoolctl.threadpool_limits(1):
        assert nn.get_num_threads() == 1
    assert nn.get_num_threads() == 3


@needs_plain_build
def test_a_failed_allocation_leaves_the_model_working():
    script = """
import copy, resource
twin = copy.deepcopy(trainer)
twin.step(x, y), trainer.step(x, y)
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for rows in (10**5, 10**6):
    try:
        trainer.step(np.broadcast_to(x[0], (rows, 16, 16, 1)), np.zeros(rows, int))
    except MemoryError:
        print(trainer.step(x, y) == twin.step(x, y))
"""
    assert python(PRELUDE + script).stdout == "True\nTrue\n"
