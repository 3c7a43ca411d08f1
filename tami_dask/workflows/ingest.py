"""``ingest``: files to a store."""

from tami_dask.ingestion.destinations import layout_for, write_source
from tami_dask.store.manifests import local_path
from tami_dask.store.publishing import Destination
from tami_dask.workflows.runs import Data, Run, work_bytes


def ingest(
    data: Data, out: str, run: Run, *, overwrite: bool = False, append: bool = False
) -> bool:
    """False if the store was there already."""
    destination = Destination(local_path(out), "store", overwrite)
    layout = layout_for(destination, data.layout, append=append)
    files = data.files(layout)
    with run.engine(destination.path, work_bytes(files, layout)) as engine:
        return write_source(files, destination, layout, engine, append=append)
