"""Files from before format version 3 give the answers that their release gave, where right.

``data/version2_meaning`` holds what that release wrote, and its answers. Never remake them.
"""

import json

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._predicting.opening import open_model
from nnacl_py._provenance.meaning import origin_of

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .meaning_inputs import FEATURES, TEXTS, write_pictures
from .support import ROOT, assert_close

# ruff: noqa: F811

SAVED = ROOT / "tests/data/version2_meaning"
ANSWERS = json.loads((SAVED / "answers.json").read_text())


@pytest.fixture
def photos(tmp_path):
    return write_pictures(tmp_path / "photos")[::4]


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answers_stay_also_once_it_is_saved_anew(name, photos, tmp_path):
    model = open_model(str(SAVED / name))
    model.save(tmp_path / "m")
    copies = [SAVED / name, tmp_path / "m"]
    if origin_of(model):
        model.save_pretrained(tmp_path / "out")
        copies.append(tmp_path / "out")
    for copy in copies:
        predictor = nn.Predictor(copy, normalize="unit" if "unscaled" in name else None)
        if "bert" in name:
            with pytest.warns(UserWarning, match="cut to 4 tokens"):
                answers = predictor.predict(TEXTS)
        else:
            answers = predictor.predict(photos)
        assert predictor.classes == ANSWERS[name]["classes"]
        assert_close(answers, ANSWERS[name]["answers"], 1e-4)


@pytest.mark.parametrize("name", ["bert", "bert.onnx"])
def test_its_column_is_remembered(name, nnacl, tmp_path):
    (tmp_path / "t.csv").write_text("id,review\n1,fine\n")
    assert rows_of(nnacl(f"predict --model {SAVED / name} t.csv"))[0][0] == "fine"


def test_a_scaling_that_was_assumed_is_asked_for(photos):
    with pytest.raises(ValueError, match="give --normalize"):
        nn.Predictor(SAVED / "unscaled.safetensors").predict(photos)


def test_a_checkpoints_loss_tells_its_task(photos, tmp_path):
    predictor = nn.Predictor(SAVED / "multilabel.safetensors")
    logits = predictor.model.predict(nn.data.ImageFolder(tmp_path / "photos", 4)[::4] / 255)
    assert_close(predictor.predict(photos), 1 / (1 + np.exp(-logits)))


def test_whole_features_are_no_longer_taken_for_pixels(nnacl):
    np.save("x.npy", FEATURES[:1])
    odds = np.exp(nn.load_model(path := SAVED / "features.safetensors").predict(FEATURES[:1]))
    assert rows_of(nnacl(f"predict --model {path} x.npy"))[0][2] == f"{odds.max() / odds.sum():.4f}"
