import gzip

import numpy as np
import pytest

from tami_dask import InputError, Notice, read_bags
from tests.helpers import assert_same_bags


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "bags.svm").write_text(text)
        return read_bags(tmp_path / "bags.svm", **options)

    return read_text


def test_rows_are_gathered_and_stay_sparse(read):
    corpus, y = read("# made up\n0:007:1 3:2 1:.5 # one\n\n1:7:-1\t2:1e1  3:0\n2:007:+1\n")
    assert_same_bags(corpus, [[[0.5, 0, 2], [0, 0, 0]], [[0, 10, 0]]])
    assert (corpus.ids.tolist(), y.tolist()) == (["007", "7"], [1, -1])
    assert corpus[1].nnz == 1


def test_the_line_of_counts_sets_the_width(tmp_path):
    (tmp_path / "x.svm.gz").write_bytes(gzip.compress(b"1 4\r\n0:a: 2:5\r\n"))
    corpus, y = read_bags(tmp_path / "x.svm.gz")
    assert_same_bags(corpus, [[[0, 5, 0, 0]]])
    assert y is None


def test_a_bag_is_positive_if_any_instance_is(read):
    with pytest.warns(Notice, match="differ within 1 of 2 bags.*'1' if any"):
        assert read("0:a:-1 1:1\n1:b:-1 1:1\n2:a:1 1:1")[1].tolist() == [1, -1]


def test_bags_stay_whole_across_batches(read, monkeypatch):
    monkeypatch.setattr("tami_dask.io.formats.svm.BATCH_BYTES", 1)
    monkeypatch.setattr("tami_dask.io.formats.batches.BATCH_BYTES", 1)
    text = "0:a:1 1:1\n1:b:0 1:2\n2:a:1 1:3\n3:c:1 2:4\n"
    assert_same_bags(read(text)[0], [[[1, 0], [3, 0]], [[2, 0]], [[0, 4]]])
    with pytest.raises(InputError, match="line 2: bag 'b'"):
        read(text.replace("1:2", "1:nan"))


def test_bags_of_two_files_are_never_joined(tmp_path):
    paths = [tmp_path / "train.svm", tmp_path / "test.svm"]
    for path in paths:
        path.write_text("0:0:1 1:1\n")
    with pytest.raises(InputError, match="two bags have the id '0'"):
        read_bags(paths)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1:b:1 1:x", "'1:x' is not index:value"),
        ("1:b:1 1:1_0", "'1:1_0' is not"),
        ("1:b:1 1:2:3 4", "'1:2:3' is not"),
        ("1:b:1 1:2\x1c3\x1c4", "is not index:value"),
        ("1:b:1 1.5:2", "'1.5:2' is not"),
        ("1:b:1 -1:2", "'-1:2' is not"),
        ("1:b:1 1:1 2:", "'2:' is not"),
        ("1:b:1 2:1 1:1 2:1", "index 2 is given twice"),
        ("1:b:1 4:1", "beyond the 3 features"),
        (f"1:b:1 {2**26 + 1}:1", "above the limit"),
        (f"1:b:1 {'9' * 400}:1", "above the limit"),
        ("1::1 1:1", "begins with '1::1'"),
        ("1 1:1", "begins with '1'"),
    ],
)
def test_a_bad_row_is_named_or_skipped(read, caplog, row, message):
    text = f"2 3\n0:a:1 1:1\n{row}\n"
    with pytest.raises(InputError, match=rf"bags\.svm, line 3: .*{message}"):
        read(text)
    with pytest.warns(Notice, match="Skipped 1 bad row"):
        assert_same_bags(read(text, skip_bad_rows=True)[0], [[[1, 0, 0]]])
    assert caplog.text.count("line 3") == 1


def test_skipping_a_witness_keeps_its_bag_positive(read):
    with pytest.warns(Notice, match="if any instance|Skipped 1"):
        assert read("0:a:0 1:1\n1:a:1 1:x", skip_bad_rows=True)[1].tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("+1 1:0.5 2:1\n", "line 1: this is plain SVMlight"),
        ("0:a:1 1:1\n1:a:1 0:1\n", "line 2: it has index 0"),
        ("2 3\n0:a:1 1:1\n", "announces 2 instances, but 1 follow"),
        ("1 3\n0:a:1 1:1\n1:a:1 1:1\n", "announces 1 instances, but 2 follow"),
        ("1 99999999999\n0:a:1 1:1\n", "99,999,999,999 features"),
        ("0:a:1\n", "has no features"),
        ("0:a:1 1:1\n1:a:2 1:1\n2:b:3 1:1\n", "line 2: bag 'a'.*more than two labels"),
    ],
)
def test_a_fault_of_the_whole_file_cannot_be_skipped(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, skip_bad_rows=True)


def test_the_published_file_agrees_with_its_matlab_twin(real_data):
    corpus, y = read_bags(real_data / "formats/elephant.svm.gz")
    twin, twin_y = read_bags(real_data / "formats/elephant_100x100_matlab.mat")
    n_instances = sum(bag.shape[0] for bag in corpus)
    assert (len(y), sum(y == 1), n_instances, corpus.schema.n_features) == (200, 100, 1391, 230)
    assert_same_bags(corpus, twin)
    np.testing.assert_array_equal(y, twin_y)
