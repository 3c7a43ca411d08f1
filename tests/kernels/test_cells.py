import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tami_dask.kernels.cells import cells_of, fill_dense_cells
from tami_dask.kernels.distances import (
    TOLERANCE,
)


@pytest.mark.parametrize("psi", [1, 16])
def test_cells_are_exact_though_a_product_finds_them(clusters, psi):
    centres = np.vstack([clusters[:40], clusters[:10]])
    draws = np.random.default_rng(1).integers(len(centres), size=(30, psi))
    distances = cdist(clusters, centres)[:, draws]
    expected = (distances <= distances.min(axis=2, keepdims=True) * (1 + TOLERANCE)).argmax(axis=2)
    np.testing.assert_array_equal(
        cells_of(clusters, centres, draws, per_coordinate=False), expected
    )


def test_one_outlier_does_not_put_every_cell_in_doubt():
    rows = np.random.default_rng(0).standard_normal((300, 50), dtype=np.float32)
    rows[0, 0] = 1e6
    draws = np.arange(1, 129, dtype=np.uint32).reshape(8, 16)
    assert fill_dense_cells(rows, rows[:129], draws, np.empty((300, 8), np.int32)) == 300
