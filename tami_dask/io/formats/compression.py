"""Compressed files, known by their first bytes."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from tami_dask.data.errors import InputError
from tami_dask.store.places import Place

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d[1\x17]",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}


def compression_of(path: Place) -> str | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


@contextmanager
def unpacked(path: Place, compression: str | None) -> Iterator[Any]:
    # pyarrow refuses zstd's long windows, with which large dumps such as Reddit's are made.
    long_windows: Any = {zstd.DecompressionParameter.window_log_max: 31}
    try:
        with (
            path.open("rb") as file,
            (
                zstd.open(file, options=long_windows)
                if compression == "zstd"
                else pa.input_stream(file, compression=compression)
            ) as stream,
        ):
            yield stream
    except (OSError, EOFError, zstd.ZstdError) as error:
        raise InputError(f"{path} cannot be read to its end: {error}") from error
