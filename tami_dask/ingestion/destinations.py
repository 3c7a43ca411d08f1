"""Where ingested bags end up: in a new store, at the end of an old one, or in memory."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.errors import InputError
from tami_dask.ingestion.census import Existing
from tami_dask.ingestion.ids import digests_of
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.pipeline import Ingestion
from tami_dask.ingestion.sources import Source
from tami_dask.schema import Schema
from tami_dask.store.appending import append_store, origins_of
from tami_dask.store.bag_store import BagStore, write_store
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import kind_of, read_manifest
from tami_dask.store.publishing import Destination, draft_path

_SHARED_OUT = "Give an --out that all workers share."


def load_source(source: Source, layout: Layout, engine: Engine | None = None) -> Corpus:
    ingestion = Ingestion(source, layout, engine or Engine())
    schema = ingestion.read()
    return Corpus.in_memory([written.shard for written in ingestion.write(Scratch())], schema)


def write_source(
    source: Source,
    destination: Destination,
    layout: Layout,
    engine: Engine,
    *,
    append: bool = False,
) -> bool:
    """Make a store, or with ``append`` add to it if it exists. False if it was there already."""
    destination.check()
    identity = source.identity(engine)
    origin = identity and json_digest([identity, asdict(layout), asdict(layout.text_settings)])
    if append and kind_of(destination.path):
        _append(source, destination.path, layout, engine, origin)
        return True
    if destination.holds(origin):
        return False
    with destination.draft() as draft:
        ingestion = Ingestion(source, layout, engine)
        _fill(draft, ingestion, ingestion.read(), origin)
    return True


def write_temporary(source: Source, path: Path, layout: Layout, engine: Engine) -> BagStore:
    """Nothing is compared with such a store, so the files are not read for a digest."""
    path.mkdir()
    ingestion = Ingestion(source, layout, engine)
    _fill(path, ingestion, ingestion.read(), None)
    return BagStore.open(path)


def layout_for(destination: Destination, layout: Layout, *, append: bool) -> Layout:
    """Bags that join a store are kept as it keeps them."""
    if append and destination.overwrite:
        raise InputError("--append adds to a store, and --overwrite replaces it. Give one of them.")
    destination.check()
    if not (append and kind_of(destination.path)):
        return layout
    schema = BagStore.open(destination.path).schema
    if layout.dtype not in (None, schema.dtype) or layout.sparse not in (None, schema.sparse):
        kind = "sparse" if schema.sparse else "dense"
        raise InputError(
            f"{destination.path} is {kind} {schema.dtype}, and what is appended must be too. Leave "
            "out --dtype, --sparse and --dense."
        )
    layout = replace(layout, sparse=schema.sparse, like=schema)
    ours, theirs = schema.text, layout.text_settings
    if ours and (ours, ours.keeps_text) != (theirs, theirs.keeps_text):
        raise InputError(
            f"{destination.path} was made with {ours} --{'keep' if ours.keeps_text else 'drop'}"
            "-text, and what is appended must be too. Leave out the options for text."
        )
    return layout


def _append(source: Source, path: Path, layout: Layout, engine: Engine, origin: str | None) -> None:
    before, store = read_manifest(path, "store"), open_store(path)
    engine.executor.require_shared(path, _SHARED_OUT)
    digests = np.concatenate(list(engine.map_column("ids", digests_of, store, "ids")))
    digests.sort()
    ingestion = Ingestion(source, layout, engine, Existing(store.schema, len(store), digests))
    schema = ingestion.read()
    if not ingestion.kind.has_ids and origin is not None and origin in origins_of(before):
        raise InputError(f"{path} already has the bags of {source.name}, so nothing was added.")
    with draft_path(path) as draft:
        draft.mkdir()
        _fill(draft, ingestion, schema, origin)
        append_store(path, before, draft)


def _fill(draft: Path, ingestion: Ingestion, schema: Schema, origin: str | None) -> None:
    # Workers write under names of their own, since Dask may run a task twice.
    incoming = draft / "incoming"
    incoming.mkdir()
    ingestion.engine.executor.require_shared(incoming, _SHARED_OUT)
    write_store(draft, ingestion.write(Scratch(incoming)), schema, origin)
    shutil.rmtree(incoming, ignore_errors=True)
