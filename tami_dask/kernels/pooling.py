"""A soft maximum of the values in each bag."""

import numpy as np

from tami_dask.data.bags import Array


def log_mean_exp(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Each bag's log of the mean of ``exp(values)``, and each value's share of that mean."""
    starts, sizes = offsets[:-1], np.diff(offsets)
    largest = np.maximum.reduceat(values, starts)
    powers = np.exp(values - np.repeat(largest, sizes))
    totals = np.add.reduceat(powers, starts)
    return largest + np.log(totals / sizes), powers / np.repeat(totals, sizes)
