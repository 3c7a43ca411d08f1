"""What runs tasks, and the simplest thing that can: the calling process."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tami_dask.engine.blas import one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    def prepare(self) -> None:
        """Get ready for tasks, so that no stage's time includes starting a cluster."""

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of ``items``, with only a few held at a time."""

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        """Compute a Dask graph: this method is a Dask scheduler."""

    def memory_per_task(self) -> int | None:
        """The bytes that a task can count on, if there is a limit."""

    def require_shared(self, path: Path, remedy: str) -> None:
        """Refuse to go on unless every worker sees ``path``."""


class InProcess:
    def prepare(self) -> None:
        pass

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return (run_task(task, item) for item in items)

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        from dask.local import get_sync

        return get_sync(graph, keys, **options)

    def memory_per_task(self) -> int | None:
        return None

    def require_shared(self, path: Path, remedy: str) -> None:
        pass


def run_task(task: Callable[[Item], Result], item: Item) -> Result:
    with one_blas_thread():
        return task(item)
