"""The decision graph: what selection measured, for a bounded number of points."""

from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.engine.sampling import sample_positions

N_SAMPLED = 2000
N_RUNNERS_UP = 100


@dataclass(frozen=True)
class Peaks:
    positions: Array
    """Best first."""
    graph: Array
    """Its first rows are those of ``positions``."""


def graphed_positions(best_first: Array, count: int, n_points: int, seed: int) -> Array:
    """The highest peaks, and then a sample.

    A sample alone would miss most runners-up, and the ``count`` chosen peaks would seem to stand
    out more than they do.
    """
    highest = best_first[: count + N_RUNNERS_UP]
    sample = sample_positions(n_points, N_SAMPLED, seed, "decision graph")
    return np.concatenate([highest, np.setdiff1d(sample, highest, assume_unique=True)])


def graph_of(
    mean_density: Array, separation: Array, squared_diameter: float, *, is_bound: Array | bool
) -> Array:
    """Separations become shares of the diameter, which fit float32 whatever the data's scale."""
    share = separation / (np.sqrt(squared_diameter) or 1.0)
    return np.column_stack(np.broadcast_arrays(mean_density, share, is_bound)).astype(np.float32)
