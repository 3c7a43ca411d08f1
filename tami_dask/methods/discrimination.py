"""How well a feature tells the classes apart: the score that ELDB and MILDM share."""

import numpy as np

from tami_dask.data.bags import Array


def class_sums(values: Array, targets: Array, n_classes: int) -> Array:
    """``(n_classes, 3, n_columns)``: the count, sum and sum of squares of each class's rows.

    They add up over blocks, and stand in for all pairs of rows.
    """
    sums = np.zeros((n_classes, 3, values.shape[1]))
    for target in np.unique(targets):
        rows = values[targets == target]
        sums[target, 0] = len(rows)
        sums[target, 1], sums[target, 2] = rows.sum(axis=0), np.square(rows).sum(axis=0)
    return sums


def discrimination(sums: Array, *, per_pair: bool) -> Array:
    """``½ Σ_ij Δ_ij (v_i - v_j)²`` of each column; Δ is 1 across classes and -1 within one.

    With ``per_pair``, Δ is divided by the number of pairs of its kind.
    """
    counts, totals, squares = sums.transpose(1, 0, 2)
    within = (counts * squares - totals**2).sum(axis=0)
    across = counts.sum(axis=0) * squares.sum(axis=0) - totals.sum(axis=0) ** 2 - within
    if not per_pair:
        return across - within
    pairs_within = np.square(counts).sum(axis=0)
    return across / (counts.sum(axis=0) ** 2 - pairs_within) - within / pairs_within


def best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
