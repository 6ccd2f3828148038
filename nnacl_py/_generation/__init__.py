"""Writing text with a language model: the cache of keys and values, and the choice of tokens."""
