"""The one schema that blocks from different files are brought to."""

from dataclasses import replace
from functools import partial
from typing import Any

from tami_dask.bags import Array, Bags, csr
from tami_dask.engine.shards import Adapted, Shard
from tami_dask.errors import InputError
from tami_dask.ingestion.conversion import RoundingWatch
from tami_dask.ingestion.reading import Block, Kind
from tami_dask.schema import Schema


class Alignment:
    """The first block sets the features, unless a store that the bags join has done so."""

    def __init__(self, store: Schema | None, least_width: int) -> None:
        self._store, self._least_width = store, least_width
        self._blocks: list[tuple[Shard, Schema, Array | None]] = []
        self._rounding = RoundingWatch()
        self.first: Kind | None = None

    def add(self, block: Block) -> None:
        kind = block.kind
        if self.first is None:
            self.first = kind
            self.schema = self._store or kind.schema
            self._owner = "the store" if self._store else kind.source
            self._may_widen = kind.is_width_open and not self._store
            if self._may_widen:
                self.schema = _widened(self.schema, self._least_width)
        found = kind.schema
        if self._may_widen:
            self.schema = _widened(self.schema, found.n_features)
        if kind.is_width_open:
            found = _widened(found, self.schema.n_features)
        order = self.schema.column_order(found, ours=self._owner, theirs=kind.source)
        _check_alike(self.first, kind)
        self._may_widen &= kind.is_width_open
        if found.feature_names and not self.schema.feature_names:
            # Later files with names must line up with this one, not by position.
            self.schema = replace(self.schema, feature_names=found.feature_names)
            self._owner = kind.source
        if block.rounding is not None and not kind.is_width_open:
            self._rounding.add(block.rounding if order is None else block.rounding[:, order])
        self._blocks.append((block.shard, kind.schema, order))

    def shards(self) -> list[Shard]:
        """A view of each block in the common schema."""
        assert self.first
        self._rounding.report(self.schema)
        return [
            shard
            if self.first.is_raw_text or found == self.schema
            else Adapted(shard, partial(_conform, replace(self.schema, feature_names=None), order))
            for shard, found, order in self._blocks
        ]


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
