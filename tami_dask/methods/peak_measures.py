"""The sums and extremes that density peaks are made of, between two sets of points.

A point is a bag of one instance with a ``position`` column, by which it knows itself.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.denser import nearest_denser
from tami_dask.kernels.gaussian import gaussian
from tami_dask.kernels.references import distance_tiles

_MOST_POINTS_PER_BLOCK = 8192

Columns = Mapping[str, Array]


@dataclass(frozen=True)
class Measure:
    of_tile: Callable[[Array, Columns, Columns], tuple[Array, Array]]
    """From squared distances and what is known of their two sides, the values of each side."""
    join: np.ufunc
    start: float
    by_product: bool = True
    """Whether the rounding of a matrix product is too small to break a tie."""


def packed(points: Corpus, engine: Engine) -> Corpus:
    """Points with their positions, in blocks that do not depend on the data's shards.

    They are read many times, and one shard's prototypes are too few to be worth opening.
    """
    per_block = len(points) * (engine.block_bytes // 4) // points.nbytes
    views = points.with_positions().runs(min(max(per_block, 1), _MOST_POINTS_PER_BLOCK))
    return points.with_shards(engine.rewrite("selection: packing", views))


def tiles(
    points: Bags, others: Bags, *, by_product: bool = True
) -> Iterator[tuple[slice, Array, Columns]]:
    """Each slice of ``points``, with its squared distances and its columns."""
    for span, squared in distance_tiles(points.instances, others.instances, by_product=by_product):
        yield span, squared, {name: values[span] for name, values in points.columns.items()}


def measured(measure: Measure, points: Bags, others: Bags) -> tuple[Array, Array]:
    """The measure of each of ``points`` among ``others``, and the reverse."""
    of_points, of_others = np.empty(len(points)), np.full(len(others), measure.start)
    for span, squared, rows in tiles(points, others, by_product=measure.by_product):
        of_points[span], of_columns = measure.of_tile(squared, rows, others.columns)
        measure.join(of_others, of_columns, out=of_others)
    return of_points, of_others


def density_with(squared_cutoff: float) -> Measure:
    """The sum of ``exp(-(distance / cutoff)**2)`` over the others, but not the point itself."""
    return Measure(partial(_weight_sums, float(squared_cutoff)), np.add, 0.0)


def _weight_sums(
    squared_cutoff: float, squared: Array, rows: Columns, columns: Columns
) -> tuple[Array, Array]:
    _, *selves = np.intersect1d(rows["position"], columns["position"], True, return_indices=True)
    squared[tuple(selves)] = np.inf
    weights = np.empty_like(squared)
    gaussian(squared.ravel(), squared_cutoff, weights.ravel())
    return weights.sum(axis=1), weights.sum(axis=0)


def _largest(squared: Array, *_: Columns) -> tuple[Array, Array]:
    return squared.max(axis=1), squared.max(axis=0)


def _least_to_denser(squared: Array, rows: Columns, columns: Columns) -> tuple[Array, Array]:
    return nearest_denser(squared, *((s["density"], s["position"]) for s in (rows, columns)))


FARTHEST = Measure(_largest, np.maximum, 0.0)
"""The largest squared distance."""
DENSER = Measure(_least_to_denser, np.minimum, np.inf)
"""The squared distance to the nearest point of a higher ``density``; infinite if there is none."""
