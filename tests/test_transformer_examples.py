import numpy as np
import pytest

import nnacl_py as nn

from .pretrained_folders import VOCABULARY, write_folder
from .support import python

pytestmark = pytest.mark.slow


def test_the_character_gpt_learns_to_spell(tmp_path, rng):
    words = ["apple", "banana", "cherry", "damson"]
    (tmp_path / "text").write_text(" ".join(rng.choice(words, 2000)))
    arguments = [tmp_path / "text", "--steps", 150, "--width", 32, "--layers", 1]
    sample, result = python(None, "examples/character_gpt.py", *arguments).stdout.splitlines()
    assert float(result.split()[-1]) < 0.3  # choosing a word costs 0.2 for each character
    assert np.isin(sample.split(), words).mean() > 0.8


def test_sentence_embeddings_learn_which_words_belong_together(tmp_path, rng):
    tokenizers = pytest.importorskip("tokenizers")
    folder = write_folder(tmp_path / "bert", "bert", hidden_size=32, max_position_embeddings=64)
    words = {f"w{i}": i for i in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    rows = [f"w{n}{' w30' * rng.integers(3)},w{n + 10}\n" for n in rng.integers(1, 11, 320)]
    (tmp_path / "pairs.csv").write_text("".join(rows))
    options = ["--model", folder, "--epochs", 15, "--lr", 0.005, "--output", tmp_path / "tuned"]
    printed = python(None, "examples/sentence_embeddings.py", tmp_path / "pairs.csv", *options)
    before, after = (float(line.split()[-1]) for line in printed.stdout.splitlines())
    assert before < 0.5 and after > 0.9
    assert nn.from_pretrained(tmp_path / "tuned", "features").output_shape == (None, 32)
