"""The sums and extremes that density peaks are made of, between two sets of points.

A point is a bag of one instance with a ``position`` column, by which it knows itself.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tami_dask.bags import Array, Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.distances import squared_distances
from tami_dask.kernels.gaussian import gaussian

_TILE_ROWS, _TILE_COLUMNS = 256, 1024
_MOST_POINTS_PER_BLOCK = 8192

Denser = Callable[[Bags, Bags], Array]
"""Whether each of the second points counts as denser than each of the first, as a matrix."""


def packed(points: Corpus, engine: Engine) -> Corpus:
    """Points with their positions, in blocks that do not depend on the data's shards.

    They are read many times, and one shard's prototypes are too few to be worth opening.
    """
    per_block = len(points) * (engine.block_bytes // 4) // points.nbytes
    views = points.with_positions().runs(min(max(per_block, 1), _MOST_POINTS_PER_BLOCK))
    return points.with_shards(engine.rewrite("selection: packing", views))


def _tiles(points: Bags, others: Iterable[Bags]) -> Iterator[tuple[slice, Bags, Bags, Array]]:
    """Cover all pairs: the slice of ``points``, the tile's two sides, their squared distances."""
    row_groups = [
        (slice(top, top + _TILE_ROWS), points.between(top, top + _TILE_ROWS))
        for top in range(0, len(points), _TILE_ROWS)
    ]
    for block in others:
        for left in range(0, len(block), _TILE_COLUMNS):
            columns = block.between(left, left + _TILE_COLUMNS)
            for where, rows in row_groups:
                yield where, rows, columns, squared_distances(rows.instances, columns.instances)


def farthest(points: Bags, others: Iterable[Bags]) -> tuple[Array, Array]:
    """Each point's largest squared distance, and the position of the first point so far away."""
    largest, position = np.full(len(points), -1.0), np.zeros(len(points), dtype=np.int64)
    for where, _, columns, squared in _tiles(points, others):
        found = squared.max(axis=1)
        better = found > largest[where]
        largest[where][better] = found[better]
        position[where][better] = columns.columns["position"][squared.argmax(axis=1)[better]]
    return largest, position


def densities(points: Bags, others: Iterable[Bags], squared_cutoff: float) -> Array:
    """Each point's sum of ``exp(-(distance / cutoff)**2)`` over the others, but not itself."""
    total = np.zeros(len(points))
    for where, rows, columns, squared in _tiles(points, others):
        squared[rows.columns["position"][:, None] == columns.columns["position"]] = np.inf
        weights = np.empty_like(squared)
        gaussian(squared.ravel(), float(squared_cutoff), weights.ravel())
        total[where] += weights.sum(axis=1)
    return total


def separations(points: Bags, others: Iterable[Bags], denser: Denser) -> Array:
    """Each point's distance to the nearest denser one of the others; infinite if none is."""
    least = np.full(len(points), np.inf)
    for where, rows, columns, squared in _tiles(points, others):
        found = np.where(denser(rows, columns), squared, np.inf).min(axis=1)
        np.minimum(least[where], found, out=least[where])
    return np.sqrt(least)
