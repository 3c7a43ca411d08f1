"""Zarr's metadata files, and the entry that this package keeps in a group's attributes.

The entry of a store, a model or a set of vectors is its manifest. It is written last, so a folder
without one is unfinished.
"""

import json
from typing import Any, Literal

from tami_dask.data.errors import DamagedDataError, InputError
from tami_dask.store.digests import json_digest
from tami_dask.store.places import Place

FORMAT_VERSION = 5
METADATA_FILE = "zarr.json"
SHARDS_FOLDER = "shards"
UNFINISHED_MARK = ".tami-dask-unfinished"
"""A folder that lies within a result's while its first contents arrive."""

Kind = Literal["store", "model", "vectors"]
Manifest = dict[str, Any]

NOUNS = {"store": "a store", "model": "a model", "vectors": "a set of bag vectors"}

_ENTRY, _CONSOLIDATED = "tami_dask", "consolidated_metadata"
_GROUP = {"zarr_format": 3, "node_type": "group"}


def write_manifest(
    path: Place, kind: Kind, fields: Manifest, consolidated: dict[str, Any] | None = None
) -> None:
    """Finish the result at ``path``: write ``fields`` with the version and their checksum."""
    manifest = {"kind": kind, "format_version": FORMAT_VERSION, **fields}
    write_group(path, {**manifest, "digest": manifest_digest(manifest)}, consolidated, sync=True)


def manifest_digest(manifest: Manifest) -> str:
    """The checksum of a manifest, which leaves out the one that it holds."""
    return json_digest({key: value for key, value in manifest.items() if key != "digest"})


def kind_of(path: Place) -> Kind | None:
    """The kind of result at ``path``, finished or not; None if it holds none of ours."""
    entry = read_entry(path) or read_entry(path / SHARDS_FOLDER) or {}
    kind: Any = entry.get("kind")
    return kind if kind in tuple(NOUNS) else None


def is_zarr(path: Place) -> bool:
    """Whether ``path`` holds Zarr data, whole or damaged, and so is no folder of input files."""
    return any((folder / METADATA_FILE).exists() for folder in (path, path / SHARDS_FOLDER))


def read_manifest(path: Place, kind: Kind) -> Manifest:
    """The checked manifest at ``path``. Raises InputError unless a whole ``kind`` is there."""
    if not path.exists():
        raise InputError(f"{path} does not exist.{hint_of_interruption(path)}")
    if read_entry(path) is None and (hint := hint_of_interruption(path)):
        raise DamagedDataError(f"{path} is unfinished.{hint}")
    found = kind_of(path)
    if found is None and (path / METADATA_FILE).exists():
        raise DamagedDataError(
            f"{path} is not {NOUNS[kind]} of tami-dask, or its {METADATA_FILE} is damaged. "
            "Check the path, or restore that file from a copy."
        )
    if found != kind:
        instead = f", but {NOUNS[found]}" if found else f", or its {METADATA_FILE} is missing"
        raise InputError(f"{path} is not {NOUNS[kind]}{instead}. Check the path.")
    manifest = read_entry(path)
    if manifest is None:
        raise DamagedDataError(
            f"{path} is an unfinished or damaged store: its manifest, {METADATA_FILE}, is "
            "missing or unreadable. Ingest it again with --overwrite."
        )
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this tami-dask reads versions up to "
            f"{FORMAT_VERSION}. Upgrade tami-dask."
        )
    if manifest_digest(manifest) != manifest.get("digest"):
        raise DamagedDataError(
            f"{path / METADATA_FILE} is damaged: it does not match its checksum. "
            "Restore it from a copy, or make it anew."
        )
    return manifest


def drafts_folder(path: Place) -> Place:
    """The folder in which the run that writes ``path`` has its claim and its draft."""
    return path.with_name(f".{path.name}.unfinished")


def work_dir_beside(path: Place) -> Place:
    """The default work dir of the command that writes ``path``."""
    return path.with_name(f".{path.name}.run")


def hint_of_interruption(path: Place) -> str:
    """A sentence to add to an error if a run has begun to write ``path``; otherwise nothing."""
    traces = path.name and (path / UNFINISHED_MARK, drafts_folder(path), work_dir_beside(path))
    if any(trace.exists() for trace in traces or ()):
        return " The command that writes it is still running, or was stopped: run that again."
    return ""


def write_metadata(path: Place, metadata: dict[str, Any], *, sync: bool = False) -> None:
    """Atomically write the metadata file of the group or array at ``path``."""
    (path / METADATA_FILE).write_whole(json.dumps(metadata, indent=2).encode(), sync=sync)


def read_metadata(path: Place) -> dict[str, Any]:
    metadata: dict[str, Any] = json.loads((path / METADATA_FILE).read_bytes())
    return metadata


def write_group(
    path: Place,
    entry: dict[str, Any],
    consolidated: dict[str, Any] | None = None,
    *,
    sync: bool = False,
) -> None:
    """Make ``path`` a group with ``entry``. ``consolidated`` is its arrays' metadata, by name."""
    metadata: dict[str, Any] = {"attributes": {_ENTRY: entry}, **_GROUP}
    if consolidated:
        inline = {"kind": "inline", "must_understand": False, "metadata": consolidated}
        metadata[_CONSOLIDATED] = inline
    write_metadata(path, metadata, sync=sync)


def read_entry(path: Place) -> dict[str, Any] | None:
    """The entry of the group at ``path``; None if it is missing, unreadable or not ours."""
    try:
        metadata = read_metadata(path)
        entry = metadata["attributes"][_ENTRY]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    return entry if isinstance(entry, dict) and _GROUP.items() <= metadata.items() else None


def read_consolidated(path: Place) -> dict[str, Any]:
    """The metadata that the group holds for its arrays, which Zarr prefers to their own."""
    return dict((read_metadata(path).get(_CONSOLIDATED) or {}).get("metadata", {}))


def drop_consolidated(path: Place) -> None:
    metadata = read_metadata(path)
    del metadata[_CONSOLIDATED]
    write_metadata(path, metadata, sync=True)
