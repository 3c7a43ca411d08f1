"""Simple-MI: a bag is its mean instance."""

from types import MappingProxyType

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, as_csr, csr
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.products import times
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.sizes import Sizes


class SimpleMI(BagEmbedding):
    """Map each bag to the mean of its instances: the baseline that any method should beat.

    Examples
    --------
    >>> SimpleMI().fit_transform([[[0, 0], [2, 4]], [[5, 1]]])
    array([[1., 2.],
           [5., 1.]])
    """

    state_names = ()
    svm_defaults = MappingProxyType({"scaling": "overall"})

    def check_parameters(self) -> None:
        """There are none."""

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        return sizes.residual_vector(1, 0)

    def learn_state(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        """There is none."""

    def embed(self, bags: Bags) -> Matrix:
        return mean_instances(bags)

    def instance_shares(self, bags: Bags, weights: Array) -> Array:
        return times(bags.instances, weights) / np.repeat(bags.sizes, bags.sizes)

    @property
    def n_outputs(self) -> int:
        return self.schema_.n_features

    @property
    def bytes_per_vector(self) -> int:
        return 0

    @property
    def has_sparse_vectors(self) -> bool:
        return self.schema_.sparse


def mean_instances(bags: Bags) -> Matrix:
    n_instances = int(bags.offsets[-1])
    shares = np.repeat(1 / bags.sizes, bags.sizes)
    averaging = csr(shares, np.arange(n_instances), bags.offsets, n_instances)
    means = (averaging @ bags.instances).astype(bags.instances.dtype)
    return means if isinstance(means, np.ndarray) else as_csr(means)
