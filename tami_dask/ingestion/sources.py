"""What can be ingested: files, stores, a corpus, or bags in memory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tami_dask.bags import bundles
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Shard
from tami_dask.errors import InputError, notify
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.remarks import Remarks, with_messages
from tami_dask.readers.arrays import described, read_arrays
from tami_dask.readers.batches import Batch, Piece, ReadOptions, Request
from tami_dask.readers.c45 import names_file_of
from tami_dask.readers.formats import FORMATS, unpacked_bytes
from tami_dask.readers.inputs import STORE, Input, Location, find_inputs
from tami_dask.schema import Schema
from tami_dask.store.bag_store import BagStore
from tami_dask.store.digests import file_digest
from tami_dask.store.manifests import local_path

_MOST_FILES_PER_TASK = 1000


class Source(ABC):
    name: str
    request: Request | None = None
    """How files are read. None for bags in memory, which the calling process reads itself."""
    label_table: Path | None = None

    @abstractmethod
    def pieces(self, engine: Engine, folder: Path, remarks: Remarks) -> list[Piece]: ...

    @abstractmethod
    def identity(self, engine: Engine) -> Any:
        """A JSON value that changes with the contents; None if a repeat cannot be known."""


@dataclass(frozen=True)
class Sized:
    """An item of work, weighed so that a task gets neither too few nor too many."""

    item: Any
    nbytes: int


def tasks_of(items: Iterable[Sized], block_bytes: int) -> list[list[Any]]:
    least = block_bytes // _MOST_FILES_PER_TASK
    weighed = (Sized(sized.item, max(sized.nbytes, least)) for sized in items)
    return [[sized.item for sized in bundle] for bundle in bundles(weighed, block_bytes)]


class Files(Source):
    """Files, globs, folders and stores, one after another."""

    request: Request

    def __init__(
        self,
        locations: Sequence[Location],
        options: ReadOptions,
        layout: Layout,
        labels: Location | None = None,
    ) -> None:
        self.name = ", ".join(map(str, locations[:3])) + (", ..." if len(locations) > 3 else "")
        self.label_table = None if labels is None else local_path(labels)
        self.request = Request(
            **asdict(options),
            splits_text=layout.text_settings.split is not None,
            has_label_table=labels is not None,
        )
        self.inputs = find_inputs(locations, self.request, self.label_table)
        self._sized = [Sized(found, _bytes_of(found)) for found in self.inputs]
        self.nbytes = sum(sized.nbytes for sized in self._sized)
        has_tables = any(
            found.format in FORMATS and FORMATS[found.format].is_table for found in self.inputs
        )
        if options.named_columns and not has_tables and labels is None:
            notify(f"{self.name} is no table: options that name a column do not apply to it.")

    def pieces(self, engine: Engine, folder: Path, remarks: Remarks) -> list[Piece]:
        cut = partial(with_messages, partial(_cut, self.request, folder))
        by_task = remarks.heard(engine.run("scanning", cut, self._tasks(engine), "files"))
        return [piece for files in by_task for pieces in files for piece in pieces]

    def identity(self, engine: Engine) -> Any:
        by_task = engine.run("checksums", _identities, self._tasks(engine), "files")
        labels = self.label_table and self.label_table.is_file() and file_digest(self.label_table)
        return [[entry for files in by_task for entry in files], labels, asdict(self.request)]

    def _tasks(self, engine: Engine) -> list[list[Input]]:
        for found in self.inputs[0], self.inputs[-1]:
            engine.executor.require_shared(found.path, "Put the files where all workers see them.")
        return tasks_of(self._sized, engine.block_bytes)


class BagsInMemory(Source):
    """A corpus, or an iterable of arrays or of lists of texts, which is read once."""

    name = "The data"

    def __init__(
        self,
        bags: Iterable[Any],
        labels: Iterable[Any] | None = None,
        ids: Iterable[Any] | None = None,
        feature_names: Iterable[str] | None = None,
        known_as: Any = None,
    ) -> None:
        check_is_bags(bags)
        names = None if feature_names is None else tuple(map(str, feature_names))
        self._known_as = known_as
        batches = (
            _batches_of_corpus(bags) if isinstance(bags, Corpus) else read_arrays(bags, self.name)
        )
        self._read = partial(described, batches, labels, ids, names)

    def pieces(self, engine: Engine, folder: Path, remarks: Remarks) -> list[Piece]:  # noqa: ARG002
        return [Piece(self._read, 0)]

    def identity(self, engine: Engine) -> Any:  # noqa: ARG002
        return self._known_as


def check_is_bags(bags: Any) -> None:
    if not isinstance(bags, Iterable) or isinstance(bags, str | bytes | dict):
        raise InputError(
            f"Expected a list of bags or a corpus, not {type(bags).__name__}. "
            "Read a file with read_bags(path), and a store with open_store(path)."
        )


def locations_in(source: Any) -> list[Location] | None:
    """The paths, if ``source`` is a path or a list of them."""
    candidates = list(source) if isinstance(source, list | tuple) else [source]
    all_paths = candidates and all(isinstance(item, str | os.PathLike) for item in candidates)
    return candidates if all_paths else None


def _bytes_of(found: Input) -> int:
    if found.format == STORE:
        return BagStore.open(found.path).nbytes
    return unpacked_bytes(found.path) if found.path.exists() else 0


def _cut(request: Request, folder: Path, inputs: list[Input]) -> list[list[Piece]]:
    return [
        _pieces_of_store(open_store(found.path))
        if found.format == STORE
        else found.pieces(request, folder)
        for found in inputs
    ]


def _identities(inputs: list[Input]) -> list[Any]:
    def digests(found: Input) -> list[str]:
        if found.format == STORE:
            return [BagStore.open(found.path).digest]
        found.check_readable()
        declarations = [names_file_of(found.path)] if found.format == "c45" else []
        return [file_digest(path) for path in (found.path, *declarations) if path.is_file()]

    return [[digests(found), found.format, found.bag, found.label] for found in inputs]


def _pieces_of_store(corpus: Corpus) -> list[Piece]:
    read = partial(_batches_of_shard, str(corpus.store_path), corpus.schema)
    return [Piece(partial(read, shard), shard.nbytes) for shard in corpus.shards]


def _batches_of_shard(source: str, schema: Schema, shard: Shard) -> Iterator[Batch]:
    bags = shard.with_texts().load().only_columns("ids", "labels")
    yield Batch(bags, source, schema.feature_names, text=schema.text)


def _batches_of_corpus(corpus: Corpus) -> Iterator[Batch]:
    for shard in corpus.shards:
        yield from _batches_of_shard(str(corpus.store_path or "The corpus"), corpus.schema, shard)
