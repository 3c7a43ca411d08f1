"""Changing a result in place, so that the old one or the new one is whole at every instant.

The new parts are copied beside the old, under names that are free. One write of the manifest
switches to them. Then the parts that it does not list are removed.

Vectors are read by plain Zarr under fixed names, so there the chunks take the free names: Zarr
allows the keys ``c/0/0`` and ``c.0.0``. The write that switches carries the arrays' metadata as
consolidated metadata, which Zarr prefers, until each array's own file says the same.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tami_dask.errors import InputError, JobError, StorageError
from tami_dask.store.bag_store import SHARDS_ENTRY
from tami_dask.store.claims import Claim
from tami_dask.store.groups import (
    METADATA_FILE,
    drop_consolidated,
    read_consolidated,
    read_metadata,
    write_group,
    write_metadata,
)
from tami_dask.store.manifests import (
    SHARDS_FOLDER,
    UNFINISHED_MARK,
    Kind,
    Manifest,
    read_manifest,
    write_manifest,
)
from tami_dask.store.model_store import ARRAYS_FOLDER
from tami_dask.store.places import (
    Place,
    copy_file,
    copy_folders,
    files_in,
    flush,
    in_threads,
    is_partial,
    names_in,
    parts_below,
    remove,
    write_whole,
)
from tami_dask.store.vector_store import ARRAY_NAMES

_OTHER = ".alt"
"""Ends the name of a record whose usual name was taken."""

_OWN_NAMES = {
    "store": {SHARDS_FOLDER},
    "model": {ARRAYS_FOLDER, ARRAYS_FOLDER + _OTHER},
    "vectors": ARRAY_NAMES,
}
_SHARD = re.compile(rf"\d{{6,}}({re.escape(_OTHER)})?")
_CHUNKS = {"/": re.compile("c"), ".": re.compile(r"c(\.\d+)+")}
"""What an array's folder holds of its chunks, by the separator in their keys."""


def switch(path: Place, manifest: Manifest, parts: Mapping[str, Place], claim: Claim) -> None:
    """Make ``manifest`` that of ``path``. ``parts`` are the folders that it adds, by name."""
    kind, consolidated = manifest["kind"], None
    remove_leftovers(path, kind, claim)
    is_first = not names_in(path)
    with _leaving_no_leftovers(path, kind, claim):
        if is_first:  # If this is cut short, the mark lets the next run start anew.
            write_whole(path / UNFINISHED_MARK / "begun", b"")
        if kind == "vectors":
            consolidated = {name: _add_chunks(parts[name], path / name, claim) for name in parts}
            added = list(parts)
        else:
            manifest, added = _add_records(path, manifest, parts, claim)
        if not is_first:  # The old result goes only once the new one would survive a power cut.
            flush(path / name for name in added)
        claim.confirm()
        write_manifest(path, kind, manifest, consolidated)


def is_own(name: str, kind: Kind) -> bool:
    """Whether a writer of this kind of result puts such an entry into its folder."""
    return name in {*_OWN_NAMES[kind], METADATA_FILE, UNFINISHED_MARK} or is_partial(name)


def has_leftovers(path: Place, kind: Kind) -> bool:
    return bool(read_consolidated(path) or _leftovers(path, read_manifest(path, kind)))


def remove_leftovers(path: Place, kind: Kind, claim: Claim) -> None:
    """Finish the last switch, and remove what writers have left that the manifest does not list."""

    def remove_all(places: list[Place]) -> None:
        in_threads(remove, places, claim.guard)

    names = names_in(path)
    if UNFINISHED_MARK in names and METADATA_FILE not in names:
        remove_all([path / name for name in names - {UNFINISHED_MARK} if is_own(name, kind)])
        remove_all([path / UNFINISHED_MARK])
        return
    try:
        manifest = read_manifest(path, kind)
    except InputError:  # Nothing tells which parts are in use.
        return
    consolidated = read_consolidated(path) if kind == "vectors" else {}
    for name in consolidated.keys() & ARRAY_NAMES:
        claim.guard()
        write_metadata(path / name, consolidated[name], sync=True)
    if leftovers := _leftovers(path, manifest):
        flush([path / METADATA_FILE])
        # An array goes before its chunks do, which Zarr would read as zeros.
        remove_all([place / METADATA_FILE for place in leftovers if place.name in ARRAY_NAMES])
        remove_all(leftovers)
    if consolidated:
        claim.confirm()
        drop_consolidated(path)


