import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tami_dask import InputError, Notice, read_bags
from tami_dask.io.formats import parquet
from tests.helpers import assert_same_bags


def test_parquet_of_any_numeric_type_with_a_pandas_index(tmp_path):
    frame = pd.DataFrame(
        {
            "bag": pd.Categorical(["p", "p", "q"]),
            "label": [1.0, 1.0, np.nan],
            "a": np.array([1, 2, 3], dtype=np.uint8),
            "b": [True, False, True],
            "c": ["0.5", "1", "2"],
        },
        index=[5, 9, 2],
    )
    frame.to_parquet(tmp_path / "t.parquet")
    with pytest.warns(Notice, match="__index_level_0__"):
        corpus, y = read_bags(tmp_path / "t.parquet")
    assert_same_bags(corpus, [[[1, 1, 0.5], [2, 0, 1]], [[3, 1, 2]]])
    assert (corpus.ids.tolist(), y.tolist()) == (["p", "q"], [1, None])


def test_ids_that_became_floats(tmp_path):
    pq.write_table(pa.table({"bag": [1234567890123456.0, 0.5], "x": [1, 2]}), tmp_path / "t.pq")
    assert read_bags(tmp_path / "t.pq")[0].ids.tolist() == ["1234567890123456", "0.5"]
    pq.write_table(pa.table({"bag": [1.0, 2.0**60], "x": [1, 2]}), tmp_path / "t.pq")
    with pytest.raises(InputError, match=r"row 2: .* too large to have kept all its digits"):
        read_bags(tmp_path / "t.pq")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, None], "row 2: bag '8', column 'x' is NaN"),
        ([[1], [2, 3]], "row 2: .* list of 1 numbers"),
    ],
)
def test_a_bad_parquet_cell_is_named(tmp_path, cells, message):
    pq.write_table(pa.table({"bag": [7, 8], "x": cells}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read_bags(tmp_path / "t.parquet")


def test_parquet_rows_are_counted_across_its_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 1)
    vectors = [[row, -row] for row in range(9)]
    table = pa.table({"bag": list("aaaabbbbc"), "meta": [{"vector": v} for v in vectors]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    corpus, _ = read_bags(tmp_path / "t.parquet")
    assert_same_bags(corpus, [vectors[:4], vectors[4:8], vectors[8:]])
    assert corpus.feature_names == ["meta.vector[0]", "meta.vector[1]"]
    table = table.append_column("x", pa.array([0] * 7 + [None, 0]))
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    with pytest.raises(InputError, match="row 8: bag 'b'"):
        read_bags(tmp_path / "t.parquet")
