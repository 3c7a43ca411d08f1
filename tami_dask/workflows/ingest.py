"""``ingest``: files to a store."""

from tami_dask.ingestion.pipeline import write_source
from tami_dask.ingestion.sources import source_of_files
from tami_dask.store.manifests import local_path
from tami_dask.store.publishing import Destination
from tami_dask.workflows.runs import Data, Run


def ingest(data: Data, out: str, run: Run, *, overwrite: bool = False) -> bool:
    """False if the store was there already."""
    path = local_path(out)
    Destination(path, "store", overwrite).check()
    source = source_of_files(data.locations, data.options)
    with run.folder(path) as folder, run.engine(folder) as engine:
        return write_source(source, path, data.layout, engine, overwrite=overwrite)
