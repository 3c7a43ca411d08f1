from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tami_dask.kernels.cells import cells_of, fill_dense_cells
from tami_dask.kernels.distances import TOLERANCE
from tami_dask.kernels.references import Gram


@pytest.fixture(
    params=list(
        product(
            [
                (1, 0, 0),
                (1, 1e6, 0),
                (1, 0, 2),
                (1, 0, 1e3),
                (1e-25, 0, 0),
                (1e19, 0, 0),
                (3e37, 0, 5),
            ],
            [1, 200],
        )
    ),
    ids=str,
)
def rows(request):
    """Two clusters with a gap between them, scaled and moved."""
    (scale, offset, gap), n_features = request.param
    random = np.random.default_rng(0)
    sides = gap * random.choice([-1, 1, 1, 1], (300, 1))
    return (scale * (random.standard_normal((300, n_features)) + sides) + offset).astype(np.float32)


def test_distances_are_close_and_copies_are_0_apart(rows):
    expected = cdist(rows, rows[:40], "sqeuclidean")
    np.testing.assert_allclose(Gram(rows[:40]).measure(rows), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("psi", [1, 16])
def test_cells_are_exact_though_a_product_finds_them(rows, psi):
    centres = np.vstack([rows[:40], rows[:10]])
    draws = np.random.default_rng(1).integers(len(centres), size=(30, psi))
    distances = cdist(rows, centres)[:, draws]
    expected = (distances <= distances.min(axis=2, keepdims=True) * (1 + TOLERANCE)).argmax(axis=2)
    np.testing.assert_array_equal(cells_of(rows, centres, draws, per_coordinate=False), expected)


def test_one_outlier_does_not_put_every_cell_in_doubt():
    rows = np.random.default_rng(0).standard_normal((300, 50), dtype=np.float32)
    rows[0, 0] = 1e6
    draws = np.arange(1, 129, dtype=np.uint32).reshape(8, 16)
    assert fill_dense_cells(rows, rows[:129], draws, np.empty((300, 8), np.int32)) == 300
