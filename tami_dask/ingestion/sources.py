"""What can be ingested: files, stores, a corpus, or bags in memory."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tami_dask.bags import Bags
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.errors import InputError
from tami_dask.readers.arrays import read_arrays
from tami_dask.readers.batches import Batch, ReadOptions
from tami_dask.readers.formats import format_of
from tami_dask.store.bag_store import BagStore
from tami_dask.store.digests import file_digest
from tami_dask.store.manifests import local_path

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    name: str
    batches: Callable[[], Iterator[Batch]]
    identity: Callable[[], Any] | None = None
    """A JSON value that changes with the contents; None if a repeat need not be known."""


def source_of_files(locations: Sequence[Location], options: ReadOptions) -> Source:
    """Files and stores, read one after another."""
    paths = [local_path(location) for location in locations]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]} is given twice. Name each file once.")
    # A link's own name, not its target's, tells the format.
    paths = [Path(location).expanduser().absolute() for location in locations]
    readers = [
        partial(_batches_of_corpus, open_store(path))
        if path.is_dir()
        else partial(format_of(path, options).read, path, options)
        for path in paths
    ]

    def batches() -> Iterator[Batch]:
        for path, read in zip(paths, readers, strict=True):
            is_empty = True
            for batch in read():
                is_empty = False
                yield batch
            if is_empty:
                raise InputError(f"{path} has no rows of data. Leave it out.")

    def identity() -> Any:
        digests = [
            BagStore.open(path).digest if path.is_dir() else file_digest(path) for path in paths
        ]
        return [digests, asdict(options)]

    return Source(", ".join(map(str, paths)), batches, identity)


def source_of_bags(
    bags: Iterable[Any],
    labels: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    feature_names: Iterable[str] | None = None,
) -> Source:
    name = "The data"
    names = None if feature_names is None else tuple(map(str, feature_names))
    if isinstance(bags, Corpus):
        if labels is None and ids is None and names is None:
            return Source(name, partial(_batches_of_corpus, bags))
        labels = bags.column("labels") if labels is None else labels
        ids = bags.ids if ids is None else ids
        names = names or bags.schema.feature_names
    check_is_bags(bags)
    return Source(
        name, partial(read_arrays, bags, name, labels=labels, ids=ids, feature_names=names)
    )


def check_is_bags(bags: Any) -> None:
    if not isinstance(bags, Iterable) or isinstance(bags, str | bytes | dict):
        raise InputError(
            f"Expected a list of 2-D arrays or a corpus, not {type(bags).__name__}. "
            "Read a file with read_bags(path), and a store with open_store(path)."
        )


def locations_in(source: Any) -> list[Location] | None:
    """The paths, if ``source`` is a path or a list of them."""
    candidates = list(source) if isinstance(source, list | tuple) else [source]
    all_paths = candidates and all(isinstance(item, str | os.PathLike) for item in candidates)
    return candidates if all_paths else None


def _batches_of_corpus(corpus: Corpus) -> Iterator[Batch]:
    for shard in corpus.shards:
        bags = shard.load()
        kept = Bags(bags.instances, bags.offsets, {n: bags.columns[n] for n in ("ids", "labels")})
        yield Batch(kept, str(corpus.store_path or "The corpus"), corpus.schema.feature_names)
