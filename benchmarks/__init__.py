"""`make bench`: nnacl_py beside PyTorch. docs/performance.md has the method."""
