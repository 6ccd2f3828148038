"""Damaged files load or raise ValueError, and oversized claims are refused without the memory."""

import contextlib
import copy
import gzip
import random
import struct
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

import nnacl_py as nn
from nnacl_py._compiler.arena import compiled
from nnacl_py._model.model import ports_of, runner_of
from nnacl_py.functional._recording import FUNCTIONS

from .conftest import EFFORT
from .graph_checkpoint import graph_data
from .support import Scale, needs_linux, needs_plain_build, python
from .test_data import write_idx_folder
from .test_files import VERSION_1, VERSION_2, rewritten

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**70,
    0.5,
    float("nan"),
    "",
    "relu",
    "Dense",
    [],
    [0],
    [1, 1],
    [[1, 2]],
    {},
    {"a": 1},
]


def counts(brief, full):
    return pytest.mark.parametrize("count", [brief, pytest.param(full, marks=pytest.mark.slow)])


def outcomes(count, damage, load):
    choose, seen = random.Random(0), Counter()
    for _ in range(count * EFFORT):
        path = damage(choose)
        try:
            load(path)
            seen["loaded"] += 1
        except ValueError as error:
            assert str(path) in str(error)
            seen["refused"] += 1
    return set(seen)


def scrambled(content, choose, reach):
    content = bytearray(content)
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(min(reach, len(content)))
        content[at : at + choose.choice([0, 1, 1, 1, 4])] = choose.randbytes(
            choose.choice([0, 1, 1, 1])
        )
    return bytes(content)


def test_idx(tmp_path):
    originals = {
        path: path.read_bytes() for path in sorted(write_idx_folder(tmp_path, rows=5).iterdir())
    }

    def damage(choose):
        victim = choose.choice(list(originals))
        for path, content in originals.items():
            content = gzip.compress(content, mtime=0) if choose.random() < 0.3 else content
            path.write_bytes(scrambled(content, choose, 40) if path == victim else content)
        return tmp_path

    assert outcomes(500, damage, nn.data.load_idx_dataset) == {"loaded", "refused"}


def load_and_use(path):
    nn.Trainer.load(path, [Scale]).model.summary(show=False)


@counts(120, 600)
def test_a_checkpoints_description(count, tmp_path):
    def damage(choose):
        def change(description, tensors):
            value = description
            while value and isinstance(value, (dict, list)):
                parent, key = (
                    value,
                    choose.choice(list(value) if isinstance(value, dict) else range(len(value))),
                )
                weighty = key in ("model", "layers", "config", "trainer") or isinstance(key, int)
                value = parent[key] if choose.random() < (0.97 if weighty else 0.6) else None
            if choose.random() < 0.15:
                del parent[key]
            else:
                parent[key] = choose.choice(ODD_VALUES)

        return rewritten(VERSION_1, tmp_path / "file", change)

    assert outcomes(count, damage, load_and_use) == {"loaded", "refused"}


