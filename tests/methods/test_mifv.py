import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tami_dask import MiFV
from tami_dask.methods import mifv
from tests.helpers import dense
from tests.methods.cases import (
    Case,
    awkward_cases,
    fewer_examples,
    noisy_case,
    on_real_data,
    real_case,
)
from tests.oracles import baselines as oracle
from tests.oracles.shared import wide


def mixture_of(method):
    return method.weights_, method.means_, method.deviations_


def projected(method, rows):
    return wide(rows) if method.axes_ is None else wide(rows)[:, method.columns_] @ method.axes_


def assert_like_oracle(case, method):
    found = dense(method.fit(case.given).transform(case.given))
    expected = np.array([oracle.mifv(projected(method, b), *mixture_of(method)) for b in case.bags])
    assert found.dtype == case.bags[0].dtype
    # Squared again: the root turns a rounding error of 1e-16 around 0 into 1e-8.
    np.testing.assert_allclose(
        found * abs(found), expected * abs(expected), rtol=0, atol=case.tolerance
    )


def assert_fixed_point_of_em(case, method):
    rows = projected(method, case.instances)
    stepped = oracle.mixture_step(rows, *mixture_of(method), method.variance_floor)
    for found, expected in zip(mixture_of(method), stepped, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@fewer_examples
@given(
    awkward_cases(),
    st.sampled_from([2, 3, 1]),
    st.sampled_from([None, 2]),
    st.sampled_from([0.01, 1]),
)
def test_awkward_bags(case, n_components, n_dimensions, floor):
    assert_like_oracle(case, MiFV(n_components, n_dimensions=n_dimensions, variance_floor=floor))


@pytest.mark.slow
@on_real_data
@pytest.mark.parametrize(("n_components", "n_dimensions"), [(1, None), (3, 20)])
def test_real_data(real_data, source, n_components, n_dimensions):
    case = real_case(real_data, *source)
    method = MiFV(n_components, n_dimensions=n_dimensions, variance_floor=0.01)
    assert_like_oracle(case, method)
    if n_components == 1:  # With more, EM stops short of its fixed point.
        assert_fixed_point_of_em(case, method)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_dimensions", [None, 3])
def test_bags_that_span_tiles(monkeypatch, sparse, n_dimensions):
    monkeypatch.setattr(mifv, "_TILE_ENTRIES", 15)
    assert_like_oracle(noisy_case(12, sparse=sparse), MiFV(2, n_dimensions=n_dimensions))


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("floor", [1e-4, 0.01])
def test_the_mixture_finds_clusters_and_floors_a_constant_feature(floor, offset):
    rows = np.random.default_rng(0).normal(size=(100, 4))
    rows[:, :3] += 40 * np.eye(3)[np.repeat([0, 1, 2], [20, 30, 50])]
    rows[:, 3] = 2
    case = Case(np.split(rows + offset, 25), None)
    method = MiFV(3, variance_floor=floor).fit(case.given)
    np.testing.assert_allclose(sorted(method.weights_), [0.2, 0.3, 0.5])
    np.testing.assert_allclose(method.deviations_[:, 3] ** 2, floor * rows.var(axis=0).mean())
    assert_fixed_point_of_em(case, method)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_axes_are_the_leading_singular_vectors(sparse):
    random = np.random.default_rng(0)
    rows = random.normal(size=(90, 40)) * random.permutation(0.7 ** np.arange(40))
    rows[:, ::7] = 0
    case = Case(np.split(rows, 30), None, sparse)
    method = MiFV(1, n_dimensions=4).fit(case.given)
    cosines = projected(method, np.linalg.svd(rows)[2][:4])
    np.testing.assert_allclose(abs(cosines), np.eye(4), atol=1e-6)
    assert_fixed_point_of_em(case, method)


def test_only_wide_data_is_projected_unasked(monkeypatch):
    bags = noisy_case().bags
    monkeypatch.setattr(mifv, "DEFAULT_DIMENSIONS", 2)
    for widest, width in (5, 5), (4, 2):
        monkeypatch.setattr(mifv, "WIDEST_UNREDUCED", widest)
        assert MiFV(1, n_dimensions=None).fit(bags).means_.shape == (1, width)


def test_the_projection_reads_the_strongest_columns_and_keeps_only_spanned_axes(monkeypatch):
    monkeypatch.setattr(mifv, "MOST_COLUMNS", 3)
    rows = np.outer([1, 2, 3, 5], [1.0, 9, 0, -8, 2, 7])
    method = MiFV(1, n_dimensions=3).fit(np.split(rows, 2))
    assert (method.columns_.tolist(), method.axes_.shape) == ([1, 3, 5], (3, 1))
