"""TAMI's first step: the instance of each bag with the largest density times affinity."""

import math
from typing import Any

import numpy as np

from tami_dask.bags import Array, Matrix
from tami_dask.kernels.compiled import blank_row, kernel, plain, unpack
from tami_dask.kernels.distances import TILE, fill_tile
from tami_dask.kernels.ties import TOLERANCE, first_largest


def prototype_rows(instances: Matrix, offsets: Array, mu: float) -> Array:
    """The row of ``instances`` that is each bag's prototype."""
    chosen = np.empty(len(offsets) - 1, dtype=np.int64)
    _choose(unpack(instances), plain(offsets, np.int64), float(mu), blank_row(instances), chosen)
    return chosen


@kernel
def _choose(instances: Any, offsets: Array, mu: float, blank: Array, chosen: Array) -> None:
    tile = np.empty((TILE, TILE))
    for bag in range(len(chosen)):
        start, stop = offsets[bag], offsets[bag + 1]
        chosen[bag] = start
        if stop - start < 3:  # Two instances always tie.
            continue
        widest, mean = _spread(instances, start, stop, blank, tile)
        if widest > 0.0:
            squared_cutoff = max(mu**2 * widest, 5e-324)
            squared_reach = (mean * (1.0 + TOLERANCE)) ** 2
            scores = _scores(instances, start, stop, squared_cutoff, squared_reach, blank, tile)
            chosen[bag] += first_largest(scores)


@kernel
def _spread(
    instances: Any, start: int, stop: int, blank: Array, tile: Array
) -> tuple[float, float]:
    """A bag's largest squared distance, and its mean distance over distinct pairs."""
    widest = total = 0.0
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            bottom, right = min(top + TILE, stop), min(left + TILE, stop)
            fill_tile(instances, (top, bottom), instances, (left, right), top == left, blank, tile)
            for i in range(bottom - top):
                for j in range(i + 1 if top == left else 0, right - left):
                    widest = max(widest, tile[i, j])
                    total += math.sqrt(tile[i, j])
    size = stop - start
    return widest, total / (size * (size - 1) / 2)


@kernel
def _scores(
    instances: Any,
    start: int,
    stop: int,
    squared_cutoff: float,
    squared_reach: float,
    blank: Array,
    tile: Array,
) -> Array:
    """Density times affinity for each instance of a bag that `_spread` has just measured."""
    density, affinity = np.zeros(stop - start), np.ones(stop - start)
    for top in range(start, stop, TILE):
        for left in range(top, stop, TILE):
            rows, columns = (top, min(top + TILE, stop)), (left, min(left + TILE, stop))
            if stop - start > TILE:  # A smaller bag's only tile is still in place.
                fill_tile(instances, rows, instances, columns, top == left, blank, tile)
            for i in range(rows[1] - top):
                for j in range(i + 1 if top == left else 0, columns[1] - left):
                    weight = math.exp(-tile[i, j] / squared_cutoff)
                    near = tile[i, j] <= squared_reach
                    density[top - start + i] += weight
                    density[left - start + j] += weight
                    affinity[top - start + i] += near
                    affinity[left - start + j] += near
    density *= affinity
    return density
