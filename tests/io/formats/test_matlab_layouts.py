from functools import partial

import h5py
import numpy as np
import pytest
from scipy import sparse

from tami_dask import InputError, Notice, read_bags
from tests.helpers import assert_same_bags
from tests.io.formats.matlab_files import cells, save_v7, save_v73

ROWS = np.array([[1.5, 0, 2], [0, 0, 0], [3, 4, 0], [0, 5, 6]])
SCATTERED = [7, 2, 7, 2]
GATHERED = [ROWS[[0, 2]], ROWS[[1, 3]]]
EMPTY = np.empty((0, 0))


@pytest.fixture(params=[save_v7, save_v73])
def save(request, tmp_path):
    return partial(request.param, tmp_path / "bags.mat")


def prtools(**changes):
    lablist = cells([["negative", "positive"], EMPTY, EMPTY, "crisp"], ["millab", 1, 0, EMPTY])
    dataset = {"data": ROWS, "nlab": np.c_[[2, 1, 2, 1]], "lablist": lablist, "labtype": "crisp"}
    return {**dataset, "ident": {"milbag": np.c_[SCATTERED]}, **changes}


def test_a_cell_array(save):
    bags = [ROWS[:2], sparse.csc_array(ROWS[2:]), sparse.csc_array((1, 3)), ROWS > 0]
    data = cells(*zip(bags, ["früh", "spät", "", EMPTY], strict=True))
    corpus, y = read_bags(save(bags=data), keep_last_column=True)
    assert_same_bags(corpus, bags)
    assert y.tolist() == ["früh", "spät", None, None]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_scattered_features_are_gathered_in_order(save, layout):
    labels = layout([[1.0, 0, 1, 0]])
    corpus, y = read_bags(save(features=layout(ROWS), bag_ids=SCATTERED, labels=labels))
    assert_same_bags(corpus, GATHERED)
    assert sparse.issparse(corpus[0]) == (layout is not np.asarray)
    assert (corpus.ids.tolist(), y.tolist()) == (["7", "2"], [1, 0])


@pytest.mark.parametrize("ids", [["007", "é", "007", "é"], cells(["007", "é", "007", "é"])])
def test_ids_as_text_and_no_labels(save, ids):
    corpus, y = read_bags(save(features=ROWS, bag_ids=ids))
    assert (corpus.ids.tolist(), y) == (["007", "é"], None)


def test_labels_under_another_name_are_pointed_out(save):
    with pytest.warns(Notice, match="unlabelled.*'y'"):
        read_bags(save(features=ROWS, bag_ids=SCATTERED, y=[1, 0]))


def test_labels_per_bag_need_bags_in_the_order_of_their_ids(save):
    assert read_bags(save(features=ROWS, bag_ids=[9, 10, 9, 10], labels=[5, 3]))[1][0] == 5
    with pytest.raises(InputError, match="either order"):
        read_bags(save(features=ROWS, bag_ids=SCATTERED, labels=[5, 3]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-1, -1, 1, -1], [1, -1]),
        ([True, False, False, False], [1, 0]),
        (["zero", "zero", "Positive", "zero"], ["Positive", "zero"]),
    ],
)
def test_a_bag_is_positive_if_any_instance_is(save, labels, expected):
    with pytest.warns(Notice, match="differ within 1 of 2 bags"):
        _, y = read_bags(save(features=ROWS, bag_ids=SCATTERED, labels=labels))
    assert y.tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0, 1, 2, 1]}, "row 3: bag '7'.*more than two labels"),
        ({"labels": ["cat", "cat", "dog", "cat"]}, "which is positive"),
        ({"labels": [1, 0, np.nan, 0]}, "only some have a label"),
        ({"labels": [1, 0, 1]}, "3 values, for 4 instances in 2 bags"),
        ({"labels": np.eye(2)}, r"'labels' has shape \(2, 2\)"),
        ({"labels": cells([1, 1, [1, 2], 1])}, "cell 3 is not one value"),
        ({"bag_ids": [1, np.nan, 2, 2]}, "NaN or empty for row 2"),
        ({"bag_ids": {"a": 1}}, "neither real numbers nor text"),
        ({"features": ROWS.T}, "Transpose"),
        ({"features": ROWS * 1j}, "not a matrix of real numbers"),
        ({"features": EMPTY}, "'features' is empty"),
        ({"features": np.where(ROWS == 4, np.nan, ROWS)}, "row 3: bag '7', column 1 is NaN"),
    ],
)
def test_faulty_features(save, change, message):
    with pytest.raises(InputError, match=rf"bags\.mat.*{message}"):
        read_bags(save(**{"features": ROWS, "bag_ids": SCATTERED, **change}))


