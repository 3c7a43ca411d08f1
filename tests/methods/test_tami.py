import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from tami_dask import TAMI, InputError, Notice, ingest
from tami_dask.data.bags import Bags
from tami_dask.methods import density_peaks
from tests.helpers import as_sparse, dense, labelled_bags

BAGS, _ = labelled_bags()


def test_an_example_worked_by_hand():
    bags = [[[0, 0], [9, 0], [1, 0], [2, 0]], [[1, 1]], [[1, 3]]]
    fitted = TAMI(n_representatives=2, pooling="concat").fit(bags)
    assert fitted.representatives_.tolist() == [[1, 1], [1, 0]]
    assert fitted.representative_ids_ == ["1", "0"]
    # (1, 5) is nearest to (1, 1), and (10, 0) to (1, 0): the residuals are (0, 4) and (9, 0).
    expected = np.array([[0, 2, 3, 0]]) / np.sqrt(13)
    np.testing.assert_allclose(fitted.transform([[[1, 5], [10, 0]]]), expected)


def test_representatives_are_capped_at_the_bags():
    with pytest.warns(Notice, match="capped at the 2 bags"):
        assert TAMI(5).fit(BAGS[:2]).representatives_.shape == (2, 5)


@pytest.mark.parametrize("layout", [list, as_sparse])
def test_skip_empty_keeps_an_instance_without_tokens_from_being_the_prototype(layout):
    bags = layout([np.vstack([np.eye(3)[:2], np.zeros(3), np.eye(3)[2:]])])
    assert dense(TAMI(1).fit(bags).representatives_).tolist() == [[0, 0, 0]]
    assert dense(TAMI(1, skip_empty=True).fit(bags).representatives_).tolist() == [[1, 0, 0]]
    only_empty = layout([np.zeros((2, 3))])
    assert dense(TAMI(1, skip_empty=True).fit(only_empty).representatives_).tolist() == [[0, 0, 0]]


def test_wide_sparse_bags_stay_sparse(tmp_path):
    bags = [sparse.random_array((4, 2**20), density=1e-5, rng=seed) for seed in range(12)]
    store = ingest(bags, tmp_path)
    vectors = TAMI(pooling="concat").fit(store).transform(store).compute()
    assert vectors.shape == (12, 3 * 2**20)
    assert 0 < vectors.nnz < 12 * 100


def test_a_store_gives_a_lazy_array_in_blocks_of_bounded_size(tmp_path):
    store = ingest(np.random.default_rng(0).normal(size=(300, 1, 1000)), tmp_path)
    vectors = TAMI(100, pooling="concat").fit(store).transform(store)
    assert isinstance(vectors, da.Array)
    assert (len(store.shards), vectors.shape) == (1, (300, 100_000))
    assert max(vectors.chunks[0]) * 100_000 * 4 <= 32 * 2**20


def test_new_data_may_differ_in_layout_and_dtype():
    wide = [np.random.default_rng(seed).normal(size=(1, 4)) for seed in range(9)]
    narrow = [bag.astype(np.float32) for bag in wide]
    expected = TAMI().fit(narrow).transform(narrow)
    assert (~expected.any(axis=1)).sum() == 3, "the representatives' own bags map to zero"
    for training, new in (narrow, wide), (wide, narrow), (as_sparse(narrow), wide):
        np.testing.assert_allclose(dense(TAMI().fit(training).transform(new)), expected, atol=1e-6)
    with pytest.raises(InputError, match="too large for float32"):
        TAMI().fit(narrow).transform([np.full((1, 4), 1e50)])


def test_features_are_matched_by_name():
    frames = [pd.DataFrame(bag, columns=list("abcde")) for bag in BAGS]
    fitted = TAMI().fit(frames)
    mixed = [
        frame[list("edcab")] if i % 2 else frame[list("baced")] for i, frame in enumerate(frames)
    ]
    np.testing.assert_array_equal(fitted.transform(mixed), fitted.transform(frames))
    with pytest.raises(InputError, match="lacks 'a' and has 'z'"):
        fitted.transform([frames[0].rename(columns={"a": "z"})])
    with pytest.raises(InputError, match="has 4 features, but the model has 5"):
        fitted.transform([BAGS[0][:, :4]])


def test_transform_needs_fit():
    with pytest.raises(NotFittedError):
        TAMI().transform(BAGS)


@pytest.mark.parametrize(
    "setting",
    [
        {"mu": 0},
        {"mu": 1.5},
        {"mu": "0.5"},
        {"n_representatives": 0},
        {"n_representatives": 2.5},
        {"n_representatives": True},
        {"pooling": "max"},
        {"selection": None},
        {"skip_empty": "no"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        TAMI(**setting).fit(BAGS)


def clustered_points(n_points):
    random = np.random.default_rng(0)
    centres = 12 * np.eye(6)
    clusters = random.choice(6, n_points, p=[0.3, 0.2, 0.15, 0.15, 0.1, 0.1])
    return (centres[clusters] + random.normal(size=(n_points, 6)))[:, None].astype(np.float32)


@pytest.mark.parametrize("mu", [0.05, 0.1, 0.5])
def test_rounding_breaks_no_tie_between_mirror_images(mu):
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = random.random((60, 384)) < random.choice([0.06, 0.94], (60, 1))
        bags = np.vstack([rows, rows[:, ::-1]])[:, None] * np.float32(0.3)
        narrow, wide = (TAMI(10, mu).fit(list(bags.astype(dtype))) for dtype in ("f4", "f8"))
        assert narrow.representative_ids_ == wide.representative_ids_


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


def test_a_dense_model_makes_sparse_bags_dense_a_few_at_a_time():
    fitted = TAMI(1).fit([np.ones((1, 20_000))])
    bags = [sparse.random_array((100, 20_000), density=1e-4, rng=seed) for seed in range(40)]
    tracemalloc.start()
    vectors = fitted.transform(bags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6, "all at once they take 640 MB"
    np.testing.assert_array_equal(vectors[-3:], fitted.transform(list(map(dense, bags[-3:]))))


def test_representatives_too_large_for_float32_are_not_narrowed():
    fitted = TAMI(1).fit([[[1e50, 0]]])
    assert fitted.transform([np.zeros((1, 2), dtype=np.float32)]).tolist() == [[-1, 0]]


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
