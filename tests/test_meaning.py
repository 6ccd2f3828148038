"""A model's task and scaling are recorded where they are known, saved, and never guessed."""

import contextlib
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnacl_py as nn
from nnacl_py._cli.command import main
from nnacl_py._provenance.meaning import Meaning, meaning_of, origin_of, record

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .meaning_inputs import FEATURES, TEXTS, picture, write_pictures
from .pretrained_folders import change_json, write_folder
from .support import ROOT, assert_close, import_peer
from .test_files import rewritten
from .tokenizer_files import VOCABULARY, write_wordpiece

# ruff: noqa: F811

VERSION_3_FACTS = {
    **{"task": "multilabel", "classes": ["a", "é"], "normalize": {"mean": [0.5], "std": [2]}},
    **{"white": 16, "size": [6, 8], "framing": {"size": [6, 8], "scale_to": 9, "resample": 3}},
    **{"text_column": "t", "label_column": "l", "max_length": 5, "longest": 9, "stop_ids": [0, 3]},
    "split": {"rows": "abc"},
}


def sigmoid(x):
    return 1 / (1 + np.exp(-np.float64(x)))


def softmax(x):
    return (odds := np.exp(np.float64(x))) / odds.sum(-1, keepdims=True)


def small_model(outputs=2, shape=(4, 4, 3), ending=()):
    return nn.Sequential([nn.Flatten(), nn.Dense(outputs), *ending], shape)


def write_bert(folder, **config):
    return write_wordpiece(write_folder(folder, "bert", vocab_size=len(VOCABULARY), **config))


def bert_of_one_logit(tmp_path, **config):
    nn.from_pretrained(write_bert(tmp_path / "base"), "classify", classes=1).save_pretrained(
        folder := tmp_path / "one"
    )
    change_json(folder / "config.json", id2label={"0": "toxic"}, label2id={"toxic": 0}, **config)
    return folder


def logits_of(model, texts):
    ids = [["[CLS]", *text.split(), "[SEP]"] for text in texts]
    ids = [[VOCABULARY.index(word) for word in row] for row in ids]
    return np.concatenate([model.predict({"input_ids": np.array([row])}) for row in ids])


def pipeline_scores(folder, texts, classes):
    results = import_peer("transformers").pipeline("text-classification", str(folder), top_k=None)
    return [[{r["label"]: r["score"] for r in row}[c] for c in classes] for row in results(texts)]


def saved_copies(trainer, folder):
    trainer.save(folder / "checkpoint")
    trainer.model.save(folder / "model")
    nn.onnx.export(trainer.model, folder / "model.onnx")
    nn.onnx.load(folder / "model.onnx").save(folder / "from_onnx")
    copies = [
        trainer.model,
        *(folder / n for n in ("checkpoint", "model", "model.onnx", "from_onnx")),
    ]
    if origin_of(trainer.model):
        trainer.model.save_pretrained(folder / "folder")
        copies.append(folder / "folder")
    return copies


@pytest.fixture
def photos(tmp_path):
    write_pictures(tmp_path / "photos")
    return nn.data.ImageFolder(tmp_path / "photos", 4)


WORDS = ["the film was good", "very poor book", "fine"]


def test_every_fact_survives_every_format(tmp_path):
    record(model := small_model(ending=[nn.Dense(2)]), **VERSION_3_FACTS)
    model.metadata = {"author": "me"}
    model.save(tmp_path / "m")
    nn.onnx.export(model, tmp_path / "m.onnx")
    copies = nn.load_model(tmp_path / "m"), nn.onnx.load(tmp_path / "m.onnx")
    for copy in (*copies, nn.lora.merge(nn.lora.add(model, rank=1))):
        assert (meaning_of(copy).facts(), copy.metadata) == (VERSION_3_FACTS, {"author": "me"})


def test_version_3_still_opens_whole():
    """The file is of a trainer after one step, with a record of each fact. Never remake it."""
    trainer = nn.Trainer.load(ROOT / "tests/data/version3.safetensors")
    assert meaning_of(trainer.model).facts() == VERSION_3_FACTS
    with np.load(ROOT / "tests/data/version3_expected.npz") as expected:
        x, y = expected["x"], expected["y"]
        assert_close(trainer.model.predict(x), expected["prediction"])
        assert_close([trainer.step(x, y) for _ in range(3)], expected["losses"], 1e-4)


