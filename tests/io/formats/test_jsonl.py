import json

import pytest

from tami_dask import InputError, Notice, read_bags
from tests.helpers import write_json_lines

ROWS = [{"bag": "a", "text": "one"}, {"bag": "b", "text": "two"}]


def test_rows_that_are_bags_are_not_joined_by_a_guessed_id(read):
    with pytest.raises(InputError, match="line 2: two bags have the id 'John'"):
        read('{"name": "John", "texts": ["hi"]}\n' * 2, "t.jsonl")
    assert read('{"bag": "John", "texts": ["hi"]}\n' * 2, "t.jsonl").texts(0) == ["hi", "hi"]


def test_json_fields_have_no_positions(read):
    with pytest.raises(InputError, match="no order"):
        read('{"who": "a", "text": "hi"}', "t.jsonl", bag_column=1)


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
    "text", [json.dumps(ROWS, indent=1), "[\n" + ",\n".join(map(json.dumps, ROWS))]
)
def test_a_json_array_is_refused_with_the_remedy(read, text):
    with pytest.raises(InputError, match=r"not JSON Lines.*jq -c"):
        read(text, "t.json", skip_bad_rows=True)
