"""Tables of numbers and categories: their cells, their columns, and the model that reads them."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import nnacl_py as nn
from nnacl_py.data._numbers import Notation
from nnacl_py.data._rows.record import Record

from .commands import nnacl, refusal  # noqa: F401
from .device import Device
from .support import assert_close
from .test_meaning import peak_of_predict

# ruff: noqa: F811

TOWNS = {"Ayr": 0, "Bath": 60_000, "Cork": 150_000}
TRAIN = "train --data homes.csv --output m.safetensors"


def homes(rows=150, seed=0):
    """The price follows from all columns but ``id``, and from whether the age is known."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(40, 200, rows).round(2), rng.choice(list(TOWNS), rows)
    age = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(0, 90, rows))
    price = 2000 * area + [TOWNS[name] for name in town] - 500 * np.nan_to_num(age, nan=150) + 9e5
    return pd.DataFrame({"id": range(rows), "area": area, "town": town, "age": age, "label": price})


def values(result):
    return np.float32([line.rpartition(",")[2] for line in result.out.splitlines()[1:]])


def numbers(*cells, beside="", **notation):
    records = [Record(f"line {n}", {"a": cell, "b": beside}) for n, cell in enumerate(cells, 2)]
    return Notation(**notation).seeing(records, "ab").numbers(records, "a").tolist()


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1,5", "1.234", "1.234,5", "-2,5e3"], {}, [1.5, 1234, 1234.5, -2500]),
        (["1.5", "1,234", "1,234,567.8", "1,23,456"], {}, [1.5, 1234, 1234567.8, 123456]),
        (["1 234,5", "1'234.5", "1\u202f000"], {}, [1234.5, 1234.5, 1000]),
        (
            ["$1200", "-€3", "3 €", "12%", "(5)", "\u22127", " 8 "],
            {},
            [1200, -3, 3, 0.12, -5, -7, 8],
        ),
        (["", "NA", "n/a", "?", None, np.nan, 2, 0.5], {}, [np.nan] * 6 + [2, 0.5]),
        (["1.234", "2.500"], {}, [1.234, 2.5]),
        (["1,234"], {"beside": "0,5"}, [1.234]),
        (["1,234"], {"beside": "0.5"}, [1234]),
        (["1,234"], {"trained": "comma"}, [1.234]),
        (["1,234", "1.234"], {"given": "comma"}, [1.234, 1234]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, settings, expected):
    np.testing.assert_allclose(numbers(*cells, **settings), expected)


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["7", "1,234"], {}, "line 3: its a, '1,234', may be 1234 or 1.234; give --decimal"),
        (["980", "1.250"], {}, "line 3: .* give --decimal"),
        (["1.250"], {"trained": "comma"}, "give --decimal"),
        (["1,5", "1.5", "1.500"], {}, "line 4: .* give --decimal"),
        (["1", "12a"], {}, "line 3: its a must be a number, not '12a'"),
        (["inf"], {}, "must be a number"),
        (["1_000"], {}, "must be a number"),
        ([True], {}, "must be a number"),
        (["1e40"], {}, "line 2: .* is beyond"),
        ([10**400], {}, "line 2: .* is beyond"),
    ],
)
def test_a_doubtful_number_is_refused_with_its_line(cells, settings, message):
    with pytest.raises(ValueError, match=message):
        numbers(*cells, **settings)


