import numpy as np
import pytest

from tami_dask import InputError, ingest


def table_with(column):
    random = np.random.default_rng(0)
    rows = [f"b{row // 3},{row // 3 % 2},{column(row)},{random.integers(9)}" for row in range(90)]
    return "\n".join(["bag,label,n,x", *random.permutation(rows[::3]), *rows[1::3], *rows[2::3]])


@pytest.mark.parametrize(
    ("column", "charge"),
    [
        (lambda row: row * 7 % 90, "numbers the rows"),
        (lambda row: row + row // 4, "numbers the rows"),
        (lambda row: (row + row // 3) % 3 + 1, "numbers the instances"),
        (lambda row: int(row % 6 == 4), "gives the bags' labels away"),
        (lambda row: int(row % 6 == 4 and row > 4), "gives the bags' labels away"),
    ],
)
def test_a_column_whose_values_are_no_feature_stops(tmp_path, read, column, charge):
    text = table_with(column)
    with pytest.raises(InputError, match=f"'n' {charge}.*--exclude-column 'n'.*--keep-column"):
        read(text)
    with pytest.raises(InputError, match=charge):
        read(text, sparse=True)
    with pytest.raises(InputError, match=charge):
        ingest(tmp_path / "table.csv", tmp_path / "store", shard_size=600)
    assert read(text, keep_columns="n").feature_names == ["n", "x"]
    assert read(text, exclude_columns="n").feature_names == ["x"]


def test_a_merely_informative_column_is_a_feature(read):
    assert read(table_with(lambda row: int(row % 6 == 4 or row in (0, 6, 12)))).feature_names == [
        "n",
        "x",
    ]
