"""Read a text file as UTF-8 with line feeds, in chunks, however it was compressed and encoded."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tami_dask.data.errors import InputError
from tami_dask.io.formats.batches import BadRows, ReadOptions
from tami_dask.store.blobs import Blob
from tami_dask.store.places import Place

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


CHUNK_BYTES = 16 * 2**20
LONGEST_ROW_BYTES = 64 * 2**20
NOT_UTF8 = "it is not UTF-8 text. Name the file's encoding, as in --encoding cp1252."
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d[1\x17]",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_NO_TEXT = {"a ZIP archive or an Excel workbook": b"PK\x03\x04", "compressed with xz": b"\xfd7zXZ"}
_MARKS = {  # The mark of UTF-32 begins with that of UTF-16.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_FIRST_BYTES = 2**16
RowsEnd = Callable[[bytes], int]
"""Where the last whole row of some text ends; 0 if it holds none."""


def last_line_end(text: bytes) -> int:
    return text.rfind(b"\n") + 1


@dataclass(frozen=True)
class TextFile:
    path: Place
    compression: str | None
    encoding: str
    mark_bytes: int = 0
    newline: bytes = b"\n"

    @classmethod
    def at(cls, path: Place, options: ReadOptions) -> TextFile:
        """Its first bytes tell the compression, and a byte order mark the encoding."""
        compression = compression_of(path)
        start = cls(path, compression, "utf-8")._first_block()
        for kind, magic in _NO_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {kind}. Unpack it, or save it as text.")
        marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        encoding = codecs.lookup(marked or options.encoding or "utf-8").name.removesuffix("-sig")
        if encoding != "utf-8":
            start = cls(path, compression, encoding)._first_block()
        if start.count(0) > len(start) // 8:
            raise InputError(
                f"{path} is binary, or UTF-16 without a byte order mark. Check --format, or give "
                "--encoding utf-16-le."
            )
        newline = re.search(rb"\r\n|\n|\r(?!\Z)", start)
        mark_bytes = len(codecs.BOM_UTF8) if marked == "utf-8" else 0
        return cls(path, compression, encoding, mark_bytes, newline[0] if newline else b"\n")

    def whole_rows(
        self, size: int, rows_end: RowsEnd = last_line_end
    ) -> Generator[tuple[int, bytes]]:
        """The text in runs of about ``size`` bytes, each with the number of its first line."""
        line, held = 1, b""
        for block in self._blocks(size):
            end = rows_end(held) if held else 0
            if len(held) - end > LONGEST_ROW_BYTES:
                line += held.count(b"\n", 0, end)
                raise InputError(
                    f"{self.path}, line {line}: the row is longer than {LONGEST_ROW_BYTES // 2**20}"
                    " MiB. Look for a quote that is not closed, or spread the bag over more rows."
                )
            if end:
                yield line, held[:end]
                line += held.count(b"\n", 0, end)
            held = held[end:] + block
        if held:
            yield line, held

    def head(self) -> bytes:
        """The first megabyte or so, and at least two lines if there are."""
        text = b""
        with closing(self.whole_rows(2**20)) as runs:
            for _, rows in runs:
                text += rows
                if text.strip().count(b"\n") >= 2:
                    break
        return text.replace(b"\r\n", b"\n")

    def chunks(self, folder: Place, rows_end: RowsEnd = last_line_end) -> list[Chunk]:
        """Cut the file for workers. One that they could not seek in is unpacked into ``folder``."""
        is_plain = (self.compression, self.encoding) == (None, "utf-8") and self.newline != b"\r"
        chunks, start = [], self.mark_bytes
        for line, text in self.whole_rows(CHUNK_BYTES, rows_end):
            content = (
                _Span(self.path, start, len(text)) if is_plain else Blob.write_in(folder, text)
            )
            chunks.append(Chunk(content, len(text), line, self.newline == b"\r\n"))
            start += len(text)
        return chunks

    def lines(self, bad_rows: BadRows) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, stripped, with its number."""
        for first_line, text in self.whole_rows(2**20):
            lines = decodable(text, first_line, bad_rows).decode().split("\n")
            for number, line in enumerate(map(str.strip, lines), first_line):
                if line:
                    yield number, line

    def _first_block(self) -> bytes:
        with closing(self._blocks(_FIRST_BYTES)) as blocks:
            return next(blocks, b"")

    def _blocks(self, size: int) -> Generator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            with unpacked(self.path, self.compression) as stream:
                stream.read(self.mark_bytes)
                while block := stream.read(size):
                    if self.encoding != "utf-8":
                        block = decoder.decode(block).encode()
                    yield block.replace(b"\r", b"\n") if self.newline == b"\r" else block
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding} text: {error}. Check --encoding."
            ) from error


@dataclass(frozen=True)
class Chunk:
    """Whole rows of a text file, as UTF-8."""

    content: Blob | _Span
    nbytes: int
    first_line: int
    has_crlf: bool

    def read(self) -> bytes:
        text = self.content.read()
        return text.replace(b"\r\n", b"\n") if self.has_crlf else text


@dataclass(frozen=True)
class _Span:
    path: Place
    start: int
    nbytes: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            text = file.read(self.nbytes)
        if len(text) != self.nbytes:
            raise InputError(f"{self.path} changed while it was read. Run the command again.")
        return text


def decodable(text: bytes, first_line: int, bad_rows: BadRows, mark: str | None = None) -> bytes:
    """``text`` with the lines that are not UTF-8 rejected: left blank, or else marked."""
    if is_utf8(text):
        return text
    lines = text.split(b"\n")
    for index, line in enumerate(lines):
        if not is_utf8(line):
            bad_rows.reject(first_line + index, NOT_UTF8)
            marked = mark and line.decode(errors="replace").replace("\ufffd", mark)
            lines[index] = (marked or "").encode()
    return b"\n".join(lines)


def is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def compression_of(path: Place) -> str | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


@contextmanager
def unpacked(path: Place, compression: str | None) -> Iterator[Any]:
    # pyarrow refuses zstd's long windows, with which large dumps such as Reddit's are made.
    long_windows: Any = {zstd.DecompressionParameter.window_log_max: 31}
    try:
        with (
            path.open("rb") as file,
            (
                zstd.open(file, options=long_windows)
                if compression == "zstd"
                else pa.input_stream(file, compression=compression)
            ) as stream,
        ):
            yield stream
    except (OSError, EOFError, zstd.ZstdError) as error:
        raise InputError(f"{path} cannot be read to its end: {error}") from error
