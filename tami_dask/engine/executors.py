"""The interface of what runs tasks, its form for the calling process, and limits on threads."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from tami_dask.store.places import Place

_lock = threading.Lock()
_limit = ExitStack()
_users = 0

Item = TypeVar("Item")
Result = TypeVar("Result")

MOVE_IT = "Put it where all workers see it."
PATIENCE_SECONDS = 120.0
"""How long a job waits while no worker is able to work."""
IMPORT_BYTES = 350 * 2**20
"""The memory that a worker's libraries take."""


class Executor(Protocol):
    """Runs an engine's tasks: `InProcess`, or `DaskExecutor`."""

    def prepare(self) -> None:
        """Get ready for tasks, so that no stage's time includes starting a cluster."""

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of ``items``, with only a few held at a time."""

    def memory_per_task(self) -> int | None:
        """The bytes that a task can count on, if there is a limit."""

    def require_readable(self, place: Place, remedy: str = MOVE_IT) -> None:
        """Refuse to go on unless every worker sees ``place``."""

    def require_shared(self, folder: Place, remedy: str) -> None:
        """Refuse to go on unless every worker can also write in it."""


@dataclass(frozen=True)
class InProcess:
    """Runs tasks one after another in the calling process."""

    memory: int | None = None
    """The bytes to spare, when this process is a worker that runs a whole job as one task."""

    def prepare(self) -> None:
        pass

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return (run_task(task, item) for item in items)

    def memory_per_task(self) -> int | None:
        return self.memory

    def require_readable(self, place: Place, remedy: str = MOVE_IT) -> None:
        pass

    def require_shared(self, folder: Place, remedy: str) -> None:
        pass


def run_task(task: Callable[[Item], Result], item: Item) -> Result:
    """``task(item)`` on one BLAS thread, so that it rounds the same in any process."""
    with one_blas_thread():
        return task(item)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    # The limit is the whole process's, so only the last thread to leave may lift it.
    global _users  # noqa: PLW0603
    with _lock:
        if _users == 0:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()


@contextmanager
def quiet_on_one_thread() -> Iterator[None]:
    """One OpenMP thread and no convergence warnings, for scikit-learn's k-means and mixtures.

    Their sums depend on the threads. Centres that coincide or still drift do no harm.
    """
    from sklearn.exceptions import ConvergenceWarning

    with _openmp().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy loads a BLAS of its own, which must be found too.

    return ThreadpoolController()


@cache
def _openmp() -> ThreadpoolController:
    import sklearn.cluster  # noqa: F401  It loads the library.

    return ThreadpoolController().select(user_api="openmp")
