import pytest

from tami_dask import read_bags


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_bags(tmp_path / name, **options)[0]

    return write_and_read


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).write_text(text)
        return name

    write_file("posts.csv", "bag,text\n007,one\nNA,two\n007,three\n")
    return write_file
