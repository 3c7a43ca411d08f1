"""The first pass: a source read into the scratch space, with its rows in the order they come."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from tami_dask.data.bags import Bags
from tami_dask.data.errors import InputError, Message, notify
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Shard
from tami_dask.io.alignment import Alignment
from tami_dask.io.blocks import Block, BlockReader, Kind
from tami_dask.io.census import Census, Existing
from tami_dask.io.files import Files, Sized, tasks_of
from tami_dask.io.formats.batches import Piece, ReadOptions
from tami_dask.io.label_table import LabelTable
from tami_dask.io.layout import Layout
from tami_dask.io.remarks import Remarks, with_messages
from tami_dask.io.runs import Places
from tami_dask.io.sources import Source
from tami_dask.store.places import Place, make_folder, remove
from tami_dask.text.options import TextOptions

_SMALLEST_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Spool:
    """What the first pass leaves for the second."""

    runs: Corpus
    """Views of the ``saved`` blocks, with ids, and with the schema that the store will have."""
    saved: list[Shard]
    kind: Kind
    places: Places
    census: Census
    tables: list[LabelTable]
    options: ReadOptions
    remarks: Remarks


def spool(
    source: Source, layout: Layout, engine: Engine, existing: Existing | None = None
) -> Spool:
    remarks, census = Remarks(), Census(existing)
    alignment: Alignment | None = None
    saved: list[Shard] = []
    kinds: list[Kind] = []
    places: dict[int, tuple[str, str]] = {}
    with _unpacking_folder(source, engine) as folder:
        tables = source.tables(engine.scratch, folder, remarks)
        for block in _blocks(source, layout, engine, folder, remarks):
            alignment = alignment or Alignment(block.kind, layout.like, is_fixed=bool(existing))
            alignment.add(block)
            census.add(block)
            saved.append(block.shard)
            kinds += [] if block.kind in kinds[-1:] else [block.kind]
            places |= block.places
    if alignment is None:
        cause = " has no rows of data, so it" if isinstance(source, Files) else ""
        cause = " has only bad rows, so it" if remarks.n_skipped else cause
        raise InputError(f"{source.name}{cause} holds no bags.")
    if isinstance(source, Files):
        source.point_out_empty_files({name for name, _ in places.values()})
        source.check_group_column(kinds, tables)
    kind = alignment.first
    tables = [table.beside([found.roles for found in kinds]) for table in tables]
    schema = _with_text_options(alignment.schema, kind, layout)
    roles = [table.roles for table in tables] + [kind.roles for kind in kinds]
    group = next((found.group for found in roles if found.group), None)
    runs = Corpus(alignment.shards(), replace(schema, roles=replace(schema.roles, group=group)))
    if not kind.has_ids:
        runs = runs.with_positions().adapted(partial(_numbered, existing.n_bags if existing else 0))
    return Spool(runs, saved, kind, places, census, tables, source.options, remarks)


def _blocks(
    source: Source, layout: Layout, engine: Engine, folder: Place, remarks: Remarks
) -> Iterator[Block]:
    reader = BlockReader(
        layout.value_type,
        layout.sparse,
        layout.text_settings,
        source.request.skip_bad_rows if isinstance(source, Files) else None,
        engine.scratch,
        # Each shard loads the blocks that it overlaps, so small shards want small blocks.
        min(max(layout.shard_bytes, _SMALLEST_BLOCK_BYTES), engine.block_bytes),
    )
    if isinstance(source, Files):
        blocks = _blocks_of_files(source, reader, engine, folder, remarks)
    else:  # An iterator cannot be sent to a worker.
        blocks = reader.blocks(enumerate(source.pieces(engine, folder)[0]))
    with engine.progress.stage("reading", unit="instances") as advance:
        for block in blocks:
            advance(block.n_instances)
            yield block


def _blocks_of_files(
    files: Files, reader: BlockReader, engine: Engine, folder: Place, remarks: Remarks
) -> Iterator[Block]:
    """Pieces hold functions, which no checkpoint may. While any is unread, a run scans again."""

    @cache
    def scan() -> tuple[list[list[tuple[int, Piece]]], list[Message]]:
        pieces, messages = files.pieces(engine.without_checkpoints(), folder)
        numbered = (Sized(item, item[1].nbytes) for item in enumerate(pieces))
        return tasks_of(numbered, engine.block_bytes), messages

    scanned = engine.checkpoints.of("scanning", files.places).once(
        lambda: (len(scan()[0]), scan()[1])
    )
    (n_tasks,) = remarks.heard([scanned])
    results = engine.run_lazily(
        "reading", partial(with_messages, reader.read), files.places, n_tasks, lambda: scan()[0]
    )
    return (block for read in remarks.heard(results) for block in read)


@contextmanager
def _unpacking_folder(source: Source, engine: Engine) -> Iterator[Place]:
    if not isinstance(source, Files):
        yield Path()  # Bags in memory unpack nothing.
    elif engine.scratch.folder is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            yield Path(name)
    else:
        remove(folder := engine.scratch.folder / "unpacked")  # What an earlier attempt left.
        make_folder(folder)
        yield folder
        remove(folder)


def _with_text_options(schema: Schema, kind: Kind, layout: Layout) -> Schema:
    """Raw text has had them applied. To a store's text, only dropping it can be."""
    if schema.text is None:
        if replace(layout.text, keep_text=None) != TextOptions():
            notify(f"{kind.source} holds numbers: options for text do not apply to it.")
        return schema
    if layout.sparse not in (None, schema.sparse):
        raise InputError("Hashed text is sparse, and encoded text dense. Leave that option out.")
    if kind.is_raw_text:
        return schema
    wanted = layout.text.settings(schema.text)
    if (wanted, wanted.split) != (schema.text, schema.text.split):
        raise InputError(
            f"{kind.source} was made with {schema.text}. For other options, ingest the original "
            "files again."
        )
    keeps_text = wanted.keeps_text and schema.text.keeps_text
    return replace(schema, text=replace(wanted, keeps_text=keeps_text))


def _numbered(first: int, bags: Bags) -> Bags:
    return bags.with_columns(ids=(first + bags.columns["position"]).astype(str).astype(object))
