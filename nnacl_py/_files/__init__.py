"""Saving and loading. docs/files.md describes the format."""
