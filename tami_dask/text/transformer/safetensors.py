"""Read a safetensors file: the length of a JSON header, the header, then the tensors' bytes."""

import json
from pathlib import Path

import numpy as np

from tami_dask.data.bags import Array

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_weights(path: Path) -> dict[str, Array]:
    """The floating-point tensors, mapped into memory so that a machine's workers share them."""
    content = np.asarray(np.memmap(path, np.uint8, mode="r"))
    body = 8 + int(content[:8].view("<u8")[0])
    if body > len(content):
        raise ValueError(f"{path.name} is cut short, or is only a Git LFS pointer")
    weights = {}
    for name, entry in json.loads(content[8:body].tobytes()).items():
        if name == "__metadata__" or entry["dtype"] in ("I64", "I32"):
            continue
        if entry["dtype"] not in _FLOATS:
            raise ValueError(f"{name} in {path.name} has the unsupported type {entry['dtype']}")
        start, stop = entry["data_offsets"]
        values = content[body + start : body + stop].view(_FLOATS[entry["dtype"]])
        if entry["dtype"] == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        weights[name] = values.reshape(entry["shape"])
    return weights
