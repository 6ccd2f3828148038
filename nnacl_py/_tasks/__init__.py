"""The kinds of task, one to a file, and what they share. ``kinds.py`` lists and chooses them."""
