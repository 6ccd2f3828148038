"""scikit-learn's multi-layer perceptrons, trained by our kernels. Needs the ``sklearn`` extra."""

from .._base.extras import needs_extra

with needs_extra("sklearn", "scikit-learn"):
    from ._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
