import numpy as np
import pytest

from tami_dask.classes import Classes, encode_labels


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
