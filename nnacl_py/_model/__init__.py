"""``Model``, the user's face on a network, and reading one from its file."""
