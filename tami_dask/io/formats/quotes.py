"""The quoted cells of delimited text.

A line break inside one ends no row, so a file cannot be cut just anywhere. And pyarrow lets a
stray quote swallow the rows after it, so those must be found first.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tami_dask.io.formats.bad_rows import BadRows

REJECTED = "\ufdd0rejected\ufdd0"
"""Stands in a row that is to be dropped. Unicode reserves U+FDD0 for such private use."""

_CLOSE_IT = "Close it, or give --no-quotes if quotes are ordinary characters in this file."
_DOUBLE_THEM = 'Write a quote within a cell as "", not \\"; in Spark, set the option escape to ".'
_QUOTED = rb'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class Quotes:
    delimiter: bytes

    def rows_end(self, text: bytes) -> int:
        """Where the last whole row ends; 0 if there is none."""
        end = text.rfind(b"\n") + 1
        open_cells = self._open_cells(text[:end])
        while open_cells:
            end = text.rfind(b"\n", 0, open_cells[0]) + 1
            # That line break may itself lie within an earlier cell of the row.
            open_cells = [s for s in self._open_cells(text[:end]) if self._whole_cell(text, s)]
        return end

    def regular(self, text: bytes, first_line: int, bad_rows: BadRows) -> bytes:
        """``text`` without padding around quoted cells, and with rejected rows marked."""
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
        """The start of each quoted cell that is padded, with the cell, or malformed, with None."""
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
