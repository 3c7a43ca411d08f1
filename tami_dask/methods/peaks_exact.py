"""Density peaks among all points, in tiles: quadratic time, but no n-by-n matrix.

A task measures its points against themselves and all later points, and reports for both sides.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import split
from tami_dask.kernels.ties import descending_order
from tami_dask.methods.peak_graph import Peaks, graph_of, graphed_positions
from tami_dask.methods.peak_measures import DENSER, FARTHEST, Measure, density_with, measured

_FEWEST_POINTS_PER_TASK, _MOST_TASKS = 1024, 128
"""Each task leaves a checkpoint as long as the corpus. A block is at least one task."""
_LEAST_SMOOTH_MU = 0.5
"""A weight magnifies its distance's rounding error by up to ``1 / mu**2``."""


def exact_peaks(points: Corpus, count: int, mu: float, engine: Engine, seed: int) -> Peaks:
    """The ``count`` of the packed ``points`` that are the highest peaks."""
    per_task = max(len(points) // _MOST_TASKS, _FEWEST_POINTS_PER_TASK)

    def measure_all(stage: str, measure: Measure, corpus: Corpus) -> Array:
        task = partial(_measure_onwards, measure, corpus)
        return reduce(measure.join, engine.map(stage, task, split(corpus.shards, per_task)))

    squared_reach = measure_all("selection: diameter", FARTHEST, points)
    weights = replace(density_with(mu**2 * squared_reach.max()), by_product=mu >= _LEAST_SMOOTH_MU)
    density = measure_all("selection: densities", weights, points)

    by_density = descending_order(density)
    # Ranks stand in for the densities, since they have settled the ties.
    ranked = points.with_column("density", -by_density.argsort())
    separation = np.sqrt(measure_all("selection: peaks", DENSER, ranked))
    separation[by_density[0]] = np.sqrt(squared_reach[by_density[0]])

    best_first = descending_order(density * separation)
    graphed = graphed_positions(best_first, count, len(points), seed)
    mean_density = density[graphed] / max(len(points) - 1, 1)
    graph = graph_of(mean_density, separation[graphed], squared_reach.max(), is_bound=False)
    return Peaks(best_first[:count], graph)


def _measure_onwards(measure: Measure, corpus: Corpus, points: Bags) -> Array:
    """A value for every point of the corpus."""
    found, own = np.full(len(corpus), measure.start), points.columns["position"]
    found[own] = measured(measure, points, points)[0]
    for later in _points_from(own[-1] + 1, corpus):
        found[later.columns["position"]], of_own = measured(measure, later, points)
        found[own] = measure.join(found[own], of_own)
    return found


def _points_from(first: int, corpus: Corpus) -> Iterator[Bags]:
    for shard in corpus.shards:
        if first < shard.n_bags:
            yield shard.load().between(max(first, 0), shard.n_bags)
        first -= shard.n_bags
