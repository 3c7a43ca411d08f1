"""Rows times weights."""

import numpy as np

from tami_dask.data.bags import Array, Matrix


def times(rows: Matrix, weights: Array) -> Array:
    """``rows @ weights`` of finite values, as float64.

    OpenBLAS's AVX-512 kernel for five float32 columns also adds up lanes that it never filled. It
    discards them, but they can raise the flag from which NumPy warns of an invalid value. A true
    one could only follow an overflow, which has a warning of its own.
    """
    with np.errstate(invalid="ignore"):
        return np.asarray(rows @ weights, dtype=np.float64)
