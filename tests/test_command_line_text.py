"""Classifying text and tuning language models, from small random checkpoints."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nnacl_py as nn
from nnacl_py._model.model import network_of
from nnacl_py._provenance.meaning import origin_of
from nnacl_py._text.batches import TokenBatches

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .pretrained_folders import change_tensors, write_folder, write_json
from .support import assert_close, import_peer, native
from .test_command_line_photos import COLOURS, write_photos
from .tokenizer_files import (
    CHARACTERS,
    TEMPLATE,
    VOCABULARY,
    write_characters,
    write_json_lines,
    write_wordpiece,
)

# ruff: noqa: F811

REVIEWS = [
    (f"the {thing} was {very}{word}", label)
    for label, words in (("praise", "good fine great"), ("blame", "bad awful poor"))
    for word in words.split()
    for thing in ("film", "book")
    for very in ("", "very ", "very, very ")
]
CLASSIFY = "train --data reviews.csv --model bert --lr 0.004 --batch-size 8"
PAIRS = [("one", "1."), ("two", "22."), ("six", "6:6.")] * 10
TUNE = "train --model llama --lr 0.02 --epochs 25"


def write_model(folder, kind, **config):
    """With no classifier's head, and weights as small as training starts with."""
    write_folder(folder, kind, architectures=[], hidden_size=32, **config)
    change_tensors(
        folder / "model.safetensors",
        lambda tensors: {
            name: array / 3 if array.ndim > 1 else array
            for name, array in tensors.items()
            if not name.startswith(("classifier.", "score."))
        },
    )
    return folder


def write_bert(folder):
    sizes = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 48}
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.01)
    write_wordpiece(write_model(folder, "bert", num_hidden_layers=1, **sizes, **rates))


def write_llama(folder, template=TEMPLATE):
    sizes = {"vocab_size": len(CHARACTERS), "max_position_embeddings": 48}
    write_characters(write_model(folder, "llama", num_hidden_layers=1, **sizes), template)


def write_table(path, rows, header="text,label"):
    Path(path).write_text("\n".join([header, *(f'"{text}",{label}' for text, label in rows)]))


def chat(question, answer):
    turns = (("user", question), ("assistant", answer))
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_bert(tmp_path / "bert")
    write_llama(tmp_path / "llama")
    write_table(tmp_path / "reviews.csv", REVIEWS)
    write_json_lines(tmp_path / "chats.jsonl", [chat(*pair) for pair in PAIRS])


@pytest.mark.parametrize(
    ("output", "flags"),
    [("out", ""), ("out.safetensors", "--lora 16"), ("out.onnx", "--lora 16 --balance")],
)
def test_from_a_table_to_answers(output, flags, nnacl):
    result = nnacl(f"{CLASSIFY} --epochs 20 --output {output} {flags}")
    assert result.out == "test accuracy 1.0000\n"
    assert "blame (15+3), praise (14+4)" in result.err and "0 of 36 rows were cut" in result.err
    rows = rows_of(nnacl(f"predict --model {output} reviews.csv --text '=the film was bad'"))
    assert [tuple(row[:2]) for row in rows] == [*REVIEWS, ("'=the film was bad", "blame")]
    table = nnacl(f"evaluate --model {output} --data reviews.csv").out.splitlines()
    assert (table[2].split()[::4], table[-1]) == (["blame", "3"], "accuracy 1.0000")


@pytest.mark.slow
def test_a_texts_result_is_the_models_own_in_any_company(nnacl):
    nnacl(f"{CLASSIFY} --epochs 2 --max-length 5 --output out")
    nnacl("export --model out out.onnx")
    ids = np.array([[VOCABULARY.index(word) for word in ("[CLS]", "good", "film", "[SEP]")]])
    odds = np.exp(nn.from_pretrained("out", "classify").predict({"input_ids": ids}))[0]
    for path in ("out", "out.onnx"):
        with pytest.warns(UserWarning, match="1 of 3 texts were cut to 5 tokens"):
            found = nn.Predictor(path).predict(["the book was poor", "Good film", "the book was"])
        assert_close(found[1], odds / odds.sum())
        assert_close(found[0], found[2])
    session = onnxruntime.InferenceSession("out.onnx")
    inputs = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    kinds = {"tensor(bool)": bool, "tensor(int32)": np.int32}
    fed = {port.name: inputs[port.name].astype(kinds[port.type]) for port in session.get_inputs()}
    assert_close(np.exp(session.run(None, fed)[0][0]), odds)


