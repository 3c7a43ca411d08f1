"""The results of a run's tasks, kept so that a later run of the same work can skip them.

A run asks the engine for the same things in the same order every time, so a result is known by
the number of the request and its own number within it. The folder's name stands for all else.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tami_dask.data.errors import DamagedDataError
from tami_dask.engine.executors import Executor, Result
from tami_dask.engine.serialization import dumps, loads
from tami_dask.store.digests import bytes_digest
from tami_dask.store.places import Place, entries_of, write_whole
from tami_dask.store.records import Record

FOLDER = "checkpoints"
_DIGEST_LENGTH = 32


@dataclass(frozen=True)
class Checkpoint:
    """A file for one value that `dumps` takes. Without a place, nothing is kept.

    Records in the value lie in the folder of its phase, which also holds the checkpoints' folder.
    """

    place: Place | None = None

    def save(self, value: Any) -> None:
        if self.place is not None:
            content = dumps(value, self.place.parent.parent)
            write_whole(self.place, self._digest(content) + content)

    def load(self, on_record: Callable[[Record], None] = lambda _: None) -> list[Any]:
        """The value in a list, which is empty if none was saved or the file holds anything else."""
        if self.place is not None:
            with suppress(FileNotFoundError, ValueError):
                saved = self.place.read_bytes()
                digest, content = saved[:_DIGEST_LENGTH], saved[_DIGEST_LENGTH:]
                if digest == self._digest(content):
                    return [loads(content, self.place.parent.parent, on_record)]
        return []

    def once(self, compute: Callable[[], Result]) -> Result:
        """The saved value, or failing that a new one, which is saved."""
        for saved in self.load():
            return saved
        self.save(value := compute())
        return value

    def _digest(self, content: bytes) -> bytes:
        return bytes_digest(f"{self.place} {bytes_digest(content)}".encode()).encode()


class Checkpoints:
    def __init__(self, folder: Place | None = None) -> None:
        self._folder = None if folder is None else folder / FOLDER
        saved = [] if self._folder is None else _saved_in(self._folder)
        self._found = {place.name for place in saved}
        self._prefix, self._n_requests = "", 0

    @property
    def has_earlier_work(self) -> bool:
        return bool(self._found)

    def reserve(self) -> Checkpoint:
        """For a state that is saved again and again, such as after each epoch."""
        return self._at(self._next_request())

    def branch(self, name: str) -> "Checkpoints":
        """For work that may differ from run to run. ``name`` tells the variants apart."""
        branch = copy.copy(self)
        branch._prefix, branch._n_requests = f"{self._next_request()}-{name}-", 0
        return branch

    def results(
        self, n_results: int, compute: Callable[[Sequence[int]], Iterator[Result]]
    ) -> Iterator[Result]:
        """All results in order. ``compute`` gives those of the numbers that it is asked for."""
        if self._folder is None:
            yield from compute(range(n_results))
            return
        request = self._next_request()
        names = [f"{request}-{number}-of-{n_results}" for number in range(n_results)]
        missing = [number for number, name in enumerate(names) if name not in self._found]
        computed = compute(missing) if missing else iter(())
        try:
            for number, name in enumerate(names):
                checkpoint, was_saved = self._at(name), name in self._found
                if not (result := checkpoint.load() if was_saved else []):
                    result = list(compute([number])) if was_saved else [next(computed)]
                    checkpoint.save(result[0])
                yield result[0]
        finally:
            getattr(computed, "close", lambda: None)()

    def _next_request(self) -> str:
        self._n_requests += 1
        return f"{self._prefix}{self._n_requests:04d}"

    def _at(self, name: str) -> Checkpoint:
        return Checkpoint(None if self._folder is None else self._folder / name)


def holds_checkpoints(folder: Place) -> bool:
    """Whether any of the phases of work in ``folder`` has some."""
    return any(_saved_in(phase / FOLDER) for phase in entries_of(folder))


def forget_damaged(folder: Place, executor: Executor) -> None:
    """Drop each checkpoint of ``folder``'s phases whose result needs a damaged or lost file."""
    places = [place for phase in entries_of(folder) for place in _saved_in(phase / FOLDER)]
    needed = map(_records_of, places)
    for place, is_intact in zip(places, executor.map(_are_intact, needed), strict=True):
        if not is_intact:
            place.unlink(missing_ok=True)


def _saved_in(folder: Place) -> list[Place]:
    return [place for place in entries_of(folder) if not place.name.startswith(".")]


def _records_of(place: Place) -> list[Record]:
    records: list[Record] = []
    Checkpoint(place).load(records.append)
    return records


def _are_intact(records: list[Record]) -> bool:
    try:
        for record in records:
            record.check()
    except DamagedDataError:
        return False
    return True
