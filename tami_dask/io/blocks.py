"""A worker's part in the first pass: pieces of a source to blocks of runs in the scratch space."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from tami_dask.data.bags import Array, Bags, cut_by_bytes, offsets_of
from tami_dask.data.schema import Roles, Schema, TextSettings
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.io.conversion import RoundingWatch, check_width, without_bad_values
from tami_dask.io.formats.batches import Batch, Piece
from tami_dask.io.ids import digests_of, shortened
from tami_dask.io.runs import Places, check_sizes, merged, naming_places, runs_of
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
