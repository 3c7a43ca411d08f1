"""Adding shards to a store. Nothing that the store holds is moved or rewritten."""

from collections import Counter
from collections.abc import Sequence

from tami_dask.data.errors import JobError
from tami_dask.data.schema import Schema
from tami_dask.store.bag_store import Written, folders_of, label_counts_of, listing_of
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import Manifest, read_manifest
from tami_dask.store.places import Place
from tami_dask.store.publishing import drafting
from tami_dask.store.switching import switch


def append_store(
    path: Place,
    before: Manifest,
    shards: Sequence[Written],
    schema: Schema,
    origin: str | None,
    numbered_files: list[str],
    appends: list[str],
) -> None:
    """The new manifest replaces ``before`` in one step, so the store is always whole."""
    with drafting(path) as (_, claim):
        check_unchanged(path, before)
        first = len(before["shards"])
        label_counts = Counter(dict(before["label_counts"])) + label_counts_of(shards)
        manifest = {
            "kind": "store",
            # A store without names takes the first that it gets, so that later files line up.
            "schema": before["schema"] | {"feature_names": schema.to_json()["feature_names"]},
            "label_counts": list(label_counts.items()),
            "origin": json_digest([before["origin"], origin]),
            "numbered_files": [*before.get("numbered_files", []), *numbered_files],
            "appends": [*before.get("appends", []), *appends],
            "shards": [*before["shards"], *listing_of(shards, first)],
        }
        switch(path, manifest, folders_of(shards, first), claim)


def check_unchanged(path: Place, before: Manifest) -> None:
    """Refuse to write what was made from a store that another command has changed since."""
    if read_manifest(path, "store") != before:
        raise JobError(f"Another command changed {path} meanwhile. Run this one again.")
