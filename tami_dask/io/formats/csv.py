"""CSV and other delimited text: find the dialect, cut the file between rows, and parse the chunks.

The `csv` module parses the first rows, and pyarrow the data. The delimiter is chosen here, with the
help of the column names: csv.Sniffer and CleverCSV take the spaces in a column of text for it, and
DuckDB's sniffer takes decimal commas for it and never spaces.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tami_dask.data.bags import Array, offsets_of
from tami_dask.data.errors import InputError, inform, notify
from tami_dask.io.formats import column_names as named
from tami_dask.io.formats.batches import BadRows, Batch, Piece, Request
from tami_dask.io.formats.columns import (
    Columns,
    Sample,
    check_column_count,
    choose_columns,
    is_number,
)
from tami_dask.io.formats.tables import batches_of_rows
from tami_dask.io.formats.text_files import (
    LONGEST_ROW_BYTES,
    NOT_UTF8,
    Chunk,
    TextFile,
    last_line_end,
    reject_non_utf8,
)
from tami_dask.store.places import Place

# By preference: cells hold commas more often than semicolons, and spaces most often.
_DELIMITERS = "\t;|, "
_MOST_ROWS, _MOST_TITLE_ROWS = 1000, 50
_COMMENT_MARKS = "%", "#"
_COLUMN_COMMENT = re.compile(r"[%#]\s*col(?:umn)?\s*(\d+)\s*:(.*)", re.IGNORECASE)
REJECTED = "\ufdd0rejected\ufdd0"
"""Marks a row that is to be dropped. Unicode reserves U+FDD0 for such private use."""
_RETURN = "\ufdd1"  # Replaces a lone carriage return while pyarrow parses.
_CLOSE_IT = "Close it, or give --no-quotes if quotes are ordinary characters in this file."
_DOUBLE_THEM = 'Write a quote within a cell as "", not \\"; in Spark, set the option escape to ".'
_QUOTED = rb'"(?:[^"]++|"")*+"'


def scan_csv(path: Place, request: Request, folder: Place) -> list[Piece]:
    """Find the file's dialect and columns, and cut it into pieces."""
    file = TextFile.at(path, request)
    dialect = sniff(path, file.head(), request)
    if dialect is None:
        return []
    table = CsvParser(
        dialect.delimiter,
        request.quotes,
        dialect.first_line,
        choose_columns(dialect.sample, request),
        BadRows(str(path), request.skip_bad_rows),
    )
    return table.pieces(file, folder)


# The dialect: the delimiter, any title, and the header.


@dataclass(frozen=True)
class Dialect:
    """The delimiter, and the table's column names and first rows."""

    delimiter: str
    first_line: int
    """The number of the first line of data."""
    sample: Sample


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class _Score(NamedTuple):
    """How well a delimiter fits. Scores compare as tuples, so the first field matters most."""

    n_known_names: int
    makes_a_table: bool
    top_fits: bool
    is_no_space: bool
    agreement: float


def sniff(path: Place, head: bytes, request: Request) -> Dialect | None:
    """Find the dialect from ``head``, the start of the file. Returns None if that is blank."""
    lines = head.decode(errors="replace").split("\n")
    candidates = [_Candidate(lines, delimiter, request) for delimiter in _DELIMITERS]
    if not all(candidate.rows for candidate in candidates):
        return None
    best = max(candidates, key=_Candidate.score)
    top, *below = best.rows[best.start :]
    check_column_count(path, len(top.cells))
    above = lines[: top.first_line - 1]
    _report_titles(path, above)
    comments = filter(None, map(_COLUMN_COMMENT.match, above))
    described = {int(comment[1]) - 1: comment[2].strip() for comment in comments}

    has_header = request.header
    if has_header is None and described and not count_known_names(top.cells, request):
        has_header = False
    elif has_header is None:
        has_header = is_header(
            path, top.first_line, top.cells, [row.cells for row in below], request
        )
    if has_header:
        if "\ufffd" in "".join(top.cells):
            raise InputError(f"{path}, line {top.first_line}: {NOT_UTF8}")
        names, rows = _pad_header(top.cells, below, lines), below
    else:
        names = [described.get(index, f"column {index + 1}") for index in range(best.width)]
        rows = [top, *below]
    fitting = [row.cells for row in rows if len(row.cells) == len(names)]
    values = list(zip(*fitting, strict=True)) or [()] * len(names)
    first_line = top.last_line + 1 if has_header else top.first_line
    return Dialect(best.delimiter, first_line, Sample(path, names, values, has_header))