def test_metadata_states_facts_unless_its_values_are_the_users_own():
    record(model := small_model(), task="classify", classes=["a", "b"])
    assert model.metadata == {"classes": ["a", "b"]}
    model.metadata |= {"classes": np.array([1, 2]), "task": "regress"}
    assert meaning_of(model) == Meaning(task="regress", classes=("1", "2"))
    model.metadata |= {"task": "sorting leaves", "size": "large", "classes": 2}
    assert meaning_of(model) == Meaning(task="classify", classes=("a", "b"))


@pytest.mark.parametrize(
    ("meaning", "message"),
    [
        ({"colours": 3}, "it records colours; it needs a newer nnacl_py"),
        ({"task": "dream"}, "task must be one of"),
        ({"stop_ids": 3}, "damaged.*stop_ids must be a list"),
        ({"framing": {"size": 3}}, "damaged.*framing must have"),
        ([], "damaged"),
    ],
)
def test_a_damaged_record_is_refused(meaning, message, tmp_path):
    small_model().save(tmp_path / "m")
    bad = rewritten(
        tmp_path / "m", tmp_path / "bad", lambda d, t: d["model"].update(meaning=meaning)
    )
    with pytest.raises(ValueError, match=f"cannot load .*bad: .*{message}"):
        nn.load_model(bad)


@pytest.mark.parametrize(
    ("loss", "ending", "target", "function"),
    [
        (nn.BinaryCrossEntropy(), [], [1, 1, 0], sigmoid),
        (nn.SoftmaxCrossEntropy(), [], [0, 1, 0], softmax),
        (nn.Huber(), [], [0.68, 5.01, -2], np.float64),
        (nn.MeanSquaredError(), [nn.Softmax()], [0, 1, 0], np.float64),
    ],
    ids=["multilabel", "classify", "regress", "probabilities"],
)
def test_the_loss_settles_the_answers_in_every_format(
    loss, ending, target, function, photos, tmp_path
):
    trainer, x = nn.Trainer(small_model(3, ending=ending), loss), nn.data.Normalized(photos)
    trainer.fit(x, np.tile(target, (len(x), 1)), progress=False)
    for copy in saved_copies(trainer, tmp_path):
        assert_close(nn.Predictor(copy).predict(photos.paths), function(trainer.model.predict(x)))


def test_one_step_settles_a_text_models_task(tmp_path):
    model = nn.from_pretrained(write_bert(tmp_path / "bert", num_hidden_layers=1), "classify")
    trainer = nn.Trainer(model, nn.BinaryCrossEntropy())
    trainer.step({"input_ids": [[2, 5, 3]]}, [[1, 1, 0]])
    for copy in saved_copies(trainer, tmp_path):
        assert_close(nn.Predictor(copy).predict(WORDS), sigmoid(logits_of(model, WORDS)))
    config = json.loads((tmp_path / "folder/config.json").read_text())
    assert config["problem_type"] == "multi_label_classification"


def test_adapters_bring_their_task_to_the_base_model(tmp_path):
    base = write_bert(tmp_path / "bert", num_hidden_layers=1)
    tuned = nn.lora.add(nn.from_pretrained(base, "classify"), rank=1)
    nn.Trainer(tuned, nn.BinaryCrossEntropy()).step({"input_ids": [[2, 5, 3]]}, [[1, 1, 0]])
    nn.lora.save(tuned, tmp_path / "adapter")
    loaded = nn.lora.load(nn.from_pretrained(base, "classify"), tmp_path / "adapter")
    assert_close(nn.Predictor(loaded).predict(WORDS), sigmoid(logits_of(tuned, WORDS)))


def test_one_logit_is_the_probability_of_the_class_that_it_names(nnacl, tmp_path):
    predictor = nn.Predictor(bert_of_one_logit(tmp_path))
    expected = sigmoid(logits_of(predictor.model, WORDS))
    assert predictor.classes == ["toxic"]
    assert_close(predictor.predict(WORDS), expected)
    rows = rows_of(nnacl(f"predict --model one --text '{WORDS[0]}'"))
    assert rows == [[WORDS[0], "toxic", f"{expected[0, 0]:.4f}"]]
    for no, yes in (("clean", "toxic"), ("0", "1")):
        lines = [f"{text},{yes if p > 0.5 else no}" for text, (p,) in zip(WORDS, expected)]
        Path("t.csv").write_text("\n".join(["text,label", *lines]))
        assert nnacl("evaluate --model one --data t.csv").out.endswith("accuracy 1.0000\n")


def test_both_names_of_one_logit_survive_a_folder(tmp_path):
    model = nn.from_pretrained(bert_of_one_logit(tmp_path), "classify")
    model.metadata["classes"] = ["clean", "toxic"]
    model.save_pretrained(tmp_path / "two")
    predictor, yes = nn.Predictor(tmp_path / "two"), sigmoid(logits_of(model, WORDS))
    assert predictor.classes == ["clean", "toxic"]
    assert_close(predictor.predict(WORDS), np.hstack([1 - yes, yes]))


