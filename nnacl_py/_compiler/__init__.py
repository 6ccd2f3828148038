"""Passes from graph to graph, and then memory and the plan."""
