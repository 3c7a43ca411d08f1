"""The first pass: read a source into blocks in the scratch space, with its rows in their order.

Workers make the blocks (see `blocks`). The calling process, here, finds one schema for them all,
and finds out whether each bag's rows lie together.
"""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tami_dask.data.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array, Bags, csr
from tami_dask.data.errors import InputError, Message, notify
from tami_dask.data.schema import Roles, Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import MappedShard, Shard
from tami_dask.io.blocks import Block, BlockMeta, BlockReader, RoundingCheck
from tami_dask.io.files import Files, WorkItem, pack_into_tasks
from tami_dask.io.formats.batches import Piece, ReadOptions
from tami_dask.io.grouping import (
    PieceSources,
    hash_ids,
    search_hashes,
    short_hashes,
    too_large_message,
)
from tami_dask.io.labels import LabelTable
from tami_dask.io.messages import MessageLog, with_messages
from tami_dask.io.sources import Layout, Source
from tami_dask.store.places import LocalPath, Place
from tami_dask.text.features import TextOptions

_SMALLEST_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class FirstPass:
    """The result of the first pass, and the input of the second."""

    runs: Corpus
    """Views of the ``saved`` blocks, with ids, and with the schema that the store will have."""
    saved: list[Shard]
    meta: BlockMeta
    places: PieceSources
    bag_index: BagIndex
    tables: list[LabelTable]
    options: ReadOptions
    log: MessageLog


def read_source(
    source: Source, layout: Layout, engine: Engine, existing: ExistingStore | None = None
) -> FirstPass:
    """Run the first pass. ``existing`` describes the store that is appended to, if any."""
    log, bag_index = MessageLog(), BagIndex(existing)
    merger: SchemaMerger | None = None
    saved: list[Shard] = []
    metas: list[BlockMeta] = []
    places: dict[int, tuple[str, str]] = {}
    with _unpacking_folder(source, engine) as folder:
        tables = source.tables(engine.scratch, folder, log)
        for block in _blocks(source, layout, engine, folder, log):
            merger = merger or SchemaMerger(block.meta, layout.like, is_fixed=bool(existing))
            merger.add(block)
            bag_index.add(block)
            saved.append(block.shard)
            metas += [] if block.meta in metas[-1:] else [block.meta]
            places |= block.places
    if merger is None:
        cause = " has no rows of data, so it" if isinstance(source, Files) else ""
        cause = " has only bad rows, so it" if log.n_skipped else cause
        raise InputError(f"{source.name}{cause} holds no bags.")
    if isinstance(source, Files):
        source.warn_about_empty_files({name for name, _ in places.values()})
        source.check_group_column(metas, tables)
    meta = merger.first
    tables = [table.with_key_for([found.roles for found in metas]) for table in tables]
    schema = _with_text_options(merger.schema, meta, layout)
    roles = [table.roles for table in tables] + [meta.roles for meta in metas]
    group = next((found.group for found in roles if found.group), None)
    runs = Corpus(merger.shards(), replace(schema, roles=replace(schema.roles, group=group)))
    if not meta.has_ids:
        runs = runs.with_positions().map_blocks(
            partial(_numbered, existing.n_bags if existing else 0)
        )
    return FirstPass(runs, saved, meta, places, bag_index, tables, source.options, log)


