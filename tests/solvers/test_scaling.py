import numpy as np
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from tami_dask import BagClassifier, SimpleMI, ingest
from tami_dask.kernels.rows import Moments
from tests.helpers import as_sparse, labelled_bags


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_moments_merge_without_cancelling(layout):
    rows = np.random.default_rng(0).normal(size=(90, 4)) * [1, 1, 1, 0] + [0, 0, 1e9, 0.1]
    rows[::2, 0] = 0
    moments = Moments.of(layout(rows[:7])) + Moments.of(layout(rows[7:]))
    np.testing.assert_allclose(moments.means, rows.mean(axis=0))
    np.testing.assert_allclose(moments.variances, [*rows.var(axis=0)[:3], 0], rtol=1e-6)


@pytest.mark.parametrize("layout", [list, as_sparse])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_scaled_columns_are_scikit_learns(tmp_path, layout, penalty):
    bags, y = labelled_bags()
    bags = [bag * [1, 10, 3, 1, 1] + 7 for bag in bags]
    means = np.array([bag.mean(axis=0) for bag in bags])
    svm = LinearSVC(C=0.1, penalty=penalty, tol=1e-8, max_iter=10**5)
    reference = make_pipeline(StandardScaler(with_mean=layout is list), svm).fit(means, y)
    model = BagClassifier(
        SimpleMI(), C=0.1, loss="squared_hinge", penalty=penalty, scaling="columns"
    )
    model.fit(ingest(layout(bags), tmp_path, labels=y, shard_size="2kB"))
    found = model.decision_function(layout(bags))
    np.testing.assert_allclose(found, reference.decision_function(means), atol=0.02)


def test_a_column_that_hardly_varied_does_not_decide_new_bags():
    bags, y = labelled_bags()
    bags = [bag * [1, 1, 1, 1, 1e-12] for bag in bags]
    model = BagClassifier(SimpleMI(), scaling="columns").fit(bags, y)
    for shift in -1e-3, 1e-3:
        assert model.score([bag + shift for bag in bags], y) > 0.95