@contextmanager
def _leaving_no_leftovers(path: Place, kind: Kind, claim: Claim) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise  # The manifest may yet arrive, and then needs its parts.
    except BaseException:
        with suppress(OSError, JobError):  # The first error is the one to tell.
            claim.confirm()
            remove_leftovers(path, kind, claim)
        raise
    remove_leftovers(path, kind, claim)


def _add_records(
    path: Place, manifest: Manifest, parts: Mapping[str, Place], claim: Claim
) -> tuple[Manifest, list[str]]:
    """Copy each to a free name. Returns the manifest with those names, and the names."""
    kind = manifest["kind"]
    taken = _records_in(path, kind)
    names = {name: name + _OTHER if name in taken else name for name in parts}
    # Both names are taken only where the manifest is unreadable.
    in_threads(remove, [path / name for name in taken & {*names.values()}], claim.guard)
    if kind == "store":
        write_group(path / SHARDS_FOLDER, SHARDS_ENTRY, sync=True)
    copy_folders(((parts[name], path / names[name]) for name in parts), claim.guard)
    entries = [e | {"path": names.get(e["path"], e["path"])} for e in _records_of(manifest)]
    listing = {"shards": entries} if kind == "store" else {"arrays": entries[0]}
    return manifest | listing, list(names.values())


def _add_chunks(source: Place, target: Place, claim: Claim) -> dict[str, Any]:
    """Copy an array's chunks to keys that are free. Returns the metadata that reads them."""
    names = names_in(target)
    separator = "." if "c" in names else "/"
    # Both kinds of key are taken only where the metadata is unreadable.
    in_threads(remove, [target / n for n in names if _CHUNKS[separator].fullmatch(n)], claim.guard)

    def copy(chunk: Place) -> None:
        copy_file(chunk, target / separator.join(parts_below(source, chunk)))

    in_threads(copy, list(files_in(source / "c")), claim.guard)
    metadata = read_metadata(source)
    metadata["chunk_key_encoding"]["configuration"]["separator"] = separator
    return metadata


def _records_of(manifest: Manifest) -> list[dict[str, Any]]:
    return list(manifest["shards"]) if manifest["kind"] == "store" else [manifest["arrays"]]


def _records_in(path: Place, kind: Kind) -> set[str]:
    if kind == "model":
        return names_in(path) & _OWN_NAMES[kind]
    names = names_in(path / SHARDS_FOLDER)
    return {f"{SHARDS_FOLDER}/{name}" for name in names if _SHARD.fullmatch(name)}


def _leftovers(path: Place, manifest: Manifest) -> list[Place]:
    """Only what has a name that a writer gives, so that no file of the user's is among them."""
    kind, names = manifest["kind"], names_in(path)
    unused = {name for name in names if name == UNFINISHED_MARK or is_partial(name)}
    if kind == "vectors":
        unused |= (names & ARRAY_NAMES) - manifest["arrays"].keys()
        for array in manifest["arrays"]:
            unused |= {f"{array}/{name}" for name in _unused_in_array(path / array)}
    else:
        unused |= _records_in(path, kind) - {entry["path"] for entry in _records_of(manifest)}
    if kind == "store":
        unused |= {f"{SHARDS_FOLDER}/{n}" for n in names_in(path / SHARDS_FOLDER) if is_partial(n)}
    return [path / name for name in sorted(unused)]


def _unused_in_array(array: Place) -> list[str]:
    try:
        separator = read_metadata(array)["chunk_key_encoding"]["configuration"]["separator"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
    old_chunks = _CHUNKS["." if separator == "/" else "/"]
    return [name for name in names_in(array) if is_partial(name) or old_chunks.fullmatch(name)]
