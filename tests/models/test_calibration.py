import numpy as np
import pytest
from scipy.special import softmax
from sklearn.model_selection import cross_val_score

from tami_dask import ELDB, BagClassifier, InputError, Notice, SimpleMI, Witness, ingest, load_model
from tami_dask.engine.engine import Engine
from tami_dask.io.api import as_corpus
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.validation import Validation
from tests.helpers import labelled_bags, poor_model

BAGS, Y = labelled_bags()


def overlapping(n_bags, priors, seed):
    """Bags of one instance, their classes, and the true probabilities."""
    random, centres = np.random.default_rng(seed), 1.5 * np.eye(len(priors))
    y = random.choice(len(priors), n_bags, p=priors)
    points = centres[y] + random.normal(size=(n_bags, len(priors)))
    return points[:, None], y, softmax(points @ centres + np.log(priors), axis=1)


@pytest.mark.parametrize("priors", [[0.85, 0.15], [0.5, 0.3, 0.2]])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kind", ["svm", "witness"])
def test_probabilities_are_near_the_true_ones(kind, priors, class_weight):
    model = Witness() if kind == "witness" else BagClassifier(SimpleMI(), loss="squared_hinge")
    model.set_params(probability=True, class_weight=class_weight)
    model.fit(*overlapping(1500, priors, 0)[:2])
    bags, _, truth = overlapping(300, priors, 1)
    found = model.predict_proba(bags)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert abs(found - truth).mean() < 0.03


@poor_model
@pytest.mark.parametrize("model", [BagClassifier(SimpleMI(), C=100), Witness(C=100)], ids=repr)
def test_a_model_that_memorised_noise_is_not_confident(model):
    bags, y = np.random.default_rng(0).normal(size=(120, 1, 400)), np.arange(120) % 2
    model.set_params(probability=True).fit(bags, y)
    fresh = np.random.default_rng(1).normal(size=(120, 1, 400))
    assert abs(model.predict_proba(fresh) - 0.5).mean() < 0.1


def test_probabilities_change_no_score_and_are_saved(tmp_path):
    model = ELDB(probability=True).fit(BAGS, Y)
    model.save(tmp_path)
    loaded = load_model(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(BAGS), model.predict_proba(BAGS))
    np.testing.assert_array_equal(
        loaded.decision_function(BAGS), ELDB().fit(BAGS, Y).decision_function(BAGS)
    )


def test_scikit_learn_sees_them_only_on_request():
    assert not hasattr(BagClassifier(), "predict_proba")
    model = BagClassifier(probability=True)
    assert cross_val_score(model, BAGS, Y, cv=2, scoring="neg_log_loss").mean() > -0.3
    with pytest.raises(InputError, match="fitted without probability"):
        BagClassifier().fit(BAGS, Y).set_params(probability=True).predict_proba(BAGS)


def test_predict_gives_the_probability_of_its_prediction(cli, tmp_path):
    bags, y = labelled_bags(n_classes=3)
    store, model = tmp_path / "store", tmp_path / "model"
    ingest(bags, store, labels=y)
    cli("fit", store, "--out", model, "--set", "probability=true")
    rows = cli("predict", model, store).rows
    assert list(rows[0]) == ["bag", "prediction", "score", "probability"]
    expected = load_model(model).predict_proba(bags)[
        range(60), [int(r["prediction"]) for r in rows]
    ]
    np.testing.assert_allclose([float(row["probability"]) for row in rows], expected)


def test_a_class_in_a_heading_is_no_formula(cli, tmp_path):
    store, model, out = tmp_path / "store", tmp_path / "model", tmp_path / "out.csv"
    ingest(BAGS, store, labels=np.array(["ok", "x;=1+1"])[Y])
    cli("fit", store, "--out", model, "--set", "probability=true")
    cli("predict", model, store, "--out", out)
    assert out.read_text().startswith("bag,prediction,score,probability,probability_x;'=1+1\n")


def test_a_class_of_one_bag_is_never_held_out():
    with pytest.warns(Notice, match="never names '2'"):
        model = BagClassifier(probability=True).fit(BAGS, [2, *Y[1:]])
    assert model.predict_proba(BAGS)[1:, 2].max() < 0.1
    with pytest.raises(InputError, match="at least two bags in each of two classes"):
        model.fit(BAGS, [0, *[1] * 59])


@pytest.mark.parametrize(
    ("n_bags", "n_rare", "n_folds"), [(300, 100, 5), (20_000, 5000, 1), (20_000, 50, 5)]
)
def test_many_bags_need_fewer_folds_unless_a_class_is_rare(n_bags, n_rare, n_folds):
    y = np.arange(n_bags) < n_rare
    training = TrainingSet.of(as_corpus(np.zeros((n_bags, 1, 1))), y, Engine())
    folds = [split.scored for split in Validation.of(training, 0).splits]
    assert [(len(fold), y[fold].sum()) for fold in folds] == [(n_bags / 5, n_rare / 5)] * n_folds
    assert len(np.unique(folds)) == np.size(folds)
