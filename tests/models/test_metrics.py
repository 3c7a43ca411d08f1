import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tami_dask.models.metrics import Scores, decide


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(
    n_classes=st.integers(2, 4),
    n_bags=st.integers(4, 30),
    seed=st.integers(0, 999),
    is_weighted=st.booleans(),
)
def test_scores_are_scikit_learns(n_classes, n_bags, seed, is_weighted):
    random = np.random.default_rng(seed)
    y = np.r_[0, 1, random.integers(n_classes, size=n_bags)]
    margins = random.integers(-2, 3, (len(y), 1 if n_classes == 2 else n_classes)).astype(float)
    predicted, positive = decide(margins)[0], seed % 2 if n_classes == 2 else None
    weights = random.integers(1, 4, len(y)) if is_weighted else None
    scores = Scores.of(y, predicted, margins, positive, weights=weights)

    def expected(metric, *arguments, **options):
        return metric(*arguments or (y, predicted), sample_weight=weights, **options)

    confusion = expected(metrics.confusion_matrix, labels=range(n_classes))
    assert scores.confusion.tolist() == confusion.tolist()
    assert scores.accuracy == pytest.approx(expected(metrics.accuracy_score))
    assert scores.balanced_accuracy == pytest.approx(expected(metrics.balanced_accuracy_score))
    average = (
        {"average": "macro"} if positive is None else {"average": "binary", "pos_label": positive}
    )
    by_count = expected(metrics.precision_recall_fscore_support, **average, zero_division=0)
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx(by_count[:3])

    rankings = [(y == code, margins[:, code]) for code in set(y) if positive is None]
    rankings = rankings or [(y == positive, margins[:, 0] * (2 * positive - 1))]
    for metric, found, curve in (
        (metrics.roc_auc_score, scores.roc_auc, scores.roc),
        (metrics.average_precision_score, scores.average_precision, scores.precision_recall),
    ):
        area = np.mean([expected(metric, *ranking) for ranking in rankings])
        assert found == pytest.approx(area)
        assert np.trapezoid(curve, dx=0.01) == pytest.approx(area, abs=0.011)


def test_bags_of_one_class_have_no_curves():
    scores = Scores.of(np.array([1, 1]), np.array([1, 0]), np.array([[1.0], [-1.0]]), 1)
    assert (scores.accuracy, scores.roc_auc, scores.roc) == (0.5, None, None)
    assert (scores.average_precision, scores.precision_recall) == (None, None)
