"""One file for each family of operations: shapes, gradient rules and calls into C."""
