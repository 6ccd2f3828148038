"""Turns a graph of layers into C programs: fusion, lowering, memory planning, binding."""
