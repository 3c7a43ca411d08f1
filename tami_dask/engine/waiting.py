"""Waiting for a task, without Dask's silent ways of waiting for ever."""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm.core import CommClosedError

from tami_dask.data.errors import JobError

POLL_SECONDS = 1.0
_RETRIES = 2
_LOST = "The scheduler was lost, or cancelled the job. Check that it is running, and try again."


@dataclass(frozen=True)
class Watch:
    client: Client
    patience: float
    """How long a job waits while no worker is able to do its tasks."""
    pulse: Callable[[], None]
    """Called now and then. It raises if the job is to stop."""

    def workers(self) -> dict[str, dict[str, Any]]:
        """By address."""
        with talking_to(self.client):
            return dict(self.client.scheduler_info(n_workers=-1)["workers"])

    def await_workers(self) -> None:
        # An adaptive cluster starts workers only for a waiting task. This one needs no package.
        with talking_to(self.client):
            probe = self.client.submit(os.getpid, pure=False)
        self.await_task(probe, until_any_works=True)

    def ask(self, question: Callable[[Client], None]) -> None:
        """A worker that dies as it is asked fails the question to all, so it is put again."""
        for _ in range(_RETRIES):
            with talking_to(self.client), suppress(OSError):
                return question(self.client)
            self.await_workers()
        with talking_to(self.client):
            return question(self.client)

    def result(self, future: Future[Any]) -> Any:
        self.await_task(future)
        # A result that is lost on its way is computed again, so fetching it is a wait as well.
        with talking_to(self.client):
            loop: Any = self.client.loop
            gathering = self.client.gather(future, asynchronous=True)
            fetching = asyncio.run_coroutine_threadsafe(gathering, loop.asyncio_loop)
        try:
            self._wait(lambda: bool(concurrent.futures.wait([fetching], POLL_SECONDS).done))
            with talking_to(self.client):
                return fetching.result()
        finally:
            fetching.cancel()

    def await_task(self, future: Future[Any], *, until_any_works: bool = False) -> None:
        if not self._wait(lambda: self._is_done(future), until_any_works=until_any_works):
            return
        if future.cancelled():
            raise JobError(_LOST)
        if isinstance(error := future.exception(), KilledWorker):
            raise JobError(
                "A task killed every worker that ran it, most likely by running out of memory. "
                "Raise --memory-limit, or ingest with a smaller --shard-size."
            ) from error

    def _wait(self, is_done: Callable[[], bool], *, until_any_works: bool = False) -> bool:
        """Whether it is done. ``is_done`` must itself wait a little."""
        last_able = time.monotonic()
        while not is_done():
            self.pulse()
            if (stall := self._stall()) is None:
                if until_any_works:
                    return False
                last_able = time.monotonic()
            elif time.monotonic() - last_able > self.patience:
                raise JobError(stall)
        return True

    def _is_done(self, future: Future[Any]) -> bool:
        with talking_to(self.client):
            try:
                future.exception(timeout=POLL_SECONDS)
            except TimeoutError:
                return False
        return True

    def _stall(self) -> str | None:
        workers = self.workers().values()
        if not workers:
            return (
                f"The cluster has had no workers for {self.patience:g} s. Start some, or wait "
                "longer with --patience."
            )
        paused = [worker for worker in workers if worker["status"] == "paused"]
        # A paused worker finishes the task that it is on, but sits on those it was promised.
        tasks = [worker["metrics"].get("task_counts", {}) for worker in paused]
        if any(counts.get("executing") for counts in tasks):
            return None
        if len(paused) < len(workers) and not any(counts.get("ready") for counts in tasks):
            return None
        who = "Every worker" if len(paused) == len(workers) else "A worker with tasks to do"
        limit = format_bytes(min(worker["memory_limit"] or 0 for worker in paused))
        return (
            f"{who} has been paused for {self.patience:g} s, near its memory limit of {limit}. "
            "Raise --memory-limit; 1GB is enough for most data."
        )


@contextmanager
def talking_to(client: Client) -> Iterator[None]:
    """Dask has many errors for a scheduler that has gone, and few of them say so."""
    if client.status != "running":
        raise JobError(_LOST)
    try:
        yield
    except (CommClosedError, FutureCancelledError, ClosedClientError) as error:
        raise JobError(_LOST) from error
    except Exception as error:
        if client.status != "running":
            raise JobError(_LOST) from error
        raise
