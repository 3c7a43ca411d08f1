"""Zarr groups that carry this package's entry in their attributes."""

import json
from pathlib import Path
from typing import Any

import zarr

METADATA_FILE = "zarr.json"
_ENTRY = "tami_dask"


def write_group(path: Path, entry: dict[str, Any]) -> None:
    """Make ``path`` a group. The write is atomic and leaves the folder's contents alone."""
    zarr.create_group(path, zarr_format=3, attributes={_ENTRY: entry})


def read_entry(path: Path) -> dict[str, Any] | None:
    """The entry of the group at ``path``; None if it is missing, unreadable or not ours."""
    try:
        entry = json.loads((path / METADATA_FILE).read_bytes())["attributes"][_ENTRY]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    return entry if isinstance(entry, dict) else None
