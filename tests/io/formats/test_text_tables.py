import csv
import io
import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tami_dask import InputError, Notice, read_bags
from tami_dask.io.formats import text_files
from tests.helpers import assert_same_bags, texts_by_id, write_json_lines

BAGS = {"007": ['She said "tea, please".', "two\nlines"], "NA": [""], "1e5": ["Ünïcode 😀"]}
LABELS = {"007": "a", "NA": "b", "1e5": None}
LONG = [{"bag": bag, "label": LABELS[bag], "text": t} for bag, texts in BAGS.items() for t in texts]
WIDE = [{"id": bag, "label": LABELS[bag], "texts": texts} for bag, texts in BAGS.items()]


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return file.getvalue()


def test_every_form_gives_the_same_bags(tmp_path, read):
    corpora = [read(as_csv(LONG)), read(as_csv(LONG, delimiter="\t").encode("utf-16"))]
    corpora.append(read(as_csv(LONG, lineterminator="\n").replace("\n", "\r\n")))
    for rows in LONG, WIDE:
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
        paths = tmp_path / "t.parquet", write_json_lines(tmp_path / "t.jsonl", rows)
        corpora += [read_bags(path)[0] for path in paths]
    for corpus in corpora:
        assert texts_by_id(corpus) == BAGS
        assert corpus.labels.tolist() == list(LABELS.values())
        assert_same_bags(corpus, list(read_bags(list(BAGS.values()))[0]))


