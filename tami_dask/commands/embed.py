"""``embed``: data to bag vectors in Zarr."""

from dataclasses import dataclass
from functools import partial

from tami_dask.commands.runs import Run
from tami_dask.commands.steps import DataStep
from tami_dask.engine.corpus import Corpus
from tami_dask.store.digests import json_digest
from tami_dask.store.places import place_of
from tami_dask.store.publishing import Destination
from tami_dask.store.vector_store import write_vectors


@dataclass(frozen=True)
class Embed(DataStep):
    command = "embed"

    out: str
    model: str

    @property
    def inputs(self) -> list[str]:
        return [self.model, *super().inputs]

    def check(self) -> None:
        self._destination.check()

    def carry_out(self, run: Run) -> bool:
        method = run.load_model(self.model).method_
        store, engine = run.open(self.data, method.schema_)
        origin = json_digest([store.digest, run.input_digests[self.model]])
        if self._destination.holds(origin):
            return False
        corpus = method.conformed(Corpus.of_store(store), self.data.name)
        blocks = method.blocks_of(corpus, engine.block_bytes)
        engine = engine.resuming("embedding", origin)
        saved = engine.persist("vectors", partial(method.block_of_vectors, "ids"), blocks)
        with run.progress.stage("saving"), self._destination.draft() as draft:
            vectors = (shard.load() for shard in saved)
            write_vectors(draft, vectors, (len(corpus), method.n_outputs), origin)
        return True

    @property
    def _destination(self) -> Destination:
        return Destination(place_of(self.out), "vectors", self.overwrite)
