import numpy as np
import pytest

from tami_dask.kernels.density import gaussian, nearest_denser, prototype_rows
from tami_dask.kernels.distances import TILE, nearest_centres
from tests.oracles import tami as oracle


def test_the_gaussian_weight_is_exp():
    squared = np.r_[0, np.geomspace(1e-12, 2090, 5000), 1e4, np.inf]
    weights = np.empty_like(squared)
    gaussian(squared, 3.0, weights)
    np.testing.assert_allclose(weights, np.exp(-squared / 3), rtol=1e-8)


@pytest.mark.parametrize("size", [TILE, TILE + 1, 2 * TILE + 50])
def test_a_bag_larger_than_a_tile(layout, size):
    rows = np.random.default_rng(size).normal(size=(size + 3, 4))
    chosen = prototype_rows(layout(rows), np.array([0, 3, size + 3]), 0.6)
    assert chosen[1] - 3 == oracle.prototype_index(rows[3:], 0.6)


def test_rounding_does_not_decide_between_equidistant_instances(layout):
    """Texts without a common token, at unit length, are all equally far apart."""
    random = np.random.default_rng(0)
    rows = np.tile(np.kron(np.eye(3), np.ones(7)), (200, 1)) * random.random((600, 21))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    offsets = np.arange(0, 601, 3)
    np.testing.assert_array_equal(prototype_rows(layout(rows), offsets, 0.6), offsets[:-1])
    assert not nearest_centres(layout(rows[2::3]), layout(rows[:2])).any()


def test_the_nearest_denser_point_is_found_in_both_directions():
    random = np.random.default_rng(0)
    squared, density = random.random((40, 70)), random.integers(4, size=90).astype(float)
    rows, columns = np.arange(40), np.arange(20, 90)
    rank = np.argsort(-density, kind="stable").argsort()
    gaps = rank[rows, None] - rank[columns]
    found = nearest_denser(squared, (density[rows], rows), (density[columns], columns))
    np.testing.assert_array_equal(found[0], np.where(gaps > 0, squared, np.inf).min(axis=1))
    np.testing.assert_array_equal(found[1], np.where(gaps < 0, squared, np.inf).min(axis=0))
