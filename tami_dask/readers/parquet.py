"""Parquet files with an instance a row."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from tami_dask.errors import InputError
from tami_dask.readers.batches import Batch, ReadOptions
from tami_dask.readers.columns import choose_columns
from tami_dask.readers.long_table import table_batches

_CELLS_PER_BATCH = 2**21


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Batch]:
    try:
        # Buffered, or whole column chunks are read ahead and memory grows with the file.
        with pa.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            names = file.schema_arrow.names
            columns = choose_columns(path, names, options)
            tables = map(pa.table, file.iter_batches(max(_CELLS_PER_BATCH // len(names), 1)))
            yield from table_batches(path, tables, columns, lambda row: f"row {row + 1}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
