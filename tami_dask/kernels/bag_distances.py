"""Distances from bags: to single points, and to other bags."""

import math

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.kernels.compiled import kernel, plain
from tami_dask.kernels.references import distance_tiles


def nearest_squared(bags: Bags, points: Matrix) -> Array:
    """``(n_bags, n_points)``: the squared distance from each point to a bag's nearest instance."""
    least, owners = np.full((len(bags), points.shape[0]), np.inf), bags.owners
    for span, tile in distance_tiles(bags.instances, points):
        _lower(tile, owners[span], least)
    return least


def average_hausdorff(bags: Bags, others: Bags) -> Array:
    """``(n_bags, n_others)``: the mean distance to the other bag, over the instances of both."""
    totals, owners = np.zeros((len(bags), len(others))), bags.owners
    ends_bag = np.diff(owners, append=-1) != 0
    least, offsets = np.full(others.offsets[-1], np.inf), plain(others.offsets, np.int64)
    for span, tile in distance_tiles(bags.instances, others.instances):
        _add_both_ways(tile, owners[span], ends_bag[span], offsets, least, totals)
    return totals / (bags.sizes[:, None] + others.sizes)


@kernel
def _lower(tile: Array, owners: Array, least: Array) -> None:
    for i in range(len(tile)):
        line, found = least[owners[i]], tile[i]
        for j in range(len(line)):
            line[j] = min(line[j], found[j])


@kernel
def _add_both_ways(
    tile: Array, owners: Array, ends_bag: Array, offsets: Array, least: Array, totals: Array
) -> None:
    """``least`` carries, from tile to tile, how near the current bag has come to each column."""
    for i in range(len(tile)):
        found, total = tile[i], totals[owners[i]]
        for j in range(len(least)):
            least[j] = min(least[j], found[j])
        for other in range(len(total)):
            nearest = np.inf
            for squared in found[offsets[other] : offsets[other + 1]]:
                nearest = min(nearest, squared)
            total[other] += math.sqrt(nearest)
        if ends_bag[i]:
            for other in range(len(total)):
                for squared in least[offsets[other] : offsets[other + 1]]:
                    total[other] += math.sqrt(squared)
            least[:] = np.inf
