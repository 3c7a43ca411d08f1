"""The weight ``exp(-(distance / cutoff)**2)`` that densities are summed from."""

import math

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import vectorised_kernel

_HALVINGS = 10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_SMALLEST_EXPONENT = -700.0  # Any lower, and the result is too small for a float64.
_TINY = float(np.finfo(np.float64).tiny)


@vectorised_kernel
def gaussian(squared_distances: Array, squared_cutoff: float, out: Array) -> None:
    """Fill ``out`` with the weights, to a relative error below 1e-8. Both arrays are flat.

    numba calls ``exp`` for one value at a time. A polynomial of the halved exponent, squared
    back up, runs in SIMD lanes.
    """
    scale = -1.0 / max(squared_cutoff, _TINY)  # If all points coincide, the cutoff is 0.
    for index in range(len(squared_distances)):
        exponent = squared_distances[index] * scale
        halved = max(exponent, _SMALLEST_EXPONENT) * 0.5**_HALVINGS
        weight = 0.0
        for coefficient in _TAYLOR:
            weight = weight * halved + coefficient
        for _ in range(_HALVINGS):
            weight *= weight
        out[index] = weight if exponent > _SMALLEST_EXPONENT else 0.0
