"""MILES: multi-instance learning via embedded instance selection."""

from types import MappingProxyType
from typing import Any

import numpy as np

from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.methods.concepts import ConceptEmbedding
from tami_dask.methods.samples import SampleSize, sample_instances

SMALLEST_SAMPLE, LARGEST_SAMPLE = 1_000, 10_000
MOST_ENTRIES = 4_000_000
"""Of all vectors together: even in float64 they then go to the exact solver."""


class MILES(ConceptEmbedding):
    """Map each bag to its likeness to every training instance; an L1 penalty then picks a few.

    Parameters
    ----------
    gamma : "scale" or float
        The likeness is ``exp(-gamma · distance²)``. "scale" is 1 over the sum of the features'
        variances.
    sample_size : int or None
        The most instances, and so the longest vector. None is as many as keep all vectors within
        4 million entries, but from 1,000 to 10,000, and at most 32 MiB of instances.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    instances_ : array of shape (n_outputs, n_features)
    gamma_ : float

    Examples
    --------
    >>> MILES(gamma=1).fit_transform([[[0], [1]], [[2]]]).round(2)
    array([[1.  , 1.  , 0.37],
           [0.02, 0.37, 1.  ]])
    """

    name = "miles"
    keeps_many_bags = True
    svm_defaults = MappingProxyType(
        {"C": 0.1, "loss": "squared_hinge", "penalty": "l1", "scaling": "columns"}
    )

    def __init__(
        self,
        gamma: str | float = "scale",
        *,
        sample_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.gamma = gamma
        self.sample_size = sample_size
        self.random_state = random_state

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, default_sample_size(len(corpus)))
        self.concepts_ = sample_instances(corpus, size, seed, engine)
        self.gamma_ = self.gamma_for(self.concepts_)


def default_sample_size(n_bags: int) -> int:
    return int(np.clip(MOST_ENTRIES // n_bags, SMALLEST_SAMPLE, LARGEST_SAMPLE))
