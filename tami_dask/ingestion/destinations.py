"""Where ingested bags end up: in a new store, at the end of an old one, or in memory."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from tami_dask.bags import Array
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.errors import InputError
from tami_dask.ingestion.census import Existing, already_there
from tami_dask.ingestion.files import Files
from tami_dask.ingestion.first_pass import Spool, spool
from tami_dask.ingestion.ids import digests_of, find
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.second_pass import write_shards
from tami_dask.ingestion.sources import Source
from tami_dask.readers.formats import Input
from tami_dask.store.appending import append_store
from tami_dask.store.bag_store import BagStore, write_store
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import kind_of, read_manifest
from tami_dask.store.publishing import Destination, draft_path


def load_source(source: Source, layout: Layout, engine: Engine | None = None) -> Corpus:
    engine = engine or Engine()
    spooled = spool(source, layout, engine)
    shards = [written.shard for written in write_shards(spooled, layout, engine)]
    return Corpus.in_memory(shards, spooled.runs.schema)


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
    settings = asdict(layout), asdict(layout.text_settings)
    origin = None if identity is None else json_digest([identity.whole, *settings])
    files = identity.files if identity else {}
    if append and kind_of(destination.path):
        _append(source, destination.path, layout, engine, origin, files)
        return True
    if destination.holds(origin):
        return False
    with destination.draft() as draft:
        _fill(draft, spool(source, layout, engine), layout, engine, origin, files)
    return True


def write_temporary(source: Source, path: Path, layout: Layout, engine: Engine) -> BagStore:
    """Nothing is compared with such a store, so the files are not read for a digest."""
    _fill(path, spool(source, layout, engine), layout, engine, None, {})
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


def _append(
    source: Source,
    path: Path,
    layout: Layout,
    engine: Engine,
    origin: str | None,
    files: dict[str, Path],
) -> None:
    before, store = read_manifest(path, "store"), open_store(path)
    for digest in before.get("numbered_files", []):
        if digest in files:
            raise InputError(
                f"{path} already has the bags of {files[digest]}, so nothing was added."
            )
    engine.executor.require_shared(path, "Put the store where all workers see it.")
    taken = np.sort(np.concatenate(list(engine.map_column("ids", digests_of, store, "ids"))))
    if isinstance(source, Files):
        _check_other_names(source.inputs, taken)
    spooled = spool(source, layout, engine, Existing(len(store), taken))
    with draft_path(path) as draft:
        _fill(draft, spooled, layout, engine, origin, files)
        append_store(path, before, draft)


def _check_other_names(inputs: list[Input], taken: Array) -> None:
    """A file's id begins with its folder only if the files read with it make that needful."""
    others = {
        found.bag.rpartition("/")[2]
        if "/" in found.bag
        else f"{found.home.name}/{found.bag}": found
        for found in inputs
        if found.bag is not None
    }
    names = np.array(list(others), dtype=object)
    if found_names := names[find(digests_of(names), taken)[0]].tolist():
        raise already_there(others[found_names[0]].path, found_names[0])


def _fill(
    draft: Path,
    spooled: Spool,
    layout: Layout,
    engine: Engine,
    origin: str | None,
    files: dict[str, Path],
) -> None:
    # Bags without ids can be known again only by their files.
    numbered_files = [] if spooled.kind.has_ids else list(files)
    shards = write_shards(spooled, layout, engine)
    write_store(draft, shards, spooled.runs.schema, origin, numbered_files)
