import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from tami_dask import TAMI, BagClassifier, InputError, Notice, ingest, load_model, read_bags
from tami_dask.solvers import svm
from tests.helpers import as_sparse, labelled_bags, poor_model

BAGS, Y = labelled_bags()


def good_model(**settings):
    return BagClassifier(TAMI(1), **settings)


@pytest.fixture(params=["list", "store"])
def bags(request, tmp_path):
    return BAGS if request.param == "list" else ingest(BAGS, tmp_path, labels=Y, shard_size="4kB")


def test_clone_and_pickle():
    model = BagClassifier(TAMI(2, mu=0.4), C=3.0).fit(BAGS, Y)
    twin = clone(model)
    assert is_classifier(twin)
    assert (twin.C, twin.method.mu) == (3.0, 0.4)
    assert not hasattr(model.method, "representatives_"), "fit leaves its parameters alone"
    with pytest.raises(NotFittedError):
        twin.predict(BAGS)
    scores = model.decision_function(BAGS)
    np.testing.assert_array_equal(twin.fit(BAGS, Y).decision_function(BAGS), scores)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(BAGS), scores)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
@pytest.mark.parametrize("y", [Y, np.array(["ham", "spam"])[Y]], ids=["numbers", "text"])
def test_cross_val_score(bags, y, scoring):
    scores = cross_val_score(good_model(), bags, y, cv=3, scoring=scoring, error_score="raise")
    assert scores.mean() > 0.9


def test_pipelines(bags):
    for pipeline in (
        make_pipeline(TAMI(1), SVC()),
        make_pipeline(FunctionTransformer(), good_model()),
    ):
        assert cross_val_score(pipeline, bags, Y, cv=3, error_score="raise").mean() > 0.9


@poor_model
def test_grid_search(bags):
    grid = {"method__n_representatives": np.array([40, 1]), "C": [1.0]}
    search = GridSearchCV(BagClassifier(), grid, cv=3, scoring="roc_auc", error_score="raise")
    assert search.fit(bags, Y).best_params_["method__n_representatives"] == 1


def test_a_shuffled_view_of_a_store_keeps_its_labels_with_its_bags(tmp_path):
    store = ingest(BAGS, tmp_path, labels=Y, shard_size="2kB")
    training, test, listed, listed_test, y, _ = train_test_split(store, BAGS, Y, random_state=0)
    np.testing.assert_array_equal(
        good_model().fit(training).decision_function(test),
        good_model().fit(listed, y).decision_function(listed_test),
    )


@pytest.mark.parametrize("layout", [list, as_sparse])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("solver", ["exact", "incremental"])
def test_several_classes_with_text_labels(layout, kernel, solver):
    names = np.array(["pear", "apple", "Zebra", "fig"])
    (bags, y), (new, new_y) = (labelled_bags(200, n_classes=4, seed=seed) for seed in (0, 1))
    model = good_model(kernel=kernel, solver=solver).fit(layout(bags), names[y])
    assert model.classes_.tolist() == ["Zebra", "apple", "fig", "pear"]
    scores = model.decision_function(layout(new))
    assert scores.shape == (200, 4)
    np.testing.assert_array_equal(model.classes_[scores.argmax(1)], model.predict(layout(new)))
    assert model.score(layout(new), names[new_y]) > 0.9


@poor_model
@pytest.mark.parametrize("solver", ["exact", "incremental"])
def test_class_weights_raise_the_rare_class(solver):
    random = np.random.default_rng(0)
    y = np.arange(600) < 40
    bags = random.normal(size=(600, 3, 4)) + 0.5 * y[:, None, None]

    def recall(class_weight):
        return (
            good_model(solver=solver, class_weight=class_weight, threshold="none")
            .fit(bags, y)
            .predict(bags[y])
            .mean()
        )

    assert recall(None) < 0.3
    assert min(recall("balanced"), recall({True: 14})) > 0.7


def test_auto_turns_incremental_with_the_bags_and_with_their_size(monkeypatch):
    assert good_model().fit(BAGS, Y).solver_ == "exact"
    for limit in "MOST_BAGS_FOR_EXACT_SOLVER", "BLOCK_BYTES":
        with monkeypatch.context() as patch:
            patch.setattr(svm, limit, 59)
            assert good_model().fit(BAGS, Y).solver_ == "incremental"