class _Candidate:
    """The first rows parsed with one delimiter, and the row that the table then starts at."""

    def __init__(self, lines: list[str], delimiter: str, request: Request) -> None:
        self.delimiter, self._request = delimiter, request
        self.rows = _parse_head(lines, delimiter, quotes=request.quotes is not False)
        rows = [row for row in self.rows if not _is_comment(row)] or self.rows
        widths = Counter(len(row.cells) for row in reversed(rows))
        self.width, count = (widths.most_common(1) or [(0, 0)])[0]
        self._agreement = count / max(widths.total(), 1)
        self.start = self._find_start()

    def score(self) -> _Score:
        top = self.rows[self.start]
        makes_a_table = self.width > 1 and self._agreement > 0.5
        top_fits = len(top.cells) == self.width
        # With the wrong delimiter, a word in some text may pass for a column's name.
        is_credible = (self.start == 0 and self.delimiter != " ") or makes_a_table
        n_known = self._n_known(top) if is_credible else 0
        is_lone_text = n_known == 1 == len(top.cells)
        return _Score(
            n_known,
            makes_a_table and not is_lone_text,
            top_fits,
            self.delimiter != " ",
            self._agreement,
        )

    def _find_start(self) -> int:
        """The index of the row with known column names, or else of the first that is no title."""
        rows, request = self.rows[:_MOST_TITLE_ROWS], self._request
        first = next((index for index, row in enumerate(rows) if not self._is_title(row)), 0)
        if not rows or request.header is False:
            return first
        n_known = list(map(self._n_known, rows))
        best = max(range(first, -1, -1), key=n_known.__getitem__)
        if n_known[best]:
            return best
        # A title may be as wide as the table. But "bag" may be a label, which would come again.
        known = [index for index, count in enumerate(n_known) if count]
        has_positions = any(map(named.is_position, request.named_columns))
        if len(known) == 1 and not has_positions and self._names_bags(rows[known[0]]):
            return known[0]
        return first

    def _n_known(self, row: _Row) -> int:
        if self._request.header is False or _COLUMN_COMMENT.match(" ".join(row.cells[:3])):
            return 0
        could_be_prose = self.delimiter == " " or _is_comment(row)
        if could_be_prose and len(row.cells) not in (self.width, self.width - 1):
            return 0
        return count_known_names(row.cells, self._request)

    def _names_bags(self, row: _Row) -> bool:
        is_given = named.columns_called(self._request.bag_column, row.cells)
        is_found = is_given or any(named.is_named(cell, named.BAG) for cell in row.cells)
        return bool(is_found) and len(row.cells) == self.width

    def _is_title(self, row: _Row) -> bool:
        n_numbers = sum(map(is_number, row.cells[:100]))
        if _is_comment(row):
            # Parted by spaces, a comment may have as many words as the table has columns.
            return len(row.cells) != self.width or (self.delimiter == " " and not n_numbers)
        if self._request.header is False or 2 * n_numbers >= len(row.cells[:100]) > 1:
            return False
        return len(row.cells) != self.width or sum(map(bool, row.cells)) < min(self.width, 2)


