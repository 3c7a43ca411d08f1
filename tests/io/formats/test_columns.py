import numpy as np
import pytest

from tami_dask import InputError, Notice, ingest, read_bags
from tests.helpers import assert_same_bags

HEADERLESS = "1,a,0.5,2\n1,a,1.5,4\n0,b,3,1\n"
BAGS = [[[0.5, 2], [1.5, 4]], [[3, 1]]]


@pytest.mark.parametrize("columns", [(2, 1), ("2", "1"), (-3, "-4")])
def test_a_headerless_table_by_position(read, columns):
    corpus = read(HEADERLESS, bag_column=columns[0], label_column=columns[1])
    assert_same_bags(corpus, BAGS)
    assert (corpus.labels.tolist(), corpus.feature_names) == ([1, 0], None)


def test_ids_that_begin_like_comments(read):
    corpus = read("#tea\thi there\n#tea\tho\n#rain\tno", bag_column=1, text_column=2)
    assert corpus.ids.tolist() == ["#tea", "#rain"]


def test_positions_under_a_header(read):
    corpus = read("kind,who,x,y\n" + HEADERLESS, bag_column=2, label_column=1, exclude_columns=3)
    assert (len(corpus), corpus.feature_names) == (2, ["y"])


@pytest.mark.parametrize("first_row", ["0,1,2,3", "kind,who,400.5,401"])
def test_a_first_row_that_could_be_either_needs_the_option(read, first_row):
    text = f"{first_row}\n" + "cat,a,0.5,2\ncat,a,1.5,4\ndog,b,3,1\n"
    with pytest.raises(InputError, match="--header or --no-header"):
        read(text, bag_column=2, label_column=1)
    assert_same_bags(read(text, bag_column=2, label_column=1, header=True), BAGS)
    assert len(read(text, bag_column=2, label_column=1, header=False)) == 3


def test_comments_can_name_the_columns(read):
    names = "Bag ID", "Bag class label", "Instance ID"
    comments = "".join(f"% Column{n}: {name}\n" for n, name in enumerate(names, 1))
    with pytest.warns(Notice, match="left out 'Instance ID'"):
        corpus = read(comments + "a 1 1 0.5 2 \na 1 2  1.5 4\n b 0 3 3 1\n", "table.txt")
    assert_same_bags(corpus, BAGS)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEADERLESS, {}, "--bag-column.*by position"),
        (HEADERLESS, {"bag_column": 0}, "Count from 1"),
        (HEADERLESS, {"bag_column": 5}, "columns 1 to 4"),
        (HEADERLESS, {"bag_column": 2, "label_column": 2}, "cannot be both"),
        ("user,label,text\na,1,hi", {}, "--bag-column.*--split"),
        ("bag,body,title_text,post\na,hi,hi,hi", {}, "'body', 'post'.*--text-column"),
        ("bag,comment,x\na,fine,1", {}, "--text-column comment.*--exclude-column comment"),
        ("bag,tile_index,x\na,7,0.5", {}, "--exclude-column 'tile_index' or --keep-column"),
        ("spam,Win now.\nham,Hi\nham,Bye", {"label_column": 1, "text_column": 2}, "--header or"),
        ("1,a\n1,a,2,3\n1,a,2,3", {"bag_column": 2}, "line 1: the row has 2 cells|may be a header"),
        (
            "1,a\n1,a,2,3\n1,a,2,3",
            {"bag_column": 2, "header": False},
            "line 1: the row has 2 cells",
        ),
        ("1,a,2,3\n1,a,,3", {"bag_column": 2, "label_column": 1}, "column '3' is NaN"),
        ("bag,remark\na,fine", {}, "not a number.*--text-column"),
    ],
)
def test_what_is_ambiguous_stops_and_names_the_flag(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_names_that_end_like_an_id_or_a_label(read):
    with pytest.warns(Notice, match="left out 'patch_id', 'patchLabel'"):
        corpus = read("bag,patch_id,patchLabel,refractive_index,acid\na,7,1,1.33,2")
    assert corpus.feature_names == ["refractive_index", "acid"]


@pytest.mark.parametrize(
    "text",
    [
        "id,label,text\n1,bag,Roomy.\n2,bag,Flat.",
        "id\tlabel\ttext\n1\tbag\tRoomy, bag, and more\n2\tbag\tFlat, label, too",
        'id,label,text\n1,bag,"Roomy; bag; text"\n2,bag,Flat.',
    ],
)
def test_a_cell_that_says_bag_displaces_no_header(read, text):
    assert read(text, split="lines").labels.tolist() == ["bag", "bag"]


def test_a_count_named_like_text_is_a_feature(read):
    assert read("bag,comments,posts\na,3,4").feature_names == ["comments", "posts"]


def test_the_choice_is_printed(read, caplog):
    caplog.set_level("INFO", "tami_dask")
    read("BAG_ID,Class,Text,likes\na,1,hi there,3")
    assert "bags from 'BAG_ID', labels from 'Class', text from 'Text'" in caplog.text
    assert "'likes' is not used" in caplog.text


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


def test_c45(tmp_path, read):
    names = "no,yes. | the classes\nmolecule: a,b.\npose: 1,2.\nx: continuous.\ny: continuous.\n"
    (tmp_path / "set.names").write_text(names)
    corpus = read("a,1,0.5,2,yes.\na, 2, 1.5, 4, yes. | a note\nb,1,3,1,?\n", "set.data")
    for found in corpus, read_bags(tmp_path)[0], read_bags(sorted(tmp_path.iterdir()))[0]:
        assert_same_bags(found, BAGS)
        assert (found.labels.tolist(), found.feature_names) == (["yes", None], ["x", "y"])


@pytest.mark.filterwarnings("ignore:.*left out 'Instance ID'")
@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("musk1.csv", {"label_column": 1, "bag_column": 2}, (92, 47, 476, 166)),
        ("musk1.data", {}, (92, 47, 476, 166)),
        ("musk1.names", {}, (92, 47, 476, 166)),
        ("rec_sport_hockey.txt.gz", {}, (100, 50, 1982, 200)),
        ("rec_sport_hockey.txt.gz", {"bag_column": 1, "label_column": 2}, (100, 50, 1982, 200)),
    ],
)
def test_published_counts(real_data, name, options, counts):
    corpus, y = read_bags(real_data / "formats" / name, **options)
    assert (len(corpus), y.sum(), *np.vstack(list(corpus)).shape) == counts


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
