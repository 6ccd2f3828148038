"""Generates text with a language model: the cache of keys and values, and the choice of tokens.

The cache is a compiler pass (causality.py, then cache.py), so no layer has an argument for it. An
operation that the pass does not know costs speed, and never gives a wrong result.

- The new tokens of all sequences lie in one row. So a prompt, a single token and a ragged batch
  run the same program, and a new token changes no size.
- reading.py is given whole rows, and runs only what follows the part that it has cached, because a
  chat template may rewrite earlier turns.
- Products of a few rows have their own operation, csrc/matmul/few_rows.c, as their time is that of
  reading the weights. Activations stay float32, and training's results are not affected.
"""
