import bz2
import gzip
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tami_dask import InputError, Notice, read_bags
from tami_dask.io.formats import parquet, text_files
from tami_dask.io.formats.compression import zstd
from tests.helpers import assert_same_bags

CLEAN = "bag,label,x,y\n007,a,1,2\n007,a,3,4.5\nNA,b,-1,1e3\n1e5,,0,0\n"
BAGS = [[[1, 2], [3, 4.5]], [[-1, 1000]], [[0, 0]]]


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
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("4.5", '"4,5"'),
        CLEAN.replace(",", ";").replace("\n", "\r\n").join(["sep=;\r\n", ""]),
        CLEAN.replace("007,a", ' "007" , "a"'),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",,", ',"",').replace(",", "   "),
        "# exported on Monday, at noon\n" + CLEAN,
        "# " + CLEAN,
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n")).encode("utf-16-be"),
        CLEAN.encode("utf-32"),
    ],
    ids=repr,
)
def test_a_table_as_people_save_it(read, text):
    assert_is_the_clean_table(read(text))


@pytest.mark.parametrize(
    "title", ["Results\n", "Results,,,\n,,,\n", "Bag, label and sizes\n", "Run 7\n\nby,me,in,May\n"]
)
def test_a_title_above_the_header_is_left_out_aloud(read, title):
    with pytest.warns(Notice, match="above the table"):
        assert_is_the_clean_table(read(title + CLEAN))


@pytest.mark.parametrize(
    "text",
    [
        '"bag" "label" "x" "y"\n"1" "007" "a" 1 2\n"2" "007" "a" 3 4.5\n'
        '"3" "NA" "b" -1 1e3\n"4" "1e5" "" 0 0',
        CLEAN.replace("\n", ",\n").replace("y,", "y"),
    ],
    ids=["row names from R", "a delimiter after each row"],
)
def test_a_column_without_a_cell_in_the_header(read, text):
    with pytest.warns(Notice, match="left out ''"):
        assert_is_the_clean_table(read(text))


def test_true_and_false_are_numbers(read):
    assert read("bag,x\na,TRUE\na,false\na,2")[0].tolist() == [[1], [0], [2]]


def test_zstd_with_a_long_window_and_a_leading_skippable_frame(read):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    packed = packer.compress(CLEAN.encode()) + packer.flush()
    assert_is_the_clean_table(read(b"\x50\x2a\x4d\x18\0\0\0\0" + packed, "table.csv.zst"))


def test_ids_that_became_floats(tmp_path):
    pq.write_table(pa.table({"bag": [1234567890123456.0, 0.5], "x": [1, 2]}), tmp_path / "t.pq")
    assert read_bags(tmp_path / "t.pq")[0].ids.tolist() == ["1234567890123456", "0.5"]
    pq.write_table(pa.table({"bag": [1.0, 2.0**60], "x": [1, 2]}), tmp_path / "t.pq")
    with pytest.raises(InputError, match=r"row 2: .* too large to have kept all its digits"):
        read_bags(tmp_path / "t.pq")


def test_another_encoding_by_name(read):
    assert read("bag,x\nZoë €,1".encode("cp1252"), encoding="cp1252").ids.tolist() == ["Zoë €"]
    assert_is_the_clean_table(read(CLEAN.encode("utf-16-le"), encoding="utf-16-le"))
    with pytest.raises(InputError, match="--encoding klingon is unknown"):
        read(CLEAN, encoding="klingon")


def test_a_comma_that_may_part_thousands_needs_the_option(read):
    with pytest.raises(InputError, match=r"'1,234'.*--decimal-comma"):
        read("bag;x\na;1,234")
    assert read("bag;x\na;1,234", decimal_comma=True)[0].tolist() == [[1.234]]
    with pytest.raises(InputError, match=r"line 1202: .*'1\.234'.*has decimal commas"):
        read("bag;x\n" + "a;0,5\n" * 1200 + "a;1.234")


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda b: pa.compress(b, "zstd", True))],
)
def test_compressed_files(read, suffix, pack):
    packed = pack(CLEAN[:20].encode()) + pack(CLEAN[20:].encode())
    assert_is_the_clean_table(read(packed, f"table.csv.{suffix}"))
    with pytest.raises(InputError, match="cannot be read to its end"):
        read(packed[:-6], f"table.csv.{suffix}")


