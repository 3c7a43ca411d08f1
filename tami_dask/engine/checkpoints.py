"""The results of a run's tasks, kept so that a later run of the same work can skip them.

A checkpoint is known by the name of its stage, and by a digest of the task and its inputs. So the
order of the stages does not matter.
"""

import copyreg
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np
from scipy import sparse

from tami_dask.data.errors import DamagedDataError
from tami_dask.engine.executors import Executor, InProcess, Result
from tami_dask.engine.progress import Progress
from tami_dask.engine.serialization import WorkFile, dumps, loads
from tami_dask.store.digests import bytes_digest, json_digest
from tami_dask.store.places import Place
from tami_dask.store.records import Blob, Record

FOLDER = "checkpoints"
_DIGEST_LENGTH = 32


class Checkpoints:
    """The checkpoints of one phase of a run. Without a folder, nothing is kept."""

    def __init__(self, folder: Place | None = None) -> None:
        self._folder = None if folder is None else folder / FOLDER
        saved = [] if self._folder is None else _saved_in(self._folder)
        self._found = {place.name for place in saved}
        self._uses = Counter[str]()

    @property
    def has_earlier_work(self) -> bool:
        return bool(self._found)

    def of(self, stage: str, inputs: Any) -> "Checkpoint":
        """The checkpoint of a stage with one result, or with a state that is saved repeatedly."""
        return Checkpoint(self._folder and self._folder / self._name(stage, inputs))

    def results(
        self,
        stage: str,
        inputs: Any,
        n_results: int,
        compute: Callable[[Sequence[int]], Iterator[Result]],
    ) -> Iterator[Result]:
        """All results in order. ``compute`` gives those of the numbers that it is asked for."""
        if self._folder is None:
            yield from compute(range(n_results))
            return
        prefix = self._name(stage, inputs)
        names = [f"{prefix}-{number}-of-{n_results}" for number in range(n_results)]
        missing = [number for number, name in enumerate(names) if name not in self._found]
        computed = compute(missing) if missing else iter(())
        try:
            for number, name in enumerate(names):
                checkpoint, was_saved = Checkpoint(self._folder / name), name in self._found
                if not (result := checkpoint.load() if was_saved else []):
                    result = list(compute([number])) if was_saved else [next(computed)]
                    checkpoint.save(result[0])
                yield result[0]
        finally:
            getattr(computed, "close", lambda: None)()

    def _name(self, stage: str, inputs: Any) -> str:
        """The same work, asked for twice, is kept twice: each use may discard its own blocks."""
        name = f"{slug(stage)}-{digest_of(inputs)[:20]}"
        self._uses[name] += 1
        return f"{name}-{self._uses[name]}"


@dataclass(frozen=True)
class Checkpoint:
    """A file for one value that `dumps` takes. Without a place, nothing is kept.

    Files in the value lie in the folder of its phase, which also holds the checkpoints' folder.
    """

    place: Place | None = None

    def save(self, value: Any) -> None:
        """Write ``value``, unless it is an error: the next run may have more memory."""
        if self.place is not None and not isinstance(value, Exception):
            content = dumps(value, self.place.parent.parent)
            self.place.write_whole(self._digest(content) + content)

    def load(self, on_file: Callable[[WorkFile], None] = lambda _: None) -> list[Any]:
        """``[value]``, or ``[]`` if none was saved or the file is damaged."""
        if self.place is not None:
            with suppress(FileNotFoundError, ValueError):
                saved = self.place.read_bytes()
                digest, content = saved[:_DIGEST_LENGTH], saved[_DIGEST_LENGTH:]
                if digest == self._digest(content):
                    return [loads(content, self.place.parent.parent, on_file)]
        return []

    def once(self, compute: Callable[[], Result]) -> Result:
        """The saved value, or failing that a new one, which is saved."""
        for saved in self.load():
            return saved
        self.save(value := compute())
        return value

    def _digest(self, content: bytes) -> bytes:
        return bytes_digest(f"{self.place} {bytes_digest(content)}".encode()).encode()


def slug(name: str) -> str:
    """A stage's name as part of a file's."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower())[:40]


def digest_of(inputs: Any) -> str:
    """A digest that is the same in every process for equal values, functions and stored blocks.

    Dask's tokens and pickles will not do: they change with a block's path, and with which equal
    objects happen to be one.
    """
    known: dict[int, tuple[Any, str]] = {}  # Many shards may share a large array.

    def visit(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in known:
            described = json.dumps([type(value).__name__, *map(visit, _contents(value))])
            known[id(value)] = value, bytes_digest(described.encode())
        return [known[id(value)][1]]

    return json_digest(visit(inputs))


def _contents(value: Any) -> Iterable[Any]:
    match value:
        case Record() | Blob():
            return [value.digest]
        case Checkpoints() | Progress() | InProcess():  # They change how it runs, not the result.
            return []
        case bytes():
            return [bytes_digest(value)]
        case np.ndarray() | np.generic() if value.dtype != object:
            return [value.dtype.str, value.shape, bytes_digest(value.tobytes())]
        case np.ndarray():
            return value.tolist()
        case sparse.csr_array():
            return [value.shape, value.data, value.indices, value.indptr]
        case set() | frozenset():
            return sorted(map(digest_of, value))
        case dict():
            return value.items()
        case list() | tuple():
            return value
        case type() | FunctionType() if "<" not in value.__qualname__:
            return [value.__module__, value.__qualname__]
        case _ if is_dataclass(value):
            return [getattr(value, field.name) for field in fields(value) if field.init]
    # Partials, methods, paths and estimators. A closure is refused, since it hides its inputs.
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(2)
    return [reduced] if isinstance(reduced, str) else reduced[:3]


def holds_checkpoints(folder: Place) -> bool:
    """Whether any of the phases of work in ``folder`` has some."""
    return any(_saved_in(phase / FOLDER) for phase in folder.entries())


def forget_damaged(folder: Place, executor: Executor) -> None:
    """Drop each checkpoint of ``folder``'s phases whose result needs a damaged or lost file."""
    places = [place for phase in folder.entries() for place in _saved_in(phase / FOLDER)]
    needed = map(_files_of, places)
    for place, is_intact in zip(places, executor.map(_are_intact, needed), strict=True):
        if not is_intact:
            place.unlink(missing_ok=True)


def _saved_in(folder: Place) -> list[Place]:
    return [place for place in folder.entries() if not place.name.startswith(".")]


def _files_of(place: Place) -> set[WorkFile]:
    files: set[WorkFile] = set()
    Checkpoint(place).load(files.add)
    return files


def _are_intact(files: set[WorkFile]) -> bool:
    try:
        for file in files:
            if isinstance(file, Record):
                file.check()
            else:
                file.read()
    except DamagedDataError:
        return False
    return True
