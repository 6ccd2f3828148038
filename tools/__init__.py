"""Builds and tests a checkout with Python alone. docs/architecture.md says how."""
