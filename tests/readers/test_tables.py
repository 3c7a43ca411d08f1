import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tami_dask import InputError, Notice, read_bags
from tami_dask.readers import delimited
from tests.helpers import assert_same_bags

CLEAN = "bag,label,x,y\n007,a,1,2\n007,a,3,4.5\nNA,b,-1,1e3\n1e5,,0,0\n"
BAGS = [[[1, 2], [3, 4.5]], [[-1, 1000]], [[0, 0]]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_bags(tmp_path / name, **options)[0]

    return write_and_read


def assert_is_the_clean_table(corpus):
    assert_same_bags(corpus, BAGS)
    assert corpus.ids.tolist() == ["007", "NA", "1e5"]
    assert corpus.labels.tolist() == ["a", "b", None]
    assert corpus.feature_names == ["x", "y"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\ufeff\n" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("007", '"007"'),
        CLEAN.replace("bag,label", "Bag ID,CLASS"),
        "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    ],
    ids=repr,
)
def test_a_table_as_people_save_it(read, text):
    assert_is_the_clean_table(read(text))


def test_compressed_and_oddly_named_files(read):
    assert_is_the_clean_table(read(gzip.compress(CLEAN.encode()), "table.csv.gz"))
    assert_is_the_clean_table(read(CLEAN, "table.dat", format="csv"))
    with pytest.raises(InputError, match="--format"):
        read(CLEAN, "table.dat")


def test_a_quoted_line_break_is_part_of_its_cell(read):
    assert read('bag,x\n"two\nlines",1\nb,2\n').ids.tolist() == ["two\nlines", "b"]


def test_a_row_of_totals_is_pointed_out(read):
    with pytest.warns(Notice, match="'Total' is read as a bag"):
        read(CLEAN + "Total,,3,1006.5\n")


def test_columns_by_option(read):
    text = "who,y_true,x,note,y\n007,a,1,hi,2\n007,a,3,,4.5\nNA,b,-1,,1e3\n1e5,,0,,0\n"
    options = {"bag_column": "who", "label_column": "Y_TRUE", "exclude_columns": ["note"]}
    assert_is_the_clean_table(read(text, **options))


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "instance_id", "Instance Label"])
def test_a_column_that_is_plainly_no_feature_is_left_out_aloud(read, name):
    lines = CLEAN.splitlines()
    text = "\n".join(f"{i if i else name},{line}" for i, line in enumerate(lines))
    with pytest.warns(Notice, match=f"left out {name!r}"):
        assert_is_the_clean_table(read(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.5", "nan"), r"table\.csv, line 3: bag '007', column 'y' is NaN"),
        (CLEAN.replace("4.5", ""), "line 3: bag '007', column 'y' is NaN or missing"),
        (CLEAN.replace("-1", "-inf"), "line 4: bag 'NA', column 'x' is infinite"),
        (CLEAN.replace("\n", "\n\n").replace("-1", "x"), "line 7: bag 'NA', column 'x' holds 'x'"),
        (CLEAN.replace(",", ";").replace("4.5", "4,5"), "'4,5'.*decimals with a point"),
        (CLEAN.replace("a,3", "b,3"), "line 3: bag '007' has conflicting labels, 'a' earlier"),
        (CLEAN + "007,,1,1\n", "line 6: bag '007' has conflicting labels"),
        (CLEAN.replace("NA", ""), "line 4: the bag column 'bag' is empty"),
        (CLEAN.replace(",1e3", ""), "line 4 has 3 cells, but the header has 4"),
        (CLEAN.replace("NA", '"NA'), "line 4: a quote is not closed"),
        ('x,bag,label\n1,a,"no\n2,b,no\n3,c,yes\n', "line 2: a quote is not closed"),
        ('bag,x\na,1\n"b,2\nc,3\n"d,4\n', "line 3: a quote is not closed"),
        (CLEAN.replace("bag", "who"), "no column named 'bag'.*--bag-column"),
        (CLEAN.replace(",x,", ",class,"), "'label', 'class'.*--label-column"),
        (CLEAN.replace(",x,", ",y,"), "several columns named 'y'"),
        ("bag,label\n1,a\n", "no feature columns"),
        ("bag,label,x\n", "no rows"),
        ("bag,label,x", "no rows"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_bags_and_line_numbers_across_many_batches(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    ids = ["a"] * 3 + ["long"] * 90 + list("bcdefghijklmnopq")
    text = "bag,x\n" + "".join(f"{bag},{row}\n" for row, bag in enumerate(ids))
    expected = np.split(np.arange(len(ids))[:, None], [3, *range(93, len(ids))])
    assert_same_bags(read(text), expected)
    with pytest.raises(InputError, match="line 102: bag 'i'"):
        read(text.replace(",100\n", ",nan\n"))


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


@pytest.mark.parametrize(
    ("cells", "message"),
    [([1, None], "row 2: bag '8', column 'x' is NaN"), ([[1], [2]], "row 1: .* not a number")],
)
def test_a_bad_parquet_cell_is_named(tmp_path, cells, message):
    pq.write_table(pa.table({"bag": [7, 8], "x": cells}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read_bags(tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["t.parquet", "t.mat", "t.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read(CLEAN, name)
