"""The multi-instance form of SVMlight files: ``instance:bag:label index:value ...``.

The file is read twice, since a bag's label and the width depend on rows that may come last.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tami_dask.data.bags import MOST_FEATURES, csr, offsets_of
from tami_dask.data.errors import InputError
from tami_dask.io.formats.bad_rows import BadRows
from tami_dask.io.formats.batches import BATCH_BYTES, Batch, ReadOptions
from tami_dask.io.formats.instance_labels import InstanceLabels
from tami_dask.io.formats.svm_rows import Row, parse_entries, parse_key
from tami_dask.io.formats.text_files import TextFile
from tami_dask.io.formats.whole_bags import whole_bags
from tami_dask.store.places import Place

_COUNTS = re.compile(r"(\d{1,18})\s+(\d{1,18})", re.ASCII)
_ROW_OVERHEAD_BYTES = 400


def read_svm(path: Place, options: ReadOptions) -> Iterator[Batch]:
    file = _SvmFile(path, options)
    last_line_of: dict[str, int] = {}
    n_rows = largest_index = 0
    for row in file.rows():
        last_line_of[row.bag] = row.line
        largest_index = max(largest_index, int(row.columns.max(initial=-1)) + 1)
        n_rows += 1
    file.check_count(n_rows)
    width = file.stated_width or largest_index
    if n_rows and not width:
        raise InputError(f"{path} has no features. Write them as index:value after each label.")
    label_of = file.labels.by_bag()
    for rows in _runs_of_whole_bags(file.rows(), last_line_of):
        instances = csr(
            np.concatenate([row.values for row in rows]),
            np.concatenate([row.columns for row in rows]),
            offsets_of([len(row.values) for row in rows]),
            width,
        )
        instances.eliminate_zeros()
        ids = np.array([row.bag for row in rows], dtype=object)
        lines = np.array([row.line for row in rows], dtype=np.int64)
        for batch in whole_bags(str(path), instances, ids, label_of, lines, "line"):
            yield replace(batch, is_width_open=file.stated_width is None)


def _runs_of_whole_bags(rows: Iterator[Row], last_line_of: dict[str, int]) -> Iterator[list[Row]]:
    held: list[Row] = []
    nbytes = last_line = 0
    for row in rows:
        held.append(row)
        nbytes += row.values.nbytes + row.columns.nbytes + _ROW_OVERHEAD_BYTES
        last_line = max(last_line, last_line_of.get(row.bag, 0))
        if nbytes >= BATCH_BYTES and row.line == last_line:
            yield held
            held, nbytes = [], 0
    if held:
        yield held


@dataclass(frozen=True)
class _BadRowsListedOnce(BadRows):
    rejected: set[int | None] = field(default_factory=set)

    def reject(self, line: int | None, problem: str) -> None:
        if line not in self.rejected:
            super().reject(line, problem)
            self.rejected.add(line)


class _SvmFile:
    """A file's rows, and what is learnt about the file while they are read."""

    def __init__(self, path: Place, options: ReadOptions) -> None:
        self._path = path
        self._text = TextFile.at(path, options)
        self._bad_rows = _BadRowsListedOnce(str(path), options.skip_bad_rows)
        self._stated_rows: int | None = None
        self.stated_width: int | None = None
        self.labels = InstanceLabels(str(path), "line")

    def rows(self) -> Iterator[Row]:
        uncommented = (
            (n, text.partition("#")[0].rstrip()) for n, text in self._text.lines(self._bad_rows)
        )
        for rank, (line, text) in enumerate(pair for pair in uncommented if pair[1]):
            if rank == 0 and self._take_counts(line, text):
                continue
            try:
                bag, label, entries = parse_key(text, is_first=rank == 0)
                # A row skipped for its features still tells its bag's class.
                self.labels.add(bag, label, line)
                row = Row(line, bag, *parse_entries(entries, self.stated_width))
            except InputError as error:
                raise InputError(f"{self._path}, line {line}: {error}") from None
            except ValueError as problem:
                self._bad_rows.reject(line, str(problem))
            else:
                yield row

    def check_count(self, n_rows: int) -> None:
        most = n_rows + len(self._bad_rows.rejected)
        if self._stated_rows is not None and not n_rows <= self._stated_rows <= most:
            raise InputError(
                f"{self._path}: the line of counts announces {self._stated_rows:,} instances, but "
                f"{most:,} follow. Copy the file again if it was cut short, or correct that line."
            )

    def _take_counts(self, line: int, text: str) -> bool:
        if not (counts := _COUNTS.fullmatch(text)):
            return False
        self._stated_rows, self.stated_width = int(counts[1]), int(counts[2])
        if not 0 < self.stated_width <= MOST_FEATURES:
            raise InputError(
                f"{self._path}, line {line}: the line of counts announces {self.stated_width:,} "
                f"features, but 1 to {MOST_FEATURES:,} fit. Correct it, or hash the features."
            )
        return True
