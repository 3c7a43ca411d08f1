"""Running tasks on a Dask cluster."""

import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from distributed import Client, Future, wait

from tami_dask.data.errors import JobError, inform, notify
from tami_dask.engine import preflight
from tami_dask.engine.bundles import Outcome, next_bundles, planned_seconds, run_bundle
from tami_dask.engine.executors import (
    IMPORT_BYTES,
    MOVE_IT,
    PATIENCE_SECONDS,
    Item,
    Result,
    Shuffle,
)
from tami_dask.engine.software import for_same_code
from tami_dask.engine.waiting import POLL_SECONDS, Watch, talking_to
from tami_dask.store.places import Place

_SHUFFLE_ATTEMPTS = 3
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

    def shuffle(self, shuffle: Shuffle) -> Iterator[Any]:
        from tami_dask.engine.dask_shuffle import is_shuffle_failure, submit_shuffle

        if len(shuffle.items) == 1:  # Nothing needs to move between workers.
            parcels = next(self.map(shuffle.divide, shuffle.items))
            parts = ([parcels[part]] if part in parcels else [] for part in range(shuffle.n_parts))
            yield from self.map(shuffle.finish, parts)
            return
        for attempts_left in reversed(range(_SHUFFLE_ATTEMPTS)):
            with self._submitting() as client:
                pending = deque(submit_shuffle(client, shuffle))
            try:
                yield from self._results(pending)
                return
            except Exception as error:
                if not is_shuffle_failure(error):
                    raise
                if not attempts_left:
                    raise JobError(
                        f"Dask's shuffle keeps failing: {error}. Check that the workers reach "
                        "each other, and have room in their --local-directory."
                    ) from error
                inform("The shuffle was disturbed, as by a lost worker. It starts again.")
                shuffle = shuffle.only(range(shuffle.n_parts)[-len(pending) :])
            finally:
                self._abandon(pending)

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

    def _results(self, pending: deque[Future[Any]]) -> Iterator[Any]:
        while pending:
            yield self.watch.result(pending[0])
            pending.popleft()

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
