"""Each instance's share of a linear function of its bag's vector of residuals.

In one column, let ``v`` be an instance's residual, ``S`` the sum of the bag's and ``A`` that of
their sizes, and let the vector hold ``z = sign(S) · sqrt|S| / Z``. The instance's part of ``z`` is

    z · |v| / A  +  (v - S · |v| / A) / (sqrt(A) · Z)

Over the bag, the first terms add up to ``z`` and the second to 0. Where all residuals have one
sign this is ``z · v / S``, but unlike that it stays bounded as they cancel.
"""

import math
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix, as_csr
from tami_dask.kernels.compiled import kernel, plain, unpack
from tami_dask.kernels.distances import nearest_centres


def residual_shares(
    instances: Matrix, offsets: Array, centres: Matrix, vectors: Matrix, weights: Array
) -> Array:
    """Split ``vectors @ weights`` over the instances. ``vectors`` are their `residual_vectors`."""
    n_features = centres.shape[1]
    nearest = nearest_centres(instances, centres)
    is_concat = len(weights) > n_features
    shares = np.zeros(instances.shape[0])
    _fill_shares(
        (unpack(instances), unpack(centres), nearest, n_features if is_concat else 0),
        plain(offsets, np.int64),
        unpack(as_csr(vectors)),
        plain(weights, np.float64),
        (np.empty(n_features, np.int64), np.empty(n_features)),
        shares,
    )
    return shares


@kernel
def _fill_shares(
    rows: Any, offsets: Array, vectors: Any, weights: Array, residual: Any, shares: Array
) -> None:
    instances, centres, nearest, stride = rows
    (z_data, z_indices, z_indptr), (columns, values) = vectors, residual
    sums, bulk, z = np.zeros(len(weights)), np.zeros(len(weights)), np.zeros(len(weights))
    touched = np.empty(len(weights), np.int64)
    for bag in range(len(offsets) - 1):
        n_touched = 0
        for row in range(offsets[bag], offsets[bag + 1]):
            for p in range(_subtract(instances, row, centres, nearest[row], columns, values)):
                f = columns[p] + stride * nearest[row]
                if bulk[f] == 0.0:
                    touched[n_touched] = f
                    n_touched += 1
                sums[f] += values[p]
                bulk[f] += abs(values[p])
        # From the vector's own columns: it has left out the sums that are only rounding.
        squared_norm = 0.0
        for p in range(z_indptr[bag], z_indptr[bag + 1]):
            z[z_indices[p]] = z_data[p]
            squared_norm += abs(sums[z_indices[p]])
        scale = 1 / math.sqrt(squared_norm) if squared_norm > 0.0 else 0.0
        for row in range(offsets[bag], offsets[bag + 1]):
            for p in range(_subtract(instances, row, centres, nearest[row], columns, values)):
                f = columns[p] + stride * nearest[row]
                part = abs(values[p]) / bulk[f]
                lean = (values[p] - sums[f] * part) / math.sqrt(bulk[f])
                shares[row] += weights[f] * (z[f] * part + lean * scale)
        for f in touched[:n_touched]:
            sums[f] = bulk[f] = z[f] = 0.0


@kernel
def _subtract(
    instances: Any, row: int, centres: Any, centre: int, columns: Array, values: Array
) -> int:
    """Put the entries of a residual that are not 0 in ``columns`` and ``values``. Count them."""
    count = 0
    if isinstance(instances, tuple):  # numba settles this as it compiles.
        (a_data, a_indices, a_indptr), (b_data, b_indices, b_indptr) = instances, centres
        p, a_stop = a_indptr[row], a_indptr[row + 1]
        q, b_stop = b_indptr[centre], b_indptr[centre + 1]
        while p < a_stop or q < b_stop:
            in_a = p < a_stop and (q == b_stop or a_indices[p] <= b_indices[q])
            in_b = q < b_stop and (p == a_stop or b_indices[q] <= a_indices[p])
            value = (np.float64(a_data[p]) if in_a else 0.0) - (b_data[q] if in_b else 0.0)
            if value != 0.0:
                columns[count], values[count] = a_indices[p] if in_a else b_indices[q], value
                count += 1
            p, q = p + in_a, q + in_b
    else:
        for f in range(instances.shape[1]):
            value = np.float64(instances[row, f]) - centres[centre, f]
            if value != 0.0:
                columns[count], values[count] = f, value
                count += 1
    return count
