"""Min-max: a bag is the smallest and the largest value of each feature."""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, as_csr, csr, offsets_of
from tami_dask.data.checks import check_seed
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.samples import FEWEST_BAGS, SampleSize, check_optional_count, sample_bags

SAMPLE_SIZE = 2_000


class MinMax(BagEmbedding):
    """Map each bag to its features' extremes, less their medians, normalised as TAMI's vectors.

    Parameters
    ----------
    sample_size : int or None
        The most bags that the medians are taken over. None is 2,000, or 32 MiB of them.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    medians_ : array of shape (1, 2 * n_features)
        Of the minima, then of the maxima. CSR if the data is sparse.

    Examples
    --------
    >>> MinMax().fit_transform([[[0], [1]], [[0], [5]], [[-9], [21]]])
    array([[ 0. , -1. ],
           [ 0. ,  0. ],
           [-0.6,  0.8]])
    """

    name = "min-max"

    def __init__(self, *, sample_size: int | None = None, random_state: Any = None) -> None:
        self.sample_size = sample_size
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_optional_count("sample_size", self.sample_size)
        check_seed(self.random_state)

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, SAMPLE_SIZE, least=FEWEST_BAGS)
        sample = engine.scratch.save(sample_bags(corpus, size, seed, engine))
        self.medians_ = engine.apply("medians", _medians, sample)

    def transform_block(self, bags: Bags) -> Matrix:
        medians = self.medians_.astype(bags.instances.dtype).astype(np.float64)
        vectors = _extremes(bags) - medians[np.zeros(len(bags), dtype=np.intp)]
        if isinstance(vectors, np.ndarray):
            return _signed_roots(vectors, np.abs(vectors).sum(axis=1, keepdims=True))
        vectors = as_csr(vectors)
        totals = np.repeat(abs(vectors).sum(axis=1), np.diff(vectors.indptr))
        vectors.data = _signed_roots(vectors.data, totals)
        return vectors


def _signed_roots(values: Array, totals: Array) -> Array:
    return np.sign(values) * np.sqrt(np.abs(values) / np.where(totals > 0, totals, 1))


def _extremes(bags: Bags) -> Matrix:
    """``(n_bags, 2 * n_features)``: each feature's minimum in the bag, then its maximum."""
    rows, width = bags.instances, bags.instances.shape[1]
    if isinstance(rows, np.ndarray):
        return np.hstack([f.reduceat(rows, bags.offsets[:-1]) for f in (np.minimum, np.maximum)])
    cells = np.repeat(bags.owners, np.diff(rows.indptr)) * width + rows.indices
    order = np.argsort(cells)
    cells, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    owners, columns = np.divmod(cells, width)
    indptr, halves = offsets_of(np.bincount(owners, minlength=len(bags))), []
    for half, extreme in enumerate((np.minimum, np.maximum)):
        values = extreme.reduceat(rows.data[order], starts)
        values = np.where(counts < bags.sizes[owners], extreme(values, 0), values)
        halves.append(csr(values, columns + half * width, indptr, 2 * width))
    return as_csr(halves[0] + halves[1])


def _medians(sample: Bags) -> Matrix:
    """The extremes' medians as one row. Of two middle values the lower, exact in any dtype."""
    extremes, middle = _extremes(sample), (len(sample) - 1) // 2
    if isinstance(extremes, np.ndarray):
        return np.sort(extremes, axis=0)[middle : middle + 1].copy()
    columns, counts = np.unique(extremes.indices, return_counts=True)
    columns = columns[counts > middle]  # The others are mostly 0.
    medians = np.sort(extremes[:, columns].toarray(), axis=0)[middle]
    filled = np.flatnonzero(medians)
    return csr(medians[filled], columns[filled], np.array([0, len(filled)]), extremes.shape[1])