def _blocks(
    source: Source, layout: Layout, engine: Engine, folder: Place, log: MessageLog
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
        blocks = _blocks_of_files(source, reader, engine, folder, log)
    else:  # An iterator cannot be sent to a worker.
        blocks = reader.blocks(enumerate(source.pieces(engine, folder)[0]))
    with engine.progress.stage("reading", unit="instances") as advance:
        for block in blocks:
            advance(block.n_instances)
            yield block


def _blocks_of_files(
    files: Files, reader: BlockReader, engine: Engine, folder: Place, log: MessageLog
) -> Iterator[Block]:
    """Scan the files into pieces, then read those on the workers.

    Pieces hold functions, which a checkpoint cannot. So a resumed run scans again, unless all
    pieces have been read.
    """

    @cache
    def scan() -> tuple[list[list[tuple[int, Piece]]], list[Message]]:
        pieces, messages = files.pieces(engine.without_checkpoints(), folder)
        numbered = (WorkItem(item, item[1].nbytes) for item in enumerate(pieces))
        return pack_into_tasks(numbered, engine.block_bytes), messages

    scanned = engine.checkpoints.of("scanning", files.places).once(
        lambda: (len(scan()[0]), scan()[1])
    )
    (n_tasks,) = log.collect([scanned])
    results = engine.run_lazily(
        "reading", partial(with_messages, reader.read), files.places, n_tasks, lambda: scan()[0]
    )
    return (block for read in log.collect(results) for block in read)


@contextmanager
def _unpacking_folder(source: Source, engine: Engine) -> Iterator[Place]:
    if not isinstance(source, Files):
        yield LocalPath()  # Bags in memory unpack nothing.
    elif engine.scratch.folder is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            yield LocalPath(name)
    else:
        (folder := engine.scratch.folder / "unpacked").remove()  # What an earlier attempt left.
        folder.make_folder()
        yield folder
        folder.remove()


def _with_text_options(schema: Schema, meta: BlockMeta, layout: Layout) -> Schema:
    """Check the options for text against the data, and apply --drop-text to a store's schema."""
    if schema.text is None:
        if replace(layout.text, keep_text=None) != TextOptions():
            notify(f"{meta.source} holds numbers: options for text do not apply to it.")
        return schema
    if layout.sparse not in (None, schema.sparse):
        raise InputError("Hashed text is sparse, and encoded text dense. Leave that option out.")
    if meta.is_raw_text:
        return schema
    wanted = layout.text.settings(schema.text)
    if (wanted, wanted.split) != (schema.text, schema.text.split):
        raise InputError(
            f"{meta.source} was made with {schema.text}. For other options, ingest the original "
            "files again."
        )
    keeps_text = wanted.keeps_text and schema.text.keeps_text
    return replace(schema, text=replace(wanted, keeps_text=keeps_text))


def _numbered(first: int, bags: Bags) -> Bags:
    return bags.with_columns(ids=(first + bags.columns["position"]).astype(str).astype(object))


class SchemaMerger:
    """Finds one schema for blocks from different files, and converts the blocks to it.

    The first block sets the features. With ``is_fixed`` they are those of ``like``, the store that
    the bags join.
    """

    def __init__(self, first: BlockMeta, like: Schema | None, *, is_fixed: bool) -> None:
        self.first = first
        self.schema = like if like and is_fixed else first.schema
        self._owner = "the store" if is_fixed else first.source
        self._may_widen = first.is_width_open and not is_fixed
        if self._may_widen and like:
            self.schema = _widened(self.schema, like.n_features)
        if like and like.feature_names and self._has_features_of(like):
            # A file without names is in the model's order, not in that of a file beside it.
            self.schema = replace(self.schema, feature_names=like.feature_names)
        self._blocks: list[tuple[Shard, Schema, Array | None]] = []
        self._rounding = RoundingCheck()
        self._roles_seen = {_describe_roles(first.roles)}

    def add(self, block: Block) -> None:
        meta, found = block.meta, block.meta.schema
        if self._may_widen:
            self.schema = _widened(self.schema, found.n_features)
        if meta.is_width_open:
            found = _widened(found, self.schema.n_features)
        order = self.schema.column_order(found, ours=self._owner, theirs=meta.source)
        _check_alike(self.first, meta)
        has_columns = any(meta.roles.columns) and any(self.first.roles.columns)
        if has_columns and (roles := _describe_roles(meta.roles)) not in self._roles_seen:
            self._roles_seen.add(roles)
            first = self.first
            notify(
                f"{meta.source} has {roles}, but {first.source} has {_describe_roles(first.roles)}."
            )
        self._may_widen &= meta.is_width_open
        if found.feature_names and not self.schema.feature_names:
            # Later files with names must line up with this one, not by position.
            self.schema = replace(self.schema, feature_names=found.feature_names)
            self._owner = meta.source
        if block.rounding is not None and not meta.is_width_open:
            self._rounding.add(block.rounding if order is None else block.rounding[:, order])
        self._blocks.append((block.shard, meta.schema, order))

    def _has_features_of(self, like: Schema) -> bool:
        names = self.schema.feature_names or like.feature_names or ()
        return self.schema.n_features == like.n_features and {*names} == {
            *(like.feature_names or ())
        }

    def shards(self) -> list[Shard]:
        """A view of each block in the common schema."""
        self._rounding.report(self.schema)
        return [
            shard
            if self.first.is_raw_text or found == self.schema
            else MappedShard(
                shard, partial(_conform, replace(self.schema, feature_names=None), order)
            )
            for shard, found, order in self._blocks
        ]


def _describe_roles(roles: Roles) -> str:
    """Describe the roles that files should agree in: labels, groups and the text column."""
    text = f" and text in {roles.plain_text_name!r}" if roles.text else ""
    groups = " and groups" if roles.group else ""
    return ("labels" if roles.label else "no column of labels") + groups + text


def _widened(schema: Schema, width: int) -> Schema:
    return replace(schema, n_features=max(schema.n_features, width))


def _check_alike(first: BlockMeta, other: BlockMeta) -> None:
    if first.has_ids != other.has_ids:
        named, numbered = (first, other) if first.has_ids else (other, first)
        raise InputError(
            f"{named.source} has bag ids and {numbered.source} has none, so their bags could be "
            "confused. Ingest them into separate stores."
        )
    if first.is_raw_text != other.is_raw_text:
        raise InputError(
            f"Of {first.source} and {other.source}, one is a store and one raw text. Add text to a "
            "store with --append."
        )


def _conform(schema: Schema, order: Array | None, bags: Bags) -> Bags:
    if bags.instances.shape[1] < schema.n_features:
        rows: Any = replace(schema, sparse=True).convert(bags.instances)
        bags = replace(bags, instances=csr(rows.data, rows.indices, rows.indptr, schema.n_features))
    return schema.conform(bags, order)


@dataclass(frozen=True)
class ExistingStore:
    """The size and ids of the store that is appended to."""

    n_bags: int
    id_hashes: Array
    """In ascending order."""


class BagIndex:
    """Tracks the id hashes and sizes of the runs as blocks arrive.

    It refuses bags that are too large or already stored, and notices whether the rows of any bag
    lie apart, in which case they must be shuffled.
    """

    def __init__(self, existing: ExistingStore | None) -> None:
        self._existing = existing
        self._known_sizes: dict[str, Array] = defaultdict(lambda: np.zeros(2, dtype=np.int64))
        self._is_scattered = False
        self._hashes: list[Array] = []
        self._run_bytes: list[Array] = []
        self._continues: list[bool] = []
        self._n_hashes = self._n_checked = 0
        self._last_hash: bytes | None = None
        self.n_instances = 0

    def add(self, block: Block) -> None:
        self._check(block)
        self.n_instances += block.n_instances
        if self._is_scattered:
            return
        continues = False
        if block.hashes is not None:
            hashes = short_hashes(block.hashes)
            continues = bool(self._last_hash == block.hashes[0])
            self._last_hash = block.hashes[-1]
            self._hashes.append(hashes[continues:])
            self._n_hashes += len(hashes)
        self._run_bytes.append(block.nbytes)
        self._continues.append(continues)
        # At every doubling, so that scattered rows are not counted one by one for long.
        if self._n_hashes > 2 * self._n_checked:
            self._look_for_repeats()

    def grouped_bags(self) -> tuple[Array, Array] | None:
        """The index of each bag's first run, and each bag's bytes. None if rows are scattered."""
        self._look_for_repeats()
        if self._is_scattered:
            return None
        blocks = zip(self._run_bytes, self._continues, strict=True)
        is_first = np.concatenate([np.arange(len(runs)) >= continues for runs, continues in blocks])
        starts = np.flatnonzero(is_first)
        return starts, np.add.reduceat(np.concatenate(self._run_bytes), starts)

    @property
    def largest_bag(self) -> tuple[str, int]:
        """The id of the largest bag, and a lower bound of its bytes."""
        sizes = ((name, int(nbytes)) for name, (_, nbytes) in self._known_sizes.items())
        return max(sizes, key=lambda size: size[1], default=("", 0))

    def _check(self, block: Block) -> None:
        for name, sizes in block.large_bags.items():
            self._known_sizes[name] += sizes
            if (self._known_sizes[name] > (MOST_INSTANCES_PER_BAG, LARGEST_BAG_BYTES)).any():
                raise InputError(f"{block.meta.source}: {too_large_message(name)}")
        if self._existing is not None:
            self._check_ids_are_new(block, self._existing)

    def _check_ids_are_new(self, block: Block, existing: ExistingStore) -> None:
        hashes, ids = block.hashes, None
        if hashes is None:
            first = existing.n_bags + sum(map(len, self._run_bytes))
            ids = np.arange(first, first + block.shard.n_bags).astype(str).astype(object)
            hashes = hash_ids(ids)
        if (is_taken := search_hashes(hashes, existing.id_hashes)[0]).any():
            run = np.argmax(is_taken)
            source, _ = block.places[block.shard.column("piece")[run]]
            bag_id = (block.shard.column("ids") if ids is None else ids)[run]
            raise duplicate_id_error(source, bag_id)

    def _look_for_repeats(self) -> None:
        if self._hashes:
            hashes = np.sort(np.concatenate(self._hashes))
            self._n_checked = self._n_hashes
            if (hashes[1:] == hashes[:-1]).any():
                self._is_scattered = True
                self._hashes, self._run_bytes = [], []


def duplicate_id_error(source: object, bag_id: str) -> InputError:
    return InputError(
        f"{source}: the store already has a bag {bag_id!r}, so nothing was added. Leave that bag "
        "out, or give it another id."
    )
