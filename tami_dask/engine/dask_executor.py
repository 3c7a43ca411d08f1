"""Running tasks on a Dask cluster."""

import asyncio
import concurrent.futures
import os
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dask.utils import format_bytes
from distributed import Client, Future, KilledWorker, get_worker, wait
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm.core import CommClosedError

from tami_dask.data.errors import JobError, notify
from tami_dask.engine import preflight
from tami_dask.engine.executors import (
    IMPORT_BYTES,
    MOVE_IT,
    PATIENCE_SECONDS,
    Item,
    Result,
    run_task,
)
from tami_dask.engine.software import for_same_code
from tami_dask.store.places import Place

# Several quick items in one Dask task, since each task costs the scheduler milliseconds.
# A bundle's size follows the clock, but no result depends on it.

MOST_ITEMS = 32
MOST_BYTES = 2**20
"""Of a bundle's items, and of its results."""
_FEWEST_SECONDS, _SECONDS_PER_THREAD = 0.5, 0.02
_LEEWAY = 4
"""How many times its planned seconds or bytes a bundle may take before it is cut short."""


@dataclass(frozen=True)
class Outcome:
    results: list[Any]
    """Of the first items, or of all."""
    load: float
    """Their time or their size, whichever is more, as a share of what a bundle should have."""

    @property
    def fitting_size(self) -> int:
        """How many such items make a bundle."""
        fitting = int(len(self.results) / self.load) if self.load else MOST_ITEMS
        return min(max(fitting, 1), MOST_ITEMS)


def next_bundles(source: Iterator[bytes], count: int, size: int) -> list[Sequence[bytes]]:
    """``count`` bundles of up to ``size`` items. A stage's last items are spread over them all."""
    items, nbytes = [], 0
    for item in source:
        items.append(item)
        nbytes += len(item)
        if len(items) == count * size or (len(items) >= count and nbytes > count * MOST_BYTES):
            break
    count = min(count, len(items))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def planned_seconds(n_threads: int) -> float:
    """Long enough for the scheduler to hand every other thread a task meanwhile."""
    return max(_FEWEST_SECONDS, n_threads * _SECONDS_PER_THREAD)


def run_bundle(pickled_task: bytes, pickled_items: Sequence[bytes], seconds: float) -> Outcome:
    started, task = time.perf_counter(), pickle.loads(pickled_task)
    results: list[Any] = []
    nbytes, load = 0, 0.0
    for item in pickled_items:
        try:
            results.append(run_task(task, pickle.loads(item)))
        except Exception:
            if not results:
                raise
            break  # The reader gets the results before it, and then the item runs alone.
        nbytes += _size_of(results[-1])
        load = max((time.perf_counter() - started) / seconds, nbytes / MOST_BYTES)
        if load > _LEEWAY or _is_cancelled():
            break
    return Outcome(results, load)


