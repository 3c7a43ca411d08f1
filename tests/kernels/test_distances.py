import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from tami_dask.kernels.distances import TILE, descending_order, squared_distances
from tests.oracles import tami as oracle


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


@given(st.lists(st.integers(0, 12), min_size=1, max_size=25))
def test_chains_of_near_ties_are_ordered_like_the_oracle(steps):
    values = 1 + 3.7e-6 * np.array(steps)
    assert descending_order(values).tolist() == oracle.ranking(values)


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
