"""Optimizers, with PyTorch's formulas and defaults. Their settings may change between steps."""

from ._training.optimizers import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW"]
