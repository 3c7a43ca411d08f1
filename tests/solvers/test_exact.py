import numpy as np
import pytest
from sklearn.svm import SVC, LinearSVC

from tami_dask import TAMI, BagClassifier
from tests.helpers import as_sparse, labelled_bags


@pytest.mark.parametrize("layout", [list, as_sparse])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.2}])
def test_the_exact_solvers_are_scikit_learns(layout, class_weight):
    bags, y = labelled_bags(120)
    bags, y = bags[40:], y[40:]
    vectors = TAMI().fit_transform(bags).astype(np.float64)
    references = {
        "linear": LinearSVC(loss="hinge", class_weight=class_weight, max_iter=10**5),
        "rbf": SVC(class_weight=class_weight),
    }
    for kernel, reference in references.items():
        model = BagClassifier(kernel=kernel, class_weight=class_weight).fit(layout(bags), y)
        expected = reference.fit(vectors, y).decision_function(vectors)
        np.testing.assert_allclose(model.decision_function(layout(bags)), expected, atol=0.01)
