"""A number for each row, which equal rows share in any block, layout and dtype."""

import numpy as np

from tami_dask.data.bags import Array, Matrix


def fingerprints(rows: Matrix) -> Array:
    if isinstance(rows, np.ndarray):
        return _bits(rows) @ _multipliers(np.arange(rows.shape[1]))
    sums = np.zeros(rows.nnz + 1, dtype=np.uint64)
    np.cumsum(_bits(rows.data) * _multipliers(rows.indices), out=sums[1:])
    return np.diff(sums[rows.indptr])


def _bits(values: Array) -> Array:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding turns -0 into 0.
    return bits ^ (bits >> 32)  # A whole number's low bits are all 0.


def _multipliers(columns: Array) -> Array:
    mixed = (columns.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    return (mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9 | 1
