"""Damaged files load or raise ValueError, and oversized claims are refused without the memory."""

import gzip
import random
import struct
from collections import Counter

import pytest
import safetensors.numpy

import nnacl_py as nn

from .conftest import EFFORT
from .support import Scale, needs_plain_build, python
from .test_data import write_idx_folder
from .test_files import VERSION_1, rewritten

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


def test_a_checkpoints_description(tmp_path):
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

    assert outcomes(600, damage, load_and_use) == {"loaded", "refused"}


def test_a_checkpoints_bytes(tmp_path):
    def damage(choose):
        (tmp_path / "file").write_bytes(scrambled(VERSION_1.read_bytes(), choose, 12_000))
        return tmp_path / "file"

    assert "refused" in outcomes(300, damage, load_and_use)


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
    "a million empty layers": ("load_model", described(LAYERS % ",".join(["{}"] * 10**6))),
    "too long a description": ("load_model", described(LAYERS % ",".join([LAYER] * 200_000))),
    "deep nesting": ("load_model", described("[" * 10**6)),
}


@needs_plain_build
@pytest.mark.parametrize("case", OVERSIZED)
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
