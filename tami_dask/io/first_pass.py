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
from pathlib import Path
from typing import Any

import numpy as np

from tami_dask.data.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array, Bags, csr
from tami_dask.data.errors import InputError, Message, notify
from tami_dask.data.schema import Roles, Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Adapted, Shard
from tami_dask.io.blocks import Block, BlockReader, Kind, RoundingWatch
from tami_dask.io.files import Files, Sized, tasks_of
from tami_dask.io.formats.batches import Piece, ReadOptions
from tami_dask.io.grouping import Places, digests_of, find, shortened, too_large
from tami_dask.io.labels import LabelTable
from tami_dask.io.layout import Layout
from tami_dask.io.messages import Remarks, with_messages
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


class Alignment:
    """The first block sets the features, unless they are fixed by a store that the bags join."""

    def __init__(self, first: Kind, like: Schema | None, *, is_fixed: bool) -> None:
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
        self._rounding = RoundingWatch()
        self._roles_seen = {_spelled(first.roles)}

    def add(self, block: Block) -> None:
        kind, found = block.kind, block.kind.schema
        if self._may_widen:
            self.schema = _widened(self.schema, found.n_features)
        if kind.is_width_open:
            found = _widened(found, self.schema.n_features)
        order = self.schema.column_order(found, ours=self._owner, theirs=kind.source)
        _check_alike(self.first, kind)
        has_columns = any(kind.roles.columns) and any(self.first.roles.columns)
        if has_columns and (roles := _spelled(kind.roles)) not in self._roles_seen:
            self._roles_seen.add(roles)
            first = self.first
            notify(f"{kind.source} has {roles}, but {first.source} has {_spelled(first.roles)}.")
        self._may_widen &= kind.is_width_open
        if found.feature_names and not self.schema.feature_names:
            # Later files with names must line up with this one, not by position.
            self.schema = replace(self.schema, feature_names=found.feature_names)
            self._owner = kind.source
        if block.rounding is not None and not kind.is_width_open:
            self._rounding.add(block.rounding if order is None else block.rounding[:, order])
        self._blocks.append((block.shard, kind.schema, order))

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
            else Adapted(shard, partial(_conform, replace(self.schema, feature_names=None), order))
            for shard, found, order in self._blocks
        ]


def _spelled(roles: Roles) -> str:
    """What matters of them: labels or groups that only some files have, or unlike text."""
    text = f" and text in {roles.plain_text_name!r}" if roles.text else ""
    groups = " and groups" if roles.group else ""
    return ("labels" if roles.label else "no column of labels") + groups + text


def _widened(schema: Schema, width: int) -> Schema:
    return replace(schema, n_features=max(schema.n_features, width))


def _check_alike(first: Kind, other: Kind) -> None:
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
class Existing:
    """The store that the bags join."""

    n_bags: int
    id_digests: Array
    """Ascending."""


class Census:
    def __init__(self, existing: Existing | None) -> None:
        self._existing = existing
        self._known_sizes: dict[str, Array] = defaultdict(lambda: np.zeros(2, dtype=np.int64))
        self._is_scattered = False
        self._digests: list[Array] = []
        self._run_bytes: list[Array] = []
        self._goes_on: list[bool] = []
        self._n_digests = self._n_checked = 0
        self._last_digest: bytes | None = None
        self.n_instances = 0

    def add(self, block: Block) -> None:
        self._check(block)
        self.n_instances += block.n_instances
        if self._is_scattered:
            return
        goes_on = False
        if block.digests is not None:
            digests = shortened(block.digests)
            goes_on = bool(self._last_digest == block.digests[0])
            self._last_digest = block.digests[-1]
            self._digests.append(digests[goes_on:])
            self._n_digests += len(digests)
        self._run_bytes.append(block.nbytes)
        self._goes_on.append(goes_on)
        # At every doubling, so that scattered rows are not counted one by one for long.
        if self._n_digests > 2 * self._n_checked:
            self._look_for_repeats()

    def grouped_bags(self) -> tuple[Array, Array] | None:
        """Each bag's first run, counted through all blocks, and its bytes; None if scattered."""
        self._look_for_repeats()
        if self._is_scattered:
            return None
        blocks = zip(self._run_bytes, self._goes_on, strict=True)
        is_first = np.concatenate([np.arange(len(runs)) >= goes_on for runs, goes_on in blocks])
        starts = np.flatnonzero(is_first)
        return starts, np.add.reduceat(np.concatenate(self._run_bytes), starts)

    @property
    def largest_bag(self) -> tuple[str, int]:
        """Its id, and the bytes that it is known to have."""
        sizes = ((name, int(nbytes)) for name, (_, nbytes) in self._known_sizes.items())
        return max(sizes, key=lambda size: size[1], default=("", 0))

    def _check(self, block: Block) -> None:
        for name, sizes in block.large_bags.items():
            self._known_sizes[name] += sizes
            if (self._known_sizes[name] > (MOST_INSTANCES_PER_BAG, LARGEST_BAG_BYTES)).any():
                raise InputError(f"{block.kind.source}: {too_large(name)}")
        if self._existing is not None:
            self._check_ids_are_new(block, self._existing)

    def _check_ids_are_new(self, block: Block, existing: Existing) -> None:
        digests, ids = block.digests, None
        if digests is None:
            first = existing.n_bags + sum(map(len, self._run_bytes))
            ids = np.arange(first, first + block.shard.n_bags).astype(str).astype(object)
            digests = digests_of(ids)
        if (is_taken := find(digests, existing.id_digests)[0]).any():
            run = np.argmax(is_taken)
            source, _ = block.places[block.shard.column("piece")[run]]
            bag_id = (block.shard.column("ids") if ids is None else ids)[run]
            raise already_there(source, bag_id)

    def _look_for_repeats(self) -> None:
        if self._digests:
            digests = np.sort(np.concatenate(self._digests))
            self._n_checked = self._n_digests
            if (digests[1:] == digests[:-1]).any():
                self._is_scattered = True
                self._digests, self._run_bytes = [], []


def already_there(source: object, bag_id: str) -> InputError:
    return InputError(
        f"{source}: the store already has a bag {bag_id!r}, so nothing was added. Leave that bag "
        "out, or give it another id."
    )
