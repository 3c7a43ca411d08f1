"""Randomness that depends on the seed and the bags' order, never on the shard layout."""

import zlib

import numpy as np

from tami_dask.data.bags import Array

KEY_RANGE = 2**62


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A random generator for ``seed``, with a separate stream for each ``purpose``."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def sample_positions(n_bags: int, size: int, seed: int, purpose: str) -> Array:
    """Up to ``size`` distinct positions, ascending."""
    return np.sort(generator(seed, purpose).choice(n_bags, min(size, n_bags), replace=False))


def random_keys(first_position: int, count: int, seed: int) -> Array:
    """The keys, below `KEY_RANGE`, of ``count`` consecutive bags: a slice of one long stream."""
    stream = np.random.PCG64(generator(seed, "keys").integers(KEY_RANGE)).advance(first_position)
    return (np.asarray(stream.random_raw(count)) % KEY_RANGE).astype(np.int64)
