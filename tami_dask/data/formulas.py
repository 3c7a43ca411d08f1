"""Cells that a spreadsheet would run as formulas: escaping them, and reading them back."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import as_number
from tami_dask.data.errors import notify

_SIGNS = "=+\\-@\uff1d\uff0b\uff0d\uff20"  # East Asian versions of Excel take the wide ones too.
# Where semicolons or tabs part the cells, quotes do not protect what follows one, or a line break.
_FORMULA = rf"(?=[^\S\t\r\n]*+\"*+[{_SIGNS}])"
_FORMULA_START = re.compile(rf"(?:^|(?<=[;\t\r\n])){_FORMULA}|^(?=[\t\r])")
_ESCAPE = re.compile(rf"(?:^|(?<=[;\t\r\n]))'{_FORMULA}|^'(?=[\t\r])")


def without_formulas(blocks: Iterable[dict[str, Array]]) -> Iterator[dict[str, Array]]:
    """The table with an apostrophe before whatever could start a formula. Numbers stay."""
    n_escaped = 0
    for given in blocks:
        block = {escaped(name): cells for name, cells in given.items()}  # One may name a class.
        safe = dict(block)
        for name, cells in block.items():
            if cells.dtype.kind in "OU":
                safe[name] = np.array([escaped(cell) for cell in cells.tolist()], dtype=object)
                n_escaped += int((safe[name] != cells).sum())
        yield safe
    if n_escaped:
        notify(
            f"Put an apostrophe in {n_escaped:,} cell(s) that a spreadsheet would run as formulas. "
            "--raw, Parquet and standard output give the exact values."
        )


def escaped(cell: str) -> str:
    safe = _FORMULA_START.sub("'", cell)
    return cell if safe == cell or as_number(cell) is not None else safe


def unescaped(cell: str) -> str:
    """The cell that `escaped` would turn into this one; otherwise this one, as for ``'tis``."""
    original = _ESCAPE.sub("", cell)
    return original if original != cell and escaped(original) == cell else cell
