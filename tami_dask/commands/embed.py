"""``embed``: a model and data to bag vectors in Zarr."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from tami_dask.commands.base import ModelStep
from tami_dask.commands.options import OUTPUT

if TYPE_CHECKING:
    from tami_dask.commands.workspace import Workspace


@dataclass(kw_only=True)
class Embed(ModelStep):
    """Write each bag's vector, with its id, to Zarr."""

    out: Annotated[str, typer.Option(metavar="PATH", help="The Zarr group to write."), OUTPUT]

    def run(self, workspace: Workspace) -> bool:
        from tami_dask.engine.corpus import Corpus
        from tami_dask.store.digests import json_digest
        from tami_dask.store.results import write_vectors

        method, destination = workspace.load_model(self.model).method_, self.destination("vectors")
        store, engine = workspace.open(self.datasets[0], method.schema_)
        origin = json_digest([store.digest, workspace.input_digests[self.model]])
        if destination.holds(origin):
            return False
        corpus = method.conformed(Corpus.of_store(store), self.data)
        blocks = method.blocks_of(corpus, engine.block_bytes)
        engine = engine.resuming("embedding", origin)
        saved = engine.persist("vectors", partial(method.block_of_vectors, "ids"), blocks)
        with workspace.progress.stage("saving"), destination.draft() as draft:
            vectors = (shard.load() for shard in saved)
            write_vectors(draft, vectors, (len(corpus), method.n_outputs), origin)
        return True

    def check(self) -> None:
        _ = self.datasets  # Making them checks their options.
        self.destination("vectors").check()