def test_a_table_is_learnt_and_answers_alike_everywhere(nnacl):
    homes().to_csv("homes.csv", index=False)
    trained = nnacl(f"{TRAIN} --batch-size 16")
    assert float(trained.out.removeprefix("test rmse ")) < 0.1 * homes().label.std()
    assert nnacl("evaluate --model m.safetensors --data homes.csv").out.endswith(trained.out)

    new = pd.DataFrame(
        {"age": [10, None, 3], "Town": ["bath", "Cork", "Leeds"], "area": [50, 90, None]}
    )
    new.to_csv("new.csv", index=False)
    expected = values(result := nnacl("predict --model m.safetensors new.csv"))
    assert "training lacked count as none: town (1)" in result.err
    assert abs(expected[:2] - [1_055_000, 1_155_000]).max() < 25_000
    predictor = nn.Predictor("m.safetensors")
    for items in (new, new.to_dict("records"), new[["area", "Town", "age"]].to_numpy()):
        assert_close(predictor.predict(items)[:, 0], expected)

    x = np.float32([[50, 1, 10], [90, 2, np.nan], [np.nan, -1, 3]])
    nnacl("export --model m.safetensors m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: x})[0][:, 0], expected)
    assert_close(values(nnacl("predict --model m.onnx new.csv")), expected)
    homes(60, seed=1).to_csv("more.csv", index=False)
    further = nnacl("train --data more.csv --model m.onnx --epochs 1").out
    assert float(further.removeprefix("test rmse ")) < 0.2 * homes().label.std()
    nnacl("export --model m.safetensors m.nnacl")
    device = Device(Path("m.nnacl"))
    assert_close(np.ravel(device.predict(x)), expected)
    assert device.step(x, expected[:, None] + np.float32(homes().label.std())) == pytest.approx(
        1, 0.2
    )
    stored = json.loads(session.get_modelmeta().custom_metadata_map["nnacl_py"])
    for metadata in (stored, device.metadata):
        assert metadata["columns"][1] == {"name": "town", "categories": list(TOWNS)}


def test_scaling_and_codes_come_from_the_training_rows_alone(nnacl):
    table = homes(60).assign(split=["train"] * 50 + ["test"] * 10)
    table.loc[50:, ["area", "town"]] = np.nan, "York"
    table.loc[59, "area"] = 1e6
    table.to_csv("homes.csv", index=False)
    nnacl(f"{TRAIN} --epochs 0")
    area, town, age = nn.load_model("m.safetensors").metadata["columns"]
    assert_close([area["mean"], area["std"]], [table.area[:50].mean(), table.area[:50].std(ddof=0)])
    assert town["categories"] == list(TOWNS) and age["has_gaps"] and not area["has_gaps"]


def test_every_format_gives_the_same_model(nnacl):
    table, results = homes(40), set()
    table.to_csv("a.csv", index=False)
    table.to_csv("b.csv", sep=";", decimal=",", na_rep="NA")
    table.to_json("c.jsonl", orient="records", lines=True)
    table.to_excel("d.xlsx", index=False)
    table.to_parquet("e.parquet")
    os.mkdir("f")
    table[:25].to_csv("f/train_1.csv", index=False)
    table[25:].to_csv("f/train_2.csv", index=False)
    table.drop(columns="label").to_csv("f/test.csv", index=False)
    for path in ("a.csv", "b.csv", "c.jsonl", "d.xlsx", "e.parquet", "f"):
        results.add(nnacl(f"train --data {path} --epochs 1").out)
    assert len(results) == 1


def test_columns_that_could_give_the_label_away_are_left_out(nnacl):
    table = homes(40).assign(
        no=range(1, 41), name=[f"home {n}" for n in range(40)], zip=[7, 9] * 20
    )
    table.to_csv("homes.csv")
    said = nnacl(f"{TRAIN} --epochs 0 --categories ZIP --ignore-columns age").err
    assert all(f"the column {name!r} is left out" in said for name in ("", "id", "no", "name"))
    columns = nn.load_model("m.safetensors").metadata["columns"]
    assert [(c["name"], "categories" in c) for c in columns] == [
        *(("area", False), ("town", True), ("zip", True))
    ]


def test_copies_stay_on_one_side_but_rows_that_are_equal_by_chance_do_not(nnacl, rng):
    noise = pd.DataFrame(rng.random((100, 3))).assign(label=rng.choice(["a", "b"], 100))
    pd.concat([noise, noise]).to_csv("homes.csv", index=False)
    nnacl(f"{TRAIN} --epochs 0")
    noise.to_csv("once.csv", index=False)
    assert "testing on 20 rows" in nnacl("evaluate --model m.safetensors --data once.csv").err

    coarse = pd.DataFrame(rng.integers(3, size=(200, 3)), columns=["a", "b", "c"])
    coarse.assign(label=coarse.a, split=["train"] * 150 + ["test"] * 50).to_csv("homes.csv")
    trained = nnacl(f"{TRAIN} --epochs 10")
    assert trained.out == "test accuracy 1.0000\n"
    assert int(trained.err.split(" training rows and")[0].split()[-1]) > 125


def test_a_trained_model_keeps_its_columns(nnacl):
    homes().to_csv("homes.csv", index=False)
    nnacl(f"{TRAIN} --epochs 5")
    homes(60, seed=1).to_csv("more.csv", index=False)
    first, rows = nn.Predictor("m.safetensors"), homes(3)
    for start in ("--model m.safetensors", "--weights m.safetensors"):
        nnacl(f"train --data more.csv {start} --epochs 0 --output next.safetensors")
        assert_close(nn.Predictor("next.safetensors").predict(rows), first.predict(rows))


def test_an_array_of_measurements_is_standardised_within_the_model(nnacl, rng):
    x = rng.normal([5000, 0], [900, 0.01], (200, 2))
    np.savez("a.npz", x=x, y=x[:, 1] > 0)
    assert float(nnacl("train --data a.npz --output m.safetensors").out.split()[-1]) > 0.9
    nnacl("train --data a.npz --weights m.safetensors --epochs 0 --output n.safetensors")
    for name in ("m.safetensors", "n.safetensors"):
        assert (nn.load_model(name).predict(x).argmax(1) == (x[:, 1] > 0)).mean() > 0.9


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ("9,big,Ayr,1,5", "", "homes.csv, line 42: its area must be a number, not 'big'"),
        ("9,50,Ayr,1,dear", "", "homes.csv, line 42: its label must be a number"),
        ("9,50,1,5", "", "homes.csv, line 42: it has fewer cells"),
        ("9,50,5,Ayr,1,5", "", "homes.csv, line 42: it has 6 cells"),
        ("", "--categories floor", "has no column 'floor'"),
        ("", "--ignore-columns area,town,age", "no column to learn from"),
        ("", "--model resnet18", "takes images"),
        ("", "--augment", "--augment is not for tables"),
        ("", "--balance", "--balance is for classifiers"),
        ("", "--task classify", "give --task regress"),
        ("", "--label-column cost", "needs a header with 'cost'"),
    ],
)
def test_mistakes_are_refused_before_training(line, flags, message, nnacl):
    Path("homes.csv").write_text(homes(40).to_csv(index=False, lineterminator="\n") + line)
    assert message in refusal(nnacl, f"{TRAIN} {flags}")
    assert os.listdir() == ["homes.csv"]


def test_rows_to_predict_must_have_the_models_columns(nnacl):
    homes(40).to_csv("homes.csv", index=False)
    nnacl(f"{TRAIN} --epochs 0")
    homes(2).drop(columns="age").to_csv("new.csv", index=False)
    assert "new.csv, line 2: it has no 'age'" in refusal(
        nnacl, "predict --model m.safetensors new.csv"
    )
    with pytest.raises(TypeError, match=r"items\[0\] must be a dict or a list of the 3 cells"):
        nn.Predictor("m.safetensors").predict([[1, 2]])
    Path("homes.csv").write_text("a,a,label\n1,2,x\n2,1,y\n")
    assert "two columns named 'a'" in refusal(nnacl, TRAIN)


@pytest.mark.slow
def test_predicts_memory_does_not_grow_with_the_rows(nnacl):
    homes(40).to_csv("homes.csv", index=False)
    nnacl(f"{TRAIN} --epochs 0")
    peaks = []
    for rows in (3000, 15_000):
        homes(rows).assign(town=[f"new {n}" for n in range(rows)]).to_csv("new.csv", index=False)
        peaks.append(peak_of_predict("m.safetensors", "new.csv"))
    assert peaks[1] < 1.1 * peaks[0]