def _is_cancelled() -> bool:
    """Dask lets such a task run on, and it would write into a folder that has been removed."""
    try:
        worker = get_worker()
    except ValueError:
        return False
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def _size_of(result: Any) -> int:
    """Arrays are counted without being copied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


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


_MOST_INLINE_BYTES = 2**16


class _Bundle(NamedTuple):
    future: Future[Outcome]
    items: Sequence[bytes]


class DaskExecutor:
    """``connect`` is called when the first task is due, so that bad input fails before it."""

    def __init__(
        self,
        connect: Callable[[], Client],
        patience: float | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self._connect, self._pulse = connect, pulse
        self._patience = PATIENCE_SECONDS if patience is None else patience
        self._watch: Watch | None = None
        self._due_checks: list[Callable[[Client], None]] = []

    @property
    def watch(self) -> Watch:
        self.prepare()
        assert self._watch is not None
        return self._watch

    def prepare(self) -> None:
        if self._watch is None:
            self._watch = Watch(self._connect(), self._patience, self._pulse)
            self._watch.await_workers()
            self._due_checks.insert(0, preflight.check_software)
        while self._due_checks:
            self._watch.ask(self._due_checks.pop(0))

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        self.prepare()
        shared_task: bytes | Future[bytes] = pickle.dumps(for_same_code(task))
        pending: deque[_Bundle] = deque()
        # Pickled, so that Dask does not search the items for keys.
        pickled, bundle_size = map(pickle.dumps, items), 1

        try:
            while True:
                # Submitted a batch at a time, and at most two batches ahead of the reader.
                n_threads = self._count_threads()
                batch = next_bundles(pickled, 2 * n_threads, bundle_size)
                if batch and isinstance(shared_task, bytes):
                    shared_task = self._shared(shared_task, len(batch))
                submit = partial(self._submit, shared_task, planned_seconds(n_threads))
                pending += submit(batch)
                while len(pending) > (2 * n_threads if batch else 0):
                    outcome = self.watch.result(pending[0].future)
                    rest = pending.popleft().items[len(outcome.results) :]
                    pending.extendleft(reversed(submit([[item] for item in rest])))
                    bundle_size = min(outcome.fitting_size, 2 * bundle_size)
                    yield from outcome.results
                if not batch:
                    return
        finally:
            self._abandon(bundle.future for bundle in pending)

    def memory_per_task(self) -> int | None:
        # Dask pauses a worker at 80% of its limit.
        shares = [
            int((0.8 * worker["memory_limit"] - IMPORT_BYTES) / worker["nthreads"])
            for worker in self.watch.workers().values()
            if worker["memory_limit"]
        ]
        return max(min(shares), 0) if shares else None

    def require_readable(self, place: Place, remedy: str = MOVE_IT) -> None:
        self._due_checks.append(lambda client: preflight.check_workers_read(client, place, remedy))

    def require_shared(self, folder: Place, remedy: str) -> None:
        def check(client: Client) -> None:
            preflight.check_workers_share(client, folder, remedy)
            if trouble := preflight.scheduler_trouble(client, folder, writes=True):
                notify(f"{trouble} That matters only to a job that is submitted with --detach.")

        self._due_checks.append(check)

    def _submit(
        self, task: bytes | Future[bytes], seconds: float, bundles: list[Sequence[bytes]]
    ) -> list[_Bundle]:
        if not bundles:
            return []
        with self._submitting() as client:
            # Not pure: Dask would hand back an old result for a file that has changed.
            tasks = [task] * len(bundles)
            futures = client.map(run_bundle, tasks, bundles, seconds=seconds, pure=False)
        return list(map(_Bundle, futures, bundles))

    def _shared(self, content: bytes, n_tasks: int) -> bytes | Future[bytes]:
        """Dask runs a task only where its input is, so one copy would keep all work on one worker.

        A worker that is too busy to fetch its copy now can steal tasks later.
        """
        if len(content) <= _MOST_INLINE_BYTES:
            return content
        with self._submitting() as client:
            shared: Future[bytes] = client.submit(bytes, content, pure=False)
            if n_tasks > 1:
                addresses = list(self.watch.workers())[:n_tasks]
                submit = partial(client.submit, len, shared, pure=False, allow_other_workers=True)
                fetches = [submit(workers=address) for address in addresses]
                with client.as_current(), suppress(TimeoutError):
                    wait(fetches, timeout=POLL_SECONDS)
        return shared

    def _count_threads(self) -> int:
        """Asked for each batch, since workers come and go."""
        return max(sum(worker["nthreads"] for worker in self.watch.workers().values()), 2)

    @contextmanager
    def _submitting(self) -> Iterator[Client]:
        client = self.watch.client
        with talking_to(client), warnings.catch_warnings():
            # A large model goes in the graph on purpose: scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            yield client

    def _abandon(self, pending: Iterable[Future[Any]]) -> None:
        """After a failure, let tasks that have started finish before their folder goes."""
        unfinished = [future for future in pending if not future.done()]
        if unfinished and self._watch and self._watch.client.status == "running":
            with self._watch.client.as_current(), suppress(Exception):
                wait(unfinished, timeout=2 * POLL_SECONDS)
            is_running = not all(future.done() for future in unfinished)
            with suppress(Exception):
                self._watch.client.cancel(unfinished)
            if is_running:
                time.sleep(POLL_SECONDS)  # A bundle stops after the item that it is on.
