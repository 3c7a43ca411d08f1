"""What MILES and MILDM share: a bag's likeness to each of some training instances."""

from abc import ABC
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.checks import check_positive, check_seed
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.rows import Moments
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.proximity import nearest, with_table
from tami_dask.methods.samples import check_optional_count


class ConceptEmbedding(BagEmbedding, ABC):
    """For each concept ``p``, a vector holds the bag's largest ``exp(-gamma · ‖x - p‖²)``."""

    gamma: Any
    sample_size: int | None
    concepts_: Bags
    gamma_: float

    def check_parameters(self) -> None:
        if self.gamma != "scale":
            check_positive("gamma, unless it is 'scale',", self.gamma)
        check_optional_count("sample_size", self.sample_size)
        check_seed(self.random_state)

    def with_shared_work(self, corpus: Corpus, engine: Engine) -> Corpus:
        return with_table(corpus, engine)

    def transform_block(self, bags: Bags) -> Matrix:
        return likeness(bags, self.concepts_, self.gamma_)

    @property
    def instances_(self) -> Matrix:
        return self.concepts_.instances

    def gamma_for(self, sample: Bags) -> float:
        if self.gamma != "scale":
            return float(self.gamma)
        variance = float(Moments.of(sample.instances).variances.sum())
        return 1 / variance if variance > np.finfo(np.float64).tiny else 1.0


def likeness(bags: Bags, concepts: Bags, gamma: float) -> Array:
    exponents = nearest(bags, concepts)
    with np.errstate(over="ignore"):  # Infinitely far is simply 0.
        exponents *= -gamma
    return np.exp(exponents, out=exponents)
