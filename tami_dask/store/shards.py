"""A block of bags as a record."""

from dataclasses import dataclass
from pathlib import Path

from tami_dask.bags import Array, Bags
from tami_dask.store.records import Record


@dataclass(frozen=True)
class StoredShard:
    record: Record
    n_bags: int
    nbytes: int

    @classmethod
    def write(cls, path: Path, bags: Bags) -> "StoredShard":
        contents = {"instances": bags.instances, "offsets": bags.offsets, **bags.columns}
        return cls(Record.write(path, contents), len(bags), bags.nbytes)

    def load(self) -> Bags:
        contents = self.record.read()
        return Bags(contents.pop("instances"), contents.pop("offsets"), contents)

    def column(self, name: str) -> Array:
        values: Array = self.record.read([name])[name]
        return values
