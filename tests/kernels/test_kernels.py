import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from tami_dask.kernels.density import gaussian, nearest_denser, prototype_rows
from tami_dask.kernels.distances import TILE, descending_order, nearest_centres, squared_distances
from tami_dask.kernels.references import Panels
from tami_dask.kernels.residuals import residual_vectors
from tests.helpers import dense
from tests.oracles import tami as oracle

layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "csr"])


@layouts
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e4), (1e-30, 0), (1e30, 0)])
def test_float32_distances_survive_any_scale_and_offset(layout, scale, offset):
    rows = np.random.default_rng(0).normal(size=(TILE + 7, 37)) * scale + offset
    rows = rows.astype(np.float32)
    found = squared_distances(layout(rows), layout(rows[5:]))
    np.testing.assert_allclose(found, cdist(rows, rows[5:], "sqeuclidean"), rtol=1e-6)


@pytest.mark.parametrize("width", [1, 7, 8, 33, 200])
def test_a_distance_does_not_depend_on_where_its_rows_lie(width):
    rows = np.random.default_rng(1).normal(size=(23, width)).astype(np.float32)
    whole = squared_distances(rows, rows)
    np.testing.assert_array_equal(whole, whole.T)
    np.testing.assert_array_equal(whole[3:, 1:], squared_distances(rows[3:], rows[1:]))


def test_the_gaussian_weight_is_exp():
    squared = np.r_[0, np.geomspace(1e-12, 2090, 5000), 1e4, np.inf]
    weights = np.empty_like(squared)
    gaussian(squared, 3.0, weights)
    np.testing.assert_allclose(weights, np.exp(-squared / 3), rtol=1e-8)


@layouts
@pytest.mark.parametrize("size", [TILE, TILE + 1, 2 * TILE + 50])
def test_a_bag_larger_than_a_tile(layout, size):
    rows = np.random.default_rng(size).normal(size=(size + 3, 4))
    chosen = prototype_rows(layout(rows), np.array([0, 3, size + 3]), 0.6)
    assert chosen[1] - 3 == oracle.prototype_index(rows[3:], 0.6)


@layouts
def test_rounding_does_not_decide_between_equidistant_instances(layout):
    """Texts without a common token, at unit length, are all equally far apart."""
    random = np.random.default_rng(0)
    rows = np.tile(np.kron(np.eye(3), np.ones(7)), (200, 1)) * random.random((600, 21))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    offsets = np.arange(0, 601, 3)
    np.testing.assert_array_equal(prototype_rows(layout(rows), offsets, 0.6), offsets[:-1])
    assert not nearest_centres(layout(rows[2::3]), layout(rows[:2])).any()


@layouts
def test_the_residue_of_a_true_zero_is_not_normalised_into_a_unit_vector(layout):
    centre = np.array([[0.1, 0.7]])
    for rows in np.repeat(centre, 10, axis=0), np.array([[0.3, 0.7], [-0.1, 0.7]]):
        offsets = np.array([0, len(rows)])
        found = residual_vectors(layout(rows), offsets, layout(centre), concat=False)
        assert dense(found).tolist() == [[0, 0]]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=25))
def test_chains_of_near_ties_are_ordered_like_the_oracle(steps):
    values = 1 + 3.7e-6 * np.array(steps)
    assert descending_order(values).tolist() == oracle.ranking(values)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e4), (1e-30, 0), (1e30, 0)])
@pytest.mark.parametrize(("count", "width"), [(1, 1), (128, 8), (131, 37), (70, 4099)])
def test_panels_are_precise_and_do_not_depend_on_where_rows_lie(scale, offset, count, width):
    rows = np.random.default_rng(0).normal(size=(count + 2, width)) * scale + offset
    rows = rows.astype(np.float32)
    found = Panels(rows[2:]).measure(rows)
    np.testing.assert_allclose(found, cdist(rows, rows[2:], "sqeuclidean"), rtol=1e-6)
    np.testing.assert_array_equal(found[1:].T, Panels(rows[1:]).measure(rows[2:]))


def test_the_nearest_denser_point_is_found_in_both_directions():
    random = np.random.default_rng(0)
    squared, density = random.random((40, 70)), random.integers(4, size=90).astype(float)
    rows, columns = np.arange(40), np.arange(20, 90)
    rank = np.argsort(-density, kind="stable").argsort()
    gaps = rank[rows, None] - rank[columns]
    found = nearest_denser(squared, (density[rows], rows), (density[columns], columns))
    np.testing.assert_array_equal(found[0], np.where(gaps > 0, squared, np.inf).min(axis=1))
    np.testing.assert_array_equal(found[1], np.where(gaps < 0, squared, np.inf).min(axis=0))


def test_long_sparse_rows_are_measured_a_few_at_a_time():
    random, width = np.random.default_rng(0), 2**21
    rows = sparse.random_array((20, width), density=0.03, format="csr", rng=random)
    gram = (rows @ rows.T).toarray()
    squared_distances(rows[:1], rows[:1])  # Compiling takes memory too.
    tracemalloc.start()
    found = squared_distances(rows, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(
        found, gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, 0, 1e-6
    )
    assert peak < 80e6  # All rows at once would take 150 MB.
