"""Parquet files, whose nested columns become lists and dicts as in JSON."""

from collections.abc import Iterator
from typing import Any

from ..._base.extras import needs_extra
from .record import Record

ROWS_AT_ONCE = 1024
READ_BYTES = 1 << 20


def _without_gaps(value: Any) -> Any:
    """All objects in a column have the same keys, with null for those that one never had."""
    if isinstance(value, dict):
        return {key: _without_gaps(part) for key, part in value.items() if part is not None}
    return list(map(_without_gaps, value)) if isinstance(value, list) else value


def read_parquet(path: str) -> Iterator[Record]:
    with needs_extra("parquet", "pyarrow"):
        import pyarrow.parquet
    with open(path, "rb") as file:  # given a name, pyarrow might take it for an address
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False)
            batches = table.iter_batches(ROWS_AT_ONCE, use_threads=False)
            for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
                fields = {name: _without_gaps(cell) for name, cell in row.items()}
                yield Record.of(f"{path}, row {number}", fields)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise ValueError(f"cannot read {path} as Parquet: {error}") from None
