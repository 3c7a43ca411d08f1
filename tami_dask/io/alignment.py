"""The one schema that blocks from different files are brought to."""

from dataclasses import replace
from functools import partial
from typing import Any

from tami_dask.data.bags import Array, Bags, csr
from tami_dask.data.errors import InputError, notify
from tami_dask.data.schema import Roles, Schema
from tami_dask.engine.shards import Adapted, Shard
from tami_dask.io.blocks import Block, Kind
from tami_dask.io.conversion import RoundingWatch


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
