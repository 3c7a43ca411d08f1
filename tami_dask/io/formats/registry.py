"""The registry of file formats, and a file in one of them."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tami_dask.data.classes import NO_LABEL
from tami_dask.data.errors import InputError
from tami_dask.io.formats.arff import read_arff
from tami_dask.io.formats.bag_files import read_hdf5, read_npy
from tami_dask.io.formats.batches import Batch, Piece, Request
from tami_dask.io.formats.c45 import cut_c45, names_file_of
from tami_dask.io.formats.csv import cut_delimited
from tami_dask.io.formats.jsonl import cut_json_lines
from tami_dask.io.formats.matlab import read_matlab
from tami_dask.io.formats.parquet import cut_parquet
from tami_dask.io.formats.svm import read_svm
from tami_dask.io.formats.text_bags import read_document, read_lines
from tami_dask.store.places import Place

Cut = Callable[[Place, Request, Place], list[Piece]]
"""Divides a file among workers. The last argument is a folder for what it must unpack."""

_PACKED = re.compile(r"\.(gz|gzip|bz2|zst|zstd)$", re.IGNORECASE)


@dataclass(frozen=True)
class Format:
    cut: Cut
    suffixes: tuple[str, ...]
    is_table: bool = False
    """Whether it has columns to choose from."""
    bag_level: int | None = None
    """If the path names the bag: 0 for the file's own name, 1 for its folder's."""


def _whole(read: Callable[[Place, Request], Iterator[Batch]]) -> Cut:
    def cut(path: Place, request: Request, _: Place) -> list[Piece]:
        return [Piece(partial(read, path, request), unpacked_bytes(path))]

    return cut


FORMATS = {
    "csv": Format(cut_delimited, (".csv", ".tsv", ".tab", ".txt", ".data"), is_table=True),
    "jsonl": Format(cut_json_lines, (".jsonl", ".ndjson", ".json"), is_table=True),
    "parquet": Format(cut_parquet, (".parquet", ".pq"), is_table=True),
    "c45": Format(cut_c45, (), is_table=True),
    "arff": Format(_whole(read_arff), (".arff",)),
    "mat": Format(_whole(read_matlab), (".mat",)),
    "svm": Format(_whole(read_svm), (".svm",)),
    "h5": Format(_whole(read_hdf5), (".h5", ".hdf5"), bag_level=0),
    "npy": Format(_whole(read_npy), (".npy",), bag_level=0),
    "lines": Format(_whole(read_lines), (), bag_level=0),
    "documents": Format(_whole(read_document), (), bag_level=1),
}


def unpacked_name(path: Place) -> Path:
    return Path(_PACKED.sub("", path.name))


def unpacked_bytes(path: Place) -> int:
    """A guess, for sharing out work."""
    return path.stat().st_size * (4 if _PACKED.search(path.name) else 1)


def format_by_name(path: Place) -> str | None:
    suffix = unpacked_name(path).suffix.lower()
    if suffix in (".data", ".test") and names_file_of(path).is_file():
        return "c45"
    return next((name for name, known in FORMATS.items() if suffix in known.suffixes), None)


@dataclass(frozen=True, slots=True)
class Input:
    """A file of some format, or a store, with what its path says about it."""

    path: Place
    format: str
    bag: str | None = None
    label: str = NO_LABEL
    partition: tuple[tuple[str, str], ...] = ()
    """The columns that folders named ``key=value`` stand for."""

    @property
    def home(self) -> Place:
        """The folder that its bag lies in."""
        return self.path.parents[FORMATS[self.format].bag_level or 0]

    def check_readable(self) -> None:
        is_barred = isinstance(self.path, Path) and not os.access(self.path, os.R_OK)
        if is_barred or not self.path.is_file():
            raise InputError(f"{self.path} cannot be read. Check that it exists and is readable.")

    def pieces(self, request: Request, folder: Place) -> list[Piece]:
        self.check_readable()
        request = replace(request, partition=self.partition) if self.partition else request
        pieces = FORMATS[self.format].cut(self.path, request, folder)
        if self.bag is None:
            return pieces
        return [replace(piece, read=partial(self._named, piece)) for piece in pieces]

    def _named(self, piece: Piece) -> Iterator[Batch]:
        ids, labels = np.array([[self.bag], [self.label]], dtype=object)
        for batch in piece.read():
            yield replace(batch, bags=batch.bags.with_columns(ids=ids, labels=labels))
