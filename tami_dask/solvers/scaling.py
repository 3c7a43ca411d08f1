"""Bringing vectors to a common scale, so that one ``C`` suits data in any unit."""

from dataclasses import dataclass, replace

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.rows import Moments, divided, moments_of

_LEAST_SHARE_OF_VARIANCE = 1e-4
"""A column's least variance, as a share of the mean. A flat one would blow up on new bags."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Subtracts ``centre`` from each row, and divides by ``divisors``."""

    divisors: Array
    """One value for all columns, or one for each."""
    centre: Array | None
    """The columns' means. None for sparse vectors, which centring would make dense."""

    @classmethod
    def fit(cls, vectors: Corpus, kind: str, engine: Engine) -> "Scaling":
        """`of` the moments of ``vectors``, which takes one pass."""
        moments = engine.add_up("scaling", moments_of, vectors.shards)
        return cls.of(moments, kind, sparse=vectors.schema.sparse)

    @classmethod
    def of(cls, moments: Moments, kind: str, *, sparse: bool) -> "Scaling":
        """Give a variance of 1 to each of the "columns", or to the vectors "overall"."""
        variances = moments.variances.sum(keepdims=True)
        if kind == "columns":
            floor = _LEAST_SHARE_OF_VARIANCE * moments.variances.mean()
            variances = np.maximum(moments.variances, floor)
        divisors = np.sqrt(np.where(variances > 0, variances, 1.0))
        return cls(divisors, None if sparse else moments.means)

    def apply(self, rows: Matrix) -> Matrix:
        """The scaled rows, in float64."""
        return divided(rows - self.centre if isinstance(rows, np.ndarray) else rows, self.divisors)

    def apply_to_block(self, vectors: Bags) -> Bags:
        """The block with scaled rows, in its own dtype."""
        rows = vectors.instances
        return replace(vectors, instances=self.apply(rows).astype(rows.dtype, copy=False))