def test_unlabelled_bags_are_left_out(tmp_path):
    store = ingest(BAGS, tmp_path, labels=[None if i < 5 else y for i, y in enumerate(Y)])
    with pytest.warns(Notice, match="Left out 5 of 60"):
        model = good_model().fit(store)
    expected = good_model().fit(BAGS[5:], Y[5:]).decision_function(BAGS)
    np.testing.assert_array_equal(model.decision_function(store), expected)


@pytest.mark.parametrize("names", [["9", "10"], ["-1", "+1"], ["8", "9", "10"]], ids=str)
def test_scikit_learn_scores_numbers_that_are_written_as_text(names, tmp_path):
    bags, codes = labelled_bags(n_classes=len(names))
    y = np.array(names)[codes]
    good_model(probability=True).fit(bags, y).save(tmp_path)
    model = load_model(tmp_path)
    assert model.classes_.tolist() == sorted(names)
    assert get_scorer("roc_auc" if len(names) == 2 else "roc_auc_ovr")(model, bags, y) > 0.95
    assert (model.classes_[model.predict_proba(bags).argmax(axis=1)] == y).mean() > 0.9
    scores, why = model.decision_function(bags), model.explain(bags)
    chosen = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
    np.testing.assert_array_equal(model.classes_[chosen], model.predict(bags))
    totals = why.intercepts + [shares.sum() for shares in why.contributions]
    np.testing.assert_allclose(totals, scores if scores.ndim == 1 else scores.max(1), atol=1e-4)


def test_the_commands_order_numbers_by_value(cli, tmp_path):
    ingest(BAGS, tmp_path / "store", labels=np.array(["-1", "+1"])[Y])
    cli("fit", tmp_path / "store", "--out", tmp_path / "model")
    rows = cli("predict", tmp_path / "model", tmp_path / "store").rows
    assert {(row["prediction"], float(row["score"]) > 0) for row in rows} == {
        ("-1", False),
        ("+1", True),
    }


def test_labels_by_id_are_matched_in_fit_and_score(tmp_path):
    store = ingest(BAGS, tmp_path, ids=[f"b{number}" for number in range(60)])
    by_id = pd.Series(Y, index=store.ids).sample(frac=1, random_state=0)
    expected = good_model().fit(BAGS, Y)
    for y in by_id, by_id.to_dict():
        model = good_model().fit(store, y)
        np.testing.assert_array_equal(
            model.decision_function(BAGS), expected.decision_function(BAGS)
        )
        assert model.score(store, y) == expected.score(BAGS, Y) > 0.9


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, np.ones(60), "one class, '1'"),
        ({}, None, "No bag has a label"),
        ({}, Y[:-1], "one label for each of the 60 bags"),
        ({}, np.linspace(0, 1, 60), "rather than classes"),
        ({"C": 0}, Y, "C must be"),
        ({"C": np.nan}, Y, "C must be"),
        ({"kernel": "poly"}, Y, "kernel must be"),
        ({"gamma": "auto"}, Y, "gamma"),
        ({"solver": "newton"}, Y, "solver must be"),
        ({"class_weight": "even"}, Y, "class_weight must be"),
        ({"class_weight": {2: 1}}, Y, "class_weight names 2"),
        ({"class_weight": {1: -1}}, Y, "class_weight of 1"),
        ({"method": "tami"}, Y, "method must be"),
    ],
)
def test_bad_labels_and_settings_are_named(settings, y, message):
    with pytest.raises(InputError, match=message):
        BagClassifier(**settings).fit(BAGS, y)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "reference"), [("linear", 0.882), ("rbf", 0.890)])
def test_elephant_is_within_two_points_of_the_reference(real_data, kernel, reference):
    with pytest.warns(Notice, match="dropped the last column"):
        bags, y = read_bags(real_data / "paper/elephant.mat")
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=0)
    accuracy = cross_val_score(BagClassifier(kernel=kernel), bags, y, cv=folds).mean()
    assert accuracy == pytest.approx(reference, abs=0.02)


def test_labels_that_differ_only_in_spelling_are_pointed_out():
    bags, y = labelled_bags(n_classes=3)
    with pytest.warns(Notice, match=r"'Spam\.', 'spam' count as different classes"):
        BagClassifier().fit(bags, np.array(["spam", "ham", "Spam."])[y])
