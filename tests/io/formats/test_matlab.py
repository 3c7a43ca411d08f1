from itertools import cycle, islice

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from tami_dask import InputError, Notice, ingest, read_bags
from tests.helpers import assert_same_bags

BAGS = [np.array([[1.5, 2, 0], [3, 4, 1]]), np.array([[5, 0, 0]], dtype=np.uint8)]


def save(path, bags=BAGS, labels=(1, -1)):
    cells = np.empty((len(bags), 2), dtype=object)
    for row, (bag, label) in enumerate(zip(bags, labels, strict=True)):
        cells[row, 0], cells[row, 1] = bag, label
    savemat(path / "bags.mat", {"data": cells})
    return path / "bags.mat"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_the_instance_labels_are_dropped_with_a_notice(tmp_path, layout):
    with pytest.warns(Notice, match="dropped the last column.*--keep-last-column"):
        corpus, y = read_bags(save(tmp_path, [layout(bag.astype(float)) for bag in BAGS]))
    assert_same_bags(corpus, [bag[:, :-1] for bag in BAGS])
    assert sparse.issparse(corpus[0]) == (layout is not np.asarray)
    assert (y.tolist(), corpus.ids.tolist()) == ([1, -1], ["0", "1"])


def test_the_option_overrides_that(tmp_path):
    corpus, y = read_bags(save(tmp_path, labels=["yes", "no"]), keep_last_column=True)
    assert_same_bags(corpus, BAGS)
    assert y.tolist() == ["yes", "no"]


def test_a_last_column_unlike_labels_is_never_dropped_unasked(tmp_path):
    fractions = [bag[:, ::-1] for bag in BAGS]
    with pytest.warns(Notice, match="kept the last column"):
        assert_same_bags(read_bags(save(tmp_path, fractions))[0], fractions)
    counts = save(tmp_path, [bag[:, :2] for bag in BAGS])
    with pytest.raises(InputError, match="--drop-last-column or --keep-last-column"):
        read_bags(counts)
    assert read_bags(counts, keep_last_column=False)[0][0].tolist() == [[1.5], [3]]


@pytest.mark.parametrize(
    ("second_bag", "label", "message"),
    [
        (np.empty((0, 0)), 0, r"bags\.mat: bag 1 is empty"),
        (np.ones((1, 4)), 0, "bag 1 has 4 features, but bag 0 has 3"),
        (np.array([[1, np.inf, 0]]), 0, "bag '1', column 1 is infinite"),
        (np.ones((1, 3)), [0, 1], "bag 1 is not one label"),
        ("words", 0, "not real numbers"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, second_bag, label, message):
    with pytest.raises(InputError, match=message):
        read_bags(save(tmp_path, [BAGS[0], second_bag], [1, label]), keep_last_column=False)


def test_another_layout_is_refused(tmp_path):
    savemat(tmp_path / "x.mat", {"features": np.eye(2)})
    with pytest.raises(InputError, match="holds 'features', but not a cell array"):
        read_bags(tmp_path / "x.mat")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("paper/elephant.mat", (200, 1391, 230)),
        ("paper/fox.mat", (200, 1320, 230)),
        ("classic/musk1.mat", (92, 476, 166)),
        ("classic/component.mat", (3130, 36_894, 200)),
    ],
)
def test_published_counts(real_data, name, counts):
    with pytest.warns(Notice, match="dropped the last column"):
        corpus, _ = read_bags(real_data / name)
    assert (len(corpus), *np.vstack(list(corpus)).shape) == counts


def with_last_column(negative, positive):
    """Forty bags, whose last columns are taken in turn from those given for their class."""
    lasts = [*islice(cycle(negative), 20), *islice(cycle(positive), 20)]
    return [np.c_[np.arange(len(last)) / 3, last] for last in lasts], [0] * 20 + [1] * 20


@pytest.mark.parametrize(
    ("negative", "positive", "notice", "width"),
    [
        ([[0, 0]], [[0, 1], [1, 1]], "dropped", 1),
        ([[-1, -1]], [[1, 1]] * 19 + [[-1, -1]], "dropped", 1),
        ([[0, 1]], [[0, 1]], "kept", 2),
        ([[0, 0], [1, 1], [0, 1]], [[0, 0], [1, 1], [1, 1]], "kept", 2),
    ],
)
def test_a_binary_column_is_dropped_only_if_it_follows_the_labels(
    tmp_path, negative, positive, notice, width
):
    with pytest.warns(Notice, match=f"{notice} the last column"):
        corpus, _ = read_bags(save(tmp_path, *with_last_column(negative, positive)))
    assert corpus[0].shape == (2, width)


def test_a_column_that_partly_follows_the_labels_is_asked_about(tmp_path):
    with pytest.raises(InputError, match="--drop-last-column or --keep-last-column"):
        read_bags(save(tmp_path, *with_last_column([[0, 0]], [[0, 0], [0, 0], [0, 1]])))


@pytest.mark.parametrize(("width", "last"), [(2, [0, 0]), (1, [0, 1])])
def test_a_store_or_model_settles_the_last_column(tmp_path, width, last):
    ingest([np.ones((1, width))], tmp_path / "store")
    file = save(tmp_path, *with_last_column([last], [[0, 1]]))
    assert ingest(file, tmp_path / "store", append=True)[-1].shape == (2, width)
