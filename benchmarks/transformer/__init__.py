"""Training steps of published transformers. The first run downloads them."""
