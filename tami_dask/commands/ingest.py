"""``ingest``: files to a store."""

from dataclasses import dataclass
from typing import Any

from tami_dask.commands.data import work_bytes
from tami_dask.commands.runs import Run
from tami_dask.commands.steps import DataStep
from tami_dask.io.destinations import layout_for, write_source
from tami_dask.store.digests import json_digest
from tami_dask.store.places import place_of
from tami_dask.store.publishing import Destination


@dataclass(frozen=True)
class Ingest(DataStep):
    command = "ingest"

    out: str
    append: bool = False

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"append": True} if self.append else {})

    def check(self) -> None:
        layout_for(self._destination, self.data.layout, append=self.append)

    def carry_out(self, run: Run) -> bool:
        layout = layout_for(self._destination, self.data.layout, append=self.append)
        files = self.data.files(layout)
        engine = run.engine(work_bytes(files, layout))
        run.input_digests[files.name] = json_digest(files.identity(engine).whole)
        return write_source(files, self._destination, layout, engine, append=self.append)

    @property
    def _destination(self) -> Destination:
        return Destination(place_of(self.out), "store", self.overwrite)
