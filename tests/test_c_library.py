"""The installed C library, in programs that have no Python."""

import json
import os
import re
import shlex
import subprocess

import numpy as np
import pytest

import nnacl_py as nn
from benchmarks.from_c import write_batches
from nnacl_py import _core
from nnacl_py._training.stepping import stepper_of

from .commands import nnacl, refusal  # noqa: F401
from .device import Device, flat
from .device_cases import exported
from .pretrained_folders import write_folder
from .support import ROOT, assert_same_arrays, needs_linux, python, small_data, small_model

CC, WARNINGS = os.environ.get("CC", "cc"), ["-Wall", "-Wextra", "-Werror"]
FASHION = "/usr/share/datasets/fashion-mnist"


def output(*command, **options):
    return subprocess.check_output(command, text=True, cwd=ROOT, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output("make", "-s", "install", f"PREFIX={folder}", f"PUBLIC={folder}/work")
    return folder


def built(source, prefix, *flags, compiler=CC):
    environment = os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    found = shlex.split(output("pkg-config", "--cflags", "--libs", "nnacl", env=environment))
    program = prefix / f"{os.path.basename(source)}.out"
    output(compiler, *WARNINGS, *flags, source, *found, f"-Wl,-rpath,{prefix}/lib", "-o", program)
    return program


@needs_linux
def test_the_installed_libraries_define_the_headers_names_alone(prefix):
    public = set(re.findall(r"^\w[\w *]*?(\w+)\(", (prefix / "include/nnacl.h").read_text(), re.M))
    assert {"nnacl_open", "nnacl_steps", "nnacl_weight", "Conv2dForward"} <= public
    for flag, name in (("-g", "libnnacl.a"), ("-D", "libnnacl.so")):
        listing = output("nm", flag, "--defined-only", prefix / "lib" / name)
        assert set(re.findall(r"^\w+ \w (\w+)$", listing, re.M)) == public


@needs_linux
def test_no_library_calls_another_copy_of_its_own_functions(prefix):
    """A C program that links libnnacl and embeds Python has two, perhaps of different releases."""
    for library in (prefix / "lib/libnnacl.so", _core.__file__):
        defined = set(output("nm", "-D", "--defined-only", "-j", library).split())
        looked_up = set(output("readelf", "--relocs", "--wide", library).split())
        assert "nnacl_get_num_threads" in defined
        assert any(name.startswith("pthread_create") for name in looked_up)
        assert not defined & looked_up


@needs_linux
def test_the_example_adapts_and_survives_a_restart(prefix, tmp_path):
    built("examples/c/adapt.c", prefix, "-x", "c++", "-pedantic", compiler="c++")
    program = built("examples/c/adapt.c", prefix, "-std=c99", "-pedantic")
    python(None, "examples/c/export_classifier.py", tmp_path)
    samples = (tmp_path / "samples.txt").read_text().splitlines(keepends=True)

    def right(name, lines):
        files = tmp_path / "factory.nnacl", tmp_path / name
        return int(output(program, *files, input="".join(lines)).split()[0]) / len(lines)

    assert right("restarted", samples[:48]) < 0.6
    right("restarted", samples[48:1200])
    assert right("restarted", samples[1200:]) > 0.75
    right("unbroken", samples)
    assert (tmp_path / "restarted").read_bytes() == (tmp_path / "unbroken").read_bytes()


@needs_linux
def test_a_step_allocates_nothing(prefix, tmp_path):
    """The program's own arrays come from realloc, which is not counted."""
    (counting := tmp_path / "counting.c").write_text(
        "#include <stdio.h>\n"
        + "".join(
            f"void *__real_{name}(size_t, size_t, size_t);\n"
            f'void *__wrap_{name}(size_t a, size_t b, size_t c) {{ fputs("\\n", stdout); '
            f"return __real_{name}(a, b, c); }}\n"
            for name in ("malloc", "calloc", "posix_memalign")
        )
    )
    wraps = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign"
    sources = ["benchmarks/replay.c", counting, prefix / "lib/libnnacl.a", f"-I{prefix}/include"]
    output(CC, *sources, wraps, "-lm", "-pthread", "-o", program := tmp_path / "replay")
    for name in ("resnet20", "llama"):
        trainer, path, batches = exported(name, tmp_path)
        write_batches(data := tmp_path / "batches", [flat(x) + flat(y) for x, y in batches])
        text = output(program, path, data, path, env=os.environ | {"NNACL_NUM_THREADS": "3"})
        assert text.startswith("\n") and "\n" not in text.strip()
        losses = [step["loss"] for step in json.loads(text)["steps"]]
        assert losses == [trainer.step(*batch) for batch in batches]
        assert_same_arrays(
            stepper_of(nn.Trainer.load(path)).live_arrays(), stepper_of(trainer).live_arrays()
        )


@pytest.mark.slow
@needs_linux
def test_a_c_program_trains_cnn_on_fashion_mnist(prefix, tmp_path):
    if not (os.path.isdir(FASHION) or os.environ.get("CI")):
        pytest.skip("dataset-fashion-mnist is not installed")
    (x, y), (x_test, y_test) = nn.data.load_idx_dataset(FASHION)
    rows = np.concatenate([np.random.default_rng(i).permutation(len(x)) for i in range(2)])
    parts = np.array_split(rows, len(rows) // 64)
    optimizer, schedule = nn.Adam(3e-3), nn.CosineDecay(len(parts))
    trainer = nn.Trainer(nn.models.cnn(x.shape[1:], 10), optimizer=optimizer, schedule=schedule)
    trainer.export(path := tmp_path / "cnn.nnacl", x[:64] / 255, y[:64])
    write_batches(tmp_path / "batches", ((x[part] / 255, y[part]) for part in parts))
    output(built("benchmarks/replay.c", prefix), path, tmp_path / "batches", path)
    accuracy = nn.Trainer.load(path).evaluate(x_test / 255, y_test)["accuracy"]
    assert accuracy > 0.9


def test_the_command_exports_a_checkpoint_as_it_is(nnacl, tmp_path):  # noqa: F811
    trainer, (x, y) = nn.Trainer(small_model(), optimizer=nn.SGD(0.1, momentum=0.5)), small_data(5)
    trainer.step(x, y)
    trainer.save("run.safetensors")
    assert "up to (5, " in nnacl("export --model run.safetensors --batch-size 5 net.nnacl").err
    model = Device(tmp_path / "net.nnacl")
    assert [model.step(x, y) for _ in range(3)] == [trainer.step(x, y) for _ in range(3)]
    assert "all fixed" in refusal(nnacl, "export --model run.safetensors --max-length 5 b.nnacl")
    assert "for a .nnacl" in refusal(nnacl, "export --model run.safetensors --batch-size 5 b.onnx")
    small_model().save("plain.safetensors")
    assert "which loss" in refusal(nnacl, "export --model plain.safetensors b.nnacl")


def test_the_command_exports_a_graph_loss_and_several_outputs(nnacl, tmp_path):  # noqa: F811
    trainer, path, batches = exported("two_heads", tmp_path)
    nnacl(f"export --model {path} --batch-size 6 --max-length 9 again.nnacl")
    x, y = batches[2]
    y["kind"] = y["kind"].argmax(-1)  # without a batch to go by, it takes labels
    assert Device(tmp_path / "again.nnacl").step(x, y) == trainer.step(x, y)


def test_the_command_gives_a_model_the_loss_of_its_task(nnacl, tmp_path):  # noqa: F811
    write_folder(tmp_path / "bert", "bert")
    assert "give --max-length" in refusal(nnacl, "export --model bert net.nnacl")
    assert "SoftmaxCrossEntropy" in nnacl("export --model bert --max-length 7 net.nnacl").err
    assert "earlier model" in nnacl("export --model bert --max-length 5 net.nnacl").err
    model = Device(tmp_path / "net.nnacl")
    assert model.ports("inputs")[0] == ("input_ids", 1, (16, 5))
    x, y = [np.ones((2, 4), int)] * len(model.ports("inputs")), np.array([1, 1])
    before = model.evaluate(x, y)
    model.step(x, y)
    assert model.evaluate(x, y) < before
