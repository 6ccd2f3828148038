"""The back end of ``torch.compile``: PyTorch keeps the loop, and we run the module's graphs."""
