"""How a delimited file is laid out, judged from its first rows: the delimiter and the header."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tami_dask.data.errors import InputError, inform, notify
from tami_dask.io.formats import column_names as named
from tami_dask.io.formats.batches import Request
from tami_dask.io.formats.header import is_header, known_names
from tami_dask.io.formats.numbers import is_number
from tami_dask.io.formats.tables import Sample, check_column_count
from tami_dask.io.formats.text_files import LONGEST_ROW_BYTES, NOT_UTF8
from tami_dask.store.places import Place

# By preference: cells hold commas more often than semicolons, and spaces most often.
_DELIMITERS = "\t;|, "
_MOST_ROWS, _MOST_TITLE_ROWS = 1000, 50
_COMMENT_MARKS = "%", "#"
_COLUMN_COMMENT = re.compile(r"[%#]\s*col(?:umn)?\s*(\d+)\s*:(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    first_line: int
    """Where the data begins."""
    sample: Sample


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class _Merit(NamedTuple):
    """What speaks for a delimiter, weightiest first."""

    known_names: int
    makes_a_table: bool
    top_fits: bool
    is_no_space: bool
    agreement: float


def sniff(path: Place, head: bytes, request: Request) -> Dialect | None:
    """None if the file is blank."""
    lines = head.decode(errors="replace").split("\n")
    readings = [_Reading(lines, delimiter, request) for delimiter in _DELIMITERS]
    if not all(reading.rows for reading in readings):
        return None
    best = max(readings, key=_Reading.merit)
    top, *below = best.rows[best.start :]
    check_column_count(path, len(top.cells))
    above = lines[: top.first_line - 1]
    _remark_on_titles(path, above)
    comments = filter(None, map(_COLUMN_COMMENT.match, above))
    described = {int(comment[1]) - 1: comment[2].strip() for comment in comments}

    has_header = request.header
    if has_header is None and described and not known_names(top.cells, request):
        has_header = False
    elif has_header is None:
        has_header = is_header(
            path, top.first_line, top.cells, [row.cells for row in below], request
        )
    if has_header:
        if "\ufffd" in "".join(top.cells):
            raise InputError(f"{path}, line {top.first_line}: {NOT_UTF8}")
        names, rows = _completed(top.cells, below, lines), below
    else:
        names = [described.get(index, f"column {index + 1}") for index in range(best.width)]
        rows = [top, *below]
    fitting = [row.cells for row in rows if len(row.cells) == len(names)]
    values = list(zip(*fitting, strict=True)) or [()] * len(names)
    first_line = top.last_line + 1 if has_header else top.first_line
    return Dialect(best.delimiter, first_line, Sample(path, names, values, has_header))


class _Reading:
    """The first rows as one delimiter makes them, and which of them the table starts at."""

    def __init__(self, lines: list[str], delimiter: str, request: Request) -> None:
        self.delimiter, self._request = delimiter, request
        self.rows = _rows(lines, delimiter, quotes=request.quotes is not False)
        rows = [row for row in self.rows if not _is_comment(row)] or self.rows
        widths = Counter(len(row.cells) for row in reversed(rows))
        self.width, count = (widths.most_common(1) or [(0, 0)])[0]
        self._agreement = count / max(widths.total(), 1)
        self.start = self._find_start()

    def merit(self) -> _Merit:
        top = self.rows[self.start]
        makes_a_table = self.width > 1 and self._agreement > 0.5
        top_fits = len(top.cells) == self.width
        # With the wrong delimiter, a word in some text may pass for a column's name.
        is_credible = (self.start == 0 and self.delimiter != " ") or makes_a_table
        n_known = self._n_known(top) if is_credible else 0
        is_lone_text = n_known == 1 == len(top.cells)
        return _Merit(
            n_known,
            makes_a_table and not is_lone_text,
            top_fits,
            self.delimiter != " ",
            self._agreement,
        )

    def _find_start(self) -> int:
        """The header if it can be told by its names, or else the first row that is no title."""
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
        return known_names(row.cells, self._request)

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


def _rows(lines: list[str], delimiter: str, *, quotes: bool) -> list[_Row]:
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


def _completed(header: list[str], rows: list[_Row], lines: list[str]) -> list[str]:
    """The header, with an empty name for a column that all rows have and it lacks."""
    if not rows or any(len(row.cells) != len(header) + 1 for row in rows[:-1] or rows):
        return header
    if not any(row.cells[-1] for row in rows[:-1] or rows):  # Each row ends with a delimiter.
        return [*header, ""]
    # R writes its rows' names in quotes, and no name above them.
    are_distinct = len({row.cells[0] for row in rows}) == len(rows)
    return (
        ["", *header] if are_distinct and lines[rows[0].first_line - 1].startswith('"') else header
    )


def _remark_on_titles(path: Place, above: list[str]) -> None:
    lines = [line for raw in above if (line := raw.strip(_DELIMITERS + "\r"))]
    titles = [line for line in lines if not line.startswith((*_COMMENT_MARKS, "sep="))]
    if titles:
        notify(
            f"{path}: left out {len(lines)} line(s) above the table, such as {titles[0][:60]!r}."
        )
    elif lines:
        inform(f"{path}: passed over {len(lines)} line(s) of comments above the table")