def test_an_oddly_named_file(read):
    assert_is_the_clean_table(read(CLEAN, "table.dat", format="csv"))
    with pytest.raises(InputError, match="--format"):
        read(CLEAN, "table.dat")


def test_a_quoted_line_break_is_part_of_its_cell(read):
    assert read('bag,x\n"two\nlines",1\nb,2\n').ids.tolist() == ["two\nlines", "b"]


def test_a_row_of_totals_is_left_out_if_it_holds_the_sums(read):
    table = "bag,label,x\na,1,0.5\nb,1,2\nTotal,2,"
    with pytest.warns(Notice, match="left out 'Total'"):
        assert read(table + "2.5").ids.tolist() == ["a", "b"]
    with pytest.warns(Notice, match="'Total' is read as a bag"):
        assert read(table + "7").ids.tolist() == ["a", "b", "Total"]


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
        (CLEAN.replace(",", ";").replace("-1", "1,5"), "'1,5'.*decimals with a point"),
        (CLEAN.replace("a,3", "b,3"), "line 3: bag '007' has conflicting labels, 'a' earlier"),
        (CLEAN + "007,,1,1\n", "line 6: bag '007' has conflicting labels"),
        (CLEAN.replace("NA", ""), "line 4: the bag column 'bag' is empty"),
        (CLEAN.replace(",1e3", ""), "line 4: the row has 3 cells, but the table has 4"),
        (CLEAN.replace("NA", '"NA'), "line 4: a quote is not closed"),
        ('x,bag,label\n1,a,"no\n2,b,no\n3,c,yes\n', "line 2: a quote is not closed"),
        ('bag,x\na,1\n"b,2\nc,3\n"d,4\n', "line 3: a quote is not closed"),
        (CLEAN.replace("bag", "who"), "no column named 'bag'.*--bag-column"),
        (CLEAN.replace(",x,", ",class,"), "'label', 'class'.*--label-column"),
        (CLEAN.replace(",x,", ",y,"), "several columns named 'y'"),
        ("bag,label\n1,a\n", "no feature columns"),
        ("bag,label,x\n", "no rows"),
        ("bag,label,x", "no rows"),
        ("", "no rows"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a byte order mark"),
        (b"PK\x03\x04", "Excel workbook"),
        ("bag,x,y\n" + "a,1,2,3\n" * 5, "line 2: the row has 4 cells"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "line 4: it is not UTF-8.*--encoding cp1252"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_bags_and_line_numbers_across_many_batches(read, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_BYTES", 64)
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
    [
        ([1, None], "row 2: bag '8', column 'x' is NaN"),
        ([[1], [2, 3]], "row 2: .* list of 1 numbers"),
    ],
)
def test_a_bad_parquet_cell_is_named(tmp_path, cells, message):
    pq.write_table(pa.table({"bag": [7, 8], "x": cells}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read_bags(tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["t.parquet", "t.mat"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read(CLEAN, name)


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


def test_skipped_rows_are_counted_and_listed(read, caplog):
    bad = [b"q,b,x,1", b",b,1,1", b"q,b,1", b'q,"b,1,1', b"q,b,nan,1", b"\xe9,b,1,1", b"q,b,1,y"]
    lines = CLEAN.encode().splitlines()
    with pytest.warns(Notice, match="Skipped 7 bad row"):
        corpus = read(b"\n".join([*lines[:2], *bad, *lines[2:]]), skip_bad_rows=True)
    assert_is_the_clean_table(corpus)
    listed = [int(line) for line in re.findall(r"Skipped .*table.csv, line (\d+): ", caplog.text)]
    assert sorted(listed) == list(range(3, 10))


def test_limits_are_refused_by_name(read, monkeypatch):
    with pytest.raises(InputError, match="200,002 columns; a table may have 200,000"):
        read("bag" + ",x" * 200_001)
    monkeypatch.setattr(text_files, "CHUNK_BYTES", 100)
    monkeypatch.setattr(text_files, "LONGEST_ROW_BYTES", 2000)
    with pytest.raises(InputError, match="line 3: the row is longer than"):
        read('bag,x\na,1\n"b,2\n' + "c,3\n" * 1000)
