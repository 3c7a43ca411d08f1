"""Squared Euclidean distances between rows, one tile at a time.

Dense rows are subtracted before they are squared. Unlike a Gram matrix, that cannot cancel:
duplicates are exactly 0 apart, and an offset common to all rows costs no precision.
"""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix
from tami_dask.kernels.compiled import blank_row, kernel, unpack, vectorised_kernel
from tami_dask.kernels.prefetch import prefetch_rows
from tami_dask.kernels.sparse_distances import fill_sparse
from tami_dask.kernels.ties import TOLERANCE

TILE = 256
"""Rows on each side of a tile of distances."""
LEAST_SAFE_SUM = 1e-28
"""Of squares in float32. A smaller one may have lost terms to underflow."""

Span = tuple[Any, Any]


def squared_distances(a: Matrix, b: Matrix) -> Array:
    """The float64 matrix of squared distances. ``a`` and ``b`` share a layout and dtype."""
    out = np.empty((a.shape[0], b.shape[0]))
    _fill_matrix(unpack(a), unpack(b), blank_row(a), out)
    return out


def nearest_centres(rows: Matrix, centres: Matrix) -> Array:
    """The index of each row's nearest centre; the first of those that tie."""
    nearest = np.empty(rows.shape[0], dtype=np.int64)
    fill_nearest(unpack(rows), unpack(centres), centres.shape[0], blank_row(rows), nearest)
    return nearest


@kernel
def _fill_matrix(a: Any, b: Any, blank: Array, out: Array) -> None:
    tile = np.empty((TILE, TILE))
    for top in range(0, out.shape[0], TILE):
        bottom = min(top + TILE, out.shape[0])
        for left in range(0, out.shape[1], TILE):
            right = min(left + TILE, out.shape[1])
            fill_tile(a, (top, bottom), b, (left, right), np.bool_(False), blank, tile)
            for i in range(bottom - top):
                target, source = out[top + i, left:right], tile[i]
                for j in range(right - left):
                    target[j] = source[j]


@kernel
def fill_nearest(rows: Any, centres: Any, n_centres: int, blank: Array, nearest: Array) -> None:
    tile = np.empty((n_centres, TILE))
    every_centre = (np.int64(0), n_centres)
    for top in range(0, len(nearest), TILE):
        bottom = min(top + TILE, len(nearest))
        fill_tile(centres, every_centre, rows, (top, bottom), np.bool_(False), blank, tile)
        for i in range(bottom - top):
            least = tile[0, i]
            for j in range(1, n_centres):
                least = min(least, tile[j, i])
            choice = 0
            while tile[choice, i] > least * (1.0 + TOLERANCE) ** 2:
                choice += 1
            nearest[top + i] = choice


@kernel
def fill_tile(
    a: Any, a_rows: Span, b: Any, b_rows: Span, upper: bool, blank: Array, out: Array
) -> None:
    """Put the squared distances between two spans of rows in the top left corner of ``out``.

    With ``upper``, only the part above the diagonal is sure to be filled.
    """
    if isinstance(a, tuple):  # numba settles this as it compiles.
        fill_sparse(a, a_rows, b, b_rows, upper, blank, out)
    else:
        _fill_dense(a[a_rows[0] : a_rows[1]], b[b_rows[0] : b_rows[1]], upper, out)


@vectorised_kernel
def _fill_dense(a: Array, b: Array, upper: bool, out: Array) -> None:
    # Four rows against two: eight sums stay in registers, for six loads. At the edges the last
    # row is repeated, so that every pair is summed in the same order wherever it lies.
    last_a, last_b = a.shape[0] - 1, b.shape[0] - 1
    for i0 in range(0, last_a + 1, 4):
        i1, i2, i3 = min(i0 + 1, last_a), min(i0 + 2, last_a), min(i0 + 3, last_a)
        for j0 in range(i0 if upper else 0, last_b + 1, 2):
            j1 = min(j0 + 1, last_b)
            if i0 == 0:  # Reading two rows side by side hides the stream from the CPU.
                prefetch_rows(b, j0 + 6, 2)
            s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = a.dtype.type(0)
            for f in range(a.shape[1]):
                b0, b1 = b[j0, f], b[j1, f]
                s00 += (a[i0, f] - b0) * (a[i0, f] - b0)
                s01 += (a[i0, f] - b1) * (a[i0, f] - b1)
                s10 += (a[i1, f] - b0) * (a[i1, f] - b0)
                s11 += (a[i1, f] - b1) * (a[i1, f] - b1)
                s20 += (a[i2, f] - b0) * (a[i2, f] - b0)
                s21 += (a[i2, f] - b1) * (a[i2, f] - b1)
                s30 += (a[i3, f] - b0) * (a[i3, f] - b0)
                s31 += (a[i3, f] - b1) * (a[i3, f] - b1)
            out[i0, j0], out[i0, j1], out[i1, j0], out[i1, j1] = s00, s01, s10, s11
            out[i2, j0], out[i2, j1], out[i3, j0], out[i3, j1] = s20, s21, s30, s31
    if a.itemsize == 4:
        redo_out_of_range(a, b, upper, out)


@vectorised_kernel
def redo_out_of_range(a: Array, b: Array, upper: bool, out: Array) -> None:
    """Compute again, in float64, the sums that float32 may have flushed to 0 or infinity."""
    for i in range(a.shape[0]):
        for j in range(np.uint64(i + 1 if upper else 0), np.uint64(b.shape[0])):
            if not LEAST_SAFE_SUM < out[i, j] < np.inf:
                total = 0.0
                for f in range(a.shape[1]):
                    total += (np.float64(a[i, f]) - np.float64(b[j, f])) ** 2
                out[i, j] = total
