"""On large data, methods learn from a seeded sample."""

import numpy as np
import pytest

from tami_dask import ISK, MILDM, MILES, Bamic, JobError, MiFV, MiVLAD, Notice, ingest, read_bags
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import InProcess
from tami_dask.io.api import as_corpus
from tami_dask.methods import miles, samples
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.registry import assemble
from tests.helpers import EMBEDDINGS, dense, labelled_bags
from tests.methods.cases import noisy_case

CASE = noisy_case(160)
SAMPLING = [name for name, method in EMBEDDINGS.items() if "sample_size" in method().get_params()]
# 1,000 instances, each of which is its own position. A fifth of the bags hold four fifths of them.
NUMBERED = np.split(np.arange(1000.0)[:, None], [*range(1, 200), *range(200, 1000, 16)])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    return ingest(CASE.bags, folder, labels=CASE.y, dtype="float64", shard_size="12kB")


@pytest.mark.parametrize("name", SAMPLING)
def test_a_sample_follows_the_seed_and_not_the_shards(store, name):
    def vectors(bags, seed, sample_size=100):
        corpus = TrainingSet.of(as_corpus(bags), CASE.y, Engine()).corpus
        method = EMBEDDINGS[name](sample_size=sample_size).fit_corpus(corpus, Engine(), seed)
        return dense(method.transform(CASE.bags[::8]))

    assert len(store.shards) > 2
    expected = vectors(CASE.bags, 1)
    np.testing.assert_array_equal(vectors(store, 1), expected)
    assert not np.array_equal(vectors(CASE.bags, 2), expected)
    assert not np.array_equal(vectors(CASE.bags, 1, sample_size=1000), expected)


@pytest.mark.parametrize(
    ("method", "attribute"),
    [
        (ISK(psi=50, t=50), "centres_"),
        (MILES(), "instances_"),
        (MILDM(200), "instances_"),
        (MiVLAD(200), "centres_"),
    ],
    ids=["isk", "miles", "mildm", "mivlad"],
)
def test_every_instance_is_equally_likely(method, attribute):
    method.set_params(sample_size=200).fit(NUMBERED, np.arange(len(NUMBERED)) % 2)
    drawn = getattr(method, attribute).ravel().round()
    assert len(set(drawn)) == 200
    np.testing.assert_allclose(np.histogram(drawn, 5, (0, 1000))[0], 40, atol=16)


def test_a_mixture_is_fitted_to_a_sample_of_the_whole():
    (mean,) = MiFV(1, sample_size=200).fit(NUMBERED).means_.ravel()
    assert 0 < abs(mean - 499.5) < 60


def test_every_bag_is_equally_likely():
    drawn = list(map(int, Bamic(100, sample_size=100).fit(NUMBERED).medoid_ids_))
    np.testing.assert_allclose(np.histogram(drawn, 5, (0, 250))[0], 20, atol=10)


def test_only_a_sample_that_was_not_asked_for_is_cut_to_a_block(monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_BYTES", 8 * 70)
    assert MILES(sample_size=None).fit(NUMBERED).n_outputs == 70
    assert MILES(sample_size=300).fit(NUMBERED).n_outputs == 300


def test_the_vectors_of_miles_shorten_as_the_bags_grow_in_number(monkeypatch):
    monkeypatch.setattr(miles, "MOST_ENTRIES", 250 * 30)
    monkeypatch.setattr(miles, "SMALLEST_SAMPLE", 10)
    assert [MILES().fit(NUMBERED * copies).n_outputs for copies in (1, 2, 5)] == [30, 15, 10]


@pytest.mark.parametrize("method", [Bamic(30), MILDM(30), MiVLAD(30), ISK(30, 1)], ids=str)
def test_only_a_sample_that_was_asked_for_caps_what_is_picked_from_it(method, monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_BYTES", 8)
    y = np.arange(len(NUMBERED)) % 2
    assert method.fit(NUMBERED, y).n_outputs == 30
    with pytest.warns(Notice, match="=30 is capped at the 5"):
        assert method.set_params(sample_size=5).fit(NUMBERED, y).n_outputs == 5


@pytest.mark.parametrize("name", ["bamic", "eldb"])
def test_a_smaller_sample_lets_large_bags_fit(name):
    bags, y = labelled_bags(200)
    engine, (corpus, _) = (
        Engine(InProcess(memory=200_000)),
        read_bags([np.tile(bag, (5, 1)) for bag in bags], labels=y),
    )
    with pytest.raises(JobError, match="lower sample_size"):
        assemble(name, {}, {}).fit_corpus(corpus, engine)
    assert assemble(name, {"sample_size": 4}, {}).fit_corpus(corpus, engine).score(bags, y) > 0.9
