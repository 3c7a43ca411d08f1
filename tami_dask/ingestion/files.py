"""Files, globs, folders and stores as a source."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from tami_dask.bags import bundles
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.errors import InputError, Message, notify
from tami_dask.ingestion.label_table import LabelTable
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.remarks import Remarks, with_messages
from tami_dask.ingestion.sources import Identity, Source, batches_of_shard
from tami_dask.readers.batches import Piece, ReadOptions, Request
from tami_dask.readers.c45 import names_file_of
from tami_dask.readers.formats import FORMATS, Input, unpacked_bytes
from tami_dask.readers.inputs import STORE, find_inputs
from tami_dask.schema import Roles
from tami_dask.store.bag_store import BagStore
from tami_dask.store.digests import file_digest
from tami_dask.store.places import Location, Place, place_of
from tami_dask.store.urls import Url

_MOST_FILES_PER_TASK = 1000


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

    def __init__(
        self,
        locations: Sequence[Location],
        options: ReadOptions,
        layout: Layout,
        labels: Location | None = None,
    ) -> None:
        self.name = ", ".join(map(str, locations[:3])) + (", ..." if len(locations) > 3 else "")
        self._options = options
        self._identity: Identity | None = None
        self._label_table = None if labels is None else place_of(labels)
        self.request = _request_for(options, layout, has_label_table=labels is not None)
        self.inputs = find_inputs(locations, self.request, self._label_table)
        self.places = [found.path for found in self.inputs]
        self._sized = [Sized(found, _bytes_of(found)) for found in self.inputs]
        self.nbytes = sum(sized.nbytes for sized in self._sized)
        formats = {found.format for found in self.inputs} - {STORE}
        if self.request.named_columns and not any(FORMATS[name].is_table for name in formats):
            notify(f"{self.name} is no table: options that name a column do not apply to it.")

    def pieces(self, engine: Engine, folder: Place) -> tuple[list[Piece], list[Message]]:
        cut = partial(with_messages, partial(_cut, self.request, folder))
        by_task = list(engine.run("scanning", cut, self._tasks(engine), "files"))
        pieces = [piece for files, _ in by_task for pieces in files for piece in pieces]
        return pieces, [message for _, messages in by_task for message in messages]

    def identity(self, engine: Engine) -> Identity:
        self._identity = self._identity or self._read_identity(engine)
        return self._identity

    def _read_identity(self, engine: Engine) -> Identity:
        by_task = engine.run("checksums", _digests, self._tasks(engine), "files")
        pairs = list(zip(chain.from_iterable(by_task), self.inputs, strict=True))
        places = [[digest, i.format, i.bag, i.label, i.partition] for digest, i in pairs]
        table = self._label_table
        labels = table and table.is_file() and file_digest(table)
        whole, as_given = ([places, labels, asdict(how)] for how in (self.request, self._options))
        return Identity(whole, {d: i.path for d, i in pairs}, as_given)

    def labels(self, scratch: Scratch, folder: Place, remarks: Remarks) -> LabelTable | None:
        if self._label_table is None:
            return None
        options = self._options
        request = Request(
            bag_column=options.labels_id_column,
            label_column=options.label_column,
            encoding=options.encoding,
            skip_bad_rows=options.skip_bad_rows,
            usual=Roles(options.bag_column if isinstance(options.bag_column, str) else None),
            is_label_table=True,
        )
        read = partial(LabelTable.read, request=request, scratch=scratch, folder=folder)
        return next(remarks.heard([with_messages(read, self._label_table)]))

    def point_out_empty_files(self, filled: set[str]) -> None:
        paths = (found.path for found in self.inputs if found.format != STORE)
        if empty := [path for path in paths if str(path) not in filled]:
            more = f", nor have {len(empty) - 1:,} more files" if len(empty) > 1 else ""
            notify(f"{empty[0]} has no rows of data{more}.")

    def _tasks(self, engine: Engine) -> list[list[Input]]:
        for found in self.inputs[0], self.inputs[-1]:
            engine.executor.require_readable(
                found.path, "Put the files where all workers see them."
            )
        return tasks_of(self._sized, engine.block_bytes)


def locations_in(source: Any) -> list[Location] | None:
    """The paths, if ``source`` is a path or a list of them."""
    candidates = list(source) if isinstance(source, list | tuple) else [source]
    all_paths = candidates and all(isinstance(item, str | os.PathLike | Url) for item in candidates)
    return candidates if all_paths else None


def _request_for(options: ReadOptions, layout: Layout, *, has_label_table: bool) -> Request:
    if options.labels_id_column is not None and not has_label_table:
        raise InputError("--labels-id-column names a column of the --labels table. Give that too.")
    request = Request(**asdict(options), splits_text=layout.text_settings.split is not None)
    if (like := layout.like) is not None:
        request = replace(request, usual=like.roles, usual_features=like.feature_names or ())
    if not has_label_table:
        return request
    return replace(
        request, has_label_table=True, label_column=None, replaced_label=options.label_column
    )


def _bytes_of(found: Input) -> int:
    if found.format == STORE:
        return BagStore.open(found.path).nbytes
    return unpacked_bytes(found.path) if found.path.exists() else 0


def _cut(request: Request, folder: Place, inputs: list[Input]) -> list[list[Piece]]:
    return [
        _pieces_of_store(open_store(found.path))
        if found.format == STORE
        else found.pieces(request, folder)
        for found in inputs
    ]


def _digests(inputs: list[Input]) -> list[str]:
    def digest(found: Input) -> str:
        if found.format == STORE:
            return BagStore.open(found.path).digest
        found.check_readable()
        declarations = [names_file_of(found.path)] if found.format == "c45" else []
        return "".join(file_digest(path) for path in (found.path, *declarations) if path.is_file())

    return list(map(digest, inputs))


def _pieces_of_store(corpus: Corpus) -> list[Piece]:
    read = partial(batches_of_shard, str(corpus.store_path), corpus.schema)
    return [Piece(partial(read, shard), shard.nbytes) for shard in corpus.shards]
