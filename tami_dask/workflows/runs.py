"""What a command has while it runs: a work folder, its data as a store, and an engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tami_dask.engine.clusters import Resources, open_executor
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.progress import Progress
from tami_dask.engine.scratch import Scratch, work_folder
from tami_dask.errors import InputError, notify
from tami_dask.ingestion.pipeline import Layout, write_source
from tami_dask.ingestion.sources import source_of_files
from tami_dask.readers.batches import ReadOptions
from tami_dask.store.bag_store import BagStore
from tami_dask.store.manifests import local_path


@dataclass(frozen=True)
class Data:
    """A store, or files with the way to read them."""

    locations: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)
    layout: Layout = field(default_factory=Layout)

    @property
    def name(self) -> str:
        return ", ".join(self.locations)


@dataclass(frozen=True)
class Run:
    resources: Resources = field(default_factory=Resources)
    progress: Progress = field(default_factory=Progress)

    @contextmanager
    def folder(self, out: Path | None) -> Iterator[Path]:
        """The work folder. By default it lies beside the result, ``out``."""
        chosen = self.resources.work_dir
        if chosen and out and chosen.is_relative_to(out):
            raise InputError(f"--work-dir {chosen} must lie outside the result, {out}.")
        with work_folder(chosen or (out and out.parent)) as folder:
            yield folder

    @contextmanager
    def engine(self, folder: Path, store: BagStore | None = None) -> Iterator[Engine]:
        data_bytes = store.nbytes if store else 0
        with open_executor(self.resources, data_bytes, self.progress) as executor:
            if store is not None and not store.path.is_relative_to(folder):
                executor.require_shared(store.path, "Put the store where all workers see it.")
            executor.require_shared(folder, "Give a --work-dir that all workers share.")
            yield Engine(executor, Scratch(folder), self.progress)

    def store_of(self, data: Data, folder: Path, dtype: str | None = None) -> BagStore:
        """Files are ingested into the work folder, so all data takes one path from here on.

        ``dtype`` is that of the model which they are read for.
        """
        first = local_path(data.locations[0])
        if len(data.locations) == 1 and first.is_dir():
            if data.options != ReadOptions() or data.layout != Layout():
                notify(f"{first} is a store: options for reading files do not apply to it.")
            return BagStore.open(first)
        # Nothing is compared with a temporary store, so the files are not read for a digest.
        source = replace(source_of_files(data.locations, data.options), identity=None)
        engine = Engine(scratch=Scratch(folder), progress=self.progress)
        layout = replace(data.layout, dtype=dtype or data.layout.dtype)
        write_source(source, folder / "data", layout, engine, overwrite=False)
        return BagStore.open(folder / "data")

    @contextmanager
    def on(self, data: Data, out: Path | None, dtype: str | None = None) -> Iterator["Workspace"]:
        with self.folder(out) as folder:
            store = self.store_of(data, folder, dtype)
            with self.engine(folder, store) as engine:
                yield Workspace(store, Corpus.of_store(store), engine)


@dataclass(frozen=True)
class Workspace:
    store: BagStore
    corpus: Corpus
    engine: Engine
