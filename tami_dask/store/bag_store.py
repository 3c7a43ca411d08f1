"""A store: shards of bags, and the manifest that lists them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tami_dask.data.schema import Schema
from tami_dask.store.digests import json_digest
from tami_dask.store.groups import write_group
from tami_dask.store.manifests import SHARDS_FOLDER, Manifest, read_manifest, write_manifest
from tami_dask.store.places import Place
from tami_dask.store.records import Record
from tami_dask.store.shards import StoredShard

SHARDS_ENTRY = {"kind": "store"}


@dataclass(frozen=True)
class BagStore:
    path: Place
    schema: Schema
    shards: tuple[StoredShard, ...]
    n_instances: int
    label_counts: dict[str, int]
    """Bags per label as it was written, in order of first appearance."""

    @classmethod
    def open(cls, path: Place) -> "BagStore":
        manifest = read_manifest(path, "store")
        shards = tuple(
            StoredShard(
                Record(path / shard["path"], shard["digest"]),
                shard["bags"],
                shard["bytes"],
                has_groups=shard.get("has_groups", False),
            )
            for shard in manifest["shards"]
        )
        n_instances = sum(shard["instances"] for shard in manifest["shards"])
        schema = Schema.from_json(manifest["schema"])
        return cls(path, schema, shards, n_instances, dict(manifest["label_counts"]))

    @classmethod
    def in_place(cls, folder: Place, written: Sequence["Written"], schema: Schema) -> "BagStore":
        """Shards that are used where they were written, without a manifest."""
        shards = tuple(replace(each.shard, loads_texts=False) for each in written)
        n_instances = sum(each.n_instances for each in written)
        return cls(folder, schema, shards, n_instances, dict(label_counts_of(written)))

    @property
    def has_groups(self) -> bool:
        return any(shard.has_groups for shard in self.shards)

    def without_groups(self) -> "BagStore":
        shards = tuple(replace(shard, has_groups=False) for shard in self.shards)
        return replace(self, shards=shards)

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    @property
    def digest(self) -> str:
        """Identifies the contents, wherever they lie and whichever files they came from."""
        contents = [self.schema.to_json(), [shard.record.digest for shard in self.shards]]
        return json_digest([*contents, "groups"] if self.has_groups else contents)


@dataclass(frozen=True)
class Written:
    """A shard that a worker has written, and what the manifest needs to know of it."""

    shard: Any
    n_instances: int
    label_counts: Counter[str]


def write_store(
    path: Place,
    shards: Sequence[Written],
    schema: Schema,
    origin: str | None,
    numbered_files: list[str],
    appends: list[str],
) -> None:
    """All but the shards, which the draft at ``path`` is to adopt."""
    # Marked first, so that a store without its manifest is known for an unfinished one.
    write_group(path / SHARDS_FOLDER, SHARDS_ENTRY)
    label_counts = list(label_counts_of(shards).items())
    fields: Manifest = {"schema": schema.to_json(), "label_counts": label_counts, "origin": origin}
    fields |= {"numbered_files": numbered_files, "appends": appends, "shards": listing_of(shards)}
    write_manifest(path, "store", fields)


def folders_of(shards: Sequence[Written], first: int = 0) -> dict[str, Place]:
    """Where each lies, by its name in the store."""
    return {shard_name(index): each.shard.record.path for index, each in enumerate(shards, first)}


def listing_of(shards: Sequence[Written], first: int = 0) -> list[dict[str, Any]]:
    return [
        {
            "path": shard_name(index),
            "digest": written.shard.record.digest,
            "bags": written.shard.n_bags,
            "instances": written.n_instances,
            "bytes": written.shard.nbytes,
            "has_groups": written.shard.has_groups,
        }
        for index, written in enumerate(shards, first)
    ]


def label_counts_of(shards: Sequence[Written]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for written in shards:
        counts.update(written.label_counts)
    return counts


def shard_name(index: int) -> str:
    return f"{SHARDS_FOLDER}/{index:06d}"
