"""Models: inputs and outputs, named weights, cached plans and their description in files."""
