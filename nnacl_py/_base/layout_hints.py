"""Recognising images in PyTorch's layout, NCHW, to tell the user how to convert them."""

from .checks import Shape


def channels_last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def conversion(name: str) -> str:
    return f"images are NHWC here, so convert NCHW with numpy.moveaxis({name}, 1, -1).copy()"


def shape_hint(name: str, shape: Shape, row_shape: Shape) -> str:
    """Returns the end of an error about a batch whose rows should have ``row_shape``."""
    if len(shape) > 2 and channels_last(shape)[1:] == row_shape:
        return f"; {conversion(name)}"
    if shape and (*shape[1:], 1) == row_shape:
        return f"; add the channel axis with {name}[..., None]"
    return ""


def check_batch_shape(name: str, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        hint = shape_hint(name, shape, expected[1:]) if shape[1:] != expected[1:] else ""
        raise ValueError(f"{name} must have shape {expected}, not {shape}{hint}")


def looks_channels_first(shape: Shape) -> bool:
    """Tells whether a shape is that of grey or RGB planes, too large to be a strip's channels."""
    return len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) >= 8
