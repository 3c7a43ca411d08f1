"""miFV: Wei, Wu and Zhou, "Scalable Algorithms for Multi-Instance Learning"."""

from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, as_dense, used_columns
from tami_dask.data.checks import check_count, check_positive, check_seed
from tami_dask.data.errors import InputError, inform
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import quiet_on_one_thread
from tami_dask.engine.shards import Shard
from tami_dask.kernels.compiled import plain
from tami_dask.kernels.fisher import add_gradients
from tami_dask.kernels.residuals import normalised
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.samples import SampleSize, capped, check_optional_count, sample_instances

SAMPLE_SIZE = 10_000
WIDEST_UNREDUCED, DEFAULT_DIMENSIONS = 1024, 256
MOST_COLUMNS = 2**14
"""Only the columns with the largest sums of squares are projected, which bounds the axes' size."""
_TILE_ENTRIES = 2**20


class MiFV(BagEmbedding):
    """Map each bag to its Fisher vector under a diagonal Gaussian mixture of the instances.

    Parameters
    ----------
    n_components : int
        The number of Gaussians.
    n_dimensions : int or None
        Wider instances are first projected on this many singular vectors. None projects those
        with over 1,024 features, such as hashed text, on 256.
    variance_floor : float
        Added to each variance, as a share of the features' mean variance.
    sample_size : int or None
        The most instances that the projection and the mixture are fitted to. None is 10,000, or
        32 MiB of them.
    random_state : int or None
        None takes the classifier's seed, or 0.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_, deviations_ : arrays of shape (n_components, n_dimensions)
    columns_, axes_ : arrays or None
        The projection is ``instances[:, columns_] @ axes_``.

    Examples
    --------
    >>> MiFV().fit_transform([[[0, 1], [2, 5]], [[4, 1]]]).shape
    (2, 5)
    """

    name = "mifv"
    columns_: Array | None
    axes_: Array | None

    def __init__(
        self,
        n_components: int = 1,
        *,
        n_dimensions: int | None = None,
        variance_floor: float = 0.01,
        sample_size: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_dimensions = n_dimensions
        self.variance_floor = variance_floor
        self.sample_size = sample_size
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_count("n_components", self.n_components)
        check_optional_count("n_dimensions", self.n_dimensions)
        check_positive("variance_floor", self.variance_floor)
        check_optional_count("sample_size", self.sample_size)
        check_seed(self.random_state)

    def _fit(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        size = SampleSize(self.sample_size, SAMPLE_SIZE, least=max(self.n_components, 2))
        sample = sample_instances(corpus, size, seed, engine)
        if len(sample) < 2:
            raise InputError("A Gaussian mixture needs at least two instances.")
        count = capped("n_components", self.n_components, len(sample), "instances")
        saved = engine.scratch.save(sample)

        self.columns_, self.axes_ = self._projection(saved, corpus.schema.n_features, engine, seed)
        fit = partial(_fit_mixture, count, self.variance_floor, seed, self.columns_, self.axes_)
        self.weights_, self.means_, self.deviations_ = engine.apply("mixture", fit, saved)

    def transform_block(self, bags: Bags) -> Matrix:
        mixture = plain(self.weights_), plain(self.means_), plain(self.deviations_)
        n_components, width = self.means_.shape
        sums, owners = np.zeros((len(bags), n_components, 1 + 2 * width)), bags.owners
        axes = None if self.axes_ is None else self.axes_.astype(np.float64)
        height = max(_TILE_ENTRIES // width, 1)
        for top in range(0, len(owners), height):
            rows = _projected(bags.instances[top : top + height], self.columns_, axes)
            add_gradients(rows, owners[top : top + height], *mixture, sums)
        return normalised(sums.reshape(len(bags), -1))

    def dimensions_for(self, width: int) -> int:
        """How many dimensions the mixture has, for instances of ``width`` features."""
        is_wide = width > (self.n_dimensions or WIDEST_UNREDUCED)
        return (self.n_dimensions or DEFAULT_DIMENSIONS) if is_wide else width

    def _projection(
        self, sample: Shard, width: int, engine: Engine, seed: int
    ) -> tuple[Array, Array] | tuple[None, None]:
        """``columns_`` and ``axes_``. Both are None if the instances are narrow enough."""
        n_dimensions = self.dimensions_for(width)
        is_wide = n_dimensions < width
        n_rows = sample.n_bags + (min(width, MOST_COLUMNS) if is_wide else 0)
        engine.require_memory(32 * n_rows * n_dimensions, "The mixture", "lower n_dimensions")
        if not is_wide:
            return None, None
        learn = partial(_learn_projection, n_dimensions, seed)
        columns, axes = engine.apply("projection", learn, sample)
        inform(f"Projected the {width:,} features on {axes.shape[1]} dimensions.")
        return columns, axes


def _learn_projection(n_dimensions: int, seed: int, sample: Bags) -> tuple[Array, Array]:
    """The columns that are read, and the ``(n_columns, n_dimensions)`` axes."""
    from sklearn.utils.extmath import randomized_svd

    columns, narrow = used_columns(sample.instances)
    narrow = narrow.astype(np.float64)
    kept = np.sort(np.argsort(-(narrow**2).sum(axis=0), kind="stable")[:MOST_COLUMNS])
    rank = min(n_dimensions, narrow.shape[0], len(kept))
    _, lengths, axes = randomized_svd(narrow[:, kept], rank, n_iter=3, random_state=seed % 2**32)
    # Axes that the sample does not span hold only rounding error.
    spanned = max(int((lengths > 1e-6 * lengths[0]).sum()), 1)
    return columns[kept], np.ascontiguousarray(axes[:spanned].T, dtype=sample.instances.dtype)


def _projected(rows: Matrix, columns: Array | None, axes: Array | None) -> Array:
    return plain(as_dense(rows) if axes is None else rows[:, columns] @ axes, np.float64)


def _fit_mixture(
    count: int, floor: float, seed: int, columns: Array | None, axes: Array | None, sample: Bags
) -> tuple[Array, Array, Array]:
    """The weights, means and standard deviations of ``count`` diagonal Gaussians."""
    from sklearn.mixture import GaussianMixture

    rows = _projected(sample.instances, columns, None if axes is None else axes.astype(np.float64))
    # Centred, because scikit-learn's variance is a difference of squares; scaled, for the floor.
    centre = rows.mean(axis=0)
    rows = rows - centre
    unit = float(np.sqrt(np.einsum("ij,ij->", rows, rows) / rows.size)) or 1.0
    rows /= unit
    mixture = GaussianMixture(
        count,
        covariance_type="diag",
        reg_covar=floor,
        init_params="kmeans" if count > 1 else "random",  # One Gaussian needs no start.
        random_state=seed % 2**32,
    )
    with quiet_on_one_thread():
        mixture.fit(rows)
    return mixture.weights_, centre + unit * mixture.means_, unit * np.sqrt(mixture.covariances_)
