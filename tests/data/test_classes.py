import numpy as np
import pytest

from tami_dask import InputError, Notice
from tami_dask.data.class_checks import check_classes
from tami_dask.data.classes import Classes, encode_labels


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["10", "9", "-1"], ("-1", "9", "10")),
        (["+1", "0", "1", "1.", "0.0"], ("0", "+1")),
        (["10", "9", "x"], ("10", "9", "x")),
        (["1", "1.", "x"], ("1", "1.", "x")),
        (["b", "B", "é", "a", ""], ("B", "a", "b", "é")),
        (["9007199254740993", "9007199254740992"], ("9007199254740992", "9007199254740993")),
        (["nan", "2", "10"], ("10", "2", "nan")),
    ],
)
def test_order_and_identity(labels, names):
    assert Classes.among(labels).names == names


def test_only_plain_integers_become_integers():
    assert Classes.among(["1", "-1"]).values.tolist() == [-1, 1]
    assert Classes.among(["007", "1"]).values.tolist() == ["1", "007"]


@pytest.mark.parametrize(
    ("y", "classes", "codes"),
    [
        ([True, False], [False, True], [1, 0]),
        ([1.0, np.nan, -1.0], [-1.0, 1.0], [1, -1, 0]),
        (["b", np.nan, "a", None], ["a", "b"], [1, -1, 0, -1]),
        ([[3], [2]], [2, 3], [1, 0]),
    ],
)
def test_encoding_keeps_the_type_and_knows_missing_labels(y, classes, codes):
    found_classes, found_codes = encode_labels(y, len(y))
    assert (found_classes.tolist(), found_codes.tolist()) == (classes, codes)
    assert found_classes.dtype == np.array(classes).dtype


def check(names, bags_each=20, n_unlabelled=0):
    ordered = Classes.among(map(str, names)).names
    check_classes(np.array(ordered), np.full(len(ordered), bags_each), n_unlabelled)


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-0{}",
        "2024-03-0{}T10:15:00.250Z",
        "2024-03-0{} 10:15:00+01:00",
        "{}/3/24",
        "0{}.03.2024 10:15",
        "March {}, 2024",
        "{}-Mar-24",
        "Wed Mar 0{} 10:15:00 +0000 2024",
        "2024030{}",
        "170000000{}",
    ],
)
def test_dates_are_no_classes(spelling):
    with pytest.raises(InputError, match="look like dates"):
        check(map(spelling.format, range(1, 4)), n_unlabelled=500)
    with pytest.raises(InputError, match="look like dates"):
        check(["never", *map(spelling.format, range(1, 4))])


@pytest.mark.parametrize(
    ("names", "bags_each", "cause"),
    [
        (["a", "b", "a;b"], 20, "lists, such as 'a;b'"),
        (["a|b", "b|a", "c"], 20, "lists"),
        (["spam", "abuse", "spam, abuse"], 20, "lists"),
        (['["a"]', '["a","b"]', "[]"], 20, "lists"),
        (["['a' 'b']", "['c']"], 20, "lists"),
        (["4 stars", "★★★★", "1/5"], 20, "ratings.*would be different classes"),
        (np.arange(30) / 8, 20, "measurements.*each of the 30"),
        ([f"{n}%" for n in range(30)], 20, "measurements"),
        (range(18, 70, 3), 3, "measurements"),
        (["0", "1", "NA"], 20, "'NA' looks like a missing label"),
    ],
)
def test_labels_that_would_train_nonsense_are_refused(names, bags_each, cause):
    with pytest.raises(InputError, match=cause):
        check(names, bags_each)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (range(1, 6), "ratings"),
        (range(1, 5), "ratings"),
        ([0, 2, 3, 4, 5], "ratings"),
        (range(1, 11), "ratings"),
        ([1, 2, 3, 4, 7, 8, 9, 10], "ratings"),
        ([3, 3.5, 4, 4.5], "ratings"),
        (["3,5", "4", "4,5", "5"], "ratings"),
        (["1 star", "2 stars", "3 stars"], "ratings"),
        (["★☆☆", "★★☆", "★★★"], "ratings"),
        (["2/5", "4/5", "5/5"], "ratings"),
        (range(18, 80), "measurements"),
        (["2024-03-01", "2024-03-02"], "dates"),
        (["a;b", "a;c"], "lists"),
        (["EU", "NA"], "'NA' counts as a class"),
    ],
)
def test_labels_that_may_be_classes_get_a_notice(names, cause):
    with pytest.warns(Notice, match=cause):
        check(names)


def test_few_bags_of_the_classes_1_to_10_still_train():
    with pytest.warns(Notice, match="ratings"):
        check(range(1, 11), bags_each=3)


def test_real_classes_pass_in_silence(recwarn):
    for names in [
        range(10),
        range(1, 101),
        [-1, 0, 1],
        [0.5, 1.5],
        [200, 404, 500],
        ["Carcinoma", "Carcinoma, ductal", "Carcinoma, lobular"],
        ["Lung, benign", "Lung, malignant", "Skin, benign", "Skin, malignant"],
        ["3+3", "3+4", "4+3"],
        ["[0, 10]", "[10, 20]", "(20, 30]"],
        ["1.1.1", "1.1.2", "2.7.11"],
        ["R&B; soul", "AC/DC", "comp.os.ms-windows", "C++", "[deleted]"],
        ["3G", "4G", "5G"],
    ]:
        check(names)
    assert not recwarn.list


def test_one_class_among_unlabelled_bags_names_the_fix():
    with pytest.raises(InputError, match="other 970 a class with --default-label"):
        check(["flagged"], n_unlabelled=970)
