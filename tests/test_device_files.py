"""The C library trusts nothing in a file. CI also runs these under ASan and UBSan."""

import contextlib
import os

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import _core
from nnacl_py._compiler.plan import Plan

from . import device
from .device import Device, DeviceError
from .device_cases import CASES, exported
from .support import ROOT

SEAL_BYTES = 32
MUTATIONS = 300 * int(os.environ.get("NNACL_TEST_EFFORT", "1"))


def program_span(content):
    start = 8 + int.from_bytes(content[:8], "little") + SEAL_BYTES
    return start, start + int.from_bytes(content[start - 16 : start - 8], "little")


def opened(content):
    return Device(np.frombuffer(content, np.uint8).copy())  # of the exact size, for ASan


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return exported("gru", tmp_path_factory.mktemp("gru"))[1].read_bytes()


def test_a_released_file_goes_on_training_in_c_and_in_python(tmp_path):
    """Operations have been added since."""
    path = ROOT / "tests/data/version3.nnacl"
    in_c, in_python, batches = Device(path), nn.Trainer.load(path), exported("gru", tmp_path)[2]
    for side in (in_c, in_python):
        losses = [side.step(*batch) for batch in batches[:3]]
        assert losses == pytest.approx([0.7387667, 0.7010345, 0.6814491], rel=1e-5)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_what_is_wrong_with_a_file_is_said(content, tmp_path):
    start, end = program_span(content)
    nn.Trainer(nn.models.mlp((4,), 2)).save(plain := tmp_path / "plain.safetensors")
    for changed, message in [
        (b"", "it is not a model"),
        (b"some text, and no model", "it is not a model"),
        (plain.read_bytes(), r"holds no program for C; .* Trainer.export\(\)"),
        (flipped(content, start - 24), r"another version .* Trainer.load\(\) .* export it"),
        (flipped(content, end - 1), "its program is damaged"),
        (content + b"\0", "bytes after its end"),
        *((content[:size], "truncated") for size in (9, start - 1, start, end - 1, -1)),
    ]:
        (path := tmp_path / "net.nnacl").write_bytes(changed)
        with pytest.raises(DeviceError, match=f"cannot open .*net.nnacl: .*{message}") as caught:
            Device(path)
        assert caught.value.status == device.BAD_FILE
    for path, message in [
        (tmp_path / "none", "No such file|not found|cannot find"),
        (tmp_path, "not a regular file"),
    ]:
        with pytest.raises(DeviceError, match=message) as caught:
            device.memory_needed(path)
        assert caught.value.status == device.IO_ERROR


def test_python_opens_a_file_whose_program_is_of_another_version(content, tmp_path):
    (path := tmp_path / "net.nnacl").write_bytes(flipped(content, program_span(content)[0] - 24))
    nn.Trainer.load(path).export(path, np.ones((2, 3, 3)), np.ones((2, 2)))
    assert Device(path).steps == 0


def test_bytes_at_any_address_can_be_opened(content):
    shifted = np.frombuffer(b"x" + content, np.uint8).copy()[1:]
    batch = np.ones((2, 3, 3)), np.ones((2, 2))
    assert Device(shifted).step(*batch) == opened(content).step(*batch)


def test_an_operation_may_not_write_over_the_indices_that_it_has_checked(tmp_path, monkeypatch):
    def all_at_the_start(plan, values):
        plan.layout.places = [0] * len(plan.layout.places)
        return True

    monkeypatch.setattr(Plan, "lay_out", all_at_the_start)
    ids = nn.Input((3,), dtype="int32")
    trainer = nn.Trainer(nn.Model(ids, nn.Embedding(5, 4)(ids)), nn.MeanSquaredError())
    trainer.export(path := tmp_path / "net.nnacl", np.ones((1, 3), int), np.ones((1, 3, 4)))
    with pytest.raises(DeviceError, match="take would overwrite its own indices"):
        Device(path)


@pytest.mark.parametrize("name", CASES)
def test_a_changed_program_is_refused_or_runs_within_its_memory(name, tmp_path):
    """Each is sealed again, as a file's author could do."""
    _, path, batches = exported(name, tmp_path)
    content, rng, ran = path.read_bytes(), np.random.default_rng(0), 0
    start, end = program_span(content)
    for i in range(MUTATIONS // (5 if name == "resnet20" else 1)):
        program = bytearray(content[start:end])
        # The first bytes, which say what all else means, are few.
        for at in rng.integers(0, len(program) // (10 if i % 3 == 0 else 1), rng.integers(1, 3)):
            near = (program[at] + int(rng.choice([-2, -1, 1, 2]))) % 256
            program[at] = rng.choice([near, near, 0, 127, 255, rng.integers(256)])
        sealed = _core.sealed(bytes(program))
        first = start - SEAL_BYTES
        try:
            model = opened(content[:first] + sealed + content[first + len(sealed) :])
        except DeviceError as error:
            assert error.status in (device.BAD_FILE, device.NO_MEMORY)
            continue
        ran += 1
        counts = [len(model.listed(side)) for side in ("inputs", "targets")]
        for x, y in (batches[0], batches[1 + i % 19]):
            if counts == [len(device.flat(x)), len(device.flat(y))]:
                for call in (model.step, model.evaluate, lambda x, y, m=model: m.predict(x)):
                    with contextlib.suppress(DeviceError):
                        call(x, y)
    assert 0 < ran < i
