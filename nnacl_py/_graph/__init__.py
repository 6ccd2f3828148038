"""Typed tensors, and the nodes and operations between them."""
