"""Bamic: Zhang and Zhou's multi-instance clustering, as an embedding."""

from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.checks import check_seed
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import sample_positions
from tami_dask.engine.shards import split
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.proximity import hausdorff, with_table
from tami_dask.methods.samples import (
    FEWEST_BAGS,
    SampleSize,
    capped,
    check_optional_count,
    sample_bags,
)

DEFAULT_MEDOIDS, SAMPLE_SIZE = 100, 500
_BAGS_PER_TASK, _MOST_ROUNDS = 128, 100


class Bamic(BagEmbedding):
    """Map each bag to its average Hausdorff distances from the medoids of the training bags.

    Parameters
    ----------
    n_medoids : int or None
        None is 100, or all of the sample.
    sample_size : int or None
        The most bags that are clustered. None is 500, or 32 MiB of them.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    medoid_ids_ : list of str
        The ids of the medoid bags, one for each entry of a vector.

    Examples
    --------
    >>> Bamic().fit_transform([[[0], [2]], [[5]]]).round(2)
    array([[0.  , 3.67],
           [3.67, 0.  ]])
    """

    name = "bamic"
    keeps_many_bags = True
    svm_defaults = MappingProxyType({"loss": "squared_hinge", "scaling": "columns"})

    def __init__(
        self,
        n_medoids: int | None = None,
        *,
        sample_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_medoids = n_medoids
        self.sample_size = sample_size
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_optional_count("n_medoids", self.n_medoids)
        check_optional_count("sample_size", self.sample_size)
        check_seed(self.random_state)

    def with_shared_work(self, corpus: Corpus, engine: Engine) -> Corpus:
        return with_table(corpus, engine)

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, SAMPLE_SIZE, least=self.n_medoids or FEWEST_BAGS)
        sample = sample_bags(corpus, size, seed, engine)
        count = capped("n_medoids", self.n_medoids, len(sample), "bags", DEFAULT_MEDOIDS)

        if count < len(sample):
            first = sample_positions(len(sample), count, seed, "medoids")
            sample = sample.take(k_medoids(_pairwise_distances(sample, engine), first))
        self.medoids_, self.medoid_ids_ = sample, sample.columns["ids"].tolist()

    def transform_block(self, bags: Bags) -> Matrix:
        return hausdorff(bags, self.medoids_)


def k_medoids(distances: Array, medoids: Array) -> Array:
    """The indices of the final medoids, from the bags' pairwise ``distances`` and first medoids.

    Each round gives every bag to its nearest medoid, and makes each group's most central bag its
    medoid.
    """
    for _ in range(_MOST_ROUNDS):
        groups = distances[:, medoids].argmin(axis=1)
        groups[medoids] = np.arange(len(medoids))  # Of two equal medoids, each keeps itself.
        # Symmetric to the last bit, so that a group of two is a tie, which the first bag wins.
        spread = np.where(groups[:, None] == groups, distances + distances.T, 0).sum(axis=1)
        by_centrality = np.lexsort((spread, groups))
        moved = by_centrality[np.searchsorted(groups[by_centrality], np.arange(len(medoids)))]
        if np.array_equal(moved, medoids):
            break
        medoids = moved
    return medoids


def _pairwise_distances(bags: Bags, engine: Engine) -> Array:
    pieces = split([engine.scratch.save(bags)], _BAGS_PER_TASK)
    return np.concatenate(list(engine.map("medoids", partial(hausdorff, references=bags), pieces)))
