"""A model's inside: its graph, named layers and weights, and the runner with its plans and lock."""
