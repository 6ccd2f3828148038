"""``python -m nnacl_py``."""
