import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Says what to install if the import of an optional package fails within it."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this needs {package}, from nnacl_py's '{extra}' extra: run `pip install {package}`"
            f" ({error})"
        ) from error
