"""Zarr's metadata files, and groups that carry this package's entry in their attributes."""

import json
from typing import Any

from tami_dask.store.places import Place, write_whole

METADATA_FILE = "zarr.json"
_ENTRY, _CONSOLIDATED = "tami_dask", "consolidated_metadata"
_GROUP = {"zarr_format": 3, "node_type": "group"}


def write_metadata(path: Place, metadata: dict[str, Any], *, sync: bool = False) -> None:
    """The write is atomic and leaves the folder's contents alone."""
    write_whole(path / METADATA_FILE, json.dumps(metadata, indent=2).encode(), sync=sync)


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
    """Make ``path`` a group. ``consolidated`` is the metadata of its arrays, by name."""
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
