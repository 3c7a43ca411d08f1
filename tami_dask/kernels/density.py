"""Local densities: each bag's prototype, the Gaussian weight, and the nearest denser point."""

import math
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix
from tami_dask.kernels.compiled import blank_row, kernel, plain, unpack, vectorised_kernel
from tami_dask.kernels.distances import TILE, TOLERANCE, Span, fill_tile, first_largest

_HALVINGS = 10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_SMALLEST_EXPONENT = -700.0  # Any lower, and the result is too small for a float64.
_TINY = float(np.finfo(np.float64).tiny)

Ranking = tuple[Array, Array]
"""The points' densities and positions. Of two equally dense points the earlier is the denser."""

_INFINITY_BITS = int(np.array(np.inf).view(np.int64))

Buffers = tuple[Array, Array, Array, Array]
"""Reused for every bag: a blank row, a tile, its distinct pairs, and their weights."""


def prototype_rows(instances: Matrix, offsets: Array, mu: float) -> Array:
    """The row of ``instances`` that is each bag's prototype."""
    chosen = np.empty(len(offsets) - 1, dtype=np.int64)
    buffers = blank_row(instances), np.empty((TILE, TILE)), np.empty(TILE**2), np.empty(TILE**2)
    _fill_prototypes(unpack(instances), plain(offsets, np.int64), float(mu), buffers, chosen)
    return chosen


@kernel
def _fill_prototypes(
    instances: Any, offsets: Array, mu: float, buffers: Buffers, chosen: Array
) -> None:
    for bag in range(len(chosen)):
        start, stop = offsets[bag], offsets[bag + 1]
        chosen[bag] = start
        if stop - start > 2:  # Two instances always tie.
            largest, mean = _largest_and_mean(instances, start, stop, buffers)
            squared_reach = (mean * (1.0 + TOLERANCE)) ** 2
            scores = _scores(instances, start, stop, mu**2 * largest, squared_reach, buffers)
            chosen[bag] += first_largest(scores)


@kernel
def _largest_and_mean(
    instances: Any, start: int, stop: int, buffers: Buffers
) -> tuple[float, float]:
    """A bag's largest squared distance, and its mean distance over distinct pairs."""
    largest = total = 0.0
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            rows, columns = (top, min(top + TILE, stop)), (left, min(left + TILE, stop))
            pairs = _distinct_pairs(instances, rows, columns, buffers)
            largest = max(largest, _largest(pairs))
            total += _sum_of_roots(pairs)
    size = stop - start
    return largest, total / (size * (size - 1) / 2)


@vectorised_kernel
def _scores(
    instances: Any,
    start: int,
    stop: int,
    squared_cutoff: float,
    squared_reach: float,
    buffers: Buffers,
) -> Array:
    """Density times affinity for each instance of a bag. `_largest_and_mean` comes first."""
    _, _, pairs, weights = buffers
    size = stop - start
    density, affinity = np.zeros(size), np.ones(size)
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            rows, columns = (top, min(top + TILE, stop)), (left, min(left + TILE, stop))
            if size > TILE:
                pairs = _distinct_pairs(instances, rows, columns, buffers)
            else:  # The bag's only tile is still in place.
                pairs = pairs[: size * (size - 1) // 2]
            gaussian(pairs, squared_cutoff, weights)
            pair = np.uint64(0)
            for i in range(top - start, rows[1] - start):
                row_density = row_affinity = 0.0
                for j in range(np.uint64(max(left - start, i + 1)), np.uint64(columns[1] - start)):
                    near = 1.0 if pairs[pair] <= squared_reach else 0.0
                    row_density += weights[pair]
                    row_affinity += near
                    density[j] += weights[pair]
                    affinity[j] += near
                    pair += np.uint64(1)
                density[i] += row_density
                affinity[i] += row_affinity
    for i in range(size):
        density[i] *= affinity[i]
    return density


@kernel
def _distinct_pairs(instances: Any, rows: Span, columns: Span, buffers: Buffers) -> Array:
    """The squared distance from each of ``rows`` to each later one of ``columns``, row by row."""
    blank, tile, pairs, _ = buffers
    on_diagonal = rows[0] == columns[0]
    fill_tile(instances, rows, instances, columns, on_diagonal, blank, tile)
    count = np.uint64(0)
    for i in range(rows[1] - rows[0]):
        for j in range(np.uint64(i + 1 if on_diagonal else 0), np.uint64(columns[1] - columns[0])):
            pairs[count] = tile[i, j]
            count += np.uint64(1)
    return pairs[:count]


@kernel
def _largest(values: Array) -> float:
    """The largest of non-negative floats, compared as integers, which run in SIMD lanes."""
    bits, largest = values.view(np.int64), np.int64(0)
    for index in range(len(bits)):
        largest = max(largest, bits[index])
    return np.int64(largest).view(np.float64)


@vectorised_kernel
def _sum_of_roots(values: Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += math.sqrt(values[index])
    return total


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


def nearest_denser(squared: Array, rows: Ranking, columns: Ranking) -> tuple[Array, Array]:
    """For each row the least entry among denser columns, and the reverse; infinite if none is."""
    least = np.full(squared.shape[0], np.inf), np.full(squared.shape[1], np.inf)
    rankings = ((plain(d, np.float64), plain(p, np.int64)) for d, p in (rows, columns))
    # Floats from 0 up are ordered as their bits are, and a minimum of integers runs in SIMD lanes.
    _lower_minima(squared.view(np.int64), *rankings, *(part.view(np.int64) for part in least))
    return least


@kernel
def _lower_minima(
    bits: Array, rows: Ranking, columns: Ranking, of_rows: Array, of_columns: Array
) -> None:
    densities, positions = columns
    for i in range(len(bits)):
        line, density, position, least = bits[i], rows[0][i], rows[1][i], _INFINITY_BITS
        for j in range(len(line)):
            is_level = densities[j] == density
            is_above = (densities[j] > density) | (is_level & (positions[j] < position))
            is_below = (densities[j] < density) | (is_level & (positions[j] > position))
            least = min(least, line[j] if is_above else _INFINITY_BITS)
            of_columns[j] = min(of_columns[j], line[j] if is_below else _INFINITY_BITS)
        of_rows[i] = least
