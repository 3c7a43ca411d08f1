"""Runs of rows joined into whole bags, in order of first appearance."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tami_dask.bags import Bags, cut_by_bytes
from tami_dask.classes import as_number
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sorting import sort_by_key
from tami_dask.errors import InputError, inform
from tami_dask.readers.batches import Batch
from tami_dask.schema import Schema


class ScatteredRowsError(Exception):
    """A bag's rows lie apart, so the source must be read again and regrouped."""


def with_ids(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Number the bags of sources that have no ids, from 0."""
    n_bags = 0
    source_by_kind: dict[bool, str] = {}
    for batch in batches:
        has_ids = "ids" in batch.bags.columns
        source_by_kind.setdefault(has_ids, batch.source)
        if len(source_by_kind) == 2:
            raise InputError(
                f"{source_by_kind[True]} has bag ids and {source_by_kind[False]} has none, so "
                "their bags could be confused. Ingest them into separate stores."
            )
        keys = np.arange(n_bags, n_bags + len(batch.bags))
        n_bags += len(keys)
        numbered = {} if has_ids else {"ids": keys.astype(str).astype(object), "key": keys}
        yield replace(batch, bags=batch.bags.with_columns(**numbered))


def grouped(batches: Iterable[Batch]) -> Iterator[Bags]:
    """Whole bags from batches that keep each bag's rows together."""

    def in_order() -> Iterator[Bags]:
        last_key = 0
        for bags in _Register().keyed(batches):
            if (np.diff(bags.columns["key"], prepend=last_key) < 0).any():
                raise ScatteredRowsError
            last_key = bags.columns["key"][-1]
            yield bags

    return _join_runs(in_order())


def spool(batches: Iterable[Batch], schema: Schema, engine: Engine) -> Corpus:
    """Runs of rows in any order, put in the scratch space with their bags' keys."""
    inform("The rows of some bags lie apart; rows with the same id are joined.")
    blocks = cut_by_bytes(_Register().keyed(batches), engine.block_bytes)
    return Corpus([engine.scratch.save(block) for block in blocks], schema)


def regrouped(runs: Corpus, engine: Engine) -> Iterator[Bags]:
    """Whole bags from what `spool` has left, sorted out of core."""
    n_keys = max(engine.map_column("grouping", np.max, runs, "key")) + 1
    views = sort_by_key(engine, "grouping", runs, int(n_keys), engine.block_bytes)
    return _join_runs(view.load() for view in views)


class _Register:
    """The ids seen so far. A bag's key is its rank among them."""

    def __init__(self) -> None:
        self._keys: dict[str, int] = {}
        self._labels: list[str] = []
        self._is_whole = bytearray()

    def keyed(self, batches: Iterable[Batch]) -> Iterator[Bags]:
        for batch in batches:
            if "key" in batch.bags.columns:  # Numbered bags cannot repeat.
                yield batch.bags
            else:
                keys = [self._key_of(batch, run) for run in range(len(batch.bags))]
                yield batch.bags.with_columns(key=np.array(keys, dtype=np.int64))

    def _key_of(self, batch: Batch, run: int) -> int:
        bag_id, label = batch.bags.columns["ids"][run], batch.bags.columns["labels"][run]
        key = self._keys.setdefault(bag_id, len(self._keys))
        if key == len(self._labels):
            self._labels.append(label)
            self._is_whole.append(not batch.fragments)
        elif self._is_whole[key] or not batch.fragments:
            raise InputError(f"{batch.source}: two bags have the id {bag_id!r}. Rename one.")
        elif not _agree(label, self._labels[key]):
            place = batch.place_of_row(int(batch.bags.offsets[run]))
            raise InputError(
                f"{place}: bag {bag_id!r} has conflicting labels, {self._labels[key]!r} earlier "
                f"and {label!r} here. Give all its rows the bag's label; if this column labels "
                "instances, name the right one with --label-column."
            )
        return key


def _agree(label: str, other: str) -> bool:
    return label == other or (as_number(label) is not None and as_number(label) == as_number(other))


def _join_runs(blocks: Iterable[Bags]) -> Iterator[Bags]:
    """Join neighbours with one key. Each block's last bag is held, since it may go on."""
    held: list[Bags] = []
    for block in blocks:
        keys = block.columns["key"]
        last_bag = int(np.searchsorted(keys, keys[-1]))
        if last_bag or (held and held[-1].columns["key"][-1] != keys[-1]):
            yield _merge(Bags.join([*held, block.between(0, last_bag)]))
            held = []
        held.append(block.between(last_bag, len(block)))
    if held:
        yield _merge(Bags.join(held))


def _merge(runs: Bags) -> Bags:
    first = np.flatnonzero(np.diff(runs.columns["key"], prepend=-1))
    columns = {name: runs.columns[name][first] for name in ("ids", "labels")}
    return Bags(runs.instances, np.append(runs.offsets[first], runs.offsets[-1]), columns)
