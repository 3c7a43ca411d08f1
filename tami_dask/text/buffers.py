"""The memory behind an Arrow array of ``large_string``."""

import numpy as np
import pyarrow as pa

from tami_dask.bags import Array


def text_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """Bytes and offsets, not copied: text ``i`` is ``utf8[offsets[i]:offsets[i + 1]]``."""
    if len(texts) == 0:  # An empty array need not have buffers.
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, utf8 = texts.buffers()
    return (
        np.frombuffer(utf8 or b"", np.uint8),
        np.frombuffer(offsets, np.int64, len(texts) + 1, offset=8 * texts.offset),
    )
