import numpy as np
import pytest
from scipy.io import savemat

from tami_dask import InputError, ingest, read_bags
from tests.helpers import assert_same_bags, labelled_bags, write_table

BAGS, Y = labelled_bags(12)


def test_named_files_line_up_with_each_other_after_an_unnamed_one(tmp_path):
    np.save(tmp_path / "1.npy", [[1, 2]])
    (tmp_path / "2.csv").write_text("bag,x,y\nb,3,4")
    (tmp_path / "3.csv").write_text("bag,y,x\nc,6,5")
    assert_same_bags(read_bags(tmp_path)[0], [[[1, 2]], [[3, 4]], [[5, 6]]])


def test_sparse_files_are_as_wide_as_the_widest_or_the_model(tmp_path, cli):
    (tmp_path / "1.svm").write_text("0:a:1 1:1")
    (tmp_path / "2.svm").write_text("0:b:0 3:2")
    (tmp_path / "3.svm").write_text("0:c:0 2:3")
    for sparse in True, False:
        corpus, _ = read_bags(tmp_path, sparse=sparse)
        assert_same_bags(corpus, [[[1, 0, 0]], [[0, 0, 2]], [[0, 3, 0]]])
    cli("fit", tmp_path / "*.svm", "--out", tmp_path / "model")
    whole = cli("predict", tmp_path / "model", tmp_path).rows
    assert cli("predict", tmp_path / "model", tmp_path / "1.svm").rows == whole[:1]


def test_bags_without_ids_are_numbered_through_all_files(tmp_path):
    cells = np.empty((1, 2), dtype=object)
    cells[0, 0], cells[0, 1] = np.eye(2), 1
    for name in "ab":
        savemat(tmp_path / f"{name}.mat", {"data": cells})
    assert ingest(tmp_path, tmp_path / "s", keep_last_column=True).ids.tolist() == ["0", "1"]


def test_files_must_agree_on_their_features_and_not_repeat(tmp_path):
    first = write_table(tmp_path / "a.csv", BAGS, Y)
    other = write_table(tmp_path / "b.csv", BAGS, Y, names=list("vwxyz"))
    with pytest.raises(InputError, match=r"b\.csv has other features than .*a\.csv"):
        read_bags([first, other])
    with pytest.raises(InputError, match="given twice"):
        read_bags([first, first])
