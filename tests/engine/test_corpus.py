import pickle

import numpy as np
import pytest

from tami_dask import ingest
from tests.helpers import assert_same_bags, labelled_bags

BAGS, Y = labelled_bags(20)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return ingest(BAGS, tmp_path_factory.mktemp("store"), labels=Y, shard_size=900)


def test_single_bags(corpus):
    assert_same_bags(
        [corpus[i] for i in (0, 19, np.int64(7), -1)], [BAGS[i] for i in (0, 19, 7, -1)]
    )
    with pytest.raises(IndexError):
        corpus[20]


@pytest.mark.parametrize(
    "key", [slice(3, 17, 2), slice(None, None, -1), slice(0), [19, 0, 0, -3], Y == 1], ids=str
)
def test_views(corpus, key):
    positions = np.arange(20)[key]
    view = corpus[key]
    assert_same_bags(view, [BAGS[i] for i in positions])
    assert view.ids.tolist() == list(map(str, positions))
    assert view.labels.tolist() == Y[positions].tolist()
    assert view[1:].ids.tolist() == view.ids[1:].tolist()


def test_a_pickled_store_carries_locations_and_no_data(corpus):
    assert corpus[0].tobytes() not in pickle.dumps(corpus)


def test_changing_a_bag_does_not_change_the_corpus(corpus):
    corpus[0][:] = 0
    np.testing.assert_array_equal(corpus[0], BAGS[0])
