"""PyTorch: the importer of its ATen graphs, and the two ways in that are built on it."""
