"""Cells as numbers."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tami_dask.data.bags import Array

_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.ASCII | re.I)
_WITH_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.ASCII | re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)


def is_number(cell: str) -> bool:
    """Whether it is meant as one, with whichever separators."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def has_decimal_commas(cells: Iterable[Any]) -> bool:
    """Only if some comma cannot be a thousands separator, and no number has a point."""
    numbers = [cell.strip() for cell in cells if isinstance(cell, str) and is_number(cell)]
    return not any("." in cell for cell in numbers) and any(
        _WITH_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in numbers
    )


def is_string(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_floats(cells: pa.Array, decimal_comma: bool) -> Array | None:
    """float64, with NaN for an empty cell; None if any cell is no number."""
    if is_string(cells) and decimal_comma:
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    values = _cast(cells)
    if values is None and is_string(cells):
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        truth = pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"], cells.type))
        values = _cast(pc.coalesce(truth.cast(cells.type), cells))
    return values


def rows_of_no_numbers(cells: pa.Array, decimal_comma: bool) -> Iterator[int]:
    """The rows that `as_floats` fails on."""
    if not is_string(cells):
        yield from range(len(cells))
        return
    plain = rf"^-?\d+(\{',' if decimal_comma else '.'}\d+)?([eE][+-]?\d\d?)?$"
    is_plain = pc.match_substring_regex(cells, plain).fill_null(True)
    fails = cache(lambda cell: as_floats(pa.array([cell]), decimal_comma) is None)
    others = np.flatnonzero(~np.asarray(is_plain)).tolist()
    yield from (row for row in others if fails(cells[row].as_py()))


def remedy_for(cell: str, decimal_comma: bool) -> str:
    if not is_number(cell):
        return "Correct it, leave the column out with --exclude-column, or give it as --text-column"
    if decimal_comma:
        return "The file has decimal commas: write every number so, with no other separators"
    return "Write decimals with a point and no separators, or give --decimal-comma"


def _cast(cells: pa.Array) -> Array | None:
    try:
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return values
