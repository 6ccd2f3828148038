"""LoRA: trains two narrow matrices beside each dense layer, in place of the layer itself."""

from ._adapting import add, merge
from ._loading import load
from ._saving import save

__all__ = ["add", "load", "merge", "save"]
