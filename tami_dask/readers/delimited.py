"""CSV and its kin: UTF-8 text with a header, plain or compressed."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tami_dask.errors import InputError
from tami_dask.readers.batches import Batch, ReadOptions
from tami_dask.readers.columns import Columns, choose_columns
from tami_dask.readers.long_table import table_batches

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 4 * 2**20


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Batch]:
    with _explaining(path):
        headers = {delimiter: next(_records(path, delimiter), None) for delimiter in _DELIMITERS}
        found = [(delimiter, *header) for delimiter, header in headers.items() if header]
        if not found:
            raise InputError(f"{path} is empty.")
        delimiter, header_line, names = max(found, key=lambda header: len(header[2]))
        columns = choose_columns(path, [name.strip() for name in names], options)
        tables = _tables(path, delimiter, header_line, columns)
        yield from table_batches(path, tables, columns, partial(_line_of_row, path, delimiter))


def _tables(path: Path, delimiter: str, header_line: int, columns: Columns) -> Iterator[pa.Table]:
    # Every cell is read as text, so that no id is retyped and a bad number can be found again.
    positions = [str(index) for index in range(len(columns.names))]
    is_checked = False
    try:
        with pa.csv.open_csv(
            path,
            pa.csv.ReadOptions(
                column_names=positions, skip_rows=header_line, block_size=_BLOCK_BYTES
            ),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(delimiter + " \t") else "skip"
                ),
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        ) as reader:
            for table in map(pa.table, reader):
                if not is_checked and _has_line_breaks(table):
                    # pyarrow lets a stray quote swallow the rows after it.
                    _check_rows(path, delimiter, len(positions))
                    is_checked = True
                yield _without_blank_rows(table, columns.bag)
    except pa.ArrowInvalid:
        if _check_rows(path, delimiter, len(positions)) > 1:
            raise


def _has_line_breaks(table: pa.Table) -> bool:
    characters = (cells.buffers()[2] for column in table.columns for cells in column.chunks)
    texts = (buffer.to_pybytes() for buffer in characters if buffer is not None)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _without_blank_rows(table: pa.Table, bag_column: int) -> pa.Table:
    def is_filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.not_equal(pc.utf8_trim_whitespace(cells), "")

    filled = is_filled(table.column(bag_column))
    if pc.all(filled).as_py():
        return table
    for cells in table.columns:
        filled = pc.or_(filled, is_filled(cells))
    return table.filter(filled)


def _records(
    path: Path, delimiter: str, *, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it ends on. Slow: for headers and errors."""
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as text:
        reader = csv.reader(text, delimiter=delimiter, strict=strict)
        last_line = 0
        try:
            for cells in reader:
                last_line = reader.line_num
                if any(cell.strip() for cell in cells):
                    yield last_line, cells
        except csv.Error as error:
            raise InputError(
                f"{path}, line {last_line + 1}: a quote is not closed at the end of its cell, or "
                f"the cell is too long ({error}). Close or remove the quote."
            ) from error


def _line_of_row(path: Path, delimiter: str, row: int) -> str:
    try:
        line, _ = next(islice(_records(path, delimiter), row + 1, None))
    except StopIteration:
        return f"data row {row + 1}"
    return f"line {line}"


def _check_rows(path: Path, delimiter: str, n_columns: int) -> int:
    """Name the first malformed row. If there is none, count the rows, the header among them."""
    n_rows = 0
    for line, cells in _records(path, delimiter, strict=True):
        if len(cells) != n_columns:
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {n_columns}. "
                "Give every row a cell for each column."
            )
        n_rows += 1
    return n_rows


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as CSV: {error}") from error
