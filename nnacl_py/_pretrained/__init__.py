"""Published transformers. Each family is one file of public layers and functions."""