def _parse_head(lines: list[str], delimiter: str, *, quotes: bool) -> list[_Row]:
    """Parse up to `_MOST_ROWS` rows, and drop the blank ones."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW_BYTES))
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines[:_MOST_ROWS]]
    reader = csv.reader(
        io.StringIO("\n".join(lines).replace("\r", " ")),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )
    rows, last_line = [], 0
    for raw in islice(reader, _MOST_ROWS):
        cells = [cell.strip() for cell in raw]
        if delimiter == " " and cells[:1] == ["#"]:  # NumPy writes its header as a comment.
            cells = ["#" + "".join(cells[1:2]), *cells[2:]]
        if any(cells):
            rows.append(_Row(last_line + 1, reader.line_num, cells))
        last_line = reader.line_num
    return rows


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith(_COMMENT_MARKS)


def _pad_header(header: list[str], rows: list[_Row], lines: list[str]) -> list[str]:
    """Add an empty name to ``header`` if all rows have one more cell than it has."""
    if not rows or any(len(row.cells) != len(header) + 1 for row in rows[:-1] or rows):
        return header
    if not any(row.cells[-1] for row in rows[:-1] or rows):  # Each row ends with a delimiter.
        return [*header, ""]
    # R writes its rows' names in quotes, and no name above them.
    are_distinct = len({row.cells[0] for row in rows}) == len(rows)
    return (
        ["", *header] if are_distinct and lines[rows[0].first_line - 1].startswith('"') else header
    )


def _report_titles(path: Place, above: list[str]) -> None:
    lines = [line for raw in above if (line := raw.strip(_DELIMITERS + "\r"))]
    titles = [line for line in lines if not line.startswith((*_COMMENT_MARKS, "sep="))]
    if titles:
        notify(
            f"{path}: left out {len(lines)} line(s) above the table, such as {titles[0][:60]!r}."
        )
    elif lines:
        inform(f"{path}: passed over {len(lines)} line(s) of comments above the table")


def count_known_names(cells: Sequence[str], request: Request) -> int:
    """How many cells are names that the user gave, or usual names such as ``bag`` and ``label``."""
    given = [column for column in request.named_columns if not named.is_position(column)]
    given += filter(None, request.usual.columns)
    known = {index for column in given for index in named.columns_called(column, cells)}
    kinds = named.BAG, named.LABEL, named.TEXT
    short = ((i, cell) for i, cell in enumerate(cells) if len(cell) < 20 and not is_number(cell))
    return len(known | {i for i, cell in short if any(named.is_named(cell, k) for k in kinds)})


def is_header(
    path: Place, line: int, top: Sequence[str], below: Sequence[Sequence[str]], request: Request
) -> bool:
    """Whether the row ``top`` names the columns. Raises InputError if it could be data too."""
    below = [row for row in below if len(row) == len(top)]

    def recurs(index: int) -> bool:
        return any(row[index] == top[index] for row in below)

    if request.is_label_table and len(top) == 2:  # Taken for data, a header only matches no bag.
        names_ids = any(named.is_named(cell, named.ROW_ID) for cell in top)
        return names_ids or bool(
            count_known_names([c for i, c in enumerate(top) if not recurs(i)], request)
        )
    if not request.named_columns or not all(map(named.is_position, request.named_columns)):
        return True
    flagged = {"--bag-column": request.bag_column, "--label-column": request.label_column}
    unnamed = [""] * len(top)
    keys = [named.find_column(path, unnamed, c, f) for f, c in flagged.items() if c is not None]
    if all(top != [str(first + i) for i in range(len(top))] for first in (0, 1)):
        if any(map(recurs, keys)) or all(map(is_number, top)):
            return False
        tops_numbers = (
            below and not is_number(cell) and all(is_number(row[index]) for row in below)
            for index, cell in enumerate(top)
        )
        if count_known_names(top, request) or any(tops_numbers):
            return True
    raise InputError(
        f"{path}, line {line} may be a header or data. Say which, with --header or --no-header."
    )


# Parsing the rows.


@dataclass(frozen=True)
class CsvParser:
    """Parses the chunks of one delimited file into batches."""

    delimiter: str
    quotes: bool | None
    """Whether ``"`` quotes cells. None assumes so, but refuses text where it seems not to."""
    first_line: int
    columns: Columns
    bad_rows: BadRows

    @property
    def has_quotes(self) -> bool:
        return self.quotes is not False

    def pieces(self, file: TextFile, folder: Place) -> list[Piece]:
        rows_end = Quotes(self.delimiter.encode()).rows_end if self.has_quotes else last_line_end
        return [Piece(partial(self._read, c), c.nbytes) for c in file.chunks(folder, rows_end)]

    def preprocess(self, text: bytes) -> bytes:
        """Prepare ``text`` for pyarrow, without changing its line numbers."""
        if self.delimiter == " ":
            text = re.sub(rb"  +", b" ", text.replace(b"\t", b" "))
            return text.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
        return text

    def _read(self, chunk: Chunk) -> Iterator[Batch]:
        above = max(self.first_line - chunk.first_line, 0)
        text = b"".join(chunk.read().split(b"\n", above)[above:])
        first_line = chunk.first_line + above
        text = reject_non_utf8(self.preprocess(text), first_line, self.bad_rows, mark=REJECTED)
        if self.has_quotes:
            text = Quotes(self.delimiter.encode()).normalize(text, first_line, self.bad_rows)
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
        """Return the columns as text, and the line that each row starts on.

        Rows with too few or too many cells are rejected.
        """
        invalid: list[Any] = []

        def skip_invalid(row: Any) -> str:
            invalid.append(row)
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
                    invalid_row_handler=skip_invalid,
                ),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowException as error:
            raise InputError(f"{self.bad_rows.source} cannot be read as CSV: {error}") from error
        table = [column.combine_chunks() for column in parsed.columns]
        fits = np.ones(parsed.num_rows + len(invalid), dtype=bool)
        fits[[row.number - 1 for row in invalid]] = False
        n_lines = np.ones(len(fits), dtype=np.int64)
        if text.count(b"\n", 0, -1) + 1 != len(fits):
            n_lines[fits] += sum(np.asarray(pc.count_substring(cells, "\n")) for cells in table)
            n_lines[~fits] += np.array([row.text.count("\n") for row in invalid], dtype=np.int64)
        lines = first_line + offsets_of(n_lines)[:-1]
        if self.quotes is None and self.delimiter != "," and (n_lines[fits] > 1).any():
            self._check_no_rows_swallowed(table, lines[fits])
        how = (
            "and quote a cell that holds the delimiter"
            if self.has_quotes
            else f"with {self.delimiter!r} between them and in none"
        )
        for row, line in zip(invalid, lines[~fits].tolist(), strict=True):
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
    """A mask of the rows that are not blank. ``likely_column`` is checked first, for speed."""

    def is_filled(cells: pa.Array) -> Array:
        return np.array(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))

    filled = is_filled(table[likely_column])
    return filled if filled.all() else reduce(np.logical_or, map(is_filled, table))


