import pytest

from tami_dask import InputError
from tami_dask.commands.files import FileOutput


def output(path, *, inputs=(), overwrite=False, suffixes=(".html",)):
    return FileOutput.at(
        str(path), option="--report", suffixes=suffixes, inputs=inputs, overwrite=overwrite
    )


@pytest.mark.parametrize("other", [b"page", b"page one and two", b"page two"])
def test_only_the_same_bytes_are_written_again_without_overwrite(tmp_path, other):
    path = tmp_path / "new/report.HTML"
    assert not output(path).is_taken
    assert output(path).write_bytes(b"page one")
    assert output(path).is_taken
    assert not output(path).write_bytes(b"page one")
    with pytest.raises(InputError, match="--overwrite"):
        output(path).write_bytes(other)
    assert path.read_bytes() == b"page one"
    assert output(path, overwrite=True).write_bytes(other)
    assert path.read_bytes() == other


def test_a_failure_halfway_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")

    def fail_halfway(file):
        file.write(b"new")
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        output(path, overwrite=True).write(fail_halfway)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_unfit_place_is_refused_by_the_name_of_its_option(tmp_path):
    with pytest.raises(InputError, match=r"--report .*a\.txt must end in \.html\.$"):
        output(tmp_path / "a.txt")
    with pytest.raises(InputError, match=r"must end in \.a, \.b or \.c\.$"):
        output(tmp_path / "a.txt", suffixes=[".a", ".b", ".c"])
    with pytest.raises(InputError, match=r"--report .* is the input itself"):
        output(tmp_path / "a.html", inputs=[str(tmp_path / "a.html")], overwrite=True)
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(InputError, match="is no file"):
        output(tmp_path / "folder.html", overwrite=True)


@pytest.mark.parametrize("data", ["data", "data/*.csv"])
def test_a_file_among_the_data_is_not_replaced(tmp_path, data):
    (tmp_path / "data").mkdir()
    for name in "bags.csv", "report.html":
        (tmp_path / "data" / name).write_text("bag,x\na,1")
    options = {"inputs": [str(tmp_path / data)], "overwrite": True, "suffixes": [".csv", ".html"]}
    with pytest.raises(InputError, match="is the input itself"):
        output(tmp_path / "data/bags.csv", **options)
    assert output(tmp_path / "data/report.html", **options).write_bytes(b"new")
