"""The public way in from PyTorch, which loads PyTorch only when it is called."""

from typing import Any

from .._base import checks
from .._base.extras import needs_extra
from .._model.model import Model


def from_torch(
    module: Any, example_inputs: Any, dynamic_shapes: Any = None, *, seed: int = 0
) -> Model:
    """Make a model that computes and learns as a ``torch.nn.Module`` does, with copied weights.

    The model takes and gives arrays as the module does, NCHW too. It behaves as the module does in
    training mode while it is trained, and as in eval mode otherwise. ``model.torch_weights()``
    gives the module's ``state_dict``.

    Parameters
    ----------
    module : torch.nn.Module
        ``torch.export`` must be able to trace it. It is left as it was.
    example_inputs : tuple of torch.Tensor
        One batch. The inputs share their first axis, which is free in the model.
    dynamic_shapes : tuple or dict, optional
        Other free axes, as in ``torch.export.export``: ``({1: torch.export.Dim("length")},)``.
    seed : int
        Drives dropout and other random numbers.

    Raises
    ------
    ValueError
        It lists all that is unsupported, with the modules that use it.

    Examples
    --------
    >>> model = from_torch(module, (torch.zeros(2, 3, 32, 32),))  # doctest: +SKIP
    """
    with needs_extra("torch", "torch"):
        from .converting import converted

    return converted(module, example_inputs, dynamic_shapes, checks.seed(seed))


def torch_report(compiled: Any) -> list[str]:
    """List what has run in PyTorch so far, and why. The list is empty where nothing has.

    Parameters
    ----------
    compiled : torch.nn.Module or function
        From ``torch.compile(..., backend="nnacl")``, or a module that has such parts.
    """
    with needs_extra("torch", "torch"):
        from .backend.report import lines_of

    return lines_of(compiled)
