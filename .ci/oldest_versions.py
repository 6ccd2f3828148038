"""Prints each dependency pinned to its lower bound."""

import re
from pathlib import Path

text = Path("pyproject.toml").read_text()
runtime = text[text.index("[project]") : text.index("[dependency-groups]")]
print(*(f"{name}=={version}" for name, version in re.findall(r'"(\w+)>=([\d.]+)"', runtime)))
