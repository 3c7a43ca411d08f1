"""A command's DATA: a store, or files and the way to read them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tami_dask.data.errors import InputError, notify
from tami_dask.data.schema import Schema
from tami_dask.engine.engine import Engine
from tami_dask.io.destinations import write_temporary
from tami_dask.io.files import Files
from tami_dask.io.formats.batches import NO_COLUMN, ReadOptions
from tami_dask.io.formats.column_names import is_among
from tami_dask.io.groups import no_such_groups
from tami_dask.io.layout import Layout
from tami_dask.store.bag_store import BagStore
from tami_dask.store.manifests import is_zarr
from tami_dask.store.places import place_of


@dataclass(frozen=True)
class Data:
    """A store, or files with the way to read them."""

    locations: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)
    layout: Layout = field(default_factory=Layout)
    label_table: str | None = None

    @property
    def name(self) -> str:
        return ", ".join(self.locations)

    @property
    def all_locations(self) -> list[str]:
        return [*self.locations, *filter(None, [self.label_table])]

    def settings(self) -> dict[str, Any]:
        """As JSON, those that differ from the defaults."""
        found, usual = (
            asdict(options) | asdict(layout.text) | asdict(layout) | {"text": None}
            for options, layout in ((self.options, self.layout), (ReadOptions(), Layout()))
        )
        return json.loads(json.dumps({k: v for k, v in found.items() if v != usual[k]}))

    def files(self, layout: Layout) -> Files:
        return Files(self.locations, self.options, layout, self.label_table)

    def store(self) -> BagStore | None:
        """The store that it is, if that can be used as it stands."""
        first = place_of(self.locations[0])
        is_relabelled = self.label_table is not None or self.options.default_label is not None
        if len(self.locations) > 1 or not is_zarr(first) or is_relabelled:
            return None
        if replace(self.options, group_column=None) != ReadOptions() or self.layout != Layout():
            notify(f"{first} is a store: options for reading files do not apply to it.")
        store, column = BagStore.open(first), self.options.group_column
        if column == NO_COLUMN:
            return store.without_groups()
        if column is not None and not is_among(column, [store.schema.roles.group]):
            raise no_such_groups(str(first), column)
        return store


@dataclass(frozen=True)
class Input:
    """Data that has been found: a store, or files and the layout that they are to get."""

    store: BagStore | None
    files: Files | None = None
    layout: Layout = field(default_factory=Layout)

    @classmethod
    def of(cls, data: Data, model: Schema | None = None, *, keep_text: bool = False) -> "Input":
        """Files are read as ``model`` needs them. A store has its text if it was made with it."""
        if (store := data.store()) is not None:
            return cls(store)
        layout = replace(data.layout, text=replace(data.layout.text, keep_text=keep_text))
        layout = replace(layout, dtype=None, like=model) if model else layout
        if model and model.text and layout.text_settings != model.text:
            raise InputError(
                f"The model was made with {model.text}, and reads new text in the same way. Leave "
                "out the options for text."
            )
        return cls(None, data.files(layout), layout)

    @property
    def work_bytes(self) -> int:
        if self.files is not None:
            return work_bytes(self.files, self.layout)
        assert self.store is not None
        return self.store.nbytes

    def open(self, engine: Engine, phase: str = "ingest") -> BagStore:
        """Files are ingested into the work folder, so all data takes one path from here on."""
        if self.files is not None:
            return write_temporary(self.files, self.layout, engine, phase)
        assert self.store is not None
        engine.executor.require_readable(self.store.path)
        return self.store


def work_bytes(files: Files, layout: Layout) -> int:
    """The size that decides whether to start a cluster. A byte is far more work for an encoder."""
    return files.nbytes * (1000 if layout.text_settings.encoder else 1)