def test_bags_of_two_files_are_never_joined(tmp_path):
    paths = [save_v7(tmp_path / f"{name}.mat", features=ROWS, bag_ids=SCATTERED) for name in "ab"]
    with pytest.raises(InputError, match="two bags have the id '7'"):
        read_bags(paths)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ["positive", "negative"]),
        ({"nlab": np.c_[[2, 0, 2, 0]]}, ["positive", None]),
        ({"lablist": ["ox", "horse"]}, ["horse", "ox"]),
        ({"lablist": cells([np.c_[[10, 20]]])}, [20, 10]),
        (
            {
                "lablist": cells([["a", "b"], 0, 0, 0], [["c", "d"], 0, 0, 0], ["x", 2, 0, 0]),
                "nlab": np.c_[[2, 1, 2, 1], [1, 2, 1, 2]],
            },
            ["c", "d"],
        ),
    ],
)
def test_a_prtools_dataset(save, change, expected):
    corpus, y = read_bags(save(anything=prtools(featlab=["x", "y", "depth"], **change)))
    assert_same_bags(corpus, GATHERED)
    assert (corpus.ids.tolist(), y.tolist()) == (["7", "2"], expected)
    assert corpus.schema.feature_names == ("x", "y", "depth")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ident": {"ident": [1, 2, 3, 4]}}, "no ident.milbag"),
        ({"nlab": np.c_[[1, -1, 1, 1]]}, "nlab is -1 in row 2"),
        ({"nlab": np.c_[[1, 1]]}, "2 values for 4 instances"),
        ({"labtype": "soft"}, "type 'soft'"),
        ({"nlab": np.c_[[1, 1, 2, 1]], "user": {"mil": {"combinerule": "majority"}}}, "'majority'"),
    ],
)
def test_a_faulty_prtools_dataset(save, change, message):
    with pytest.raises(InputError, match=message):
        read_bags(save(x=prtools(**change)))


def test_a_second_data_set_is_never_left_out_in_silence(save):
    with pytest.raises(InputError, match="several data sets"):
        read_bags(save(train=prtools(), test=prtools()))
    with pytest.warns(Notice, match="read 'features' and left out 'x'"):
        read_bags(save(features=ROWS, bag_ids=SCATTERED, labels=[1] * 4, x=prtools()))


def test_labels_in_a_class_object_are_not_taken_for_numbers(tmp_path):
    path = save_v73(tmp_path / "x.mat", features=ROWS, bag_ids=SCATTERED, labels=[1, 0, 1, 0])
    with h5py.File(path, "r+") as file:
        file["labels"].attrs.update(MATLAB_class=np.bytes_("categorical"), MATLAB_object_decode=3)
    with pytest.raises(InputError, match=r"'labels' is an object.*'categorical'.*cellstr"):
        read_bags(path)


def test_a_damaged_file(save):
    features = sparse.csc_array(ROWS)
    features.indices[-1] = 10**6
    with pytest.raises(InputError, match="cannot be read as a MATLAB file"):
        read_bags(save(features=features, bag_ids=SCATTERED))
    path = save(features=ROWS, bag_ids=SCATTERED, labels=[1, 0, 1, 0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as a MATLAB file"):
        read_bags(path)


@pytest.mark.parametrize(
    ("name", "positive", "counts"),
    [
        ("elephant_100x100_matlab.mat", 1, (200, 100, 1391, 230, True)),
        ("trec_1_200x200_matlab.mat", 1, (400, 200, 3224, 66_552, True)),
        ("tiger_prtools.mat", "positive", (200, 100, 1220, 230, False)),
    ],
)
def test_published_counts(real_data, name, positive, counts):
    corpus, y = read_bags(real_data / "formats" / name)
    n_instances, schema = sum(bag.shape[0] for bag in corpus), corpus.schema
    assert (len(y), sum(y == positive), n_instances, schema.n_features, schema.sparse) == counts


@pytest.mark.parametrize(
    ("name", "twin"), [("elephant_100x100_matlab", "elephant"), ("tiger_prtools", "tiger")]
)
def test_published_layouts_agree(real_data, name, twin):
    corpus, _ = read_bags(real_data / f"formats/{name}.mat")
    assert_same_bags(corpus, read_bags(real_data / f"paper/{twin}.mat", keep_last_column=False)[0])


def test_the_published_class_object_is_refused(real_data):
    with pytest.raises(InputError, match=r"'D' is an object of .* 'MILdataset'.*save\("):
        read_bags(real_data / "formats/elephant_matlab_object.mat")
