"""Bag ids as digests: of one size, and so quick to sort, look up and send."""

import numpy as np
import xxhash

from tami_dask.data.bags import Array


def digests_of(ids: Array) -> Array:
    """128 bits each, so that no two ids share one."""
    return np.frombuffer(b"".join([xxhash.xxh3_128_digest(name.encode()) for name in ids]), "S16")


def shortened(digests: Array) -> Array:
    """64 bits each, for work that a rare collision only slows down."""
    return np.ascontiguousarray(digests.view("<u8")[::2])


def find(digests: Array, ascending: Array) -> tuple[Array, Array]:
    """Whether each digest is among the ``ascending`` ones, and if so where."""
    places = np.minimum(np.searchsorted(ascending, digests), len(ascending) - 1)
    return ascending[places] == digests, places
