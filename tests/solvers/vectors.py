"""Vectors for the tests of the solvers."""

import numpy as np

from tami_dask.data.bags import Bags
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.shards import MemoryShard


def sorted_vectors(layout=np.asarray, n_classes=2, n_bags=1500):
    """Overlapping, unequal classes far from the origin, so that the intercept matters."""
    random = np.random.default_rng(0)
    y = np.sort(np.minimum(random.geometric(0.7, n_bags) - 1, n_classes - 1))
    rows = (random.normal(size=(n_bags, 8)) + 2 * np.eye(8)[y] + 1).astype(np.float32) / 4
    whole = Bags.of_rows(layout(rows), target=y)
    shards = [MemoryShard(whole.between(start, start + 100)) for start in range(0, n_bags, 100)]
    return Corpus(shards, Schema.of(whole.instances)), rows, y
