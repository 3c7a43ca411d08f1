"""The hash function of scikit-learn's ``HashingVectorizer``."""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel


@kernel
def murmur3(spelling: Array, start: int, stop: int) -> Any:
    """Austin Appleby's 32-bit MurmurHash3 with seed 0. It reads up to four bytes past ``stop``."""
    length, state = stop - start, np.int64(0)
    while start + 4 <= stop:
        state = _rotate(state ^ _scramble(_four_bytes(spelling, start)), np.int64(13))
        state = state * 5 + 0xE6546B64
        start += 4
    tail = _four_bytes(spelling, start) & (1 << 8 * (stop - start)) - 1
    state = (state ^ _scramble(tail) ^ length) & 0xFFFFFFFF
    state = (state ^ state >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    state = (state ^ state >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return np.int32(state ^ state >> 16)


@kernel
def _four_bytes(spelling: Array, start: int) -> Any:
    block = np.int64(0)
    for byte in range(4):
        block |= np.int64(spelling[np.uint64(start) + np.uint64(byte)]) << 8 * byte
    return block


@kernel
def _scramble(block: int) -> int:
    return _rotate(block * 0xCC9E2D51, np.int64(15)) * 0x1B873593


@kernel
def _rotate(value: int, bits: Any) -> int:
    """Rotate the low 32 bits to the left. What is left above them means nothing."""
    return value << bits | (value & 0xFFFFFFFF) >> 32 - bits
