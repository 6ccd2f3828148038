"""Other libraries' containers train as the same values in a NumPy array do."""

import array
from collections import deque

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn

from .support import assert_same_arrays, import_peer, small_data, small_model


def assert_trains_alike(make_model, found, expected):
    results = []
    for x, y in (found, expected):
        trainer = nn.Trainer(make_model())
        history = trainer.fit(x, y, 2, 16, validation=(x, y), progress=False)
        results.append((history, trainer.model.state_dict() | {"y": trainer.model.predict(x)}))
    assert results[0][0] == results[1][0]
    assert_same_arrays(results[0][1], results[1][1])


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = small_data()
        yield file


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.astype(np.float64), lambda x: nn.data.Normalized(x, 1, 2)],
    ids=["plain", "astype", "Normalized"],
)
def test_h5py_data_sets_are_shuffled(view, hdf5):
    x, y = small_data()
    assert_trains_alike(small_model, (view(hdf5["x"]), hdf5["y"]), (view(x), y))


@pytest.mark.parametrize(
    "index",
    [3, -1, slice(2, 9, 3), [5, 1, 5, -1], np.array([[3, 2], [2, 0]]), np.arange(40) % 3 == 0],
)
def test_normalized_h5py_takes_numpys_indices(index, hdf5):
    assert_array_equal(nn.data.Normalized(hdf5["x"], 0, 1)[index], small_data()[0][index])


def test_h5py_labels_are_checked_before_the_first_step(hdf5):
    hdf5["y"][39] = 3
    trainer = nn.Trainer(small_model())
    with pytest.raises(ValueError, match="39"):
        trainer.fit(hdf5["x"], hdf5["y"], batch_size=4, shuffle=False, progress=False)
    assert trainer.steps == 0


@pytest.fixture
def table(rng):
    columns = {
        "height": rng.normal(size=40),
        "rooms": rng.integers(5, size=40),
        "town": rng.choice(["a", "b", "c"], 40),
    }
    return pd.DataFrame(columns, index=rng.permutation(40))


FRAME_FORMS = {
    "floats, integers and bools": lambda frame: frame,
    "its values": lambda frame: frame.values,
    "nullable columns": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "a categorical column": lambda frame: frame.astype({"rooms": "category"}),
}


@pytest.mark.parametrize("form", FRAME_FORMS)
def test_a_get_dummies_frame_trains(form, table):
    frame, y = pd.get_dummies(table), table["rooms"] % 2
    assert_trains_alike(
        lambda: nn.models.mlp((5,), 2),
        (FRAME_FORMS[form](frame), pd.get_dummies(y)),
        (frame.to_numpy(np.float32), np.eye(2)[y]),
    )


def test_a_column_of_text_is_named(table):
    with pytest.raises(TypeError, match="column 'town' of x must hold real numbers"):
        nn.models.mlp((3,), 2).predict(table)


@pytest.mark.parametrize("stranger", [None, "1.5", 1j, pd.NA])
def test_objects_that_are_not_real_numbers_are_refused(stranger):
    with pytest.raises(TypeError, match="x must hold real numbers"):
        nn.models.mlp((2,), 2).predict(np.array([[1.0, stranger]], object))


def test_the_standard_librarys_sequences():
    x, y = small_data()
    assert_trains_alike(small_model, (deque(x), array.array("q", y)), (x, y))


def test_a_bfloat16_tensor():
    torch = import_peer("torch")
    x, y = small_data()
    rounded = torch.from_numpy(x).bfloat16()
    assert_trains_alike(small_model, (rounded, y), (rounded.float().numpy(), y))
