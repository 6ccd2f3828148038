"""Saving and loading. docs/file-format.md describes the format."""
