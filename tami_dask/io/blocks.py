"""A worker's task in the first pass: read pieces, check and convert the values, and save blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from tami_dask.data.bags import MOST_FEATURES, Array, Bags, cut_by_bytes, offsets_of
from tami_dask.data.checks import bad_values
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.data.schema import Roles, Schema, TextSettings
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.io.formats.batches import BadRows, Batch, Piece
from tami_dask.io.grouping import (
    Places,
    check_sizes,
    digests_of,
    merged,
    naming_places,
    runs_of,
    shortened,
)
from tami_dask.text.features import final_bytes
from tami_dask.text.splitting import split_texts

_LARGE_BAGS_REPORTED = 32


@dataclass(frozen=True)
class Kind:
    """What all the runs of a block have in common."""

    schema: Schema
    """For raw text, the one that it will have."""
    is_raw_text: bool
    has_ids: bool
    has_named_groups: bool
    is_width_open: bool
    roles: Roles
    doubtful_columns: tuple[str | None, ...] | None = field(compare=False)
    source: str = field(compare=False)


@dataclass(frozen=True)
class Block:
    """Saved runs, and what the calling process needs to plan the shards."""

    shard: Shard
    kind: Kind
    places: Places
    n_instances: int
    nbytes: Array
    """What each run will take in the store."""
    digests: Array | None
    large_bags: dict[str, Array]
    """The instances and bytes that the largest bags have here."""
    rounding: Array | None


@dataclass(frozen=True)
class BlockReader:
    dtype: str
    sparse: bool | None
    text: TextSettings
    skip_bad_rows: bool | None
    scratch: Scratch
    block_bytes: int

    def read(self, pieces: Iterable[tuple[int, Piece]]) -> list[Block]:
        return list(self.blocks(pieces))

    def blocks(self, pieces: Iterable[tuple[int, Piece]]) -> Iterator[Block]:
        batches = ((number, batch) for number, piece in pieces for batch in piece.read())
        for kind, alike in groupby(batches, lambda numbered: self._kind_of(numbered[1])):
            places: dict[int, tuple[str, str]] = {}
            rounding = RoundingWatch()
            with naming_places(places):
                all_runs = self._converted(alike, kind, places, rounding)
                for runs in cut_by_bytes(all_runs, self.block_bytes):
                    yield self._saved(runs, kind, places, rounding)

    def _kind_of(self, batch: Batch) -> Kind:
        check_width(batch)
        is_raw_text, found = batch.bags.is_raw_text, batch.schema
        if is_raw_text:
            schema = Schema.of_text(self.text, self.dtype)
        else:
            is_sparse = found.sparse if self.sparse is None or found.text else self.sparse
            schema = replace(found, dtype=self.dtype, sparse=is_sparse)
        schema = replace(schema, roles=batch.roles)
        has_ids = "ids" in batch.bags.columns
        return Kind(
            schema,
            is_raw_text,
            has_ids,
            batch.needs_one_group,
            batch.is_width_open,
            batch.roles,
            batch.doubtful_columns,
            batch.source,
        )

    def _converted(
        self,
        batches: Iterable[tuple[int, Batch]],
        kind: Kind,
        places: dict[int, tuple[str, str]],
        rounding: RoundingWatch,
    ) -> Iterator[Bags]:
        bags_before = 0
        for piece, batch in batches:
            bags_before = bags_before if piece in places else 0
            places[piece] = batch.source, batch.unit
            checked = without_bad_values(batch, kind.schema, self.skip_bad_rows, bags_before)
            bags_before += len(batch.bags)
            runs = runs_of(checked, piece)
            if len(runs) and not kind.is_raw_text:
                runs = kind.schema.conform(runs)
                rounding.compare(checked.bags.instances, runs.instances)
            yield runs

    def _saved(self, runs: Bags, kind: Kind, places: Places, rounding: RoundingWatch) -> Block:
        runs = merged(runs) if kind.has_ids else runs
        if kind.is_raw_text and self.text.split:
            runs = _split(runs, self.text.split)
        nbytes = final_bytes(runs, self.text)
        check_sizes(runs, nbytes)
        digests = digests_of(runs.columns["ids"]) if kind.has_ids else None
        return Block(
            self.scratch.save(runs),
            kind,
            dict(places),
            int(runs.offsets[-1]),
            nbytes,
            digests,
            {} if digests is None else _large_bags(runs, digests, nbytes),
            rounding.extremes,
        )


def _split(runs: Bags, unit: str) -> Bags:
    parts, counts = split_texts(runs.texts, unit)
    return Bags.of_texts(parts, offsets_of(counts)[runs.offsets], runs.columns)


def _large_bags(runs: Bags, digests: Array, nbytes: Array) -> dict[str, Array]:
    _, first, bag = np.unique(shortened(digests), return_index=True, return_inverse=True)
    totals = np.array([np.bincount(bag, runs.sizes), np.bincount(bag, nbytes)], dtype=np.int64)
    largest = np.argsort(totals)[:, -_LARGE_BAGS_REPORTED:].ravel()
    return {runs.columns["ids"][first[index]]: totals[:, index].copy() for index in largest}


def check_width(batch: Batch) -> None:
    if (width := batch.bags.instances.shape[1]) > MOST_FEATURES:
        raise InputError(
            f"{batch.source} has {width:,} features, but at most {MOST_FEATURES:,} are supported. "
            "Hash them into fewer."
        )


def without_bad_values(batch: Batch, schema: Schema, skip: bool | None, bags_before: int) -> Batch:
    """``skip`` is None for data that has no rows to skip. Bags without ids go by their number."""
    bags, bad_rows = batch.bags, BadRows(batch.source, bool(skip), batch.unit)
    if schema.feature_names is None and batch.doubtful_columns:  # Without a header: as options do.
        schema = replace(schema, feature_names=tuple(n or "?" for n in batch.doubtful_columns))
    is_kept = None
    for row, fault in bad_values(bags, schema, bags_before):
        if skip is None:
            raise InputError(f"{batch.source}: {fault}")
        bad_rows.reject(None if batch.lines is None else int(batch.lines[row]), fault)
        is_kept = np.ones(bags.offsets[-1], dtype=bool) if is_kept is None else is_kept
        is_kept[row] = False
    if is_kept is None:
        return batch
    lines = None if batch.lines is None else batch.lines[is_kept]
    return replace(batch, bags=bags.where(is_kept), lines=lines)


class RoundingWatch:
    """Finds columns, such as timestamps, that vary too little for their size to survive float32."""

    def __init__(self) -> None:
        self.extremes: Array | None = None

    def compare(self, exact: object, rounded: object) -> None:
        if not (isinstance(exact, np.ndarray) and isinstance(rounded, np.ndarray)):
            return
        if rounded.dtype == np.float32 and not np.can_cast(exact.dtype, np.float32):
            exact = exact.astype(np.float64, copy=False)
            error = np.abs(exact - rounded).max(axis=0)
            self.add(np.array([exact.max(axis=0), -exact.min(axis=0), error]))

    def add(self, extremes: Array) -> None:
        self.extremes = extremes if self.extremes is None else np.fmax(self.extremes, extremes)

    def report(self, schema: Schema) -> None:
        if self.extremes is None:
            return
        largest, negated_smallest, error = self.extremes
        spread = largest + negated_smallest
        # A spread within float64's own rounding is a constant column.
        varies = spread > 1e-14 * np.abs(largest)
        if blurred := np.flatnonzero(varies & (error > 1e-3 * spread)).tolist():
            names = [schema.feature_names[i] if schema.feature_names else i for i in blurred]
            notify(
                f"float32 rounds away more than 0.1% of the range of column {listed(names)}. "
                "Use --dtype float64 to keep it."
            )
