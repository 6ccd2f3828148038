"""What the commands make of labels, and of folders of text and photos."""

import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from nnacl_py._base.framing import Framing
from nnacl_py.data._labelled_rows import LabelledRows
from nnacl_py.data._labelled_texts import LabelledTexts
from nnacl_py.data._labels import CLASSES
from nnacl_py.data._language_texts import documents_of, language_dataset
from nnacl_py.data._npz import read_npz
from nnacl_py.data._numbers import Notation
from nnacl_py.data._quantities import Quantities
from nnacl_py.data._rows.record import Record
from nnacl_py.data._sources import read_dataset
from nnacl_py.data._text_parts import TextParts
from nnacl_py.data._texts import Columns

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .support import native, needs_linux, python
from .test_command_line_text import write_bert

# ruff: noqa: F811

COLUMNS = Columns("text", "label")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")


def table(*labels, name="row"):
    return "text,label\n" + "".join(f"{name} {n},{label}\n" for n, label in enumerate(labels))


def labelled_rows():
    texts = LabelledTexts(COLUMNS, None, Notation())
    return LabelledRows(TextParts("data", [COLUMNS], None), texts, CLASSES, "label")


def labelled(files, validates=False):
    write(files)
    return labelled_rows().dataset(validates)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["praise", "PRAISE", "praise", " Praise.", "blame"], ["praise"] * 4 + ["blame"]),
        (["cafe\u0301", "caf\xe9", "very  good", "very good"], ["caf\xe9"] * 2 + ["very good"] * 2),
        (["1.0", "1", '"1,00"', "10"], ["1", "1", "1", "10"]),
        (["1.000e+00", "\uff11", "0E+00", "1e3"], ["1", "1", "0", "1e3"]),
        (["a", "", "b", " ", "-1"], ["a", "b"]),
        (["0", "1", "0", "1", "-1.0"], ["0", "1", "0", "1"]),
        (["0", "NA", "1", "nan", "#N/A"], ["0", "1"]),
        (["-1", "NA", "1"], ["-1", "1"]),
        (["TRUE", "NA", "FALSE"], ["TRUE", "FALSE"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["1", "none"], ["1", "none"]),
        (["-1", "1"], ["-1", "1"]),
        (["-2", "-1", "0"], ["-2", "-1", "0"]),
        (["0.5", "1", "1.5"], ["0.5", "1", "1.5"]),
        (list(map(str, range(77))) * 2, list(map(str, range(77))) * 2),
    ],
)
def test_labels_become_classes(labels, expected):
    dataset = labelled({"t.csv": table(*labels)})
    assert [dataset.class_name(label) for label in dataset.train.labels] == expected
    if gaps := len(labels) - len(expected):
        assert dataset.notes[0].startswith(f"{gaps} rows have no label")


def test_a_databases_decimals_are_labels():
    records = [Record("row", {"label": Decimal(label)}) for label in ("1.00", "0")]
    assert CLASSES.of_records(records, "label", None, "t.parquet", Notation()) == ["1", "0"]


def test_an_npz_may_withhold_the_quantities_of_its_test_part():
    x = np.arange(18.0)[:, None]
    np.savez("t.npz", x_train=x[:9], y_train=x[:9] - 1, x_test=x[9:], y_test=np.full(9, -1))
    dataset = read_npz("t.npz", False, Quantities())
    assert dataset.test is None and len(dataset.train) == 9


def test_a_spreadsheets_total_is_no_class():
    assert labelled({"t.csv": table(1, 0, 1) + "Total,2\n"}).class_names == ["0", "1"]


