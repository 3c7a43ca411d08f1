import pytest

from tami_dask import InputError, read_bags
from tests.helpers import assert_same_bags

BAGS = [[[0.5, 2], [1.5, 4]], [[3, 1]]]


def test_c45(tmp_path, read):
    names = "no,yes. | the classes\nmolecule: a,b.\npose: 1,2.\nx: continuous.\ny: continuous.\n"
    (tmp_path / "set.names").write_text(names)
    corpus = read("a,1,0.5,2,yes.\na, 2, 1.5, 4, yes. | a note\nb,1,3,1,?\n", "set.data")
    for found in corpus, read_bags(tmp_path)[0], read_bags(sorted(tmp_path.iterdir()))[0]:
        assert_same_bags(found, BAGS)
        assert (found.labels.tolist(), found.feature_names) == (["yes", None], ["x", "y"])


@pytest.mark.parametrize(
    ("declared", "names"),
    [
        *((binary, ["second", "x"]) for binary in ("0, 1", "-1,+1", "0.0,1.0", "0, | no\n 1")),
        ("0, 1, a", ["x"]),
        ("0, 1,\n2", ["x"]),
    ],
)
def test_c45s_second_attribute_is_a_feature_if_it_is_binary(read, tmp_path, declared, names):
    (tmp_path / "x.names").write_text(f"0,1.\nmolecule: a,b.\nsecond: {declared}.\nx: continuous.")
    assert read("a,0,1.5,0.\nb,1,2.5,1.", "x.data").feature_names == names


def test_c45_rows_with_mixed_line_ends_or_other_delimiters(read, tmp_path):
    (tmp_path / "x.names").write_text("no,yes.\nmolecule: a,b,c.\nx: continuous.")
    corpus = read("a,1.5,yes.\nb,2.5,yes.\r\nc,3.5,?\r\n", "x.data")
    assert corpus.labels.tolist() == ["yes", "yes", None]
    with pytest.raises(InputError, match="with ',' between them and in none"):
        read("a;1.5;yes.", "x.data")
