"""Squared distances from any number of rows to a fixed set of references, in tiles of rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import BLOCK_BYTES, Array, Matrix, as_csr, used_columns
from tami_dask.kernels.compiled import kernel, plain, unpack
from tami_dask.kernels.distances import squared_distances
from tami_dask.kernels.gram import Gram
from tami_dask.kernels.panels import WIDTH, Panels
from tami_dask.kernels.sparse_distances import CANCELLED, subtract_sparse

_TILE_ENTRIES, _MOST_ROWS = 2**18, 1024


def distance_tiles(
    rows: Matrix, references: Matrix, *, per_coordinate: bool = False, by_product: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Each slice of ``rows``, with its float64 squared distances to all references.

    ``per_coordinate`` divides each by the number of coordinates that are not 0 in either row.
    ``by_product`` is for rows whose order and blocks are fixed: see `Gram`.
    """
    measure = distances_to(references, per_coordinate=per_coordinate, by_product=by_product)
    height = min(max(_TILE_ENTRIES // references.shape[0] // 16, 1) * 16, _MOST_ROWS)
    for top in range(0, rows.shape[0], height):
        span = slice(top, top + height)
        yield span, measure(rows[span])


def distances_to(
    references: Matrix, *, per_coordinate: bool = False, by_product: bool = False
) -> Callable[[Any], Array]:
    """From rows to their squared distances. By default only the references bear on the rounding."""
    if per_coordinate or not isinstance(references, np.ndarray):
        return _Index(references, per_coordinate).measure
    # Either is a copy, and a few references would leave most lanes idle.
    if len(references) >= WIDTH // 2 and references.nbytes <= BLOCK_BYTES:
        return (Gram if by_product else Panels)(references).measure
    return partial(squared_distances, b=references)


class _Index:
    """The references that use each column, so that a pair costs only the columns that it shares."""

    def __init__(self, references: Matrix, per_coordinate: bool) -> None:
        references = as_csr(references)
        self._references, self._per_coordinate = unpack(references), per_coordinate
        self._columns, narrow = used_columns(references)
        users = as_csr(narrow.T.astype(np.float64))
        users.eliminate_zeros()
        self._users = unpack(users)
        self._norms = plain(users.power(2).sum(axis=0), np.float64)
        self._lengths = np.bincount(users.indices, minlength=references.shape[0])

    def measure(self, rows: Matrix) -> Array:
        rows = as_csr(rows)
        slots = np.searchsorted(self._columns, rows.indices)
        slots[np.append(self._columns, -1)[slots] != rows.indices] = -1
        out = np.zeros((rows.shape[0], len(self._norms)))
        _fill_by_index(unpack(rows), slots, self._references, self._users, self._norms, out)
        if self._per_coordinate:
            _divide_by_coordinates(unpack(rows), slots, self._users, self._lengths, out)
        return out


@kernel
def _fill_by_index(
    rows: Any, slots: Array, references: Any, users: Any, norms: Array, out: Array
) -> None:
    (data, _, indptr), (user_values, user_numbers, user_starts) = rows, users
    starts = references[2]
    for i in range(len(out)):
        line, norm = out[i], 0.0
        for p in range(indptr[i], indptr[i + 1]):
            value, slot = np.float64(data[p]), slots[p]
            norm += value * value
            if slot >= 0:
                # Unsigned, so that numba does not test each index for counting from the end.
                for q in range(np.uint64(user_starts[slot]), np.uint64(user_starts[slot + 1])):
                    line[np.uint32(user_numbers[q])] += value * user_values[q]
        for j in range(len(line)):
            line[j] = norm + norms[j] - 2.0 * line[j]
        for j in range(len(line)):
            if line[j] < CANCELLED * norm:
                line[j] = subtract_sparse(
                    rows, indptr[i], indptr[i + 1], references, starts[j], starts[j + 1]
                )


@kernel
def _divide_by_coordinates(rows: Any, slots: Array, users: Any, lengths: Array, out: Array) -> None:
    (data, _, indptr), (_, user_numbers, user_starts) = rows, users
    shared = np.zeros(len(lengths), dtype=np.int64)
    for i in range(len(out)):
        length = 0
        for p in range(indptr[i], indptr[i + 1]):
            if data[p] != 0:
                length += 1
                if slots[p] >= 0:
                    for q in range(user_starts[slots[p]], user_starts[slots[p] + 1]):
                        shared[user_numbers[q]] += 1
        for j in range(len(shared)):
            out[i, j] /= max(length + lengths[j] - shared[j], 1)
            shared[j] = 0
