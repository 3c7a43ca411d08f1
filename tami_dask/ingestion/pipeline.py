"""From a source to a store, or to a corpus in memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

from tami_dask.bags import BLOCK_BYTES, Bags, cut_by_bytes
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.errors import InputError
from tami_dask.ingestion.conversion import converted, schema_for
from tami_dask.ingestion.grouping import ScatteredRowsError, grouped, regrouped, spool, with_ids
from tami_dask.ingestion.sources import Source
from tami_dask.readers.batches import Batch
from tami_dask.schema import Schema
from tami_dask.store.bag_store import write_store
from tami_dask.store.digests import json_digest
from tami_dask.store.publishing import Destination

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Layout:
    """How bags are to be kept."""

    dtype: str = "float32"
    sparse: bool | None = None
    shard_bytes: int = BLOCK_BYTES


def write_source(
    source: Source, out: Path, layout: Layout, engine: Engine, *, overwrite: bool
) -> bool:
    """Make the store ``out``. False if it is there already."""
    destination = Destination(out, "store", overwrite)
    destination.check()
    origin = json_digest([source.identity(), asdict(layout)]) if source.identity else None
    if destination.holds(origin):
        return False
    with destination.draft() as draft:
        pour(source, layout, engine, partial(write_store, draft, origin=origin))
    return True


def load_source(source: Source, layout: Layout) -> Corpus:
    return pour(source, layout, Engine(), Corpus.in_memory)


def pour(
    source: Source, layout: Layout, engine: Engine, keep: Callable[[Iterator[Bags], Schema], Kept]
) -> Kept:
    """Hand the source's bags to ``keep``, a shard at a time.

    Most sources keep each bag's rows together, and one pass does. At the first row that shows
    otherwise, ``keep`` is abandoned and called anew.
    """
    with (
        engine.progress.stage("reading", unit="instances") as advance,
        suppress(ScatteredRowsError),
    ):
        batches, schema = _read(source, layout, advance)
        return keep(cut_by_bytes(grouped(batches), layout.shard_bytes), schema)
    with engine.progress.stage("reading", unit="instances") as advance:
        batches, schema = _read(source, layout, advance)
        runs = spool(batches, schema, engine)
    bags = regrouped(runs, engine)
    with engine.progress.stage("writing"):
        return keep(cut_by_bytes(bags, layout.shard_bytes), schema)


def _read(
    source: Source, layout: Layout, advance: Callable[[int], None]
) -> tuple[Iterator[Batch], Schema]:
    batches = with_ids(source.batches())
    first = next(batches, None)
    if first is None:
        raise InputError(f"{source.name} holds no bags.")
    schema = schema_for(first, layout.dtype, layout.sparse)

    def counted() -> Iterator[Batch]:
        for batch in converted(chain([first], batches), schema):
            advance(int(batch.bags.offsets[-1]))
            yield batch

    return counted(), schema
