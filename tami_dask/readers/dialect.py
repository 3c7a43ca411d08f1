"""How a delimited file is laid out, judged from its first rows: the delimiter and the header."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tami_dask.errors import InputError, inform, notify
from tami_dask.readers import column_names as named
from tami_dask.readers.batches import Request
from tami_dask.readers.columns import Sample, check_column_count
from tami_dask.readers.numbers import is_number
from tami_dask.readers.text_files import LONGEST_ROW_BYTES, NOT_UTF8

# By preference: cells hold commas more often than semicolons, and spaces most often.
_DELIMITERS = "\t;|, "
_MOST_ROWS, _MOST_TITLE_ROWS = 1000, 50
_COMMENT_MARKS = "%", "#"
_COLUMN_COMMENT = re.compile(r"^[%#]\s*col(?:umn)?\s*(\d+)\s*:(.*)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    first_line: int
    """Where the data begins."""
    sample: Sample


@dataclass(frozen=True)
class _Row:
    first_line: int
    last_line: int
    cells: list[str]


def sniff(path: Path, head: bytes, request: Request) -> Dialect | None:
    """None if the file is blank."""
    text = head.decode(errors="replace")
    readings = [_Reading(text, delimiter, request) for delimiter in _DELIMITERS]
    if not all(reading.rows for reading in readings):
        return None
    best = max(readings, key=_Reading.merit)
    top, *below = best.rows[best.start :]
    check_column_count(path, len(top.cells))
    above = text.split("\n", top.first_line - 1)[:-1]
    _remark_on_titles(path, above)
    below = [row for row in below if len(row.cells) == len(top.cells)]
    described = {int(n) - 1: name.strip() for n, name in _COLUMN_COMMENT.findall("\n".join(above))}
    has_header = request.header
    if has_header is None:
        is_described = described and not best.names_bags(top)
        has_header = not is_described and (
            best.names_bags(top) or _is_header(path, top, below, request)
        )
    if has_header and "\ufffd" in "".join(top.cells):
        raise InputError(f"{path}, line {top.first_line}: {NOT_UTF8}")
    names = [described.get(index, f"column {index + 1}") for index in range(len(top.cells))]
    rows = below if has_header else [top, *below]
    values = list(zip(*(row.cells for row in rows), strict=True)) or [()] * len(names)
    sample = Sample(path, top.cells if has_header else names, values, has_header)
    return Dialect(best.delimiter, top.last_line + 1 if has_header else top.first_line, sample)


class _Reading:
    """The first rows as one delimiter makes them, and which of them the table starts at."""

    def __init__(self, text: str, delimiter: str, request: Request) -> None:
        self.delimiter, self._request = delimiter, request
        self.rows = _rows(text, delimiter, request.quotes)
        widths = Counter(len(row.cells) for row in reversed(self.rows) if not _is_comment(row))
        self._width, count = (widths.most_common(1) or [(0, 0)])[0]
        self._agreement = count / max(widths.total(), 1)
        self.start = max(
            range(min(len(self.rows), _MOST_TITLE_ROWS)),
            key=lambda index: self._promise(self.rows[index]),
            default=0,
        )

    def merit(self) -> tuple[bool, bool, bool, bool, float]:
        top = self.rows[self.start]
        is_table = len(top.cells) > 1 and self._agreement > 0.5
        is_lone_text = self.delimiter == "," and self._is_lone_text(top)
        names_bags = self.names_bags(top)
        return (
            is_lone_text or (names_bags and self.delimiter != " "),
            names_bags and len(top.cells) == self._width,
            is_table,
            self.delimiter != " ",
            self._agreement,
        )

    def names_bags(self, row: _Row) -> bool:
        column = self._request.bag_column
        if self._request.header is False or len(row.cells) < 2:
            return False
        if _COLUMN_COMMENT.match(" ".join(row.cells[:3])):
            return False
        if len(row.cells) != self._width and (self.delimiter == " " or _is_comment(row)):
            return False
        if not named.is_position(column) and named.columns_called(column, row.cells):
            return True
        is_first = row is self.rows[0]
        # With positions the file may well have no header, and "bag" may be one of its labels.
        return (is_first or not named.is_position(column)) and any(
            named.is_named(cell, named.BAG) for cell in row.cells if len(cell) < 20
        )

    def _is_lone_text(self, row: _Row) -> bool:
        column = self._request.text_column
        return len(row.cells) == 1 and bool(
            named.is_named(row.cells[0], named.TEXT) or named.columns_called(column, row.cells)
        )

    def _promise(self, row: _Row) -> tuple[bool, bool]:
        is_full = len(row.cells) == self._width and sum(map(bool, row.cells)) >= min(self._width, 2)
        # Parted by spaces, a comment may have as many words as the table has columns.
        is_prose = self.delimiter == " " and _is_comment(row) and not any(map(is_number, row.cells))
        return self.names_bags(row), is_full and not is_prose


def _rows(text: str, delimiter: str, quotes: bool) -> list[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW_BYTES))
    if delimiter == " ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n")[:_MOST_ROWS])
    reader = csv.reader(
        io.StringIO(text.replace("\r", " ")),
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


def _remark_on_titles(path: Path, above: list[str]) -> None:
    lines = [line for raw in above if (line := raw.strip(_DELIMITERS + "\r"))]
    titles = [line for line in lines if not line.startswith((*_COMMENT_MARKS, "sep="))]
    if titles:
        notify(
            f"{path}: left out {len(lines)} line(s) above the table, such as {titles[0][:60]!r}."
        )
    elif lines:
        inform(f"{path}: passed over {len(lines)} line(s) of comments above the table")


def _is_header(path: Path, top: _Row, below: list[_Row], request: Request) -> bool:
    """For a first row in which no cell names the bags."""
    cells = top.cells
    if request.is_label_table:
        known = named.LABEL, named.ROW_ID
        is_known = any(named.is_named(cell, kind) for cell in cells for kind in known)
        return (
            is_known or len(cells) != 2 or bool(named.columns_called(request.label_column, cells))
        )
    if not all(map(named.is_position, request.named_columns)) or not request.named_columns:
        return True
    keys = [
        named.find_column(path, [""] * len(cells), column, flag)
        for flag, column in [
            ("--bag-column", request.bag_column),
            ("--label-column", request.label_column),
        ]
        if column is not None and not (request.has_label_table and flag == "--label-column")
    ]
    counts_columns = any(cells == [str(n + i) for i in range(len(cells))] for n in (0, 1))
    if not counts_columns:
        recurs = any(cells[key] == row.cells[key] for key in keys for row in below)
        if recurs or all(map(is_number, cells)):
            return False
        tops_numbers = any(
            not is_number(cell) and all(is_number(row.cells[index]) for row in below)
            for index, cell in enumerate(cells)
        )
        if request.bag_column is None or (below and tops_numbers):
            return True
    raise InputError(
        f"{path}: line {top.first_line} may be a header or data. Say which, with --header or "
        "--no-header."
    )
