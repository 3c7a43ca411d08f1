"""Running tasks on a Dask cluster, without its silent ways of waiting for ever."""

import importlib.metadata
import os
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dask.core import flatten
from dask.utils import format_bytes
from distributed import Client, Future, KilledWorker, wait

from tami_dask.engine.executors import Item, Result, Shuffle, run_task
from tami_dask.errors import InputError, JobError

PATIENCE_SECONDS = 120.0
"""How long a job waits while no worker is able to work."""

_DISTRIBUTION = "tami-dask"
_POLL_SECONDS = 2.0
_IMPORT_BYTES = 350 * 2**20


class DaskExecutor:
    """``connect`` is called when the first task is due, so that bad input fails before it."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._client: Client | None = None
        self._shared_paths: dict[Path, str] = {}

    @property
    def client(self) -> Client:
        self.prepare()
        assert self._client is not None
        return self._client

    def prepare(self) -> None:
        if self._client is None:
            self._client = self._connect()
            _await_workers(self._client)
            _check_package(self._client)
        while self._shared_paths:
            _check_shared(self._client, *self._shared_paths.popitem())

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        client = self.client
        with _large_graphs_allowed():
            shared_task = client.submit(bytes, pickle.dumps(task), pure=False)
        # Submitted a batch at a time, and at most two batches ahead of the reader.
        batch_size = 2 * max(sum(client.nthreads().values()), 2)
        pending: deque[Future[Any]] = deque()
        # Pickled, so that Dask does not search the items for keys.
        pickled = map(pickle.dumps, items)
        try:
            while batch := list(islice(pickled, batch_size)):
                # Not pure: Dask would hand back an old result for a file that has changed.
                pending += client.map(_run, [shared_task] * len(batch), batch, pure=False)
                while len(pending) > batch_size:
                    yield self._result(pending.popleft())
            while pending:
                yield self._result(pending.popleft())
        finally:
            self._abandon(pending)

    def shuffle(self, shuffle: Shuffle) -> Iterator[Any]:
        from tami_dask.engine.dask_shuffle import submit_shuffle

        if len(shuffle.items) == 1:  # Nothing needs to move between workers.
            parcels = next(self.map(shuffle.divide, shuffle.items))
            parts = ([parcels[part]] if part in parcels else [] for part in range(shuffle.n_parts))
            yield from self.map(shuffle.finish, parts)
            return
        with _large_graphs_allowed():
            pending = deque(submit_shuffle(self.client, shuffle))
        try:
            while pending:
                yield self._result(pending.popleft())
        finally:
            self._abandon(pending)

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        with _large_graphs_allowed():
            futures = self.client.get(graph, keys, sync=False, **options)
        for future in flatten(futures):
            self._await(future)
        return self.client.gather(futures)

    def memory_per_task(self) -> int | None:
        # Dask pauses a worker at 80% of its limit.
        shares = [
            int((0.8 * worker["memory_limit"] - _IMPORT_BYTES) / worker["nthreads"])
            for worker in _workers(self.client)
            if worker["memory_limit"]
        ]
        return max(min(shares), 0) if shares else None

    def require_shared(self, path: Path, remedy: str) -> None:
        self._shared_paths[path] = remedy

    def _abandon(self, pending: deque[Future[Any]]) -> None:
        """After a failure, let tasks that have started finish before their folder goes."""
        if pending and self.client.status == "running":
            with suppress(Exception):
                wait(list(pending), timeout=_POLL_SECONDS)
                self.client.cancel(list(pending))

    def _result(self, future: Future[Any]) -> Any:
        self._await(future)
        return future.result()

    def _await(self, future: Future[Any]) -> None:
        last_able = time.monotonic()
        while True:
            try:
                error = future.exception(timeout=_POLL_SECONDS)
                break
            except TimeoutError:
                workers = _workers(self.client)
            if any(worker["status"] == "running" for worker in workers):
                last_able = time.monotonic()
            elif time.monotonic() - last_able > PATIENCE_SECONDS:
                raise JobError(_describe_stall(workers))
        if future.cancelled():
            raise JobError("The scheduler was lost, or cancelled the job. Run it again.")
        if isinstance(error, KilledWorker):
            raise JobError(
                "A task killed every worker that ran it, most likely by running out of memory. "
                "Raise --memory-limit, or ingest with a smaller --shard-size."
            ) from error


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """A large model goes in the graph on purpose: scattered data dies with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _run(pickled_task: bytes, pickled_item: bytes) -> Any:
    return run_task(pickle.loads(pickled_task), pickle.loads(pickled_item))


def _workers(client: Client) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def _describe_stall(workers: list[dict[str, Any]]) -> str:
    if not workers:
        return f"The cluster has had no workers for {PATIENCE_SECONDS:g} s. Start some."
    limit = format_bytes(min(worker["memory_limit"] or 0 for worker in workers))
    return (
        f"Every worker has been paused for {PATIENCE_SECONDS:g} s, near its memory limit of "
        f"{limit}. Raise --memory-limit; 1GB is enough for most data."
    )


def _await_workers(client: Client) -> None:
    # An adaptive cluster starts workers only for a waiting task. This one needs no package.
    probe = client.submit(os.getpid, pure=False)
    try:
        probe.result(timeout=PATIENCE_SECONDS)
    except TimeoutError:
        if not any(worker["status"] == "running" for worker in _workers(client)):
            raise JobError(_describe_stall(_workers(client))) from None
    except KilledWorker as error:
        raise JobError("The workers die as they start. Raise --memory-limit.") from error


def _check_package(client: Client) -> None:
    """One task for a worker that lacks the package would shut every worker down."""
    version = importlib.metadata.version
    found = client.run(version, _DISTRIBUTION, on_error="return")
    try:
        found["the scheduler"] = client.run_on_scheduler(version, _DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError as error:
        found["the scheduler"] = error
    ours = version(_DISTRIBUTION)
    for host, theirs in found.items():
        if theirs != ours:
            has = f"version {theirs}" if isinstance(theirs, str) else "none"
            raise JobError(
                f"The scheduler and every worker need {_DISTRIBUTION} {ours}, but {host} has "
                f"{has}. Install it there."
            )


def _check_shared(client: Client, path: Path, remedy: str) -> None:
    for worker, sees in client.run(os.access, str(path), os.R_OK).items():
        if not sees:
            raise InputError(f"The worker {worker} cannot read {path}. {remedy}")
