"""Checks, arrays and settings, which every floor uses."""