def test_a_regression_gives_its_values(nnacl, tmp_path):
    predictor = nn.Predictor(write_bert(tmp_path / "bert", problem_type="regression"))
    expected = logits_of(predictor.model, WORDS)
    assert_close(predictor.predict(WORDS), expected)
    nnacl("export --model bert m.onnx")
    header, row = nnacl("predict --model m.onnx --text fine").out.splitlines()
    assert header == "input,no,yes,maybe"
    assert_close(np.float32(row.split(",")[1:]), expected[2])
    Path("t.csv").write_text("text,label\nfine,no\n")
    assert "gives 3 values a row" in refusal(nnacl, "evaluate --model bert --data t.csv")


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
def test_a_checkpoints_answers_are_the_pipelines(outputs, problem, tmp_path):
    folder = bert_of_one_logit(tmp_path) if outputs == 1 else write_bert(tmp_path / "bert")
    change_json(folder / "config.json", problem_type=problem)
    predictor = nn.Predictor(folder)
    assert_close(predictor.predict(TEXTS), pipeline_scores(folder, TEXTS, predictor.classes), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (nn.BinaryCrossEntropy(), [1, 1, 0]),
        (nn.BinaryCrossEntropy(), [1]),
        (nn.MeanSquaredError(), [0.68, 5.01]),
        (nn.MeanSquaredError(), [3]),
        (nn.SoftmaxCrossEntropy(), [0, 1, 0]),
    ],
)
def test_transformers_understands_what_a_loss_taught(loss, target, tmp_path):
    base = write_bert(tmp_path / "bert", problem_type="regression")
    model = nn.from_pretrained(base, "classify", classes=len(target))
    nn.Trainer(model, loss).step({"input_ids": [[2, 5, 3]]}, [target])
    model.save_pretrained(tmp_path / "out")
    predictor = nn.Predictor(model)
    theirs = pipeline_scores(tmp_path / "out", TEXTS, predictor.classes)
    assert_close(predictor.predict(TEXTS), theirs, 1e-4)


@pytest.mark.downloads
def test_a_published_reranker_scores_as_in_the_pipeline():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    texts = [f"what is a wok? [SEP] {text}" for text in ("A wok is a round pan.", "It may rain.")]
    scores = nn.Predictor(name).predict(texts)
    assert_close(scores, pipeline_scores(name, texts, ["LABEL_0"]), 1e-4)
    assert scores[0, 0] > scores[1, 0]


def test_an_unknown_task_is_asked_for(nnacl):
    model = nn.models.mlp((4,), 2)
    nn.Trainer(model, lambda p, y: (float(p.sum()), np.ones_like(p))).step(FEATURES, FEATURES)
    nn.onnx.export(model, "m.onnx")
    np.save("x.npy", FEATURES)
    assert "give --task classify, multilabel, regress" in refusal(
        nnacl, "predict --model m.onnx x.npy"
    )
    header, *lines = nnacl("predict --model m.onnx x.npy --task multilabel").out.splitlines()
    assert header == "input,labels,0,1"
    found = np.float32([line.split(",")[2:] for line in lines])
    assert_close(found, sigmoid(model.predict(FEATURES)), 1e-4)
    with pytest.raises(ValueError, match="task must be one of"):
        nn.Predictor(model, task="generate")
    model.metadata |= {"classes": ["a", "b", "c"]}
    with pytest.raises(ValueError, match="names 3 classes but has 2 outputs"):
        nn.Predictor(model)


def test_a_stated_task_outlasts_training():
    (model := small_model(shape=(4,))).metadata["task"] = "classify"
    nn.Trainer(model, nn.MeanSquaredError()).step(FEATURES, FEATURES[:, :2])
    assert nn.Predictor(model).task == "classify"


