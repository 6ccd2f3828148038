"""Every writer replaces a file or a folder whole, or not at all."""

import errno
import functools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import nnacl_py as nn
from nnacl_py._base import system
from nnacl_py._files.folders import make_whole, replace_files, replacing_in

from .faults import each_fault, fails, is_killed, litter, no_waiting_for_the_disk, shown  # noqa: F401
from .pretrained_folders import disturb, write_folder
from .support import assert_same_arrays, needs_posix

each_strike = pytest.mark.parametrize("strike", [fails, is_killed])
OWN = {"notes.txt": b"mine", "inner/own.txt": b"also mine"}
OLD = {"a": b"old a", "inner/b": b"old b", "gone/c": b"old c"}
NEW = {"a": b"new a", "inner/b": b"new b", "fresh/d": b"new d"}


def write(folder, files):
    replace_files(str(folder), {name: [content] for name, content in files.items()}, OLD | NEW)


def names_only(error, folder):
    return error.filename.startswith(str(folder)) and ".nnacl_py" not in str(error)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "folder", OWN | OLD)
    return tmp_path / "folder"


@each_strike
def test_a_folder_is_old_or_new_and_the_next_save_tidies_it(strike, folder):
    seen = []
    for error in each_fault(strike, folder, lambda: write(folder, NEW)):
        make_whole(str(folder))  # which has nothing to do where there are links
        seen.append(shown(folder))
        assert seen[-1] in ([OWN | OLD] if error else [OWN | OLD, OWN | NEW])
        assert error is None or names_only(error, folder)
        write(folder, NEW)
        assert shown(folder) == OWN | NEW
        assert not any(path.is_symlink() for path in folder.glob("[!.]*"))
    assert OWN | OLD in seen and OWN | NEW in seen
    assert sorted(os.listdir(folder)) == ["a", "fresh", "inner", "notes.txt"]


@each_strike
def test_a_new_folder_appears_whole(strike, tmp_path):
    (parent := tmp_path / "parent").mkdir()
    for _ in each_fault(strike, parent, lambda: write(parent / "new", NEW)):
        assert not (parent / "new").exists() or shown(parent / "new") == NEW


def test_what_a_killed_save_has_written_goes_with_the_next(folder):
    assert is_killed(lambda: write(folder, NEW), 12)[0] and litter(folder)
    write(folder, NEW)
    assert not litter(folder)


def test_the_folder_and_its_rights_stay(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "a").chmod(0o640)
    write(".", NEW)
    assert shown(folder) == OWN | NEW and os.path.samefile(".", folder)
    mode = 0o640 if os.name == "posix" else 0o666  # Windows keeps only "read-only"
    assert (folder / "a").stat().st_mode & 0o777 == mode
    (folder / "inner/b").chmod(0o444)
    with pytest.raises(PermissionError, match="inner/b"):
        write(folder, OLD)
    assert shown(folder) == OWN | NEW and not litter(folder)


@needs_posix
def test_a_linked_file_is_not_written_through(folder, tmp_path):
    """The hub's cache links to files that other models share."""
    shutil.move(folder / "a", shared := tmp_path / "shared")
    (folder / "a").symlink_to("../shared")
    for error in each_fault(fails, folder, lambda: write(folder, NEW)):
        assert shown(folder) == OWN | OLD or not error
    assert shared.read_bytes() == OLD["a"] and shown(folder) == OWN | NEW


@each_strike
def test_without_links_old_and_new_files_never_mix_and_none_is_lost(strike, folder, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "FAT has no links")

    monkeypatch.setattr(os, "symlink", refuse)
    for error in each_fault(strike, folder, lambda: write(folder, NEW)):
        found = shown(folder).items()
        assert OWN.items() <= found and any(found <= (OWN | kind).items() for kind in (OLD, NEW))
        assert error is None or shown(folder) == OWN | OLD
        make_whole(str(folder))
        assert shown(folder) in (OWN | OLD, OWN | NEW)
    assert shown(folder) == OWN | NEW


def test_opening_a_model_fetches_what_a_killed_save_has_moved_away(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "HAS_LINKS", False)
    model = classifier(write_folder(tmp_path / "base", "bert"), 0)
    model.save_pretrained(folder := tmp_path / "folder")
    whole = shown(folder)
    for _ in each_fault(is_killed, folder, lambda: model.save_pretrained(folder)):
        if shown(folder) != whole:
            break
    assert shown(folder) != whole
    assert_same_arrays(nn.from_pretrained(folder, "classify").state_dict(), model.state_dict())
    assert shown(folder) == whole and not litter(folder)


@needs_posix
@pytest.mark.parametrize("link", [".nnacl_py-0.stage/new", "inner"])
def test_a_stage_from_an_archive_reaches_no_other_folder(link, folder, tmp_path):
    (stage := tmp_path / "unpacked/.nnacl_py-0.stage").mkdir(parents=True)
    (stage / "new is current").mkdir()
    (stage.parent / link).symlink_to(folder)
    if link == "inner":
        write(stage / "new/inner", {"planted": b""})
    make_whole(str(stage.parent))
    assert shown(folder) == OWN | OLD


@pytest.mark.parametrize("name", ["folder", "absent"])
def test_a_save_in_progress_outlasts_another(name, folder):
    with replacing_in(str(target := folder.with_name(name))) as new, ThreadPoolExecutor() as other:
        with open(os.path.join(new, "a"), "wb") as file:
            file.write(b"last")
        other.submit(write, target, NEW).result()
    assert shown(target).items() >= (NEW | {"a": b"last"}).items() and not litter(folder.parent)


def dense(seed):
    return nn.Sequential([nn.Dense(2)], (3,), seed=seed)


def classifier(base, seed):
    return nn.from_pretrained(base, "classify", classes=["good", "bad"][:: 1 - 2 * seed], seed=seed)


def adapted(base, seed):
    return disturb(nn.lora.add(classifier(base, seed), rank=1 + seed))


def report(seed):
    pytest.importorskip("matplotlib")
    return nn.Trainer(dense(0)).report([[1, 2, 3]], [seed])


# Each gives the method that writes one of two contents.
WRITERS = {
    "model.safetensors": lambda base, seed: dense(seed).save,
    "trainer.safetensors": lambda base, seed: nn.Trainer(dense(seed)).save,
    "torch.safetensors": lambda base, seed: dense(seed).save_torch_weights,
    "model.onnx": lambda base, seed: lambda path: nn.onnx.export(dense(seed), path),
    "plot.png": lambda base, seed: report(seed).plot,
    "pretrained": lambda base, seed: classifier(base, seed).save_pretrained,
    "adapters": lambda base, seed: functools.partial(nn.lora.save, adapted(base, seed)),
}
SLOW = ("plot.png", "pretrained", "adapters")


@each_strike
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in WRITERS]
)
def test_each_writer_leaves_the_old_or_the_new(name, strike, tmp_path):
    base, folder = write_folder(tmp_path / "base", "bert"), tmp_path / "folder"
    write_old, write_new = (WRITERS[name](base, seed) for seed in (0, 1))
    folder.mkdir()
    write_new(path := folder / name)
    ((path if path.is_dir() else folder) / "notes.txt").write_text("mine")
    new = shown(folder)
    write_old(path)
    assert (old := shown(folder)) != new
    for error in each_fault(strike, folder, lambda: write_new(path)):
        make_whole(str(path))
        assert shown(folder) in ([old] if error else [old, new])
        assert error is None or names_only(error, folder)
    assert shown(folder) == new and not litter(folder)