@given(
    texts=st.lists(st.text('ab ,;"\n\t', max_size=8).map(str.strip), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_bytes=st.integers(1, 60),
)
def test_csv_cut_anywhere_keeps_its_cells_and_line_numbers(
    tmp_path_factory, texts, delimiter, quoting, chunk_bytes
):
    path = tmp_path_factory.mktemp("cut") / "t.csv"
    rows = [{"bag": "x", "text": text, "note": text[::-1]} for text in texts]
    content = as_csv(rows, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    with mock.patch.object(text_files, "CHUNK_BYTES", chunk_bytes):
        path.write_text(content)
        assert texts_by_id(read_bags(path, hash_width=8, quotes=True)[0]) == {"x": texts}
        path.write_text(content + delimiter.join(["", "no", "id"]))
        with pytest.raises(InputError, match=f"line {content.count(chr(10)) + 1}: the bag column"):
            read_bags(path, quotes=True)


def test_quotes_as_ordinary_characters(read):
    text = 'bag\ttext\na\t"Stop," he said\na\ta 5" disk\n'
    with pytest.raises(InputError, match=r"line 2: a quote .* --no-quotes"):
        read(text)
    assert read(text, quotes=False).texts(0) == ['"Stop," he said', 'a 5" disk']


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_two_stray_quotes_swallow_no_rows(read, order):
    rows = [["bag", "label", "text"], ["a", "1", '"Best'], ["b", "0", "no"], ["c", "0", 'my 27"']]
    text = "\n".join("\t".join(row[index] for index in order) for row in rows)
    with pytest.raises(InputError, match=r"line 2: .* further rows.*--no-quotes.*--quotes"):
        read(text, skip_bad_rows=True)
    assert (len(read(text, quotes=False)), len(read(text, quotes=True))) == (3, 1)


def test_a_lone_carriage_return_ends_no_row(read):
    assert read("bag,text\na,one\rtwo\r\na,three\n").texts(0) == ["one\rtwo", "three"]


def test_quotes_escaped_as_by_spark_get_their_remedy(read):
    with pytest.raises(InputError, match=r"line 2: .*Spark"):
        read('bag,text\na,"say \\"hi\\", then"')


def test_rows_that_are_bags_are_not_joined_by_a_guessed_id(read):
    with pytest.raises(InputError, match="line 2: two bags have the id 'John'"):
        read('{"name": "John", "texts": ["hi"]}\n' * 2, "t.jsonl")
    assert read('{"bag": "John", "texts": ["hi"]}\n' * 2, "t.jsonl").texts(0) == ["hi", "hi"]


def test_json_fields_have_no_positions(read):
    with pytest.raises(InputError, match="no order"):
        read('{"who": "a", "text": "hi"}', "t.jsonl", bag_column=1)


def test_a_bad_row_of_several_lines_is_skipped_whole(read):
    text = b'bag,text,note\na,"one\ntw\xf6\nthree",x\nb,"four\nfive","x"y\nc,fine,x\n'
    with pytest.warns(Notice, match=r"Skipped 2 bad row.*line 3.*line 6"):
        assert texts_by_id(read(text, skip_bad_rows=True)) == {"c": ["fine"]}


def test_the_header_of_a_joined_file_is_no_bag(read):
    with pytest.raises(InputError, match="line 3: the header is repeated"):
        read("\ufeffbag,label,text\na,1,hi\n" * 2)


@pytest.mark.parametrize(
    ("table", "bag"), [('text\n"It is. It was."', "0"), ("id,label,text\nd,1,It is. It was.", "d")]
)
def test_a_document_a_row_is_split(read, table, bag):
    assert texts_by_id(read(table, split="sentences")) == {bag: ["It is.", "It was."]}


def test_json_ids_stay_as_typed_whatever_their_types(read):
    ids = "7", '"007"', "1e5", "1.50", '"2020-01-01"', "12345678901234567890123", "true"
    for first in range(len(ids)):
        rotated = ids[first:] + ids[:first]
        corpus = read("\n".join(f'{{"bag": {i}, "text": "hi"}}' for i in rotated), "t.jsonl")
        assert corpus.ids.tolist() == [spelled.strip('"') for spelled in rotated]


def test_inner_fields_and_fields_that_do_not_matter(tmp_path):
    rows = [
        {"user": {"id": 2**60 + n}, "full_text": "hi", "geo": geo} for n, geo in enumerate([1, {}])
    ]
    corpus, _ = read_bags(
        write_json_lines(tmp_path / "t.json", rows), bag_column="user.id", text_column="full_text"
    )
    assert corpus.ids.tolist() == [str(2**60), str(2**60 + 1)]


@pytest.mark.parametrize(("field", "options"), [("Label", {}), ("y", {"label_column": "y"})])
def test_labels_that_begin_late_in_a_file_are_found(tmp_path, field, options):
    rows = [{"bag": n, "text": 'my "label": none'} for n in range(300)]
    path = write_json_lines(tmp_path / "t.jsonl", [*rows, {"bag": "z", "text": "", field: 1}])
    assert read_bags(path, **options)[1].tolist() == [None] * 300 + [1]


def test_numbers_in_json(tmp_path):
    rows = [{"bag": "a", "x": 1, "v": [True, 0.5]}] * 250 + [{"bag": "a", "x": "2", "v": [3, 4]}]
    corpus, _ = read_bags(write_json_lines(tmp_path / "t.jsonl", rows))
    assert corpus[0][-2:].tolist() == [[1, 1, 0.5], [2, 3, 4]]
    rows = [{"bag": "a", "x": 1}] * 250 + [{"bag": "a", "x": 2, "y": 3}]
    with pytest.raises(InputError, match=r"line 251: .* lack the field 'y'"):
        read_bags(write_json_lines(tmp_path / "t.jsonl", rows))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"bag": "a", "text": "cut', "not valid JSON"),
        ('{"bag": "a", "text": "x"}{"bag": "a", "text": "y"}', "not valid JSON"),
        ("[1]", "no JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"bag": "a"}', "lacks a text"),
        ('{"bag": "a", "text": []}', "list in 'text' is empty"),
        ('{"bag": "a", "text": ["x", null]}', "lacks a text"),
        ('{"text": "x"}', "the bag column 'bag' is empty"),
        ('{"bag": ["a"], "text": "x"}', "a single value belongs"),
        ('{"bag": "a", "text": "x", "text": "y"}', "same field twice"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_json_line_is_named_or_skipped(read, line, message):
    good = json.dumps({"bag": "a", "text": "fine"})
    text = f"{good}\n\n{line}\n{good}\n"
    with pytest.raises(InputError, match=rf"t\.jsonl, line 3: .*{message}"):
        read(text, "t.jsonl")
    with pytest.warns(Notice, match=r"Skipped 1 bad row.*line 3"):
        assert read(text, "t.jsonl", skip_bad_rows=True).texts(0) == ["fine", "fine"]


def test_half_an_emoji_is_replaced_aloud(read):
    with pytest.warns(Notice, match="U\\+FFFD"):
        assert read(r'{"bag": 1, "text": "so \ud83d"}', "t.jsonl").texts(0) == ["so \ufffd"]


@pytest.mark.parametrize(
    "text", [json.dumps(LONG, indent=1), "[\n" + ",\n".join(map(json.dumps, LONG))]
)
def test_a_json_array_is_refused_with_the_remedy(read, text):
    with pytest.raises(InputError, match=r"not JSON Lines.*jq -c"):
        read(text, "t.json", skip_bad_rows=True)
