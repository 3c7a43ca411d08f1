"""The mean and variance of each column, merged from block to block without cancelling."""

from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array, Matrix


@dataclass(frozen=True, eq=False)
class Moments:
    count: int
    means: Array
    squares: Array
    """The sums of squared deviations from the means."""

    @classmethod
    def of(cls, rows: Matrix) -> "Moments":
        count, width = rows.shape
        if isinstance(rows, np.ndarray):
            means = rows.mean(axis=0, dtype=np.float64)
            deviations = rows - means
            return cls(count, means, np.einsum("ij,ij->j", deviations, deviations))
        means = np.bincount(rows.indices, rows.data, width) / count
        stored = np.bincount(rows.indices, np.square(rows.data - means[rows.indices]), width)
        zeros = count - np.bincount(rows.indices, minlength=width)
        return cls(count, means, stored + zeros * np.square(means))

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.means - self.means
        between = np.square(shift) * (self.count * other.count / count)
        means = self.means + shift * (other.count / count)
        return Moments(count, means, self.squares + other.squares + between)

    @property
    def variances(self) -> Array:
        """0 where a column differs from its mean by rounding alone."""
        variances = self.squares / self.count
        return np.where(variances > 1e-24 * np.square(self.means), variances, 0.0)