# Quoted cells. A line break inside one ends no row, so a file cannot be cut at just any line.
# And pyarrow lets a stray quote swallow the rows after it, so those must be found first.


@dataclass(frozen=True)
class Quotes:
    """Finds the quoted cells in text with this delimiter."""

    delimiter: bytes

    def rows_end(self, text: bytes) -> int:
        """The offset at which the last whole row of ``text`` ends; 0 if there is none."""
        end = text.rfind(b"\n") + 1
        open_cells = self._open_cells(text[:end])
        while open_cells:
            end = text.rfind(b"\n", 0, open_cells[0]) + 1
            # That line break may itself lie within an earlier cell of the row.
            open_cells = [s for s in self._open_cells(text[:end]) if self._whole_cell(text, s)]
        return end

    def normalize(self, text: bytes, first_line: int, bad_rows: BadRows) -> bytes:
        """Strip the spaces around quoted cells, and put `REJECTED` in place of malformed ones."""
        parts, done = [], 0
        for start, cell in self._irregular_cells(text):
            parts.append(text[done:start])
            first_line += text.count(b"\n", done, start)
            if cell is not None:
                parts.append(cell[1])
                first_line, done = first_line + cell[1].count(b"\n"), cell.end()
                continue
            done = _line_end(text, start)
            remedy = _DOUBLE_THEM if rb"\"" in text[start:done] else _CLOSE_IT
            bad_rows.reject(first_line, f"a quote is not closed at the end of its cell. {remedy}")
            # The row may have begun lines earlier, so the parser is left to find and drop it.
            parts.append(REJECTED.encode())
        return b"".join([*parts, text[done:]]) if parts else text

    def _open_cells(self, text: bytes) -> list[int]:
        starts = (start for start, cell in self._irregular_cells(text) if cell is None)
        return [start for start in starts if not self._padded_quote.match(text, start)]

    def _irregular_cells(self, text: bytes) -> Iterator[tuple[int, re.Match[bytes] | None]]:
        """Yield the start and match of each padded quoted cell; for a malformed one, None."""
        place = 0 if b'"' in text else len(text)
        while (place := self._regular_text.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            start = place
            while start and text[start - 1] == ord(" ") != self.delimiter[0]:
                start -= 1
            if start and text[start - 1 : start] not in (self.delimiter, b"\n"):
                place += 1  # In the middle of a cell, a quote is an ordinary character.
                continue
            cell = self._whole_cell(text, start)
            yield start, cell
            place = cell.end() if cell else _line_end(text, place)

    def _whole_cell(self, text: bytes, start: int) -> re.Match[bytes] | None:
        cell = self._padded_quote.match(text, start)
        ends = self.delimiter, b"\n", b"\r", b""
        return cell if cell and text[cell.end() : cell.end() + 1] in ends else None

    @cached_property
    def _regular_text(self) -> re.Pattern[bytes]:
        mark = re.escape(self.delimiter)
        return re.compile(rb'(?:[^"]++|(?<![^%b\n])%b(?![^%b\r\n]))*+' % (mark, _QUOTED, mark))

    @cached_property
    def _padded_quote(self) -> re.Pattern[bytes]:
        padding = b"" if self.delimiter == b" " else b" *"
        return re.compile(b"%b(%b)%b" % (padding, _QUOTED, padding))


def _line_end(text: bytes, place: int) -> int:
    end = text.find(b"\n", place)
    return len(text) if end < 0 else end
