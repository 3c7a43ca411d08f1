"""A store: shards of bags, and the manifest that lists them."""

import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tami_dask.schema import Schema
from tami_dask.store.digests import json_digest
from tami_dask.store.groups import write_group
from tami_dask.store.manifests import SHARDS_FOLDER, Manifest, read_manifest, write_manifest
from tami_dask.store.records import Record
from tami_dask.store.shards import StoredShard


@dataclass(frozen=True)
class BagStore:
    path: Path
    schema: Schema
    shards: tuple[StoredShard, ...]
    n_instances: int
    label_counts: dict[str, int]
    """Bags per label as it was written, in order of first appearance."""

    @classmethod
    def open(cls, path: Path) -> "BagStore":
        manifest = read_manifest(path, "store")
        shards = tuple(
            StoredShard(
                Record(path / shard["path"], shard["digest"]), shard["bags"], shard["bytes"]
            )
            for shard in manifest["shards"]
        )
        n_instances = sum(shard["instances"] for shard in manifest["shards"])
        schema = Schema.from_json(manifest["schema"])
        return cls(path, schema, shards, n_instances, dict(manifest["label_counts"]))

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    @property
    def digest(self) -> str:
        """Identifies the contents, wherever they lie and whichever files they came from."""
        return json_digest([self.schema.to_json(), [shard.record.digest for shard in self.shards]])


@dataclass(frozen=True)
class Written:
    """A shard that a worker has written, and what the manifest needs to know of it."""

    shard: Any
    n_instances: int
    label_counts: Counter[str]


def write_store(
    path: Path,
    shards: Iterable[Written],
    schema: Schema,
    origin: str | None,
    numbered_files: list[str],
) -> None:
    """Move the shards in, then write the manifest. ``path`` must be a draft of our own."""
    # Marked first, so that a store without its manifest is known for an unfinished one.
    write_group(path / SHARDS_FOLDER, {"kind": "store"})
    listing: list[dict[str, Any]] = []
    label_counts: Counter[str] = Counter()
    for written in shards:
        name, shard = shard_name(len(listing)), written.shard
        shutil.move(shard.record.path, path / name)
        label_counts.update(written.label_counts)
        listing.append(
            {
                "path": name,
                "digest": shard.record.digest,
                "bags": shard.n_bags,
                "instances": written.n_instances,
                "bytes": shard.nbytes,
            }
        )
    fields: Manifest = {"schema": schema.to_json(), "label_counts": list(label_counts.items())}
    fields |= {"origin": origin, "numbered_files": numbered_files, "shards": listing}
    write_manifest(path, "store", fields)


def shard_name(index: int) -> str:
    return f"{SHARDS_FOLDER}/{index:06d}"
