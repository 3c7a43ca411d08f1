"""Zarr arrays of one uncompressed chunk, written and read as the two files that they are.

Through Zarr, each array costs milliseconds and a copy of its values, which is longer than a task
computes on them. Any other layout is left to Zarr.
"""

import json
import math
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8

from tami_dask.data.bags import Array
from tami_dask.store.groups import METADATA_FILE
from tami_dask.store.places import Place, writing_to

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
