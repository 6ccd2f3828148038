"""Saved models at work, with the preprocessing that they carry."""
