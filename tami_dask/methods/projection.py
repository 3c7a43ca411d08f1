"""Wide instances made narrow: their projection on a sample's leading singular vectors."""

import numpy as np

from tami_dask.data.bags import Array, Matrix, used_columns

MOST_COLUMNS = 2**14
"""Only the columns with the largest sums of squares take part, which bounds the axes' size."""


def learn_projection(rows: Matrix, n_dimensions: int, seed: int) -> tuple[Array, Array]:
    """The columns that are read, and the ``(n_columns, n_dimensions)`` axes."""
    from sklearn.utils.extmath import randomized_svd

    columns, narrow = used_columns(rows)
    narrow = narrow.astype(np.float64)
    kept = np.sort(np.argsort(-(narrow**2).sum(axis=0), kind="stable")[:MOST_COLUMNS])
    rank = min(n_dimensions, narrow.shape[0], len(kept))
    _, lengths, axes = randomized_svd(narrow[:, kept], rank, n_iter=3, random_state=seed % 2**32)
    # Along an axis that the sample does not span, only rounding would speak.
    spanned = max(int((lengths > 1e-6 * lengths[0]).sum()), 1)
    return columns[kept], np.ascontiguousarray(axes[:spanned].T, dtype=rows.dtype)
