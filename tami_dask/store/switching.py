"""Changing a result in place, so that the old one or the new one is whole at every instant.

The new parts are copied beside the old, under names that the manifest does not use. One write of
the manifest switches to them. Then the parts that it does not list are removed.

Vectors are read by plain Zarr under fixed names, so there the chunks take the free names: Zarr
allows the keys ``c/0/0`` and ``c.0.0``. The write that switches carries the arrays' metadata as
consolidated metadata, which Zarr prefers, until each array's own file says the same. Old chunks
are emptied, not removed: Zarr fails on an empty chunk, but reads a missing one as zeros.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tami_dask.data.errors import InputError, JobError, StorageError
from tami_dask.store.bag_store import SHARDS_ENTRY
from tami_dask.store.claims import Claim
from tami_dask.store.groups import (
    METADATA_FILE,
    drop_consolidated,
    read_consolidated,
    read_entry,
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
    copy_folders,
    copy_over,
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
_CHUNK_KEY = re.compile(r"c([/.])\d+(\1\d+)*")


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
    manifest = read_manifest(path, kind)
    return bool(
        read_consolidated(path) or _leftovers(path, manifest) or _old_chunks(path, manifest)
    )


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
    leftovers, old_chunks = _leftovers(path, manifest), _old_chunks(path, manifest)
    if leftovers or old_chunks:
        flush([path / METADATA_FILE])
        remove_all(leftovers)
        in_threads(_empty, old_chunks, claim.guard)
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
    used: set[str] = set()
    with suppress(KeyError, TypeError):  # There is no manifest, or it is past reading.
        used = {entry["path"] for entry in _records_of(read_entry(path) or {})}
    names = {name: name + _OTHER if name in used else name for name in parts}
    in_the_way = _records_in(path, kind) & {*names.values()}
    in_threads(remove, [path / name for name in in_the_way], claim.guard)
    _close_like_manifest(path, [path / name for name in names.values()])
    if kind == "store":
        write_group(path / SHARDS_FOLDER, SHARDS_ENTRY, sync=True)
    copy_folders(((parts[name], path / names[name]) for name in parts), claim.guard)
    entries = [e | {"path": names.get(e["path"], e["path"])} for e in _records_of(manifest)]
    listing = {"shards": entries} if kind == "store" else {"arrays": entries[0]}
    return manifest | listing, list(names.values())


def _add_chunks(source: Place, target: Place, claim: Claim) -> dict[str, Any]:
    """Copy an array's chunks to keys that are free. Returns the metadata that reads them."""
    is_listed = target.name in (read_entry(target.parent) or {}).get("arrays", ())
    separator = "." if is_listed and _separator_of(target) == "/" else "/"
    in_threads(_empty, _filled_chunks(target, {separator}), claim.guard)  # If it was damaged.
    _close_like_manifest(target.parent, [target])

    def copy(chunk: Place) -> None:
        copy_over(chunk, target / separator.join(parts_below(source, chunk)))

    in_threads(copy, list(files_in(source / "c")), claim.guard)
    metadata = read_metadata(source)
    metadata["chunk_key_encoding"]["configuration"]["separator"] = separator
    return metadata


def _close_like_manifest(path: Place, folders: list[Place]) -> None:
    """Keep out of the new parts' folders whoever may not read the result that is there."""
    if not (isinstance(path, Path) and (path / METADATA_FILE).exists()):
        return
    mode = (path / METADATA_FILE).stat().st_mode
    if closed := sum(bits for bits in (0o070, 0o007) if not mode & bits):
        for folder in map(Path, map(str, folders)):
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):  # FAT has no modes.
                folder.chmod(folder.stat().st_mode & ~closed)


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
        for array in names & ARRAY_NAMES:
            is_listed = array in manifest["arrays"]
            unused |= {
                "/".join(parts_below(path, file))
                for file in files_in(path / array)
                if is_partial(file.name) or (file.name == METADATA_FILE and not is_listed)
            }
    else:
        unused |= _records_in(path, kind) - {entry["path"] for entry in _records_of(manifest)}
    if kind == "store":
        unused |= {f"{SHARDS_FOLDER}/{n}" for n in names_in(path / SHARDS_FOLDER) if is_partial(n)}
    return [path / name for name in sorted(unused)]


def _old_chunks(path: Place, manifest: Manifest) -> list[Place]:
    """Those that no array reads, and that are yet to be emptied."""
    old = []
    for name in names_in(path) & ARRAY_NAMES if manifest["kind"] == "vectors" else ():
        used = _separator_of(path / name) if name in manifest["arrays"] else ""
        if used is not None:
            old += _filled_chunks(path / name, {"/", "."} - {used})
    return old


def _filled_chunks(array: Place, separators: set[str]) -> list[Place]:
    keys = {f: _CHUNK_KEY.fullmatch("/".join(parts_below(array, f))) for f in files_in(array)}
    return [f for f, key in keys.items() if key and key[1] in separators and f.stat().st_size]


def _empty(chunk: Place) -> None:
    write_whole(chunk, b"")


def _separator_of(array: Place) -> str | None:
    """Of its chunks' keys; None if its metadata is missing or unreadable."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        metadata = read_consolidated(array.parent).get(array.name) or read_metadata(array)
        return str(metadata["chunk_key_encoding"]["configuration"]["separator"])
    return None
