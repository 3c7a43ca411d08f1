"""The separately checked parts that each kind of result consists of."""

from dataclasses import dataclass
from typing import Any

from tami_dask.data.errors import DamagedDataError
from tami_dask.store import model_store
from tami_dask.store.arrays import Description, check_array
from tami_dask.store.bag_store import SHARDS_ENTRY, BagStore
from tami_dask.store.groups import METADATA_FILE, read_consolidated, read_entry
from tami_dask.store.manifests import SHARDS_FOLDER, kind_of, read_manifest
from tami_dask.store.places import Place
from tami_dask.store.records import Record


@dataclass(frozen=True)
class LoneArray:
    path: Place
    description: Description
    metadata: dict[str, Any] | None
    """What its group says of it, if anything."""

    def check(self) -> None:
        check_array(self.path, self.description, self.metadata)


@dataclass(frozen=True)
class ShardsGroup:
    """No reader of ours needs it, but plain Zarr finds the shards through it."""

    path: Place

    def check(self) -> None:
        if read_entry(self.path) != SHARDS_ENTRY:
            raise DamagedDataError.at(self.path, f"its {METADATA_FILE} is missing or altered")


Part = Record | LoneArray | ShardsGroup


def parts_of(path: Place) -> list[Part]:
    """The parts of the store, model or vectors at ``path``. Checks the manifest on the way."""
    kind = kind_of(path) or "store"
    if kind == "store":
        records = [shard.record for shard in BagStore.open(path).shards]
        return [*records, ShardsGroup(path / SHARDS_FOLDER)]
    manifest = read_manifest(path, kind)
    if kind == "model":
        return [model_store.record_of_model(path, manifest)]
    described, consolidated = manifest["arrays"], read_consolidated(path)
    return [LoneArray(path / name, described[name], consolidated.get(name)) for name in described]
