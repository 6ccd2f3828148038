"""Published models learn on our back end, in transformers' own Trainer."""

import shutil
import subprocess
import wave

import numpy as np
import pytest

import nnacl_py as nn

from .compiled_twins import compiled, torch
from .support import import_peer

transformers = import_peer("transformers")
pytestmark = pytest.mark.downloads

MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
THINGS = ["film", "meal", "new phone", "hotel by the old harbour", "book that my sister lent me"]
OPINIONS = [["awful", "very dull", "a waste of money"], ["superb", "a joy", "really very good"]]
PHRASES = ["Open the quarn valve.", "Set the tessel to nine.", "Vent the drovic chamber."]


def reviews(tokenizer, things):
    return [
        {**tokenizer(f"The {thing} was {opinion}."), "label": label}
        for thing in things
        for label, opinions in enumerate(OPINIONS)
        for opinion in opinions
    ]


def test_the_trainer_fine_tunes_minilm(tmp_path):
    import_peer("accelerate")
    torch.compiler.reset()
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM)
    settings = transformers.TrainingArguments(
        tmp_path,
        torch_compile_backend="nnacl",
        per_device_train_batch_size=6,
        num_train_epochs=5,
        learning_rate=2e-4,
        save_strategy="no",
        use_cpu=True,
    )
    data = reviews(tokenizer, THINGS)
    trainer = transformers.Trainer(model, settings, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    assert nn.torch_report(trainer.model_wrapped) == []

    trainer.save_model(tmp_path)
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    unseen = trainer.data_collator(reviews(tokenizer, ["concert", "long train ride"]))
    answers = saved(**unseen)
    assert answers.loss < 0.4 and torch.equal(answers.logits.argmax(1), unseen["labels"])


def spoken(phrase, path):
    """Samples at 16 kHz."""
    subprocess.run(["espeak-ng", "-w", path, phrase], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        times = np.arange(0, len(samples), file.getframerate() / 16000)
    return np.interp(times, np.arange(len(samples)), samples)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_whisper_lowers_its_loss_on_spoken_phrases(tmp_path):
    torch.compiler.reset()
    processor = transformers.AutoProcessor.from_pretrained(
        WHISPER, language="en", task="transcribe"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).train()
    sounds = [spoken(phrase, tmp_path / "phrase.wav") for phrase in PHRASES]
    features = processor(sounds, sampling_rate=16000, return_tensors="pt").input_features
    text = processor.tokenizer(PHRASES, padding=True, return_tensors="pt")
    labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]
    batch = {"input_features": features, "labels": labels, "use_cache": False}
    with torch.no_grad():
        expected = model(**batch).loss.item()

    module, optimizer = compiled(model), torch.optim.AdamW(model.parameters(), 3e-5, fused=True)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := module(**batch).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(expected, 1e-3) and losses[-1] < losses[0] / 2
    assert nn.torch_report(module) == []
