"""``embed``: data to bag vectors in Zarr."""

from functools import partial

from tami_dask.models.saving import load_model
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import local_path, read_manifest
from tami_dask.store.publishing import Destination
from tami_dask.store.vector_store import write_vectors
from tami_dask.workflows.runs import Data, Run


def embed(model_path: str, data: Data, out: str, run: Run, *, overwrite: bool = False) -> bool:
    """False if the vectors were there already."""
    destination = Destination(local_path(out), "vectors", overwrite)
    destination.check()
    method = load_model(model_path).method_
    model_digest = read_manifest(local_path(model_path), "model")["digest"]
    with run.on(data, destination.path, method.schema_) as workspace:
        origin = json_digest([workspace.store.digest, model_digest])
        if destination.holds(origin):
            return False
        corpus, engine = method.conformed(workspace.corpus, data.name), workspace.engine
        blocks = method.blocks_of(corpus, engine.block_bytes)
        vectors = engine.map("vectors", partial(method.block_of_vectors, "ids"), blocks)
        with destination.draft() as draft:
            write_vectors(draft, vectors, (len(corpus), method.n_outputs), origin)
    return True
