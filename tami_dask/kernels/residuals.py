"""A bag's vector: its instances' residuals from their nearest centres, summed and normalised.

Sums are taken in float64, and one that is no larger than its own rounding error becomes 0.
Normalising would otherwise blow the residue of a true zero up into a unit vector.
"""

import math
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix, csr
from tami_dask.kernels.column_sets import add_column, drain, empty_set
from tami_dask.kernels.compiled import inlined_kernel, kernel, plain, unpack, vectorised_kernel
from tami_dask.kernels.distances import fill_nearest, nearest_centres
from tami_dask.kernels.prefetch import prefetch_rows

_EPSILON = float(np.finfo(np.float64).eps)


def residual_vectors(
    instances: Matrix, offsets: Array, centres: Matrix, *, concat: bool, blur: float = 0.0
) -> Matrix:
    """One vector per bag: a single sum, or with ``concat`` one sum per centre, side by side.

    ``blur`` is the relative error of centres that are rounded means.
    """
    n_bags, (n_centres, n_features) = len(offsets) - 1, centres.shape
    width = n_features * n_centres if concat else n_features
    offsets = plain(offsets, np.int64)
    if isinstance(instances, np.ndarray) or isinstance(centres, np.ndarray):
        vectors = np.empty((n_bags, width), dtype=instances.dtype)
        _sum_dense(plain(instances), offsets, unpack(centres), concat, blur, vectors)
        return vectors
    nearest = nearest_centres(instances, centres)
    arguments = unpack(instances), offsets, unpack(centres), nearest, concat, blur
    capacity = instances.nnz + n_bags * centres.nnz
    data, indices = np.empty(capacity, instances.dtype), np.empty(capacity, np.int64)
    indptr = np.zeros(n_bags + 1, dtype=np.int64)
    room = np.zeros((n_features, 2)), empty_set(n_features)
    _sum_sparse(*arguments, room, (data, indices, indptr))
    return csr(data[: indptr[-1]].copy(), indices[: indptr[-1]], indptr, width)


@kernel
def normalised(vectors: Array) -> Array:
    """Each float64 row's signed square root, scaled to unit length."""
    out = np.empty_like(vectors)
    for row in range(len(vectors)):
        _normalise(vectors[row], out[row])
    return out


@kernel
def _sum_dense(
    instances: Array, offsets: Array, centres: Array, concat: bool, blur: float, out: Array
) -> None:
    n_features = instances.shape[1]
    sums, noise, no_blank = np.zeros(out.shape[1]), np.zeros(out.shape[1]), np.zeros(0, np.uint32)
    wide_centres = centres.astype(np.float64)
    for bag in range(len(out)):
        # Bag by bag, so that the instances are still in the cache when they are summed.
        rows = instances[offsets[bag] : offsets[bag + 1]]
        nearest = np.empty(len(rows), dtype=np.int64)
        fill_nearest(rows, centres, len(centres), no_blank, nearest)
        rounding = _EPSILON * (len(rows) + 1)
        for row in range(len(rows)):
            prefetch_rows(rows, len(rows) + row, 1)
            shift = nearest[row] * n_features if concat else 0
            instance, centre = rows[row], wide_centres[nearest[row]]
            slot_sums, slot_noise = sums[shift:], noise[shift:]
            for f in range(n_features):
                residual = instance[f] - centre[f]
                slot_sums[f] += residual
                slot_noise[f] += rounding * abs(residual) + blur * abs(centre[f])
        for f in range(len(sums)):
            sums[f] = sums[f] if abs(sums[f]) > noise[f] else 0.0
        _normalise(sums, out[bag])
        sums[:] = noise[:] = 0.0


@kernel
def _sum_sparse(
    instances: Any,
    offsets: Array,
    centres: Any,
    nearest: Array,
    concat: bool,
    blur: float,
    room: Any,
    out: Any,
) -> None:
    """``room`` holds each column's sum and the sum of its terms' sizes, and the columns in use."""
    (data, indices, indptr), (sums, in_use) = out, room
    n_centres, n_features = len(centres[2]) - 1, len(sums)
    columns, values = (
        np.empty(n_features, np.uint32),
        np.empty(min(len(data), n_centres * n_features)),
    )
    for bag in range(len(indptr) - 1):
        rounding, length = _EPSILON * (offsets[bag + 1] - offsets[bag] + 1) + blur, 0
        for centre in range(n_centres):
            count = 0
            for row in range(offsets[bag], offsets[bag + 1]):
                if nearest[row] == centre:
                    _add_row(instances, row, 1.0, sums, in_use)
                    count += 1
            if count:
                _add_row(centres, centre, -1.0 * count, sums, in_use)
            if concat or centre == n_centres - 1:
                for f in columns[: drain(in_use, columns)]:
                    if abs(sums[f, 0]) > rounding * sums[f, 1]:
                        values[length] = sums[f, 0]
                        indices[indptr[bag] + length] = f + (centre * n_features if concat else 0)
                        length += 1
                    sums[f, 0] = sums[f, 1] = 0.0
        indptr[bag + 1] = indptr[bag] + length
        _normalise(values[:length], data[indptr[bag] : indptr[bag + 1]])


@inlined_kernel
def _add_row(rows: Any, row: int, factor: float, sums: Array, in_use: Any) -> None:
    data, indices, indptr = rows
    for p in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        f, term = np.uint32(indices[p]), factor * data[p]
        sums[f, 0] += term
        sums[f, 1] += abs(term)
        add_column(in_use, np.int64(f))


@vectorised_kernel
def _normalise(values: Array, out: Array) -> None:
    """The signed square root, scaled to unit length. A zero vector stays zero."""
    total = 0.0
    for f in range(len(values)):
        total += abs(values[f])
    total = total if total > 0.0 else 1.0
    for f in range(len(values)):
        out[f] = math.copysign(math.sqrt(abs(values[f]) / total), values[f])
