"""Products, moments, soft maxima and fingerprints of dense or sparse rows."""

from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, csr


def times(rows: Matrix, weights: Array) -> Array:
    """``rows @ weights`` of finite values, as float64.

    OpenBLAS's AVX-512 kernel for five float32 columns also adds up lanes that it never filled. It
    discards them, but they can raise the flag from which NumPy warns of an invalid value. A true
    one could only follow an overflow, which has a warning of its own.
    """
    with np.errstate(invalid="ignore"):
        return np.asarray(rows @ weights, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and variance of each column. Those of two blocks add up to those of both."""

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


def log_mean_exp(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Each bag's log of the mean of ``exp(values)``, and each value's share of that mean."""
    starts, sizes = offsets[:-1], np.diff(offsets)
    largest = np.maximum.reduceat(values, starts)
    powers = np.exp(values - np.repeat(largest, sizes))
    totals = np.add.reduceat(powers, starts)
    return largest + np.log(totals / sizes), powers / np.repeat(totals, sizes)


def fingerprints(rows: Matrix) -> Array:
    """A 64-bit hash of each row's values, the same for dense and sparse rows."""
    if isinstance(rows, np.ndarray):
        return _bits(rows) @ _multipliers(np.arange(rows.shape[1]))
    sums = np.zeros(rows.nnz + 1, dtype=np.uint64)
    np.cumsum(_bits(rows.data) * _multipliers(rows.indices), out=sums[1:])
    return np.diff(sums[rows.indptr])


def _bits(values: Array) -> Array:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding turns -0 into 0.
    return bits ^ (bits >> 32)  # A whole number's low bits are all 0.


def _multipliers(columns: Array) -> Array:
    mixed = (columns.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    return (mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9 | 1


def moments_of(bags: Bags) -> Moments:
    """`Moments.of` a block's instances, as a task."""
    return Moments.of(bags.instances)


def divided(rows: Matrix, divisors: Array) -> Matrix:
    """``rows`` over one divisor for all columns, or one for each. Sparse rows stay sparse."""
    if isinstance(rows, np.ndarray):
        return rows / divisors
    of_entries = np.broadcast_to(divisors, rows.shape[1])[rows.indices]
    return csr(rows.data / of_entries, rows.indices, rows.indptr, rows.shape[1])
