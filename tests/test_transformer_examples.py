import numpy as np
import pytest

from .support import python

pytestmark = pytest.mark.slow


def test_the_character_gpt_learns_to_spell(tmp_path, rng):
    words = ["apple", "banana", "cherry", "damson"]
    (tmp_path / "text").write_text(" ".join(rng.choice(words, 2000)))
    arguments = [tmp_path / "text", "--steps", 150, "--width", 32, "--layers", 1]
    sample, result = python(None, "examples/character_gpt.py", *arguments).stdout.splitlines()
    assert float(result.split()[-1]) < 0.3  # choosing a word costs 0.2 for each character
    assert np.isin(sample.split(), words).mean() > 0.8