def test_rows_without_text_are_left_out_and_counted():
    rows = [{"text": text, "label": 1} for text in ("a", None, float("nan"), " ")] + [{"label": 0}]
    dataset = labelled({"t.jsonl": "\n".join(map(json.dumps, rows))})
    assert dataset.train.x == ["a"]
    assert dataset.notes == [
        native("4 rows have no text, and are left out; the first is data/t.jsonl, line 2")
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"t.csv": table(*(n / 7 for n in [*range(347)] * 5))}, "347 different numbers"),
        ({"t.csv": table(*[*range(18, 80)] * 3)}, "cannot predict a quantity"),
        ({"t.csv": table(*(f"id{n}" for n in range(30)))}, "30 different labels"),
        ({"t.csv": table(-1, 0, 1)}, "may be a class or mean 'no label'"),
        ({"t.csv": table("", "")}, "no row of data has a label"),
        ({"t.csv": "id,text,text_b,label\n1,a,b,c\n"}, "line 2: it has a 'text_b'.*--pair-column"),
        ({"t.csv": "text,label,sample_weight\na,b,2\n"}, "it has a 'sample_weight'"),
        ({"t.jsonl": '{"text": "a", "label": Infinity}'}, "its label is infinite"),
        ({"t.jsonl": '{"text": "a", "label": [1, 2]}'}, "label must be text, not"),
        ({"t.csv": "text,label,split\na,b,test\nc,d,\n"}, "line 3: its split must be"),
        ({"a.csv": table(1), "b.csv": table(2)}, "only data.a.csv, data.b.csv; name one"),
        ({"en/train.csv": table(1), "de/train.csv": table(2)}, "name one of them"),
        ({"test.csv": table(1)}, "no such file as train.csv"),
        ({"train.csv": table(1, 2), "test.csv": table(3)}, "classes that training lacks: 3"),
        ({"a.txt": "words", "b.txt": "more"}, "a classifier needs a table"),
    ],
)
def test_data_that_means_something_else_is_refused(files, message):
    with pytest.raises(ValueError, match=message):
        labelled(files)


@pytest.mark.parametrize(
    ("names", "training", "test"),
    [
        ("train-00000-of-00002.csv train-00001-of-00002.csv test-00000-of-00001.csv", 2, 1),
        ("d/train-00000-of-00002-a09b.csv d/train-00001-of-00002-ff3c.csv README.txt", 2, 0),
        ("train/0.csv train/1.csv validation/0.csv validation/1.csv", 2, 2),
        ("part-00000.csv part-00001.csv", 2, 0),
        ("train_pos.csv train_neg.csv test_matched.csv test_mismatched.csv", 2, 2),
        ("Train.csv train_2.csv train_old.csv Train.tsv dev.csv sample_submission.csv", 2, 1),
    ],
)
def test_every_shard_of_a_part_is_read(names, training, test):
    dataset = labelled({name: table("a", "b", name=name) for name in names.split()})
    assert (len(set(dataset.train.x)), len(dataset.test or ())) == (2 * training, 2 * test)


@pytest.mark.parametrize("test", [table(-1, -1), "id,text\n1,a\n"])
def test_an_unlabelled_test_part_gives_way_to_the_validation_part(test):
    files = {"train.csv": table(0, 1), "test.csv": test, "val.csv": table(1)}
    dataset = labelled(files, validates=True)
    assert (dataset.test.name, dataset.validation) == (native("data/val.csv"), None)
    found = labelled_rows().test_set(["0", "1"])
    assert found.rows.name == native("data/val.csv")


def test_a_split_column_gives_the_parts():
    content = "text,label,split\na,x,Train\nb,y,test\nc,y,train\nd,x,val\n"
    dataset = labelled({"t.csv": content}, validates=True)
    assert [rows.x for rows in dataset.parts.values()] == [["a", "c"], ["d"], ["b"]]


def test_documents_are_labelled_by_their_folders():
    names = ("train/pos/1.txt", "train/neg/old/2.txt", "train/urls.txt", "test/Pos/3.txt")
    dataset = labelled({name: f"{name}\n" for name in names})
    assert (dataset.class_names, dataset.train.x) == (["neg", "pos"], [names[1], names[0]])
    assert dataset.test.labels.tolist() == [1]


def test_a_folder_of_documents_is_running_text():
    texts = ["One. Two!\n\n  three" + "x" * 3000, "\nfour\u3002five " * 400]
    write({"a.txt": texts[0], "notes/on training.txt": texts[1], "empty.txt": ""})
    dataset = language_dataset(TextParts("data", [["text"]], None), str, False)
    assert documents_of(dataset.train.x) == texts and dataset.test is None


