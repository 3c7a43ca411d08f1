"""A block of bags as a record."""

from dataclasses import dataclass, replace

from tami_dask.data.bags import Array, Bags, no_groups, text_buffers, texts_of
from tami_dask.store.places import Place
from tami_dask.store.records import Record

_TEXT_PARTS = "text_bytes", "text_offsets"


@dataclass(frozen=True)
class StoredShard:
    record: Record
    n_bags: int
    nbytes: int
    loads_texts: bool = False
    """Texts are as large as their features, and most work needs none."""
    has_groups: bool = False

    @classmethod
    def write(cls, path: Place, bags: Bags) -> "StoredShard":
        contents = {"instances": bags.instances, "offsets": bags.offsets, **bags.columns}
        if bags.texts is not None:
            utf8, offsets = text_buffers(bags.texts)
            parts = utf8[offsets[0] : offsets[-1]], offsets - offsets[0]
            contents |= zip(_TEXT_PARTS, parts, strict=True)
        record, has_groups = Record.write(path, contents), "groups" in bags.columns
        return cls(record, len(bags), bags.nbytes, loads_texts=True, has_groups=has_groups)

    def load(self) -> Bags:
        contents = self.record.read(but=() if self.loads_texts else _TEXT_PARTS)
        parts = [contents.pop(name) for name in _TEXT_PARTS if name in contents]
        texts = texts_of(*parts) if parts else None
        return Bags(contents.pop("instances"), contents.pop("offsets"), contents, texts)

    def column(self, name: str) -> Array:
        if name == "groups" and not self.has_groups:
            return no_groups(self.n_bags)
        values: Array = self.record.read([name])[name]
        return values

    def with_texts(self) -> "StoredShard":
        return replace(self, loads_texts=True)