def places(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def load_and_step(path):
    """With free axes, only a batch shows whether the shapes and indices fit."""
    trainer = nn.Trainer.load(path)
    model, (x, y) = trainer.model, graph_data()
    inputs, outputs = runner_of(model).structures
    trainer.save(path.with_name("again"))
    with contextlib.suppress(ValueError, IndexError):
        free = (6, *[5] * len(ports_of(model).free_axes))
        if compiled(runner_of(model).record_prediction, free).layout.size < 10**6:
            trainer.step(inputs.build(list(x.values())), outputs.build(y))


@counts(50, 150)
def test_the_description_of_a_checkpoint_with_graphs(count, tmp_path):
    def damage(choose):
        def change(description, tensors):
            everywhere = list(places(description))
            parent, key = choose.choice(everywhere)
            other, other_key = choose.choice(everywhere)
            alike = [p[k] for p, k in everywhere if k == key]
            values = [ODD_VALUES, alike, alike, [other[other_key]], range(-2, 48)]
            if choose.random() < 0.1:
                del parent[key]
            else:
                kind = list(FUNCTIONS) if key == "function" else choose.choice(values)
                parent[key] = copy.deepcopy(choose.choice(kind))

        return rewritten(VERSION_2, tmp_path / "file", change)

    assert outcomes(count, damage, load_and_step) == {"loaded", "refused"}


@pytest.mark.parametrize(
    ("source", "load"), [(VERSION_1, load_and_use), (VERSION_2, load_and_step)]
)
def test_a_checkpoints_bytes(source, load, tmp_path):
    def damage(choose):
        (tmp_path / "file").write_bytes(scrambled(source.read_bytes(), choose, 12_000))
        return tmp_path / "file"

    assert "refused" in outcomes(150, damage, load)


def set_node(index, **fields):
    return lambda d, t: d["model"]["nodes"][index].update(fields)


def set_layer(index, **fields):
    return lambda d, t: d["model"]["layers"][index].update(fields)


def first_call(function, **arguments):
    return set_node(1, function=function, arguments={"x": {"tensor": 0}, **arguments})


def a_size_of(*parts):
    return first_call("clip", max={"size": parts})


def long_sum(steps):
    return {"size": ["+", 1, long_sum(steps - 1)]} if steps else LENGTH


def many_outputs(description, tensors):
    description["model"]["outputs"] *= 400
    description["model"]["output_keys"] *= 400


LENGTH = {"axis": [1, 1]}
BEYOND_LIMITS = {
    "at most 20,000 layers": lambda d, t: d["model"].update(outputs=[0] * 20_001),
    "within at most 100 others": set_node(1, within=[1] * 101),
    "not composed": set_node(1, within=[0]),
    "at most 100 arithmetic steps": first_call("clip", max=long_sum(101)),
    "from 3 numbers": a_size_of("min", LENGTH, 1, 2),
    "operand must be an integer": a_size_of("windows", LENGTH, 0.5, 1, 1, 0),
    "operand must be at most": a_size_of("*", LENGTH, 10**99),
    "a size cannot be worked out": a_size_of("//", 1, 0),
    "at most 8 axes, not 100000": first_call("reshape", shape=[2**56] * 10**5),
    "at most 8 axes, not 100003": first_call("expand_dims", axis=list(range(10**5))),
    "shape must be an integer": set_node(0, input_shape=[None, "text"]),
    "over 1,000 characters": set_layer(1, name="b" * 1000, weights=[]),
    "not named for the layer that holds it": set_layer(5, name="other"),
    "at most 1,024 outputs": many_outputs,
    "at most 256 graphs": lambda d, t: d["trainer"]["loss"][1].update(graphs=[{}] * 257),
    "constant/11 is missing": lambda d, t: t.pop("constant/11"),
    "at most 8 axes, not 9": lambda d, t: t.update({"constant/11": np.ones([1] * 9)}),
    r"calls eval\(\); it needs a newer": set_node(1, function="eval"),
}


@pytest.mark.parametrize("message", BEYOND_LIMITS)
def test_limits_of_graphs(message, tmp_path):
    with pytest.raises(ValueError, match=f"cannot load .*file: .*{message}"):
        nn.Trainer.load(rewritten(VERSION_2, tmp_path / "file", BEYOND_LIMITS[message]))


def idx_claiming_terabytes(folder):
    (write_idx_folder(folder) / "train-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, 2**31, 99, 99)
    )


def gzip_bomb(folder, shape=(2**12, 2**10, 2**10)):
    header = gzip.compress(struct.pack(">4I", 0x803, *shape))
    (write_idx_folder(folder) / "train-images-idx3-ubyte").write_bytes(
        header + gzip.compress(bytes(2**22)) * 2**10
    )


def described(text):
    return lambda folder: (folder / "file").write_bytes(
        safetensors.numpy.save({}, {"nnacl_py": text})
    )


def a_layer_of_terabytes(folder):
    rewritten(
        VERSION_1,
        folder / "file",
        lambda d, t: d["model"]["layers"][1]["config"].update(filters=2**31 - 1, kernel_size=99),
    )


def a_tied_weight_of_terabytes(folder):
    rewritten(VERSION_2, folder / "file", set_node(0, input_shape=[None, 2**40]))


LAYERS = '{"version": 1, "model": {"input_shape": [1], "layers": [%s]}}'
LAYER = '{"name":"a","class":"Flatten","custom":false,"config":{},"inputs":0,"trainable":true}'
OVERSIZED = {
    "IDX of terabytes": ("data.load_idx_dataset", idx_claiming_terabytes),
    "gzip bomb": ("data.load_idx_dataset", gzip_bomb),
    "gzip bomb behind a small header": (
        "data.load_idx_dataset",
        lambda folder: gzip_bomb(folder, (9, 8, 8)),
    ),
    "header of terabytes": (
        "load_model",
        lambda folder: (folder / "file").write_bytes(struct.pack("<Q", 2**42) + b"{}"),
    ),
    "layer of terabytes": ("load_model", a_layer_of_terabytes),
    "tied weight of terabytes": ("load_model", a_tied_weight_of_terabytes),
    "a million empty layers": ("load_model", described(LAYERS % ",".join(["{}"] * 10**6))),
    "too long a description": ("load_model", described(LAYERS % ",".join([LAYER] * 200_000))),
    "deep nesting": ("load_model", described("[" * 10**6)),
}


@needs_plain_build
@pytest.mark.parametrize("case", OVERSIZED)
@needs_linux
def test_oversized_claims_are_refused_within_a_gigabyte(case, tmp_path):
    check_refused_within_a_gigabyte(*OVERSIZED[case], tmp_path)


def check_refused_within_a_gigabyte(loader, write, tmp_path):
    write(tmp_path)
    script = f"""
        import resource, sys
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
        import nnacl_py
        nnacl_py.{loader}(sys.argv[1])
    """
    result = python(
        script,
        tmp_path / ("" if "idx" in loader else "file"),
        environment={"OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    assert result.stderr.splitlines()[-1].startswith("ValueError: cannot")
