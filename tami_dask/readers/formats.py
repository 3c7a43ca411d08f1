"""The registry of file formats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tami_dask.checks import check_choice
from tami_dask.errors import InputError
from tami_dask.readers.arff import read_arff
from tami_dask.readers.bag_files import read_hdf5, read_npy
from tami_dask.readers.batches import Batch, ReadOptions
from tami_dask.readers.delimited import read_delimited
from tami_dask.readers.matlab import read_matlab
from tami_dask.readers.parquet import read_parquet
from tami_dask.readers.svm import read_svm
from tami_dask.store.manifests import hint_of_interruption


@dataclass(frozen=True)
class Format:
    read: Callable[[Path, ReadOptions], Iterator[Batch]]
    suffixes: tuple[str, ...]


_PACKED = ("", ".gz", ".bz2", ".zst")
FORMATS = {
    "csv": Format(read_delimited, tuple(a + b for a in (".csv", ".tsv") for b in _PACKED)),
    "parquet": Format(read_parquet, (".parquet", ".pq")),
    "mat": Format(read_matlab, (".mat",)),
    "arff": Format(read_arff, tuple(".arff" + packed for packed in _PACKED)),
    "svm": Format(read_svm, tuple(".svm" + packed for packed in _PACKED)),
    "h5": Format(read_hdf5, (".h5", ".hdf5")),
    "npy": Format(read_npy, (".npy",)),
}


def format_of(path: Path, options: ReadOptions) -> Format:
    """The format to read ``path`` in. Refuses what is not a file of a known format."""
    if not path.exists():
        raise InputError(f"{path} does not exist.{hint_of_interruption(path)}")
    if not path.is_file():
        raise InputError(f"{path} is neither a regular file nor a store. Name the files to read.")
    if options.format is not None:
        check_choice("--format", options.format, list(FORMATS))
        return FORMATS[options.format]
    for candidate in FORMATS.values():
        if path.name.lower().endswith(candidate.suffixes):
            return candidate
    raise InputError(
        f"The name of {path} does not tell its format. Give --format: {', '.join(FORMATS)}."
    )
