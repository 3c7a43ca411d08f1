"""Starting or reaching the cluster that a job runs on."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import dask

from tami_dask.data.checks import parse_size
from tami_dask.data.errors import JobError, inform
from tami_dask.engine.executors import Executor, InProcess
from tami_dask.engine.forking import source_of_workers
from tami_dask.engine.interrupts import starting_workers
from tami_dask.engine.progress import Progress
from tami_dask.engine.resources import Resources

if TYPE_CHECKING:
    from distributed import Client

_DASK_LOGGERS = "distributed", "distributed.client", "tornado", "tornado.application", "asyncio"


@contextmanager
def open_executor(
    resources: Resources, data_bytes: int, progress: Progress, folder: Path | None = None
) -> Iterator[Executor]:
    """A local cluster shuffles in ``folder``: the temporary one is often small, or in memory."""
    if not resources.wants_cluster(data_bytes):
        yield InProcess()
        return
    from tami_dask.engine.dask_executor import DaskExecutor

    _silence_dask()
    with ExitStack() as cleanup:

        def connect() -> "Client":
            with progress.stage("cluster"):
                if resources.scheduler is None:
                    # Workers will need what this process has needed.
                    source = source_of_workers(for_models="sklearn" in sys.modules)
                    cleanup.enter_context(dask.config.set(cleanup.enter_context(source)))
                    with starting_workers():
                        client = _start_local_cluster(resources, folder, cleanup)
                else:
                    client = cleanup.enter_context(_reach_scheduler(resources))
            inform(f"Dashboard: {client.dashboard_link}")
            return client

        yield DaskExecutor(connect, resources.patience, progress.pulse)


def current_executor() -> Executor:
    """The Dask client that the user has made, or else this process."""
    if "distributed" not in sys.modules:
        return InProcess()
    from distributed import default_client, get_worker

    from tami_dask.engine.dask_executor import DaskExecutor

    with suppress(ValueError):
        # Inside a task: waiting for other tasks could hold the very thread that they need.
        get_worker()
        return InProcess()
    try:
        client = default_client()
    except ValueError:
        return InProcess()
    return DaskExecutor(lambda: client)


def _wants_dask_log() -> bool:
    return any(dask.config.get(key, None) for key in ("logging", "distributed.logging"))


def _silence_dask() -> None:
    """It logs tracebacks about troubles that a run overcomes or explains, even as Python exits."""
    for name in () if _wants_dask_log() else _DASK_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def _start_local_cluster(resources: Resources, folder: Path | None, cleanup: ExitStack) -> "Client":
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    memory_limit = resources.memory_limit and parse_size("", resources.memory_limit)
    workers = resources.workers or max(min(CPU_COUNT, MEMORY_LIMIT // (memory_limit or 10**9)), 1)
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit or MEMORY_LIMIT // workers,
            # Whoever reaches a scheduler can run code on it. `host` alone leaves HTTP open to all.
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            local_directory=folder and str(folder),
            silence_logs=False if _wants_dask_log() else logging.CRITICAL,
        )
    except RuntimeError as error:
        raise JobError(
            f"The local workers did not start: {error.__cause__ or error}. Check that there is "
            "memory for them, or use fewer --workers."
        ) from error
    cleanup.enter_context(cluster)
    client: Client = cleanup.enter_context(Client(cluster, set_as_default=False))
    return client


def _reach_scheduler(resources: Resources) -> "Client":
    from distributed import Client

    try:
        return Client(resources.scheduler, security=resources.credentials(), set_as_default=False)
    except OSError as error:
        is_tls = str(resources.scheduler).startswith("tls://")
        raise JobError(
            f"Cannot reach a Dask scheduler at {resources.scheduler}. Check the address, "
            f"{'the certificates, ' if is_tls else ''}and that it is running. "
            f"({error.__cause__ or error})"
        ) from error
