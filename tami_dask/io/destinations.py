"""Where ingested bags end up: in a new store, at the end of an old one, or in memory."""

from dataclasses import asdict, replace

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError, OccupiedError
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.io.files import Files
from tami_dask.io.first_pass import Existing, Spool, already_there, spool
from tami_dask.io.formats.registry import Input
from tami_dask.io.grouping import digests_of, find
from tami_dask.io.layout import Layout
from tami_dask.io.second_pass import write_shards
from tami_dask.io.sources import Identity, Source
from tami_dask.store.appending import append_store, check_unchanged
from tami_dask.store.bag_store import BagStore, Written, folders_of, write_store
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import FORMAT_VERSION, read_manifest
from tami_dask.store.places import Place
from tami_dask.store.publishing import Destination
from tami_dask.store.records import Record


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
    path = destination.path
    before = read_manifest(path, "store") if path in source.places else None
    identity = source.identity(engine)
    origin, files = _origin(identity, layout), identity.files if identity else {}
    appends = []
    if append and identity:  # Of the layout, only the split may differ from the store's.
        appends = [json_digest([identity.as_given or identity.whole, layout.text_settings.split])]
    if append and not destination.is_free():
        return _append(source, destination, layout, engine, origin, files, appends)
    work = [origin, _paths(source)]
    if before is not None and isinstance(source, Files):
        origin = _origin(source.identity_apart_from(path, engine), layout)
        if origin == before["origin"]:
            destination.accept()
            return False
    is_there = destination.holds(origin)
    if is_there and read_manifest(path, "store")["format_version"] == FORMAT_VERSION:
        return False
    engine = engine.resuming("ingest", work)
    spooled = spool(source, layout, engine)
    if is_there:
        _check_read_alike(BagStore.open(path), spooled)
        return False
    history = _history(source, spooled, files, appends)
    shards = _final_shards(spooled, layout, engine)
    with engine.progress.stage("saving"), destination.draft(folders_of(shards)) as draft:
        if before is not None:
            check_unchanged(path, before)
        write_store(draft, shards, spooled.runs.schema, origin, *history)
    return True


def write_temporary(
    source: Source, layout: Layout, engine: Engine, phase: str = "ingest"
) -> BagStore:
    """A store that stays in the scratch space. Several of one run each need a ``phase``."""
    if engine.keeps_work:  # Otherwise the files need not be read for a digest.
        origin = _origin(source.identity(engine), layout)
        engine = engine.resuming(phase, [origin, _paths(source)])
    assert engine.scratch.folder
    spooled = spool(source, layout, engine)
    shards = list(write_shards(spooled, layout, engine))
    return BagStore.in_place(engine.scratch.folder, shards, spooled.runs.schema)


def layout_for(destination: Destination, layout: Layout, *, append: bool) -> Layout:
    """Bags that join a store are kept as it keeps them."""
    if append and destination.overwrite:
        raise InputError("--append adds to a store, and --overwrite replaces it. Give one of them.")
    destination.check()
    if not append or destination.is_free():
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
    destination: Destination,
    layout: Layout,
    engine: Engine,
    origin: str | None,
    files: dict[str, Place],
    appends: list[str],
) -> bool:
    path = destination.path
    before, store = read_manifest(path, "store"), open_store(path)
    if set(appends) & set(before.get("appends", [])):
        destination.accept()
        return False
    for digest in before.get("numbered_files", []):
        if digest in files:
            raise InputError(
                f"{path} already has the bags of {files[digest]}, so nothing was added."
            )
    engine.executor.require_readable(path)
    taken = np.sort(np.concatenate(list(engine.map_column("ids", digests_of, store, "ids"))))
    if isinstance(source, Files):
        _check_other_names(source.inputs, taken)
    engine = engine.resuming("ingest", [origin, _paths(source), before["digest"]])
    spooled = spool(source, layout, engine, Existing(len(store), taken))
    history = _history(source, spooled, files, appends)
    shards = _final_shards(spooled, layout, engine)
    with engine.progress.stage("saving"):
        append_store(path, before, shards, spooled.runs.schema, origin, *history)
    return True


def _check_read_alike(store: BagStore, spooled: Spool) -> None:
    """Since an earlier format, the same files may give groups, or other columns or rows."""
    old, new = store.schema, spooled.runs.schema
    if (old, old.roles, store.n_instances) != (new, new.roles, spooled.census.n_instances):
        raise OccupiedError(
            f"{store.path} holds a store that an earlier version made, which read other groups, "
            "features or rows from this data. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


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


def _origin(identity: Identity | None, layout: Layout) -> str | None:
    def without_commit(fields: list[tuple[str, object]]) -> dict[str, object]:
        """An encoder's fingerprint identifies it, whichever commit has its files."""
        found = {name: value for name, value in fields if name != "commit"}
        if layout.text_settings.commit and isinstance(name := found.get("encoder"), str):
            found["encoder"] = name.partition("@")[0]
        return found

    settings = [asdict(s, dict_factory=without_commit) for s in (layout, layout.text_settings)]
    return None if identity is None else json_digest([identity.whole, *settings])


def _paths(source: Source) -> list[str]:
    """A store is the same wherever its files lay, but checkpoints name them."""
    return list(map(str, source.places))


def _final_shards(spooled: Spool, layout: Layout, engine: Engine) -> list[Written]:
    shards = list(write_shards(spooled, layout, engine))
    # Nothing else reads them before they are the store, and they may have lain there for days.
    records = [written.shard.record for written in shards]
    list(engine.without_checkpoints().run("checking", Record.check, records, "shards", _one))
    return shards


def _one(_: object) -> int:
    return 1


def _history(
    source: Source, spooled: Spool, files: dict[str, Place], appends: list[str]
) -> tuple[list[str], list[str]]:
    """The ``numbered_files`` and ``appends`` that come with the bags, also from their stores."""
    # Bags without ids can be known again only by their files.
    numbered = [] if spooled.kind.has_ids else list(files)
    for store in source.whole_stores():
        manifest = read_manifest(store, "store")
        numbered = [*numbered, *manifest.get("numbered_files", [])]
        appends = [*appends, *manifest.get("appends", [])]
    return numbered, appends
