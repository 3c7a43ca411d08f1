"""MILDM: multi-instance learning with discriminative bag mapping."""

from functools import partial
from types import MappingProxyType
from typing import Any

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import split
from tami_dask.methods.concepts import ConceptEmbedding, likeness
from tami_dask.methods.discrimination import best_first, class_sums, discrimination
from tami_dask.methods.samples import SampleSize, capped, check_optional_count, sample_instances
from tami_dask.methods.training_set import targets_of

DEFAULT_INSTANCES, SAMPLE_SIZE = 100, 5_000


class MILDM(ConceptEmbedding):
    """Map each bag to its likeness to the training instances that best separate the classes.

    Parameters
    ----------
    n_instances : int or None
        How many are kept. None is 100, or all.
    gamma : "scale" or float
        The likeness is ``exp(-gamma · distance²)``. "scale" is 1 over the sum of the features'
        variances.
    sample_size : int or None
        The most instances that compete. None is 5,000, or 32 MiB of them.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    instances_ : array of shape (n_instances, n_features)
        Best first.
    gamma_ : float

    Examples
    --------
    >>> bags = [[[0], [9]], [[1], [9]], [[0]], [[1]]]
    >>> MILDM(n_instances=1).fit(bags, ["yes", "yes", "no", "no"]).instances_
    array([[9.]])
    """

    name = "mildm"
    needs_labels = True
    svm_defaults = MappingProxyType({"C": 0.1, "loss": "squared_hinge", "scaling": "columns"})

    def __init__(
        self,
        n_instances: int | None = None,
        gamma: str | float = "scale",
        *,
        sample_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_instances = n_instances
        self.gamma = gamma
        self.sample_size = sample_size
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_optional_count("n_instances", self.n_instances)
        super().check_parameters()

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, SAMPLE_SIZE, self.n_instances or DEFAULT_INSTANCES)
        candidates = sample_instances(corpus, size, seed, engine)
        count = capped(
            "n_instances", self.n_instances, len(candidates), "instances", DEFAULT_INSTANCES
        )
        gamma, n_classes = self.gamma_for(candidates), int(targets_of(corpus, engine).max()) + 1
        blocks = split(corpus.shards, max(engine.block_bytes // (8 * len(candidates)), 1))
        sums = engine.add_up("scoring", partial(_sums, candidates, gamma, n_classes), blocks)
        best = best_first(discrimination(sums, per_pair=True))[:count]
        self.concepts_, self.gamma_ = candidates.take(best), gamma


def _sums(candidates: Bags, gamma: float, n_classes: int, bags: Bags) -> Array:
    return class_sums(likeness(bags, candidates, gamma), bags.columns["target"], n_classes)
