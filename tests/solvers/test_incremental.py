import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

from tami_dask import TAMI, BagClassifier, Notice, ingest
from tami_dask.commands.digits import digit_bags
from tami_dask.data.bags import Bags
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.dask_executor import DaskExecutor
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import InProcess
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import MemoryShard
from tami_dask.solvers import incremental
from tami_dask.solvers.incremental import solve_incrementally
from tami_dask.solvers.problem import Problem
from tests.helpers import labelled_bags
from tests.solvers.vectors import sorted_vectors


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("C", "weights"), [(1, [1, 1]), (0.01, [1, 1]), (1, [1, 6])])
@pytest.mark.parametrize(("n_lanes", "slack"), [(1, 1.02), (5, 1.03)])
def test_the_incremental_solver_reaches_liblinears_objective(
    layout, C, weights, n_lanes, slack, monkeypatch
):
    monkeypatch.setattr(incremental, "FEWEST_BAGS_PER_LANE", 1500 // n_lanes)
    vectors, rows, y = sorted_vectors(layout)
    problem = Problem(np.array(weights, dtype=float), C, seed=0)
    model, _ = solve_incrementally(vectors, problem, None, 100, Engine(block_bytes=8000))
    exact = LinearSVC(C=C, loss="hinge", class_weight=dict(enumerate(weights)), max_iter=10**5)
    exact.fit(rows, y)

    def objective(w, b):
        hinge = np.maximum(0, 1 - (2 * y - 1) * (rows @ w + b))
        return (w @ w + b**2) / 2 + C * problem.class_weights[y] @ hinge

    best = objective(exact.coef_[0], exact.intercept_[0])
    assert objective(model.weights[0], model.intercepts[0]) < slack * best


def test_lanes_learn_rare_words_about_as_well_as_one_lane(monkeypatch):
    random, n_bags, n_words = np.random.default_rng(0), 8_000, 2_000
    words = (n_words ** random.random((n_bags, 16))).astype(np.int32) - 1
    owners = np.arange(n_bags, dtype=np.int32).repeat(16)
    rows = sparse.csr_array((np.full(words.size, 0.2), (owners, words.ravel())))
    truth = rows @ random.normal(size=rows.shape[1])
    y = (truth > np.median(truth)).astype(int)
    vectors = Corpus([MemoryShard(Bags.of_rows(rows, target=y))], Schema.of(rows))

    def objective(n_lanes):
        monkeypatch.setattr(incremental, "FEWEST_BAGS_PER_LANE", n_bags // n_lanes)
        engine = Engine(block_bytes=vectors.nbytes // 8)
        model, _ = solve_incrementally(vectors, Problem(np.ones(2), 1.0, 0), None, 100, engine)
        hinge = np.maximum(0, 1 - (2 * y - 1) * model.scores(rows)[:, 0])
        return (model.weights**2).sum() / 2 + hinge.sum()

    assert objective(8) < 1.04 * objective(1)


def test_classes_trained_in_groups_equal_those_trained_together():
    _, rows, y = sorted_vectors(n_classes=3, n_bags=300)
    whole = Bags.of_rows(sparse.csr_array(np.pad(rows, ((0, 0), (0, 9000)))), target=y)
    vectors = Corpus([MemoryShard(whole)], Schema.of(whole.instances))
    problem = Problem(np.ones(3), 1.0, seed=0)
    together, grouped = (
        solve_incrementally(vectors, problem, None, 100, engine)[0]
        for engine in (Engine(), Engine(block_bytes=150_000))
    )
    np.testing.assert_array_equal(together.weights, grouped.weights)
    assert (together.scores(whole.instances).argmax(axis=1) == y).mean() > 0.8


@pytest.mark.slow
def test_lanes_give_the_same_bits_on_a_cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr(incremental, "FEWEST_BAGS_PER_LANE", 300)
    problem = Problem(np.ones(3), 1.0, seed=0)
    here, there = (
        solve_incrementally(sorted_vectors(n_classes=3)[0], problem, None, 100, engine)[0]
        for executor in (InProcess(), DaskExecutor(lambda: client))
        for engine in [Engine(executor, Scratch(tmp_path), block_bytes=8000)]
    )
    np.testing.assert_array_equal(here.weights, there.weights)


def test_reaching_the_cap_on_epochs_gives_a_notice():
    with pytest.warns(Notice, match="not converged after 2 epochs"):
        model = BagClassifier(solver="incremental", max_epochs=2).fit(*labelled_bags())
    assert model.n_epochs_ == 2


def accuracy_by_solver(method, training, test, block_bytes):
    """Small blocks, so that each of them would hold one class if they were not mixed."""
    assert len(training.shards) > 15
    return [
        BagClassifier(method, solver=solver)
        .fit_corpus(training, Engine(block_bytes=block_bytes))
        .score(test, test.labels)
        for solver in ("exact", "incremental")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", [TAMI(), TAMI(20, pooling="concat")], ids=["sum", "concat"])
def test_incremental_is_within_a_point_of_exact_on_sorted_digits(tmp_path, method):
    training, test = (
        ingest(bags, tmp_path / str(index), labels=bags.labels, shard_size="2MB")
        for index, bags in enumerate(digit_bags())
    )
    block_bytes = 2**18 * (1 if method.pooling == "sum" else 20)
    exact, incremental = accuracy_by_solver(method, training, test, block_bytes)
    assert exact > 0.7
    assert incremental == pytest.approx(exact, abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*dropped the last column")
def test_incremental_is_within_a_point_of_exact_on_sorted_biocreative(real_data, tmp_path):
    corpus = ingest(real_data / "classic/component.mat", tmp_path / "as-it-comes")
    by_label = corpus[np.argsort(corpus.labels, kind="stable")]
    store = ingest(by_label, tmp_path / "sorted", shard_size="1MB")
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(store, store.labels)
    exact, incremental = np.mean(
        [accuracy_by_solver(TAMI(), store[a], store[b], 2**17) for a, b in folds], axis=0
    )
    assert exact > 0.91, "the majority class alone gives 0.865"
    assert incremental == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_the_incremental_solver_reaches_the_squared_hinges_objective(penalty):
    vectors, rows, y = sorted_vectors()
    problem = Problem(np.ones(2), 0.1, 0, penalty, "squared_hinge")
    model, _ = solve_incrementally(vectors, problem, None, 100, Engine(block_bytes=8000))
    exact = LinearSVC(C=0.1, penalty=penalty, max_iter=10**5).fit(rows, y)

    def objective(w, b):
        weights, hinge = np.append(w, b), np.maximum(0, 1 - (2 * y - 1) * (rows @ w + b))
        return (
            weights @ weights / 2 if penalty == "l2" else abs(weights).sum()
        ) + 0.1 * hinge @ hinge

    best = objective(exact.coef_[0], exact.intercept_[0])
    assert objective(model.weights[0], model.intercepts[0]) < 1.02 * best