def test_what_predict_takes_for_a_text(nnacl, tmp_path):
    write_table("other.csv", REVIEWS, "Review,Verdict")
    columns = "--text-column review --label-column verdict"
    nnacl(f"{CLASSIFY} --data other.csv {columns} --epochs 0 --output out")
    (tmp_path / "letters/old").mkdir(parents=True)
    Path("letters/old/a.txt").write_text("good\n\nfilm\n")
    write_json_lines(tmp_path / "b.jsonl", [{"review": "bad"}, {"review": ""}])
    rows = rows_of(nnacl("predict --model out letters letters/old/a.txt b.jsonl"))
    assert [row[0] for row in rows] == [native("letters/old/a.txt"), "good", "film", "bad", ""]


@pytest.mark.slow
def test_every_form_of_labelled_text_trains_alike(nnacl, tmp_path):
    def weights(data):
        nnacl(f"{CLASSIFY} --data {data} --epochs 1 --output out")
        return Path("out/model.safetensors").read_bytes(), nn.Predictor("out").classes

    numbered = [(text, 10 if label == "praise" else 9) for text, label in REVIEWS]
    write_json_lines(tmp_path / "a.jsonl", [{"text": t, "label": n} for t, n in numbered])
    write_table("b.csv", [("", 9), *((text, float(n)) for text, n in numbered)])
    assert weights("a.jsonl") == weights("b.csv") == (weights("reviews.csv")[0], ["9", "10"])


def test_a_mistyped_label_is_pointed_out(nnacl):
    write_table("typed.csv", [*REVIEWS, ("good", "Praise.")])
    result = nnacl(f"{CLASSIFY} --data typed.csv --epochs 0")
    assert "read as one: 'Praise.' as 'praise'" in result.err and "in 2 classes" in result.err


def test_a_folder_of_parts(nnacl, tmp_path):
    (tmp_path / "parts").mkdir()
    write_table("parts/Train.csv", REVIEWS)
    write_json_lines(tmp_path / "parts/dev.jsonl", [{"text": "good", "label": "praise"}])
    result = nnacl(f"{CLASSIFY} --data parts --epochs 0 --output out")
    assert "blame (18+0), praise (18+1)" in result.err and "no test row is of blame" in result.err
    assert (
        native("testing on 1 rows of parts/dev.jsonl")
        in nnacl("evaluate --model out --data parts").err
    )


def test_labels_are_matched_by_name_or_by_number(nnacl):
    nnacl(f"{CLASSIFY} --epochs 1 --output out")
    expected = nnacl("evaluate --model out --data reviews.csv").out
    for names in ({"blame": 0, "praise": 1}, {"blame": "BLAME", "praise": "Praise"}):
        write_table("other.csv", [(text, names[label]) for text, label in REVIEWS])
        assert nnacl("evaluate --model out --data other.csv").out == expected
    write_table("other.csv", [("good", 2)])
    assert "the model lacks: 2" in refusal(nnacl, "evaluate --model out --data other.csv")


@pytest.mark.slow
@pytest.mark.parametrize("command", [f"{CLASSIFY} --max-length 6", f"{TUNE} --data chats.jsonl"])
def test_an_interrupted_run_resumes_exactly(command, nnacl, monkeypatch):
    nnacl(f"{command} --lora 2 --epochs 2 --checkpoint whole")
    step = nn.Trainer.step

    def interrupted(trainer, x, y):
        if trainer.steps == 5:
            raise KeyboardInterrupt
        return step(trainer, x, y)

    with monkeypatch.context() as patch:
        patch.setattr(nn.Trainer, "step", interrupted)
        nnacl(f"{command} --lora 2 --epochs 2 --checkpoint parts", status=130)
    data = command.split("--data ")[1].split()[0]
    nnacl(f"train --data {data} --checkpoint parts --resume --output out")
    assert Path("whole").read_bytes() == Path("parts").read_bytes()
    assert Path("out/adapter/adapter_model.safetensors").exists()


@pytest.mark.slow
def test_a_transformer_gets_its_own_defaults(nnacl):
    nnacl("train --data reviews.csv --model bert --checkpoint run")
    trainer = nn.Trainer.load("run")
    assert (trainer.epoch, trainer.clip_norm, trainer.schedule.milestones) == (3, 1, (5, 5, 6))
    result = nnacl("train --data reviews.csv --model run --freeze --output m.safetensors")
    frozen = nn.load_model("m.safetensors")
    assert list(frozen.grads) == ["classifier.weight", "classifier.bias"]
    assert "frozen features" in result.err
    assert origin_of(frozen).config.items() >= origin_of(trainer.model).config.items()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["int8", "bfloat16"])
