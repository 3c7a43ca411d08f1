"""The Python functions that give a corpus."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tami_dask.bags import BLOCK_BYTES, Array
from tami_dask.checks import parse_size
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch, work_folder
from tami_dask.errors import InputError
from tami_dask.ingestion.pipeline import Layout, load_source, write_source
from tami_dask.ingestion.sources import (
    Location,
    check_is_bags,
    locations_in,
    source_of_bags,
    source_of_files,
)
from tami_dask.readers.batches import ReadOptions
from tami_dask.store.manifests import local_path


def read_bags(
    source: Location | Sequence[Location],
    *,
    dtype: Any = "float64",
    sparse: bool | None = None,
    **reader_options: Any,
) -> tuple[Corpus, Array | None]:
    """Read files into memory. Returns the corpus and its labels.

    ``reader_options`` are ``format``, ``bag_column``, ``label_column``, ``exclude_columns`` and
    ``keep_last_column``, as in docs/inputs.md.
    """
    locations = locations_in(source)
    if locations is None:
        raise InputError(f"read_bags takes a path or a list of paths, not {source!r:.60}.")
    files = source_of_files(locations, ReadOptions(**reader_options))
    corpus = load_source(files, Layout(np.dtype(dtype).name, sparse))
    return corpus, corpus.labels


def ingest(
    source: Location | Sequence[Location] | Iterable[Any],
    out: Location,
    *,
    labels: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    feature_names: Iterable[str] | None = None,
    dtype: Any = "float32",
    sparse: bool | None = None,
    shard_size: int | str = BLOCK_BYTES,
    overwrite: bool = False,
    **reader_options: Any,
) -> Corpus:
    """Write a store at ``out``, and open it.

    ``source`` is one or more files, a corpus, or an iterable of 2-D arrays. An iterable is read
    once and need not fit in memory; ``labels``, ``ids`` and ``feature_names`` describe it.
    ``shard_size`` is in bytes. ``reader_options`` are those of `read_bags`.

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> corpus = ingest([[[0, 1], [2, 3]], [[4, 5]]], folder.name, labels=["no", "yes"])
    >>> len(corpus), corpus[1].tolist(), corpus.labels.tolist()
    (2, [[4.0, 5.0]], ['no', 'yes'])
    >>> folder.cleanup()
    """
    options = ReadOptions(**reader_options)
    locations = locations_in(source)
    if locations is None:
        bags: Any = source
        opened = source_of_bags(bags, labels, ids, feature_names)
    elif labels is None and ids is None and feature_names is None:
        opened = source_of_files(locations, options)
    else:
        raise InputError("labels, ids and feature_names describe arrays; files bring their own.")
    layout = Layout(np.dtype(dtype).name, sparse, parse_size("shard_size", shard_size))
    path = local_path(out)
    with work_folder(path.parent) as folder:
        write_source(opened, path, layout, Engine(scratch=Scratch(folder)), overwrite=overwrite)
    return open_store(path)


def as_corpus(bags: Any) -> Corpus:
    """What an estimator was given, as a corpus: float32 if all of it is, otherwise float64."""
    if isinstance(bags, Corpus):
        if len(bags) == 0:
            raise InputError("The corpus holds no bags.")
        return bags
    check_is_bags(bags)
    bags = list(bags)
    is_narrow = all(getattr(bag, "dtype", None) in (np.float32, np.float16) for bag in bags)
    is_sparse = any(hasattr(bag, "tocsr") for bag in bags)
    return load_source(
        source_of_bags(bags), Layout("float32" if is_narrow else "float64", is_sparse)
    )
