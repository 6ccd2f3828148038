"""ATen's operators as layers and functions, one file for each family."""

from . import (  # noqa: F401 (each adds to the table of rules)
    activations,
    attention,
    elementwise,
    filling,
    indexing,
    noise,
    norms,
    products,
    ranking,
    recurrent,
    reductions,
    resizing,
    scattering,
    shapes,
    windows,
)
