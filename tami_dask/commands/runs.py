"""What a step has while it runs: a work folder, an engine, and a place in the run's record."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tami_dask.commands.data import Data, Input
from tami_dask.data.schema import Schema
from tami_dask.engine.clusters import Resources, open_executor
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import Executor, InProcess
from tami_dask.engine.progress import Progress
from tami_dask.engine.scratch import SHARING_HINT, Scratch, mode_in, work_folder
from tami_dask.store.bag_store import BagStore
from tami_dask.store.model_store import model_digest
from tami_dask.store.places import Place, place_of

if TYPE_CHECKING:
    from tami_dask.models.base import BagModel

SHARING_REMEDY = f"Give a --work-dir that all workers share. {SHARING_HINT}"


class Cluster:
    """Started when a step first needs it, and then kept for the later ones."""

    def __init__(
        self, resources: Resources, progress: Progress, folder: Place, cleanup: ExitStack
    ) -> None:
        self._resources, self._progress = resources, progress
        self._folder, self._cleanup = folder, cleanup
        self._started: Executor | None = None

    def executor(self, data_bytes: int) -> Executor:
        if self._started is None and self._resources.wants_cluster(data_bytes):
            local = self._folder if isinstance(self._folder, Path) else None
            opening = open_executor(self._resources, data_bytes, self._progress, local)
            self._started = self._cleanup.enter_context(opening)
            self._started.require_shared(self._folder, SHARING_REMEDY)
        return self._started or InProcess()


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    progress: Progress
    folder: Place
    keeps_work: bool = False
    input_digests: dict[str, str] = field(default_factory=dict)
    """A step adds each input's as it learns it."""

    def engine(self, data_bytes: int) -> Engine:
        executor = self.cluster.executor(data_bytes)
        return Engine(executor, Scratch(self.folder), self.progress, keeps_work=self.keeps_work)

    def open(
        self, data: Data, model: Schema | None = None, *, keep_text: bool = False
    ) -> tuple[BagStore, Engine]:
        """The data as a store, read as ``model`` needs it, and the engine that suits its size."""
        source = Input.of(data, model, keep_text=keep_text)
        engine = self.engine(source.work_bytes)
        store = source.open(engine)
        self.input_digests[data.name] = store.digest
        return store, engine

    def load_model(self, location: str) -> "BagModel":
        from tami_dask.models.registry import load_model  # An ingest does without scikit-learn.

        self.input_digests[location] = model_digest(place_of(location))
        return load_model(location)


@contextmanager
def passing_run(resources: Resources, progress: Progress, beside: Place | None) -> Iterator[Run]:
    """A run without a record, whose work folder goes however it ends."""
    chosen = resources.work_dir
    with work_folder(chosen or beside, mode_in(chosen)) as folder, ExitStack() as cleanup:
        yield Run(Cluster(resources, progress, folder, cleanup), progress, folder)
