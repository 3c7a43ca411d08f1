"""Tables of results, streamed to standard output, a CSV file or a Parquet file."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tami_dask.bags import Array
from tami_dask.errors import InputError
from tami_dask.store.manifests import local_path
from tami_dask.store.publishing import check_parent, draft_path
from tami_dask.workflows.formulas import without_formulas

Block = dict[str, Array]
Writer = Callable[[Any, Iterable[Block]], None]


@dataclass(frozen=True)
class TableOutput:
    path: Path | None
    writer: Writer
    overwrite: bool = False

    @classmethod
    def at(
        cls, out: str | None, *, inputs: Sequence[str], overwrite: bool, raw: bool = False
    ) -> "TableOutput":
        if out is None:
            return cls(None, _write_csv)
        path = local_path(out)
        csv_writer = _write_csv if raw else _write_csv_for_spreadsheets
        writer = {".csv": csv_writer, ".parquet": _write_parquet}.get(Path(out).suffix.lower())
        if writer is None:
            raise InputError(f"--out {out} must end in .csv or .parquet.")
        check_parent(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} already exists and is no file. Choose another path.")
        if path in map(local_path, inputs):
            raise InputError(f"--out {out} is the input itself. Choose another path.")
        return cls(path, writer, overwrite)

    def write(self, blocks: Iterable[Block]) -> bool:
        """False if the file holds exactly this table already."""
        if self.path is None:
            self.writer(sys.stdout.buffer, blocks)
            return True
        if self.path.exists() and self.path.stat().st_size and not self.overwrite:
            with self.path.open("rb") as existing:
                comparison = _Comparison(self.path, existing)
                self.writer(comparison, blocks)
                comparison.finish()
            return False
        with draft_path(self.path) as draft:
            with draft.open("wb") as file:
                self.writer(file, blocks)
                os.fsync(file.fileno())
            draft.replace(self.path)
        return True


class _Comparison(io.RawIOBase):
    """Takes the bytes of a new table, and objects to the first that a file does not have too."""

    def __init__(self, path: Path, existing: io.BufferedReader) -> None:
        self._path, self._existing = path, existing

    def writable(self) -> bool:
        return True

    def write(self, new: Any) -> int:
        self._require(self._existing.read(len(new)) == bytes(new))
        return len(new)

    def finish(self) -> None:
        self._require(not self._existing.read(1))

    def _require(self, same: bool) -> None:
        if not same:
            raise InputError(
                f"{self._path} already holds something else. Choose another path, or replace it "
                "with --overwrite."
            )


def _write_csv(file: Any, blocks: Iterable[Block]) -> None:
    for index, block in enumerate(blocks):
        text = io.StringIO()
        # With this terminator both line-break characters get quoted, on every Python.
        writer = csv.writer(_LineFeeds(text), lineterminator="\r\n")
        if index == 0:
            writer.writerow(block)
        writer.writerows(zip(*(column.tolist() for column in block.values()), strict=True))
        file.write(text.getvalue().encode())
        file.flush()


def _write_csv_for_spreadsheets(file: Any, blocks: Iterable[Block]) -> None:
    _write_csv(file, without_formulas(blocks))


@dataclass(frozen=True)
class _LineFeeds:
    text: io.StringIO

    def write(self, row: str) -> None:
        self.text.write(row.removesuffix("\r\n") + "\n")


def _write_parquet(file: Any, blocks: Iterable[Block]) -> None:
    import pyarrow.parquet as pq

    with ExitStack() as cleanup:
        writer = None
        for table in map(pa.table, blocks):
            writer = writer or cleanup.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)
