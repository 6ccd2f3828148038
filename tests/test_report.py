"""Reports by class, their picture, and tables in notebooks."""

import copy
import html
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py import functional as F

from .support import small_data, small_model

ODD_NAMES = ["<b>cats</b> & co", "$5 to $\\bad", "two\nlines"]


def echo(shape, loss=None):
    """Its inputs are its logits."""
    x = nn.Input(shape)
    return nn.Trainer(nn.Model(x, x * 1), loss)


def confusion(truth, predicted, classes):
    matrix = np.zeros((classes, classes), int)
    np.add.at(matrix, (truth, predicted), 1)
    return matrix


def test_a_report_by_hand():
    truth, predicted = [0, 0, 0, 0, 1, 1, 2], [0, 0, 0, 1, 1, 0, 0]
    report = echo((4,)).report(np.eye(4)[predicted], truth, 3, classes=list("abcd"))
    assert report.confusion.tolist() == [[3, 1, 0, 0], [1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert report.counts.tolist() == [4, 2, 1, 0]
    assert report.precision.tolist() == [0.6, 0.5, 0, 0]
    assert report.recall.tolist() == [0.75, 0.5, 0, 0]
    assert [line.split() for line in str(report).splitlines()[2:]] == [
        ["a", "0.6000", "0.7500", "0.6667", "4"],
        ["b", "0.5000", "0.5000", "0.5000", "2"],
        ["c", "-", "0.0000", "0.0000", "1"],
        ["d", "-", "-", "-", "0"],
        [],
        ["accuracy", "0.5714"],
    ]


@pytest.mark.parametrize("kind", ["labels", "column", "one-hot", "own loss"])
def test_labels_of_pixels(kind, rng):
    logits, y = rng.standard_normal((9, 4, 5, 3)), rng.integers(3, size=(9, 4, 5))
    loss = nn.GraphLoss(lambda outputs, y: F.mean(outputs)) if kind == "own loss" else None
    given = {"column": y[..., None], "one-hot": np.eye(3)[y]}.get(kind, y)
    report = echo((None, None, 3), loss).report(logits, given, 4)
    assert np.array_equal(report.confusion, confusion(y, logits.argmax(-1), 3))


@pytest.mark.parametrize("ignored", [-100, 255, 0, "by a loss of one's own"])
def test_ignored_labels_are_left_out(ignored, rng):
    loss = nn.GraphLoss(lambda outputs, y: F.mean(outputs))
    if isinstance(ignored, int):
        loss = nn.SoftmaxCrossEntropy(ignore_index=ignored)
    logits, y = rng.standard_normal((6, 7, 3)), rng.integers(1, 3, size=(6, 7))
    counts = rng.random(y.shape) < 0.6
    counts[:2] = False  # a whole batch
    y[~counts] = getattr(loss, "ignore_index", -100)
    trainer = echo((None, 3), loss)
    report = trainer.report(logits, y, 2)
    assert np.array_equal(report.confusion, confusion(y[counts], logits.argmax(-1)[counts], 3))
    assert report.accuracy == pytest.approx(trainer.evaluate(logits, y)["accuracy"])


def test_yes_or_no(rng):
    logits, y = rng.standard_normal((50, 3)), rng.integers(2, size=(50, 3))
    matrices = [confusion(y[:, i], (logits[:, i] > 0) * 1, 2) for i in range(3)]
    one = echo((1,), nn.BinaryCrossEntropy()).report(logits[:, :1], y[:, 0])
    assert np.array_equal(one.confusion, matrices[0]) and one.classes == ["0", "1"]
    trainer = echo((3,), nn.BinaryCrossEntropy())
    several = trainer.report(logits, y, 16)
    assert np.array_equal(several.confusion, matrices)
    assert several.counts.tolist() == y.sum(0).tolist()
    assert several.recall.tolist() == [m[1, 1] / m[1].sum() for m in matrices]
    assert several.precision.tolist() == [m[1, 1] / m[:, 1].sum() for m in matrices]
    assert several.accuracy == pytest.approx(trainer.evaluate(logits, y)["accuracy"])


def test_one_of_several_outputs(rng):
    x, y = nn.Input((3,)), rng.integers(3, size=20)
    model, logits = nn.Model(x, {"size": x * 2, "kind": x * 1}), rng.standard_normal((20, 3))
    trainer = nn.Trainer(model, {"size": nn.MeanSquaredError(), "kind": nn.SoftmaxCrossEntropy()})
    expected = confusion(y, logits.argmax(1), 3)
    assert np.array_equal(trainer.report(logits, {"size": logits, "kind": y}).confusion, expected)
    targets = {"size": (y + 1) % 3, "kind": y}
    with pytest.raises(ValueError, match="output must be 'size' or 'kind', not None"):
        nn.Trainer(model).report(logits, targets)
    report = nn.Trainer(model).report(logits, targets, output="kind")
    assert np.array_equal(report.confusion, expected)


def test_a_vocabulary_needs_no_matrix():
    logits = np.zeros((2, 60_000), np.float32)
    logits[:, 59_999] = 1
    report = echo((60_000,)).report(logits, [59_999, 7])
    assert report.accuracy == 0.5 and len(str(report).splitlines()) == 6
    with pytest.raises(ValueError, match="up to 10,000 classes"):
        _ = report.confusion


def test_what_cannot_be_reported():
    x, y = np.eye(3), [0, 1, 2]
    with pytest.raises(ValueError, match="report is for classifiers"):
        echo((3,), nn.MeanSquaredError()).report(x, x)
    with pytest.raises(ValueError, match="classes has 2 names, but the model has 3"):
        echo((3,)).report(x, y, classes=["a", "b"])
    with pytest.raises(ValueError, match="row 2 must be a label from 0 to 2"):
        echo((3,)).report(x, [0, 1, 3], 1)
    with pytest.raises(ValueError, match="the model gives NaN"):
        echo((3,)).report(x * np.nan, y)


def test_notebooks_get_tables_in_which_names_stay_text():
    model = nn.Sequential([nn.Dense(3, name=ODD_NAMES[0])], (3,))
    model.metadata["classes"] = ODD_NAMES
    trainer, x, y = nn.Trainer(model), np.eye(3), [0, 1, 2]
    summary = copy.deepcopy(model.summary(show=False))
    for shown in summary, trainer.report(x, y), trainer.profile(x, y, 1):
        page = ET.fromstring(shown._repr_html_())
        assert ODD_NAMES[0] in [cell.text for cell in page.iter("td")]
        assert not list(page.iter("b")) and ODD_NAMES[0] in str(shown)
    assert isinstance(summary, str) and "Parameters: 12" in summary._repr_html_()
    assert "two\\nlines" in str(trainer.report(x, y))


def test_the_picture_has_all_epochs_of_a_resumed_run_and_the_names(tmp_path):
    import matplotlib

    data, path = small_data(), tmp_path / "run"
    nn.Trainer(small_model()).fit(*data, 2, checkpoint=path, progress=False)
    trainer = nn.Trainer.load(path)
    trainer.fit(*data, validation=data, progress=False)
    assert trainer.history["epoch"] == [1, 2, 3]
    assert np.isnan(trainer.history["val_loss"]).tolist() == [True, True, False]
    report = trainer.report(*data, classes=ODD_NAMES)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        report.plot(tmp_path / "result.svg")
    drawn = html.unescape((tmp_path / "result.svg").read_text())
    assert all(text in drawn for text in (*ODD_NAMES[:2], "training loss", "validation accuracy"))
    with pytest.raises(ValueError, match=r"must end in \.png"):
        report.plot(path)
    with pytest.raises(FileNotFoundError):
        report.plot(tmp_path / "absent" / "result.png")


@pytest.mark.slow
@pytest.mark.parametrize("loss", [nn.SoftmaxCrossEntropy(), nn.BinaryCrossEntropy()])
def test_a_thousand_classes_make_a_picture_of_ordinary_size(loss, tmp_path, rng):
    report = echo((1000,), loss).report(rng.standard_normal((1000, 1000)), np.eye(1000))
    report.plot(tmp_path / "result.png")
    with Image.open(tmp_path / "result.png") as image:
        assert max(image.size) < 1000 and np.asarray(image).std() > 10