@pytest.mark.parametrize(
    "command", [f"{CLASSIFY} --freeze", f"{TUNE} --data chats.jsonl --lora 2"], ids=range(2)
)
def test_small_frozen_weights(command, form, nnacl):
    nnacl(f"{command} --epochs 2 --frozen-weights {form} --checkpoint run --output out")
    parameters = network_of(nn.load_model("run")).parameters(frozen=True).values()
    assert form in {getattr(parameter, "storage", None) for parameter in parameters}
    data = command.split("--data ")[1].split()[0]
    evaluate = f"evaluate --trained-rows --data {data} --model"
    scores = [nnacl(f"{evaluate} {model}").out.split()[-1] for model in ("run", "out")]
    assert float(scores[0]) == pytest.approx(float(scores[1]), abs=1e-3)
    nnacl(f"train --model run --data {data} --epochs 1 --output thawed.safetensors")
    assert len((thawed := nn.load_model("thawed.safetensors")).grads) == len(thawed.params)


def test_a_folder_keeps_nothing_of_an_earlier_model(nnacl):
    nnacl(f"{TUNE} --data chats.jsonl --lora 2 --epochs 0 --output out")
    nnacl(f"{CLASSIFY} --epochs 0 --output out")
    found = {path.name for path in Path("out").rglob("*") if path.is_file()}
    assert found == {path.name for path in Path("bert").iterdir()} | {"nnacl_py.json"}


def test_batches_hold_rows_of_similar_length(rng):
    x = TokenBatches([np.ones(n, int) for n in rng.integers(1, 100, 2003)], ["input_ids"])
    first, second = (x._epoch_order(rng, 16) for _ in range(2))
    assert sorted(first) == list(range(2003)) and (first != second).mean() > 0.9
    padded = sum(x[rows]["input_ids"].size for rows in np.split(first, range(16, 2003, 16)))
    assert padded < 1.06 * x.lengths.sum()


