"""Whole runs of some kinds of task, beside the same recipe in their usual library."""
