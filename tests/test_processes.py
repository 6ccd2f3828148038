"""Living inside somebody else's process."""

import copy
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import nnacl_py as nn

from .conftest import one_isa
from .support import Scale, assert_same_arrays, needs_linux, needs_plain_build, needs_posix, python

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


@one_isa
def test_python_threads_each_train_a_model(isa):
    with ThreadPoolExecutor(4) as threads:
        for state in threads.map(lambda _: trained(), range(4)):
            assert_same_arrays(state, trained())


def test_two_threads_on_one_model_take_turns():
    trainer = nn.Trainer(nn.models.cnn((16, 16, 1), 10))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: (trainer.step(X, Y), trainer.model.predict(X[:9])), range(8)))
    assert_same_arrays(trainer.model.state_dict(), trained())


@one_isa
@needs_linux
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


class Meddling(Scale):
    """Has another thread train, if it can, at the moment when this layer is being copied."""

    meddle = None

    def __getstate__(self):
        self.meddle()
        return super().__getstate__()

    def get_config(self):
        self.meddle()
        return {}


def through_a_file(model, path):
    model.save(path)
    return nn.load_model(path, [Meddling])


@pytest.mark.parametrize(
    "clone",
    [lambda m, _: copy.deepcopy(m), lambda m, _: pickle.loads(pickle.dumps(m)), through_a_file],
    ids=["deepcopy", "pickle", "save"],
)
def test_a_copy_made_while_a_thread_trains_is_a_whole_step(clone, tmp_path, monkeypatch):
    layers = [nn.Flatten(), nn.Dense(4), Meddling(), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(10)]
    model = nn.Sequential(layers, X.shape[1:])
    training = threading.Thread(target=nn.Trainer(model).step, args=(X, Y))

    def meddle(self):
        training.start()
        training.join(0.2)

    before = model.state_dict()
    monkeypatch.setattr(Meddling, "meddle", meddle)
    twin = clone(model, tmp_path / "model")
    training.join()
    assert_same_arrays(twin.state_dict(), before)
    nn.Trainer(twin).step(X, Y)
    assert_same_arrays(twin.state_dict(), model.state_dict())


def test_one_pickle_keeps_layers_shared():
    base = nn.Sequential([nn.Dense(2)], (2,))
    models = base, nn.Sequential([base, nn.Dense(1)], (2,)), copy.copy(base)
    first, *others = (model.layers[0] for model in pickle.loads(pickle.dumps(models)))
    assert others == [first, first] and first is not base.layers[0]


FORKING = """
import copy, signal
from tests.support import Scale
signal.alarm(60)

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            print(check(), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.slow
@needs_posix
def test_a_fork_while_threads_train_sees_whole_steps():
    """Each step also calls a second model, whose lock the fork must not take too early."""
    script = """
teacher = nn.Sequential([nn.Dense(10)], (1,))

def distil(prediction, target):
    time.sleep(0.002)
    return nn.MeanSquaredError()(prediction, teacher.predict(target[:, None]))

def new_trainer():
    layers = [nn.Flatten(), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(10)]
    return nn.Trainer(nn.Sequential(layers, x.shape[1:]), distil)

def train(trainer):
    while not done:
        trainer.step(x, y)

def is_whole(trainer):
    unbroken = new_trainer()
    for _ in range(trainer.steps + 1):
        unbroken.step(x, y)
    (thread := threading.Thread(target=trainer.step, args=(x, y))).start()
    thread.join()
    states = (t.model.state_dict().values() for t in (trainer, unbroken))
    return all(map(np.array_equal, *states))

done, trainers = False, [new_trainer() for _ in range(3)]
for trainer in trainers:
    trainer.step(x, y)
    threading.Thread(target=train, args=(trainer,), daemon=True).start()
for _ in range(3):
    in_child(lambda: all(map(is_whole, trainers)))
done = True
"""
    assert python(PRELUDE + FORKING + script).stdout.split() == ["True"] * 3


@needs_posix
def test_a_custom_layer_may_fork():
    script = """
class Forking(Scale):
    def forward(self, training):
        in_child(lambda: len(model.state_dict()))
        super().forward(training)

model = nn.Sequential([Forking()], (1,))
model.predict([[1]])
"""
    assert python(PRELUDE + FORKING + script).stdout == "1\n"


@needs_posix
def test_a_call_that_outlasts_a_forks_patience_is_an_error_in_the_child():
    script = """
import nnacl_py._base.locking
nn._base.locking.FORK_PATIENCE_SECONDS = 0.01
begun, forked = threading.Event(), threading.Event()

class Waiting(Scale):
    def forward(self, training):
        begun.set()
        forked.wait()

model = nn.Sequential([Waiting()], (1,))
threading.Thread(target=model.predict, args=([[1]],)).start()
begun.wait()
in_child(model.state_dict)
in_child(lambda: trainer.model.predict(x).shape)
forked.set()
print(len(model.state_dict()))
"""
    refused, *others = python(PRELUDE + FORKING + script).stdout.splitlines()
    assert "forked while another thread" in refused and others == ["(32, 10)", "1"]


def test_exit_while_a_thread_is_training():
    script = """
threading.Thread(target=lambda: trainer.fit(x, y, 10**6, progress=False), daemon=True).start()
time.sleep(0.2)
print("bye")
"""
    assert python(PRELUDE + script).stdout == "bye\n"


@needs_linux
def test_an_idle_pool_sleeps():
    script = """
before = set(os.listdir("/proc/self/task"))
trainer.step(x, y)
time.sleep(0.3)
for task in set(os.listdir("/proc/self/task")) - before:
    print(open(f"/proc/self/task/{task}/stat").read().split()[2])
"""
    assert python(PRELUDE + script).stdout.split() == ["S"] * 3


@needs_linux
def test_importing_starts_no_thread_and_loads_no_extra():
    script = """
        import os, sys, numpy
        before = os.listdir("/proc/self/task")
        import nnacl_py
        extras = {"tqdm", "PIL", "onnx", "mpi4py", "torch"}
        print(os.listdir("/proc/self/task") == before, extras & set(sys.modules))
    """
    assert python(script).stdout == "True set()\n"


@needs_linux
def test_affinity_sets_the_default():
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " + COUNT_THREADS
    assert python(pinned, environment={"NNACL_NUM_THREADS": ""}).stdout == "1\n"


@needs_linux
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
@needs_linux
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
