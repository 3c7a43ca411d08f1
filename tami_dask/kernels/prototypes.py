"""TAMI's first step: the instance of each bag with the largest density times affinity."""

import math
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix
from tami_dask.kernels.compiled import blank_row, kernel, plain, unpack, vectorised_kernel
from tami_dask.kernels.distances import TILE, Span, fill_tile
from tami_dask.kernels.gaussian import gaussian
from tami_dask.kernels.ties import TOLERANCE, first_largest

Room = tuple[Array, Array, Array, Array]
"""What a tile is worked out in: a blank row, the tile, its pairs in a row, and their weights."""


def prototype_rows(instances: Matrix, offsets: Array, mu: float) -> Array:
    """The row of ``instances`` that is each bag's prototype."""
    chosen = np.empty(len(offsets) - 1, dtype=np.int64)
    room = blank_row(instances), np.empty((TILE, TILE)), np.empty(TILE**2), np.empty(TILE**2)
    _choose(unpack(instances), plain(offsets, np.int64), float(mu), room, chosen)
    return chosen


@kernel
def _choose(instances: Any, offsets: Array, mu: float, room: Room, chosen: Array) -> None:
    for bag in range(len(chosen)):
        start, stop = offsets[bag], offsets[bag + 1]
        chosen[bag] = start
        if stop - start > 2:  # Two instances always tie.
            widest, mean = _spread(instances, start, stop, room)
            squared_reach = (mean * (1.0 + TOLERANCE)) ** 2
            scores = _scores(instances, start, stop, mu**2 * widest, squared_reach, room)
            chosen[bag] += first_largest(scores)


@kernel
def _spread(instances: Any, start: int, stop: int, room: Room) -> tuple[float, float]:
    """A bag's largest squared distance, and its mean distance over distinct pairs."""
    widest = total = 0.0
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            rows, columns = (top, min(top + TILE, stop)), (left, min(left + TILE, stop))
            pairs = _distinct_pairs(instances, rows, columns, room)
            widest = max(widest, _largest(pairs))
            total += _sum_of_roots(pairs)
    size = stop - start
    return widest, total / (size * (size - 1) / 2)


@vectorised_kernel
def _scores(
    instances: Any, start: int, stop: int, squared_cutoff: float, squared_reach: float, room: Room
) -> Array:
    """Density times affinity for each instance of the bag that `_spread` has just measured."""
    _, _, pairs, weights = room
    size = stop - start
    density, affinity = np.zeros(size), np.ones(size)
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            rows, columns = (top, min(top + TILE, stop)), (left, min(left + TILE, stop))
            if size > TILE:
                pairs = _distinct_pairs(instances, rows, columns, room)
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
def _distinct_pairs(instances: Any, rows: Span, columns: Span, room: Room) -> Array:
    """The squared distance from each of ``rows`` to each later one of ``columns``, row by row."""
    blank, tile, pairs, _ = room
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
    """Floats from 0 up are ordered as their bits are, and integers run in SIMD lanes."""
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
