"""One rule for ties: values within ``TOLERANCE`` are equal, and the lowest index wins."""

import heapq

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel

TOLERANCE = 1e-5
"""Relative. Well above float32 rounding, which would otherwise decide between equal values."""


@kernel
def first_largest(values: Array) -> int:
    """The first index that ties with the largest of some non-negative values."""
    largest, index = 0.0, 0
    for value in values:  # `values.max()` takes a second to compile.
        largest = max(largest, value)
    while values[index] < largest * (1.0 - TOLERANCE):
        index += 1
    return index


def descending_order(values: Array) -> Array:
    """The order in which `first_largest` would take all values, one after another.

    Comparing pairs within a tolerance is not transitive; this order is.
    """
    by_value = np.argsort(-values, kind="stable").tolist()
    sizes = values.tolist()
    taken = [False] * len(sizes)
    order: list[int] = []
    tied: list[int] = []
    largest = entered = 0
    while len(order) < len(sizes):
        while taken[by_value[largest]]:
            largest += 1
        floor = sizes[by_value[largest]] * (1.0 - TOLERANCE)
        while entered < len(sizes) and sizes[by_value[entered]] >= floor:
            heapq.heappush(tied, by_value[entered])
            entered += 1
        order.append(heapq.heappop(tied))
        taken[order[-1]] = True
    return np.array(order, dtype=np.int64)