def test_a_tuned_chat_model_answers(nnacl):
    result = nnacl(f"{TUNE} --data chats.jsonl --output out")
    assert result.out.startswith("training loss 0.0") and "of which 120 count" in result.err
    assert nnacl("generate --model out two") == ("22.\n", "")
    cut = nnacl("generate --model out six --max-new-tokens 2")
    assert cut.out == "6:\n" and "stopped after 2 tokens" in cut.err
    assert nnacl("generate --model out --raw '<s>u:one<end>\n<s>a:'").out == "u:one\na:1.\n"
    draws = [nnacl(f"generate --model out a --temperature 9 --seed {n}").out for n in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


def test_the_loss_is_the_mean_over_the_answers_tokens(nnacl):
    model, losses = nn.from_pretrained("llama", "generate"), []
    for question, answer in PAIRS:
        tokens = ["<s>", *f"u:{question}", "<end>", "\n", "<s>", *f"a:{answer}", "<end>"]
        ids = np.array([CHARACTERS.index(token) for token in tokens])
        odds = np.exp(model.predict({"input_ids": ids[None, :-1]})[0].astype(float))
        chances = odds[np.arange(len(odds)), ids[1:]] / odds.sum(1)
        losses += list(-np.log(chances[-len(answer) - 1 :]))
    found = nnacl("evaluate --model llama --data chats.jsonl").out.split()[-1]
    assert float(found) == pytest.approx(np.mean(losses), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("data", ["pairs.csv", "texts.jsonl", "plain.txt"])
def test_a_model_without_a_template_continues(data, nnacl, tmp_path):
    write_llama(tmp_path / "llama", template=None)
    write_table("pairs.csv", PAIRS, "prompt,completion")
    write_json_lines(tmp_path / "texts.jsonl", [{"text": a + b} for a, b in PAIRS])
    Path("plain.txt").write_text("".join(f"{a}{b}\n" for a, b in PAIRS) * 3)
    nnacl(f"{TUNE} --data {data} --max-length 12 --output out.safetensors")
    assert nnacl("generate --model out.safetensors two --max-new-tokens 3").out == "two22.\n"


@pytest.mark.slow
def test_a_language_model_works_from_onnx(nnacl, tmp_path):
    write_characters(write_model(tmp_path / "gpt", "gpt2", vocab_size=len(CHARACTERS)))
    nnacl("train --model gpt --data chats.jsonl --epochs 2 --plot run.png --output out")
    nnacl("export --model out out.onnx")
    for command in ("generate a --max-new-tokens 3", "evaluate --data chats.jsonl --trained-rows"):
        assert nnacl(f"{command} --model out.onnx").out == nnacl(f"{command} --model out").out
    assert Path("run.png").exists()


def test_rows_that_are_cut_short_are_counted(nnacl):
    result = nnacl(f"{TUNE} --data chats.jsonl --epochs 0 --max-length 13")
    assert "20 of 30 rows were cut short, at 13 tokens" in result.err


def test_mistakes_with_text(nnacl, tmp_path):
    write_table("one.csv", REVIEWS[:10])
    write_json_lines(tmp_path / "other.jsonl", [{"text": "good", "stars": 5}])
    Path("plain.txt").write_text("good")
    for command, message in {
        "train --model bert": "a text model needs --data",
        "train --model bert --data llama": "no such file as train.csv",
        "train --model bert --data one.csv": "a single class, praise",
        "train --model bert --data other.jsonl": "line 1: it has no 'label', only text, stars",
        "train --model bert --data plain.txt": "a classifier needs a table",
        f"{CLASSIFY} --max-length 49": "--max-length must be at most 48",
        f"{CLASSIFY} --max-length 2": "no room beside the special tokens",
        f"{CLASSIFY} --augment": "--augment is not for text models",
        f"{CLASSIFY} --lora 2 --freeze": "exclude each other",
        f"{CLASSIFY} --output bert": "--output would replace --model",
        f"{CLASSIFY} --output llama": "train did not write it",
        f"{TUNE} --data chats.jsonl --balance": "--balance is for classifiers",
        f"{TUNE} --data chats.jsonl --max-length 4": "no token to predict within 4 tokens",
        "predict --model bert --text good": "bert is not a classifier",
        "predict --model llama --text good": "use generate",
        f"generate --model llama {'a' * 48}": "the prompt must have 1 to 48 tokens",
    }.items():
        error = refusal(nnacl, command)
        assert message in error and error.count("\n") == 1, command


@pytest.mark.slow
def test_transformers_and_peft_agree_with_what_is_saved(nnacl):
    transformers, peft = import_peer("transformers"), import_peer("peft")
    nnacl(f"{CLASSIFY} --lora 2 --epochs 5 --output out")
    _, label, probability = rows_of(nnacl("predict --model out --text 'A fine film!'"))[0]
    (theirs,) = transformers.pipeline("text-classification", "out")("A fine film!")
    assert theirs == {"label": label, "score": pytest.approx(float(probability), abs=1e-4)}
    base = transformers.AutoModelForSequenceClassification.from_pretrained("bert", num_labels=2)
    inputs = transformers.AutoTokenizer.from_pretrained("out")("A fine film!", return_tensors="pt")
    logits = peft.PeftModel.from_pretrained(base, "out/adapter")(**inputs).logits
    assert logits.softmax(1).max().item() == pytest.approx(float(probability), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "flags"), [("vit", "--lora 8"), ("dinov2", "--freeze")])
def test_a_pretrained_model_of_photos(kind, flags, nnacl, tmp_path):
    transformers = import_peer("transformers")
    write_model(tmp_path / "base", kind)
    settings = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    settings |= {"size": 16, "crop_size": 16}
    write_json(tmp_path / "base/preprocessor_config.json", settings)
    write_photos(tmp_path / "photos", dict.fromkeys(COLOURS, 10))
    result = nnacl(f"train --data photos --model base {flags} --lr 0.01 --epochs 30 --output out")
    assert "frozen features" in result.err or flags != "--freeze"
    assert result.out == "test accuracy 1.0000\n" and "mean [0.4, 0.5, 0.6]" in result.err
    assert json.loads(Path("out/config.json").read_text())["id2label"]["1"] == "rust"
    nnacl("export --model out out.onnx")
    ours, exported = (nn.Predictor(p).predict(["photos/rust/0.jpg"]) for p in ("out", "out.onnx"))
    assert_close(exported, ours, 1e-4)
    theirs = transformers.pipeline("image-classification", "out")("photos/rust/0.jpg")[0]
    assert theirs == {"label": "rust", "score": pytest.approx(ours.max(), abs=0.01)}


@pytest.mark.downloads
def test_a_published_classifier_with_only_a_vocabulary(nnacl):
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    rows = rows_of(nnacl(f"predict --model {model} --text 'I loved it.' --text 'Dull and slow.'"))
    assert [row[1] for row in rows] == ["POSITIVE", "NEGATIVE"]
