import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from tami_dask import TAMI, BagClassifier
from tami_dask.engine.engine import Engine
from tami_dask.solvers.rbf import Nystroem
from tests.helpers import as_sparse, poor_model
from tests.solvers.vectors import sorted_vectors


def test_nystroem_features_reproduce_the_kernel_on_their_landmarks():
    vectors, rows, _ = sorted_vectors(n_bags=200)
    features = Nystroem.fit(vectors, 0.7, 1000, 0, Engine()).features(rows)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(rows, gamma=0.7), atol=1e-4)


@poor_model
@pytest.mark.parametrize("layout", [list, as_sparse])
def test_incremental_rbf_learns_what_a_linear_model_cannot(layout):
    points = np.random.default_rng(0).uniform(-1, 1, size=(900, 1, 2))
    y = points[:, 0].prod(axis=1) > 0

    def accuracy(kernel):
        model = BagClassifier(TAMI(1), kernel=kernel, solver="incremental", n_landmarks=60)
        return model.fit(layout(points[:600]), y[:600]).score(layout(points[600:]), y[600:])

    assert accuracy("linear") < 0.8 < 0.9 < accuracy("rbf")
