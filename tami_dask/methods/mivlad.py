"""miVLAD: Wei, Wu and Zhou, "Scalable Algorithms for Multi-Instance Learning"."""

from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, as_csr, csr, used_columns
from tami_dask.data.checks import check_count, check_seed
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import quiet_on_one_thread
from tami_dask.kernels.residuals import residual_shares, residual_vectors
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.samples import (
    SampleSize,
    capped,
    check_optional_count,
    check_vector_width,
    sample_instances,
)

SAMPLE_SIZE = 100_000
MOST_ENTRIES_PER_SPARSE_CENTRE = 256


class MiVLAD(BagEmbedding):
    """Map each bag to its instances' summed residuals from each of a few k-means centres.

    Parameters
    ----------
    n_centres : int
    sample_size : int or None
        The most instances that are clustered. None is 100,000, or 32 MiB of them.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    centres_ : array of shape (n_centres, n_features)
        For sparse data, CSR with each centre's 256 largest entries: a whole mean of text has
        every word in it, and would put them all in every vector.

    Examples
    --------
    >>> MiVLAD(n_centres=1).fit_transform([[[0, 1], [2, 1]], [[4, 1]]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    name = "mivlad"

    def __init__(
        self, n_centres: int = 4, *, sample_size: int | None = None, random_state: Any = None
    ) -> None:
        self.n_centres = n_centres
        self.sample_size = sample_size
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_count("n_centres", self.n_centres)
        check_optional_count("sample_size", self.sample_size)
        check_seed(self.random_state)

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, SAMPLE_SIZE, least=self.n_centres)
        sample = sample_instances(corpus, size, seed, engine)
        count = capped("n_centres", self.n_centres, len(sample), "instances")
        check_vector_width(count, corpus, "centres")
        width = min(corpus.schema.n_features, sample.instances.size)  # The columns in use, at most.
        engine.require_memory(48 * count * width, "k-means", "lower n_centres")

        cluster = partial(_k_means, count, seed)
        self.centres_ = engine.apply("k-means", cluster, engine.scratch.save(sample))

    def transform_block(self, bags: Bags) -> Matrix:
        centres = Schema.of(bags.instances).convert(self.centres_)
        blur = float(np.finfo(centres.dtype).eps)
        return residual_vectors(bags.instances, bags.offsets, centres, concat=True, blur=blur)

    def instance_shares(self, bags: Bags, weights: Array) -> Array:
        centres = Schema.of(bags.instances).convert(self.centres_)
        return residual_shares(
            bags.instances, bags.offsets, centres, self.transform_block(bags), weights
        )


def _k_means(count: int, seed: int, sample: Bags) -> Matrix:
    """``(count, n_features)`` centres. Sparse ones keep only their largest entries."""
    from sklearn.cluster import KMeans

    def centres_of(rows: Matrix) -> Array:
        with quiet_on_one_thread():
            fitted = KMeans(count, n_init=1, random_state=seed % 2**32).fit(rows.astype(np.float64))
        centres = fitted.cluster_centers_
        for k in np.unique(fitted.labels_):  # scikit-learn shifts the rows, which blurs a 0.
            centres[k] = rows[fitted.labels_ == k].astype(np.float64).mean(axis=0)
        return centres.astype(rows.dtype)

    rows = sample.instances
    if isinstance(rows, np.ndarray):
        return centres_of(rows)
    columns, narrow = used_columns(rows)
    centres = centres_of(narrow)
    by_size = np.argsort(-np.abs(centres), axis=1, kind="stable")
    np.put_along_axis(centres, by_size[:, MOST_ENTRIES_PER_SPARSE_CENTRE:], 0, axis=1)
    kept = as_csr(centres)
    return csr(kept.data, columns[kept.indices], kept.indptr, rows.shape[1])
