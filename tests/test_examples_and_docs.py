import os
import re
import subprocess

import pytest

import nnacl_py as nn
from nnacl_py._cli.arguments import new_parser
from nnacl_py.onnx._reading.operators import OPERATORS

from .support import ROOT, import_peer, needs_posix, python
from .test_command_line import write_photos, write_torch_weights
from .test_data import write_idx_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def accuracy(example, *arguments):
    return float(python(None, f"examples/{example}.py", *arguments).stdout.split()[-1])


@pytest.mark.parametrize("example", ["bare_layers", "custom_layer", "federated_averaging"])
def test_small_examples(example):
    assert accuracy(example) > 0.9


@pytest.mark.slow
def test_the_siamese_network_tells_pairs_of_unseen_digits_apart():
    assert accuracy("siamese") > 0.93


@pytest.mark.slow
def test_the_variational_autoencoder_rebuilds_unseen_digits():
    assert accuracy("variational_autoencoder") > 0.75


@pytest.mark.slow
def test_the_resnet20_recipe(tmp_path):
    # After fewer epochs, the sums' last bits move the accuracy by tens of points.
    assert accuracy("train_resnet20", write_idx_folder(tmp_path), "--epochs", 14) > 0.8


@pytest.mark.slow
def test_fine_tuning(tmp_path):
    weights = write_torch_weights(nn.models.resnet18((8, 8, 3), 1000), tmp_path / "weights")
    assert (
        accuracy(
            "fine_tune_resnet18", write_idx_folder(tmp_path), "--weights", weights, "--size", 8
        )
        > 0.5
    )


def run_c(source, folder):
    subprocess.run(["make", "lib"], cwd=ROOT, check=True, capture_output=True)
    flags = ["-Wall", "-Wextra", "-Werror", "-Icsrc/include", "build/libnnacl.a", "-lm", "-pthread"]
    subprocess.run(
        [os.environ.get("CC", "cc"), source, *flags, "-o", folder / "program"], cwd=ROOT, check=True
    )
    return subprocess.check_output([folder / "program"], text=True)


@needs_posix
def test_calling_the_kernels_from_c(tmp_path):
    assert run_c("examples/from_c.c", tmp_path).endswith("-2.00 ... 2.00\n")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_blocks_run_in_order(page, tmp_path, rng):
    """In a folder with the files that the pages speak of."""
    if needed := {"scikit-learn.md": "sklearn", "several-machines.md": "mpi4py"}.get(page.name):
        import_peer(needed)
    write_photos(tmp_path / "photos", rng)
    if (weights := "resnet18.safetensors") in page.read_text("utf-8"):
        write_torch_weights(nn.models.resnet18((8, 8, 3), 1000), tmp_path / weights)
    source = "\n".join(
        [f"import nnacl_py, os; os.chdir({str(tmp_path)!r})", *blocks(page, "python")]
    )
    assert python(source).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    links = [page.parent / link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    paths = [
        ROOT / path
        for path in re.findall(r"`((?:csrc|nnacl_py|tests|examples|benchmarks)/[\w/.]+)`", text)
    ]
    assert [path for path in (*links, *paths) if not path.exists()] == []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        headings = re.findall(
            r"^#+ (.+)", (page.parent / name if name else page).read_text("utf-8"), re.M
        )
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def documented_names(text):
    """Those that begin a piece of code, or a line of signatures. Prose and arguments are none."""
    signatures = re.findall(r"^```text\n(.*?)^```", text, re.M | re.S)
    pieces = re.findall(r"`([^`]+)`", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S))
    pieces += "".join(signatures).splitlines()
    return {name for piece in pieces for name in re.match(r"[\w.]*", piece)[0].split(".")}


def test_a_word_in_prose_or_an_argument_documents_nothing():
    text = 'The sum of `clip(x, max=1)` and `F.mean`, or `"min"`.\n```python\nabs(x)\n```'
    assert documented_names(text) - {""} == {"clip", "F", "mean"}


def test_the_docs_name_every_flag(capsys):
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    for command in ("train", "predict", "evaluate", "export", "generate", "chat"):
        with pytest.raises(SystemExit):
            new_parser().parse_args([command, "--help"])
    flags = set(re.findall(r"\[(--[\w-]+)", capsys.readouterr().out))
    assert "--lora-alpha" in flags
    assert sorted(flags - set(re.findall(r"--[\w-]+", manual))) == []


def test_the_docs_name_everything():
    anywhere = documented_names("".join(page.read_text("utf-8") for page in PAGES))
    for module in (nn, nn.models, nn.primitives):
        assert sorted(set(module.__all__) - anywhere) == []
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for name in ("ops", "functional", "data"):  # these share names, so each needs its own section
        section = reference.split(f"\n## `{name}`\n")[1].split("\n## ")[0]
        assert sorted(set(getattr(nn, name).__all__) - documented_names(section)) == []
    manual = (ROOT / "docs/onnx.md").read_text("utf-8")
    assert [name for name in OPERATORS if not re.search(rf"\b{name}\b", manual)] == []
