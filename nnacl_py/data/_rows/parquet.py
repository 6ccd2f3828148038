"""Parquet files, whose nested columns become lists and dicts as in JSON."""

from collections.abc import Iterator

from ..._base.extras import needs_extra
from .record import Record

ROWS_AT_ONCE = 1024
READ_BYTES = 1 << 20


def read_parquet(path: str) -> Iterator[Record]:
    with needs_extra("parquet", "pyarrow"):
        import pyarrow.parquet
    with open(path, "rb") as file:  # given a name, pyarrow might take it for an address
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False)
            batches = table.iter_batches(ROWS_AT_ONCE, use_threads=False)
            for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
                yield Record.of(f"{path}, row {number}", row)
        except (pyarrow.ArrowException, OSError) as error:
            raise ValueError(f"cannot read {path} as Parquet: {error}") from None