def test_the_commands_take_an_encoding_and_a_workbook(nnacl, tmp_path):
    write_bert(tmp_path / "bert")
    frame = pd.DataFrame({"text": [f"caf\xe9 {n}" for n in range(10)], "label": ["a", "b"] * 5})
    frame.to_csv("t.csv", encoding="cp1252", sep=";")
    frame.to_excel("t.xlsx")
    train = "train --model bert --epochs 0 --output out --data"
    assert "--encoding windows-1252" in refusal(nnacl, f"{train} t.csv")
    nnacl(f"{train} t.csv --encoding windows-1252")
    for flags in ("t.xlsx", "t.csv --encoding cp1252"):
        assert [row[0] for row in rows_of(nnacl(f"predict --model out {flags}"))] == [*frame.text]
        assert "8 rows of t." in nnacl(f"evaluate --model out --data {flags}").err


def write_photos(*names, format=None):
    for number, name in enumerate(names):
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (40 * number, 100, 200)).save(path, format)


def photos():
    return read_dataset("data", Framing((2, 2)), False)


def test_photos_as_phones_and_downloads_leave_them():
    pytest.importorskip("pillow_heif").register_heif_opener()
    write_photos("Train/Cat/IMG_1.HEIC", "Train/dog/1.png", "Test/cat/1.png", "Test/DOG/1.png")
    mark = "?" if os.name == "posix" else "@"  # as wget writes it
    write_photos("Train/dog/0421", f"Train/dog/a.jpg{mark}width=100", format="JPEG")
    write({"Train/dog/LICENSE": "words", "Train/dog/1.txt": "a caption"})
    dataset = photos()
    assert dataset.class_names == ["Cat", "dog"]
    assert [rows.labels.tolist() for rows in dataset.parts.values()] == [[0, 1, 1, 1], [0, 1]]
    assert np.abs(dataset.train.x[0] - np.array([0, 100, 200])).max() < 4


def test_heic_without_its_extra_says_what_to_install():
    write({"a.heic": "what Pillow alone does not know"})
    code = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from nnacl_py.data._images import pixel_digest\n"
        f"pixel_digest({str(Path('data/a.heic').resolve())!r})"
    )
    assert "pip install pillow-heif" in python(code, check=False).stderr


@needs_linux
def test_single_letters_are_classes_in_either_case():
    write_photos("A/1.png", "a/1.png", "Cat/1.png", "cat/1.png")
    assert photos().class_names == ["A", "a", "cat"]


def test_all_unreadable_photos_are_listed_at_once():
    write_photos("train/a/1.jpg", "train/b/1.jpg", "test/a/1.jpg")
    (cut := Path("data/test/a/1.jpg")).write_bytes(cut.read_bytes()[:-20])
    write({f"train/a/empty{n}.jpg": "" for n in range(12)} | {"train/b/2.png": "words"})
    with pytest.raises(ValueError, match="these images cannot be read") as caught:
        photos()
    assert str(caught.value).count(native("data/")) == 14 and "(it is empty)" in str(caught.value)


def test_images_beside_masks_are_no_classes():
    write_photos("Images/1.png", "masks/1.png")
    with pytest.raises(ValueError, match="holds Images and masks, as for segmenting"):
        photos()


def arrays(**content):
    np.savez("data.npz", **content)
    return read_dataset("data.npz", Framing((2, 2)), False)


def test_labels_in_an_npz_follow_the_same_rules():
    x = np.arange(12.0).reshape(6, 2)
    dataset = arrays(x=x, y=[0, 1, 2, -1, 0, 1])
    assert dataset.train.x[:, 0].tolist() == [0, 2, 4, 8, 10] and "1 rows of y" in dataset.notes[0]
    assert arrays(x=x, y=[-1, 1] * 3).class_names == ["-1", "1"]
    assert arrays(x=x, y=["cat", "cat", "Cat", "dog", "dog", ""]).class_names == ["cat", "dog"]
    with pytest.raises(ValueError, match="cannot predict a quantity"):
        arrays(x=np.zeros((347, 2)), y=np.arange(347) * 1000)


def test_an_npz_says_where_many_channels_are():
    x, y = np.zeros((2, 4, 6, 6)), [0, 1]
    with pytest.raises(ValueError, match="add layout='NCHW' or layout='NHWC'"):
        arrays(x=x, y=y)
    assert arrays(x=x, y=y, layout="NCHW").train.x.shape == (2, 6, 6, 4)
    assert arrays(x=x, y=y, layout="nhwc").train.x.shape == x.shape
