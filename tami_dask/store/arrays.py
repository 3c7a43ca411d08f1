"""Zarr arrays that are checked as they are read.

Zarr reads a missing chunk as zeros and does not notice a flipped bit in a plain one, so every
array has a description, kept elsewhere, with its shape, dtype and checksum.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8

from tami_dask.data.bags import Array
from tami_dask.data.errors import DamagedDataError, StorageError
from tami_dask.store.digests import ArrayDigest, is_text
from tami_dask.store.groups import METADATA_FILE, read_metadata
from tami_dask.store.places import Place, writing_to

Description = dict[str, Any]


def write_array(path: Place, values: Array) -> Description:
    """Write ``values`` as a single uncompressed chunk, which is the fastest to read."""
    write_chunk(path, values, _dtype_name(values))
    return _describe(values, ArrayDigest().add(values))


class GrowingArray:
    """An array that one writer appends rows to, in whole chunks."""

    def __init__(self, path: Place, like: Array, chunk_rows: int) -> None:
        self._path = path
        with writing_to(path):
            self._array = _create_empty(path, like, chunk_rows)
        self._digest = ArrayDigest()
        self._pending = like[:0]

    def append(self, rows: Array) -> None:
        self._digest.add(rows)
        rows = np.concatenate([self._pending, rows])
        whole = len(rows) - len(rows) % self._array.chunks[0]
        if whole:
            self._write(rows[:whole])
        self._pending = rows[whole:].copy()

    def close(self) -> Description:
        if len(self._pending):
            self._write(self._pending)
        return _describe(self._array, self._digest)

    def _write(self, rows: Array) -> None:
        with writing_to(self._path):
            self._array.append(rows)


def read_array(path: Place, description: Description) -> Array:
    with _blaming(path):
        (values,) = _runs_of_rows(path, description, read_metadata(path), whole=True)
    _compare(path, ArrayDigest().add(values), description)
    return values


def check_array(
    path: Place, description: Description, metadata: dict[str, Any] | None = None
) -> None:
    """Read an array chunk by chunk, only to check it. ``metadata`` stands in for its own."""
    digest = ArrayDigest()
    with _blaming(path):
        for rows in _runs_of_rows(path, description, metadata or read_metadata(path), whole=False):
            digest.add(rows)
    _compare(path, digest, description)


def _runs_of_rows(
    path: Place, description: Description, metadata: dict[str, Any], *, whole: bool
) -> Iterator[Array]:
    shape, dtype = tuple(description["shape"]), description["dtype"]
    if is_one_chunk(metadata, shape, dtype):
        try:
            yield read_chunk(path, shape, dtype)
        except FileNotFoundError:
            raise DamagedDataError.at(path, f"its chunk {chunk_key(shape)} is missing") from None
        return
    array = _open(path, description, metadata)
    _check_metadata(path, metadata)
    step = max(shape[0], 1) if whole else array.chunks[0]
    for start in range(0, max(shape[0], 1), step):
        rows = np.asarray(array[start : start + step])
        yield rows.astype(object) if dtype == TEXT else rows


def _create_empty(path: Place, like: Array, chunk_rows: int) -> Any:
    import zarr
    from zarr.codecs import Crc32cCodec

    from tami_dask.store.zarr_stores import zarr_store

    return zarr.create_array(
        zarr_store(path),
        shape=(0, *like.shape[1:]),
        dtype=str if is_text(like) else like.dtype,
        chunks=tuple(max(length, 1) for length in (chunk_rows, *like.shape[1:])),
        compressors=[Crc32cCodec()] if is_text(like) else None,
        zarr_format=3,
        config={"write_empty_chunks": True},
    )


def _describe(array: Any, digest: ArrayDigest) -> Description:
    return {"shape": list(array.shape), "dtype": _dtype_name(array), "digest": digest.hex()}


def _dtype_name(array: Any) -> str:
    return TEXT if is_text(array) else str(array.dtype.name)


def _open(path: Place, description: Description, metadata: dict[str, Any]) -> Any:
    import zarr
    from zarr.storage import StorePath

    from tami_dask.store.zarr_stores import zarr_store

    array = zarr.Array.from_dict(StorePath(zarr_store(path, read_only=True)), metadata)
    if (list(array.shape), _dtype_name(array)) != (description["shape"], description["dtype"]):
        raise DamagedDataError.at(path, "its shape or dtype has changed")
    for chunk in np.ndindex(*array.cdata_shape):
        key = array.metadata.encode_chunk_key(chunk)
        if not (path / key).is_file():
            raise DamagedDataError.at(path, f"its chunk {key} is missing")
    return array


def _check_metadata(path: Place, metadata: dict[str, Any]) -> None:
    """For what Zarr overlooks, and what leaves the values as they were."""
    keys = {key for part in (metadata["chunk_key_encoding"], *metadata["codecs"]) for key in part}
    if metadata["fill_value"] or keys - {"name", "configuration", "must_understand"}:
        raise DamagedDataError.at(path, f"its {METADATA_FILE} is altered")


def _compare(path: Place, digest: ArrayDigest, description: Description) -> None:
    if digest.hex() != description["digest"]:
        raise DamagedDataError.at(path, "its values do not match their checksum")


@contextmanager
def _blaming(path: Place) -> Iterator[None]:
    try:
        yield
    except (DamagedDataError, MemoryError, PermissionError, StorageError):
        raise
    except FileNotFoundError as error:
        raise DamagedDataError.at(path, "it is missing") from error
    except Exception as error:  # Each codec fails in its own way.
        raise DamagedDataError.at(path, f"it cannot be decoded ({error})") from error


# Zarr arrays of one uncompressed chunk, written and read as the two files that they are.
# Through Zarr, each array costs milliseconds and a copy of its values, which is longer than a task
# computes on them. Any other layout is left to Zarr.

TEXT = "str"
_CRC_BYTES = 4


def write_chunk(path: Place, values: Array, dtype: str) -> None:
    _write(path / METADATA_FILE, json.dumps(_metadata(values.shape, dtype), indent=2).encode())
    if not values.size:
        return
    if dtype == TEXT:
        content = bytes(VLenUTF8().encode(values.astype(object)))
        _write(path / chunk_key(values.shape), content + _crc(content))
    else:
        little_endian = np.ascontiguousarray(values, np.dtype(dtype).newbyteorder("<"))
        _write(path / chunk_key(values.shape), little_endian.reshape(-1).view(np.uint8).data)


def is_one_chunk(metadata: dict[str, Any], shape: tuple[int, ...], dtype: str) -> bool:
    return metadata == _metadata(shape, dtype)


def read_chunk(path: Place, shape: tuple[int, ...], dtype: str) -> Array:
    if not math.prod(shape):
        return np.empty(shape, dtype=object if dtype == TEXT else dtype)
    chunk = path / chunk_key(shape)
    if dtype == TEXT:
        saved = chunk.read_bytes()
        # Damaged text must be caught before it is decoded: it holds lengths to allocate.
        if _crc(content := saved[:-_CRC_BYTES]) != saved[-_CRC_BYTES:]:
            raise ValueError("its CRC does not match")
        return np.reshape(VLenUTF8().decode(content), shape)
    if isinstance(chunk, Path):
        raw = np.fromfile(chunk, dtype=np.uint8)
    else:
        raw = np.frombuffer(chunk.read_bytes(), dtype=np.uint8).copy()
    return raw.view(np.dtype(dtype).newbyteorder("<")).reshape(shape).astype(dtype, copy=False)


def chunk_key(shape: tuple[int, ...]) -> str:
    return "c" + "/0" * len(shape)


def _metadata(shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
    codecs: list[dict[str, Any]] = [{"name": "vlen-utf8", "configuration": {}}, {"name": "crc32c"}]
    if dtype != TEXT:
        order = {"configuration": {"endian": "little"}} if np.dtype(dtype).itemsize > 1 else {}
        codecs = [{"name": "bytes", **order}]
    chunk_shape = [max(length, 1) for length in shape]
    return {
        "shape": list(shape),
        "data_type": "string" if dtype == TEXT else dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if dtype == TEXT else np.zeros((), dtype).item(),
        "codecs": codecs,
        "attributes": {},
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }


def _crc(content: bytes) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(_CRC_BYTES, "little")


def _write(file: Place, content: bytes | memoryview) -> None:
    """Not atomic: a record's entry, which comes last, vouches for the file."""
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(file):
        file.write_bytes(content)
