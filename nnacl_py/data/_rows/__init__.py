"""The rows of a file, whatever its format: one module for each, and ``formats`` to choose."""
