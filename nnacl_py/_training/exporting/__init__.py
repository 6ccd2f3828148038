"""Writes a trainer with its compiled programs, for the C library to go on with."""
