"""Adding a draft's shards to a store. Nothing that the store holds is moved or rewritten."""

import shutil
from collections import Counter
from pathlib import Path

import locket

from tami_dask.errors import JobError
from tami_dask.store.bag_store import shard_name
from tami_dask.store.digests import json_digest
from tami_dask.store.groups import METADATA_FILE
from tami_dask.store.manifests import SHARDS_FOLDER, Manifest, read_manifest, write_manifest
from tami_dask.store.publishing import flush


def append_store(path: Path, before: Manifest, draft: Path) -> None:
    """The new manifest replaces ``before`` in one step, so the store is always whole."""
    added = read_manifest(draft, "store")
    with locket.lock_file(str(path / SHARDS_FOLDER / ".lock")):
        if read_manifest(path, "store") != before:
            raise JobError(f"Another command changed {path} meanwhile. Run this one again.")
        listing = list(before["shards"])
        for shard in added["shards"]:
            name = shard_name(len(listing))
            _clear(path / name)
            shutil.move(draft / shard["path"], path / name)
            flush(path / name)
            listing.append({**shard, "path": name})
        label_counts = Counter(dict(before["label_counts"])) + Counter(dict(added["label_counts"]))
        # Inside the store, since a file is replaced in one step only within a file system.
        staging = path / SHARDS_FOLDER / ".manifest"
        _clear(staging)
        fields = {
            "schema": before["schema"],
            "label_counts": list(label_counts.items()),
            "origin": json_digest([before["origin"], added["origin"]]),
            "numbered_files": [*before.get("numbered_files", []), *added["numbered_files"]],
            "shards": listing,
        }
        write_manifest(staging, "store", fields)
        flush(staging)
        (staging / METADATA_FILE).replace(path / METADATA_FILE)
        staging.rmdir()


def _clear(folder: Path) -> None:
    """Remove what a killed append has left. No manifest lists it."""
    shutil.rmtree(folder, ignore_errors=True)
