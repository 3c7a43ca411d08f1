import gzip

import numpy as np
import pytest

from tami_dask import InputError, Notice, ingest, read_bags
from tests.helpers import texts_by_id


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write


def test_a_text_file_a_bag(folder):
    root = folder(
        {
            "ham/10.txt": "one\r\n\r\n two \r\n",
            "ham/9.txt.gz": gzip.compress(b"three"),
            "spam/007.txt": "vier".encode("utf-16"),
            "spam/.DS_Store": "",
        }
    )
    for source in root, root / "*/*", root / "**/*.txt*", root / "*":
        corpus, y = read_bags(source)
        expected = {"9": ["three"], "10": ["one", "two"], "007": ["vier"]}
        assert list(texts_by_id(corpus).items()) == list(expected.items())
        assert y.tolist() == ["ham", "ham", "spam"]
    assert read_bags(root / "ham")[1] is None


def test_a_folder_a_bag(folder):
    root = folder({"ham/ann/1.txt": "a b.\nc d.", "ham/ann/2.txt": "", "spam/bob/1.txt": "ef"})
    corpus, y = read_bags(root)
    assert texts_by_id(corpus) == {"ann": ["a b.\nc d.", ""], "bob": ["ef"]}
    assert y.tolist() == ["ham", "spam"]
    corpus, y = read_bags(root / "ham", format="documents", split="lines")
    assert (texts_by_id(corpus), y) == ({"ann": ["a b.", "c d.", ""]}, None)


def test_a_bag_file_is_split_as_a_whole(folder):
    root = folder({"ham/a.txt": "One line\nwraps. Next.\n\nLast."})
    assert read_bags(root, split="sentences")[0].texts(0) == ["One line\nwraps.", "Next.", "Last."]
    assert read_bags(root, split="paragraphs")[0].texts(0) == ["One line\nwraps. Next.", "Last."]


@pytest.mark.parametrize("tail", ["1.txt", "1/post.txt"])
def test_bags_of_one_name_in_two_folders_stay_apart(folder, tail):
    with pytest.warns(Notice, match="every id begins with its folder"):
        corpus, _ = read_bags(folder({f"ham/{tail}": "hi", f"spam/{tail}": "ho"}))
    assert texts_by_id(corpus) == {"ham/1": ["hi"], "spam/1": ["ho"]}


def test_arrays_take_their_labels_from_folders(tmp_path):
    for label in "no", "yes":
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / f"slide-{label}.npy", np.eye(2))
    corpus, y = read_bags(tmp_path)
    assert (corpus.ids.tolist(), y.tolist()) == (["slide-no", "slide-yes"], ["no", "yes"])


def test_tables_in_a_folder_and_what_is_left_out(folder):
    root = folder(
        {
            "part-10.jsonl": '{"bag": "a", "text": "third"}',
            "part-2.csv": "text,bag\nfirst,a\nsecond,b",
            "part-3.csv": "",
            "README.txt": "About the data",
            "_SUCCESS": "",
        }
    )
    for _ in range(2):  # The second time, the store lies among the files.
        with pytest.warns(Notice) as notices:
            corpus = ingest(root, root / "store", overwrite=True)
        assert texts_by_id(corpus) == {"a": ["first", "third"], "b": ["second"]}
        left_out, empty = (str(notice.message) for notice in notices)
        assert "left out 'README.txt'," in left_out
        assert "part-3.csv has no rows" in empty


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({"a.pdf": ""}, "", "no file of a known format"),
        ({"a.csv": ""}, "*.jsonl", "No file matches"),
        ({"a/b/c/d.txt": "hi"}, "", "too deep"),
        ({"a/b.txt": " \n"}, "", r"b\.txt: the file is blank"),
        ({"a/b.txt": b"ok\ncaf\xe9"}, "", r"b\.txt, line 2: it is not UTF-8"),
        ({"a.csv": "bag,x\n1,1", "b.csv": "bag,text\n2,hi"}, "", "holds text.*has numbers"),
    ],
)
def test_a_bad_folder_is_refused(folder, files, source, message):
    with pytest.raises(InputError, match=message):
        read_bags(folder(files) / source)
