"""A long table, with an instance a row, as batches of bags."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tami_dask.bags import Array, Bags
from tami_dask.classes import NO_LABEL
from tami_dask.errors import InputError, notify
from tami_dask.readers.batches import Batch
from tami_dask.readers.columns import Columns


class _BadCellError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def table_batches(
    path: Path, tables: Iterable[pa.Table], columns: Columns, line_of_row: Callable[[int], str]
) -> Iterator[Batch]:
    """``line_of_row`` says where a row, counted from 0 through all ``tables``, is in the file."""
    rows_before, last_id = 0, ""
    for table in tables:
        if table.num_rows == 0:
            continue
        locate = partial(_shifted, line_of_row, rows_before)
        try:
            bags = _runs(table, columns)
        except _BadCellError as bad:
            raise InputError(f"{path}, {locate(bad.row)}: {bad.problem}") from None
        yield Batch(bags, str(path), columns.feature_names, fragments=True, line_of_row=locate)
        rows_before, last_id = rows_before + table.num_rows, bags.columns["ids"][-1]
    if last_id.lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        notify(f"{path}: {last_id!r} is read as a bag. If it is a row of sums, remove it.")


def _shifted(line_of_row: Callable[[int], str], shift: int, row: int) -> str:
    return line_of_row(shift + row)


def _runs(table: pa.Table, columns: Columns) -> Bags:
    """Each run of rows with one id and one label as a bag."""
    ids = _text(table.column(columns.bag), columns.names[columns.bag])
    if (ids == "").any():
        raise _BadCellError(
            int(np.argmax(ids == "")),
            f"the bag column {columns.names[columns.bag]!r} is empty. Give every row its bag's id.",
        )
    if columns.label is None:
        labels = np.full(len(ids), NO_LABEL, dtype=object)
    else:
        labels = _text(table.column(columns.label), columns.names[columns.label])
    by_column = [
        _numbers(table.column(index), columns.names[index], ids) for index in columns.features
    ]
    starts = np.flatnonzero(np.r_[True, (ids[1:] != ids[:-1]) | (labels[1:] != labels[:-1])])
    offsets = np.append(starts, len(ids)).astype(np.int64)
    return Bags(np.array(by_column).T, offsets, {"ids": ids[starts], "labels": labels[starts]})


def _text(cells: pa.ChunkedArray, name: str) -> Array:
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    try:
        text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    except pa.ArrowException:
        raise _BadCellError(
            0, f"column {name!r} holds {cells.type}, which cannot be read as text. Convert it."
        ) from None
    values: Array = text.fill_null("").to_numpy()
    return values


def _numbers(cells: pa.ChunkedArray, name: str, ids: Array) -> Array:
    """A column as float64, with NaN for an empty cell."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    values = _cast(cells)
    if values is None and (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        values = _cast(cells)
    if values is None:
        row = _first_uncastable(cells)
        cell = str(cells[row].as_py())
        fix = "Write decimals with a point and no separators" if "," in cell else "Correct it"
        raise _BadCellError(
            row,
            f"bag {ids[row]!r}, column {name!r} holds {cell[:60]!r}, which is not a number. "
            f"{fix}, or leave the column out with --exclude-column.",
        )
    return values


def _cast(cells: pa.ChunkedArray) -> Array | None:
    try:
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return values


def _first_uncastable(cells: pa.ChunkedArray) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(cells[low:middle]) is None else (middle, high)
    return low
