"""The decision graph and approximate selection, as TAMI uses them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tami_dask import TAMI, BagClassifier, ingest, load_model
from tami_dask.data.bags import Bags
from tami_dask.methods import density_peaks
from tests.helpers import ROOT, as_sparse, labelled_bags
from tests.oracles import tami as oracle

BAGS, _ = labelled_bags()
POINTS = np.random.default_rng(0).normal(size=(400, 1, 3))
SELECTIONS = ["exact", "approximate"]


def true_graph(points, mu=0.6):
    """The highest peak first."""
    distances = cdist(points[:, 0], points[:, 0])
    density = np.array(oracle.density(distances, mu)) / (len(points) - 1)
    order = oracle.ranking(density)
    separation = np.full(len(points), distances[order[0]].max())
    for rank, index in enumerate(order[1:], start=1):
        separation[index] = distances[index, order[:rank]].min()
    graph = np.column_stack([density, separation / distances.max(), np.zeros(len(points))])
    return graph[oracle.ranking(density * separation)]


def by_density(graph):
    return graph[graph[:, 0].argsort()]


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(density_peaks, "N_SAMPLED", 50)
    monkeypatch.setattr(density_peaks, "N_RUNNERS_UP", 10)
    monkeypatch.setattr(density_peaks, "N_ANCHORS", 40)
    monkeypatch.setattr(density_peaks, "_MOST_POINTS_PER_BLOCK", 150)
    monkeypatch.setattr(density_peaks, "_FEWEST_POINTS_PER_TASK", 100)


def test_the_graph_has_every_prototype_and_the_representatives_first():
    found, expected = TAMI(4).fit(POINTS).decision_graph_, true_graph(POINTS)
    np.testing.assert_allclose(found[:4], expected[:4], rtol=1e-6)
    np.testing.assert_allclose(by_density(found), by_density(expected), rtol=1e-6)


@pytest.mark.usefixtures("small_samples")
def test_of_many_prototypes_the_highest_and_a_seeded_sample_are_kept():
    found = TAMI(4).fit(POINTS).decision_graph_
    assert 50 <= len(np.unique(found, axis=0)) == len(found) <= 64
    np.testing.assert_allclose(found[:14], true_graph(POINTS)[:14], rtol=1e-6)
    assert not np.array_equal(TAMI(4, random_state=1).fit(POINTS).decision_graph_, found)


def test_approximate_selection_tells_bounds_from_measurements(monkeypatch):
    monkeypatch.setattr(density_peaks, "N_ANCHORS", 40)
    fitted = TAMI(4, selection="approximate").fit(POINTS)
    monkeypatch.setattr(density_peaks, "CANDIDATES_PER_ROUND", len(POINTS))
    all_measured = TAMI(4, selection="approximate").fit(POINTS).decision_graph_
    assert not all_measured[:, 2].any()
    np.testing.assert_allclose(fitted.decision_graph_[:4], all_measured[:4], rtol=1e-6)

    found, expected = by_density(fitted.decision_graph_), by_density(all_measured)
    is_bound = found[:, 2] == 1
    np.testing.assert_allclose(found[~is_bound], expected[~is_bound], rtol=1e-6)
    slack = found[is_bound, 1] - expected[is_bound, 1]
    assert slack.min() > -1e-6
    assert slack.max() > 0.01


def test_with_every_point_an_anchor_the_estimates_are_the_truth():
    found = TAMI(selection="approximate").fit(POINTS).decision_graph_
    np.testing.assert_allclose(
        by_density(found)[:, :2], by_density(true_graph(POINTS))[:, :2], 1e-6
    )


@pytest.mark.slow
@pytest.mark.usefixtures("small_samples", "client")
@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_graph_has_the_same_bits_on_a_cluster(tmp_path, selection):
    store = ingest(POINTS, tmp_path, dtype="float64", shard_size="8kB")
    here, there = (TAMI(selection=selection).fit(bags).decision_graph_ for bags in (POINTS, store))
    np.testing.assert_array_equal(here, there, strict=True)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_far_outlier_does_not_keep_new_data_from_being_float32(selection):
    fitted = TAMI(1, selection=selection).fit([[[0.0]], [[1.0]], [[1e60]]])
    assert fitted.transform(np.ones((1, 1, 1), dtype=np.float32)).dtype == np.float32


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("n_bags", [1, 3])
def test_identical_prototypes_have_no_separation(selection, n_bags):
    graph = TAMI(1, selection=selection).fit(np.ones((n_bags, 1, 2))).decision_graph_
    assert graph.tolist() == [[n_bags > 1, 0, 0]] * n_bags


def test_the_graph_is_saved(tmp_path):
    model = BagClassifier().fit(*labelled_bags())
    model.save(tmp_path)
    loaded = load_model(tmp_path).method_.decision_graph_
    np.testing.assert_array_equal(loaded, model.method_.decision_graph_, strict=True)


@pytest.mark.parametrize(
    ("name", "bags"), [("v1/dense.model", [[[1, 2]]]), ("v2/text.model", [["Green tea."]])]
)
def test_a_model_without_a_graph_can_be_saved_again(tmp_path, name, bags):
    old = load_model(ROOT / "storage" / name)
    old.save(tmp_path)
    again = load_model(tmp_path)
    assert again.method_.decision_graph_ is None
    np.testing.assert_array_equal(again.decision_function(bags), old.decision_function(bags))


# Approximate selection


def clustered_points(n_points):
    random = np.random.default_rng(0)
    centres = 12 * np.eye(6)
    clusters = random.choice(6, n_points, p=[0.3, 0.2, 0.15, 0.15, 0.1, 0.1])
    return (centres[clusters] + random.normal(size=(n_points, 6)))[:, None].astype(np.float32)


def test_auto_selection_turns_approximate_and_says_so(monkeypatch):
    monkeypatch.setattr("tami_dask.methods.density_peaks.MOST_POINTS_FOR_EXACT_SELECTION", 59)
    assert TAMI().fit(BAGS[:59]).selection_ == "exact"
    assert TAMI().fit(BAGS).selection_ == "approximate"


@pytest.mark.parametrize("layout", [list, as_sparse])
def test_approximate_selection_is_exact_when_every_point_is_an_anchor(layout):
    points = layout(clustered_points(900))
    exact, approximate = (TAMI(10, 0.3, selection=s).fit(points) for s in ("exact", "approximate"))
    assert approximate.representative_ids_ == exact.representative_ids_


def test_approximate_selection_finds_each_peak_among_points_that_are_no_anchors(monkeypatch):
    monkeypatch.setattr(density_peaks, "N_ANCHORS", 300)
    found = TAMI(6, 0.2, selection="approximate").fit(clustered_points(20_000)).representatives_
    assert sorted(found.argmax(axis=1)) == list(range(6))
    # The best of 300 anchors alone would lie about 1.4 from its centre.
    assert np.linalg.norm(found - 12 * np.eye(6)[found.argmax(axis=1)], axis=1).mean() < 1


def test_approximate_selection_follows_the_seed_and_not_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(density_peaks, "N_ANCHORS", 50)
    points = clustered_points(3000)

    def chosen(bags, seed):
        return TAMI(6, selection="approximate", random_state=seed).fit(bags).representative_ids_

    monkeypatch.setattr(density_peaks, "_MOST_POINTS_PER_BLOCK", 700)
    expected = chosen(points, 1)
    assert chosen(ingest(points, tmp_path, shard_size="30kB"), 1) == expected != chosen(points, 2)


@pytest.mark.parametrize("n_bags", [1, 2, 300])
def test_approximate_selection_among_identical_bags(n_bags):
    fitted = TAMI(min(n_bags, 2), selection="approximate").fit(np.ones((n_bags, 2, 3)))
    assert fitted.representative_ids_ == ["0", "1"][:n_bags]


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_approximate_selection_is_not_swamped_by_copies(jitter):
    random = np.random.default_rng(0)
    centres = random.normal(size=(30, 6))
    points = centres[random.integers(30, size=12_000)] + jitter * random.normal(size=(12_000, 6))
    found = TAMI(20).fit(points[:, None]).representatives_
    assert len(set(cdist(found, centres).argmin(axis=1))) == 20


@pytest.mark.parametrize("copies", [1, 100])
def test_a_shortlist_gives_the_leaders_of_all_points(copies):
    random = np.random.default_rng(0)
    rows = random.normal(size=(600 // copies, 20))
    density = random.uniform(1, 2, len(rows)).repeat(copies)
    bound = np.where(np.arange(600) % 7, 5.0, np.nan)
    columns = {"density": density, "bound": bound, "position": np.arange(600)}
    points = Bags.of_rows(rows.repeat(copies, axis=0), **columns)
    found = density_peaks._leaders(points, 5).columns
    expected = density_peaks._leaders_in_turn(points, 5)[0].columns
    np.testing.assert_array_equal(found["position"], expected["position"])
    np.testing.assert_allclose(found["bound"], expected["bound"])