def train_on_arrays(nnacl, x, flags=""):
    y = np.arange(len(x)) % 2
    np.savez("train.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    nnacl(f"train --data train.npz --model mlp --epochs 1 --output m.safetensors {flags}")
    return nn.load_model("m.safetensors")


def probabilities(nnacl, x, flags="", model="m.safetensors"):
    np.save("x.npy", x)
    return [float(row[2]) for row in rows_of(nnacl(f"predict --model {model} x.npy {flags}"))]


@pytest.mark.parametrize(("rows", "white"), [(FEATURES, 1), (FEATURES.round(), 255)])
def test_a_row_of_features_has_one_answer_in_any_company(rows, white, nnacl):
    expected = softmax(train_on_arrays(nnacl, rows).predict(FEATURES / white)).max(1)
    assert_close(probabilities(nnacl, FEATURES), expected, 1e-4)
    for number in range(len(FEATURES)):
        assert_close(probabilities(nnacl, FEATURES[[number]]), expected[[number]], 1e-4)
    assert_close(probabilities(nnacl, FEATURES[:1].astype(int)), expected[:1], 1e-4)


PIXELS = np.stack([picture(number, 4, 4) for number in range(4)])


@pytest.mark.parametrize("trained", [PIXELS, PIXELS / 255], ids=["uint8", "unit"])
def test_images_may_come_on_either_usual_scale(trained, nnacl):
    expected = softmax(train_on_arrays(nnacl, trained).predict(PIXELS / 255)).max(1)
    for x in (PIXELS, PIXELS / 255):
        assert_close(probabilities(nnacl, x), expected, 1e-4)


@pytest.mark.parametrize(
    ("trained", "given", "white"),
    [
        (PIXELS, np.float32(PIXELS > 128), 1),
        (PIXELS, PIXELS / 64 - 2, 1),
        (PIXELS / 255, np.float32(PIXELS), 255),
        (PIXELS / 255, np.uint8(PIXELS > 128), 255),
        (PIXELS.reshape(4, -1), PIXELS.reshape(4, -1) / 255, 1),
        (PIXELS.reshape(4, -1) / 255, PIXELS.reshape(4, -1), 255),
    ],
)
def test_arrays_that_may_be_on_another_scale_need_the_users_word(trained, given, white, nnacl):
    model = train_on_arrays(nnacl, trained)
    np.save("x.npy", given)
    assert "--white" in refusal(nnacl, "predict --model m.safetensors x.npy")
    expected = softmax(model.predict(given / white)).max(1)
    assert_close(probabilities(nnacl, given, f"--white {white}"), expected, 1e-4)


@pytest.mark.parametrize("shape", [(4, -1), PIXELS.shape], ids=["rows", "images"])
@pytest.mark.parametrize(
    "x",
    [
        PIXELS // 128,
        PIXELS // 128 * 1.0,
        PIXELS // 100 * 1.0,
        PIXELS / 30,
        PIXELS * 0.9,
        PIXELS * np.int32(40) - 2000,
    ],
    ids=["mask", "float mask", "three levels", "small", "fractions", "deep"],
)
def test_trainings_own_rows_are_scaled_as_they_were(x, shape, nnacl):
    model = train_on_arrays(nnacl, x := x.reshape(shape))
    expected = softmax(model.predict(x / model.metadata["white"])).max(1)
    assert_close(probabilities(nnacl, x), expected, 1e-4)


def test_a_model_of_images_that_came_standardised_takes_no_photos(nnacl, photos):
    model = train_on_arrays(nnacl, x := PIXELS / 64 - 2)
    assert_close(probabilities(nnacl, x), softmax(model.predict(x)).max(1), 1e-4)
    assert "--normalize" in refusal(nnacl, "predict --model m.safetensors photos")


@pytest.mark.parametrize(
    ("x", "mean", "std"),
    [
        (FEATURES, [1, 2, 3, 4], [2, 2, 4, 8]),
        (PIXELS, 100, 50),
        (PIXELS // 16, 0, 16),
        (PIXELS / 255, 0.5, 0.2),
        (PIXELS * 0.9, 100, 50),
        (PIXELS - 300.0, -200, 50),
    ],
    ids=["features", "pixels", "digits", "unit", "floats", "spectra"],
)
def test_arrays_are_scaled_as_fit_saw_them(x, mean, std, nnacl):
    model = small_model(shape=x.shape[1:])
    nn.Trainer(model).fit(nn.data.Normalized(x, mean, std), np.arange(len(x)) % 2, progress=False)
    model.save("m.safetensors")
    expected = softmax(model.predict((x - np.float32(mean)) / std)).max(1)
    assert_close(probabilities(nnacl, x), expected, 1e-4)


def imagenet_scaled(images):
    return nn.data.Normalized(images, nn.data.IMAGENET_MEAN, nn.data.IMAGENET_STD)


@pytest.mark.parametrize("shape", [(4, 4, 3), (None, None, 3)], ids=["fixed", "free"])
def test_fit_records_its_photos_scaling_size_and_classes(shape, nnacl, photos, tmp_path):
    model = nn.Sequential([nn.Conv2D(2, 3), nn.GlobalAvgPool2D()], shape)
    trainer = nn.Trainer(model)
    trainer.fit(nn.data.Normalized(photos), photos.labels, progress=False)
    trainer.fit(imagenet_scaled(nn.data.Augmented(photos)), photos.labels, 3, progress=False)
    assert model.metadata["normalize"] == "imagenet"
    for copy in saved_copies(trainer, tmp_path):
        predictor = nn.Predictor(copy)
        assert predictor.classes == ["calm", "wavy"]
        assert_close(
            predictor.predict(photos.paths), softmax(model.predict(imagenet_scaled(photos)))
        )
    accuracy = trainer.evaluate(imagenet_scaled(photos), photos.labels)["accuracy"]
    result = nnacl("evaluate --model model --data photos")
    assert result.out.endswith(f"accuracy {accuracy:.4f}\n") and "ImageNet's" in result.err


def test_fit_replaces_another_folders_classes_but_not_the_users_names(photos, tmp_path):
    def fitted(folder):
        nn.Trainer(model).fit(nn.data.Normalized(folder), folder.labels, progress=False)
        return nn.Predictor(model).classes

    model = small_model()
    assert fitted(photos) == ["calm", "wavy"]
    (tmp_path / "photos/calm").rename(tmp_path / "photos/flat")
    assert fitted(renamed := nn.data.ImageFolder(tmp_path / "photos", 4)) == ["flat", "wavy"]
    model.metadata["classes"] = ["Flat sea", "Rough sea"]
    assert fitted(renamed) == ["Flat sea", "Rough sea"]


def test_an_unknown_scaling_or_size_is_asked_for(nnacl, photos):
    model = nn.Sequential([nn.Conv2D(2, 3), nn.GlobalAvgPool2D(), nn.Softmax()], (None, None, 3))
    nn.onnx.export(model, "m.onnx")
    foreign = onnx.load("m.onnx")
    foreign.producer_name = "another"
    foreign.ClearField("metadata_props")
    onnx.save(foreign, "m.onnx")
    np.save("x.npy", PIXELS)
    for command in (
        "train --data photos",
        "evaluate --data photos",
        "predict photos",
        "predict x.npy",
    ):
        assert "give --normalize" in refusal(nnacl, f"{command} --model m.onnx --size 4")
    assert "give --size" in refusal(nnacl, "predict photos --model m.onnx --normalize unit")
    for flag, x in (("none", photos[:]), ("0.5,0.4,0/0.2", (photos[:] / 255 - [0.5, 0.4, 0]) * 5)):
        rows = rows_of(nnacl(f"predict photos --model m.onnx --size 4 --normalize {flag}"))
        assert_close([float(row[2]) for row in rows], model.predict(x).max(1), 1e-4)
    for flags in ("--normalize 0.5", "--normalize 0.5/0", "--white 0"):
        with pytest.raises(SystemExit, match="2"):
            nnacl(f"predict photos --model m.onnx {flags}")


def test_flags_that_contradict_the_model_or_the_data_are_refused(nnacl, photos):
    nnacl("train --data photos --model mlp --size 4 --epochs 1 --checkpoint run")
    for command, message in {
        "train --data photos --model run --size 8": "takes only 4×4",
        "predict photos --model run --size 8": "takes only 4×4",
        "predict photos --model run --normalize 124/58": "from 0 to 1; divide by 255",
        "predict photos --model run --white 1": "--white is for .npy and .npz",
        "train --data photos --checkpoint run --resume --normalize imagenet": "cannot change",
    }.items():
        assert message in refusal(nnacl, command)


def peak_of_predict(model, path):
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        tracemalloc.start()
        try:
            assert main(["predict", "--model", str(model), str(path)]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_predict_keeps_no_answers_of_arrays(tmp_path):
    record(model := nn.Sequential([nn.Dense(2000)], (4,)), task="classify")
    model.save(tmp_path / "m")
    np.save(tmp_path / "x.npy", np.tile(FEATURES, (1000, 1)))
    assert peak_of_predict(tmp_path / "m", tmp_path / "x.npy") < 3000 * 2000 * 4 / 8


@pytest.mark.slow
def test_predicts_memory_does_not_grow_with_a_tables_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("nnacl_py._tasks.media.texts.TEXTS_AT_ONCE", 64)
    base, peaks = write_bert(tmp_path / "bert", num_hidden_layers=1), []
    nn.from_pretrained(base, "classify", classes=2000).save(tmp_path / "m")
    for rows in (200, 800):
        (tmp_path / "t.csv").write_text("text\n" + "the film was very good\n" * rows)
        peaks.append(peak_of_predict(tmp_path / "m", tmp_path / "t.csv"))
    assert peaks[1] < 1.05 * peaks[0]
