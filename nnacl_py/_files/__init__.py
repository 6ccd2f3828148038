"""Saving and loading. docs/reference.md describes the format."""
