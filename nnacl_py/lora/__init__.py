"""LoRA: trains two narrow matrices beside each dense layer, in place of the layer itself."""

from ._adapting import add, merge
from ._peft import load, save

__all__ = ["add", "load", "merge", "save"]
