"""CSV and its kin, cut between rows and parsed by pyarrow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tami_dask.data.bags import Array, offsets_of
from tami_dask.data.errors import InputError
from tami_dask.io.formats.bad_rows import BadRows
from tami_dask.io.formats.batches import Batch, Piece, Request
from tami_dask.io.formats.columns import choose_columns
from tami_dask.io.formats.dialect import sniff
from tami_dask.io.formats.quotes import REJECTED, Quotes
from tami_dask.io.formats.table_rows import batches_of_rows
from tami_dask.io.formats.tables import Columns
from tami_dask.io.formats.text_files import Chunk, TextFile, decodable, last_line_end
from tami_dask.store.places import Place

_RETURN = "\ufdd1"


def cut_delimited(path: Place, request: Request, folder: Place) -> list[Piece]:
    file = TextFile.at(path, request)
    dialect = sniff(path, file.head(), request)
    if dialect is None:
        return []
    table = DelimitedTable(
        dialect.delimiter,
        request.quotes,
        dialect.first_line,
        choose_columns(dialect.sample, request),
        BadRows(str(path), request.skip_bad_rows),
    )
    return table.pieces(file, folder)


@dataclass(frozen=True)
class DelimitedTable:
    delimiter: str
    quotes: bool | None
    """None takes them for quotes, but stops where they seem to be ordinary characters."""
    first_line: int
    columns: Columns
    bad_rows: BadRows

    @property
    def has_quotes(self) -> bool:
        return self.quotes is not False

    def pieces(self, file: TextFile, folder: Place) -> list[Piece]:
        rows_end = Quotes(self.delimiter.encode()).rows_end if self.has_quotes else last_line_end
        return [Piece(partial(self._read, c), c.nbytes) for c in file.chunks(folder, rows_end)]

    def tidied(self, text: bytes) -> bytes:
        """``text`` as pyarrow needs it, line for line."""
        if self.delimiter == " ":
            text = re.sub(rb"  +", b" ", text.replace(b"\t", b" "))
            return text.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
        return text

    def _read(self, chunk: Chunk) -> Iterator[Batch]:
        above = max(self.first_line - chunk.first_line, 0)
        text = b"".join(chunk.read().split(b"\n", above)[above:])
        first_line = chunk.first_line + above
        text = decodable(self.tidied(text), first_line, self.bad_rows, mark=REJECTED)
        if self.has_quotes:
            text = Quotes(self.delimiter.encode()).regular(text, first_line, self.bad_rows)
        if not text or text.isspace():
            return
        has_returns = b"\r" in text  # pyarrow would end a row at any of them.
        if has_returns:
            text = re.sub(rb"\r(?!\n)", _RETURN.encode(), text)
        table, lines = self._parse(text, first_line)
        if has_returns:
            table = [pc.replace_substring(cells, _RETURN, "\r") for cells in table]
        is_kept = _is_filled(table, self.columns.used[0])
        if REJECTED.encode() in text:
            for cells in table:
                is_kept &= ~np.asarray(pc.match_substring(cells, REJECTED))
        used = {index: table[index] for index in self.columns.used}
        if not is_kept.all():
            used = {index: cells.filter(is_kept) for index, cells in used.items()}
        if self.columns.text is not None:
            used[self.columns.text] = pc.utf8_trim_whitespace(used[self.columns.text])
        yield from batches_of_rows(used, lines[is_kept], self.columns, self.bad_rows)

    def _parse(self, text: bytes, first_line: int) -> tuple[list[pa.Array], Array]:
        """The columns of the rows that have a cell for each, and each such row's first line."""
        misfits: list[Any] = []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        # Every cell is read as text, so that no id is retyped and a bad number can be found again.
        names = [
            str(index) for index in range(len(self.columns.names) - len(self.columns.constants))
        ]
        try:
            parsed = pa.csv.read_csv(
                pa.py_buffer(text),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self.has_quotes and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowException as error:
            raise InputError(f"{self.bad_rows.source} cannot be read as CSV: {error}") from error
        table = [column.combine_chunks() for column in parsed.columns]
        fits = np.ones(parsed.num_rows + len(misfits), dtype=bool)
        fits[[row.number - 1 for row in misfits]] = False
        n_lines = np.ones(len(fits), dtype=np.int64)
        if text.count(b"\n", 0, -1) + 1 != len(fits):
            n_lines[fits] += sum(np.asarray(pc.count_substring(cells, "\n")) for cells in table)
            n_lines[~fits] += np.array([row.text.count("\n") for row in misfits], dtype=np.int64)
        lines = first_line + offsets_of(n_lines)[:-1]
        if self.quotes is None and self.delimiter != "," and (n_lines[fits] > 1).any():
            self._check_no_rows_swallowed(table, lines[fits])
        how = (
            "and quote a cell that holds the delimiter"
            if self.has_quotes
            else f"with {self.delimiter!r} between them and in none"
        )
        for row, line in zip(misfits, lines[~fits].tolist(), strict=True):
            if row.text.strip(self.delimiter + " \t") and REJECTED not in row.text:
                self.bad_rows.reject(
                    line,
                    f"the row has {row.actual_columns} cells, but the table has {len(names)} "
                    f"columns. Give it a cell for each, {how}.",
                )
        return table, lines[fits]

    def _check_no_rows_swallowed(self, table: list[pa.Array], lines: Array) -> None:
        """Two stray quotes can make one well-formed cell of all the rows between them."""
        mark = re.escape(self.delimiter)
        cell = rf"(?:[^{mark}\n ][^{mark}\n]*)?"
        then = rf"(?:{mark}{cell})"
        for index, cells in enumerate(table if 1 < len(table) <= 100 else []):
            before, after = (f"{then}{{{n}}}" for n in (index, len(table) - 1 - index))
            row = rf"\n[^{mark}\s][^{mark}\n]*{before}"
            is_rows = pc.match_substring_regex(
                cells, rf"^[^{mark}\n]*{after}(?:{row}{after})*{row}$"
            )
            if pc.any(is_rows).as_py():
                raise InputError(
                    f"{self.bad_rows.source}, line {lines[np.argmax(is_rows)]}: a quoted cell "
                    "holds what look like further rows. Give --no-quotes if quotes are ordinary "
                    "characters in this file, or --quotes if the cell is right."
                )


def _is_filled(table: list[pa.Array], likely_column: int) -> Array:
    """Whether each row has anything in it."""

    def is_filled(cells: pa.Array) -> Array:
        return np.array(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))

    filled = is_filled(table[likely_column])
    return filled if filled.all() else reduce(np.logical_or, map(is_filled, table))
