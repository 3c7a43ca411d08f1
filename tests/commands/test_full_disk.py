import io
import os
from pathlib import Path

import pytest

from tami_dask import BagClassifier
from tami_dask.store import publishing
from tests.helpers import labelled_bags, write_table

BAGS, Y = labelled_bags(12)

pytestmark = pytest.mark.skipif(
    not Path("/dev/full").exists(), reason="needs a device that is always full"
)


@pytest.fixture
def fill(monkeypatch):
    """Make writes fail in the files that have the given text in their paths."""
    real_open = io.open

    def fill(name):
        def opening(file, mode="r", *arguments, **options):
            opened = real_open(file, mode, *arguments, **options)
            if name in str(file) and set(mode) & set("wx"):
                lead_to_full_device(opened)
            return opened

        def filled_file(file, path, mode):
            io.FileIO.__init__(file, path, mode)
            lead_to_full_device(file)

        def lead_to_full_device(file):
            with real_open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), file.fileno())

        monkeypatch.setattr(io, "open", opening)
        monkeypatch.setattr(publishing._NamingFile, "__init__", filled_file, raising=False)

    return fill


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("ingest", "store"),
        ("fit", "model"),
        ("embed", "vectors"),
        ("predict", "scores.csv"),
        ("predict", "scores.parquet"),
    ],
)
@pytest.mark.parametrize("full", ["output", "work dir"])
def test_the_disk_that_is_full_is_named(tmp_path, cli, fill, command, out, full):
    inputs = [write_table(tmp_path / "bags.csv", BAGS, Y)]
    if command in ("embed", "predict"):
        inputs.insert(0, tmp_path / "fitted")
        BagClassifier().fit(BAGS, Y).save(inputs[0])
    places = {"output": tmp_path / "results" / out, "work dir": tmp_path / "work"}
    fill("/draft" if full == "output" else "/instances/")
    options = "--out", places["output"], "--work-dir", places["work dir"]
    said = cli(command, *inputs, *options, expect=1).err
    assert f"A disk is full, or its quota is used up, at the {full} {places[full]}." in said
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("command", ["ingest", "fit"])
def test_a_full_default_work_dir_is_a_full_output_disk(tmp_path, cli, fill, command):
    table = write_table(tmp_path / "bags.csv", BAGS, Y)
    fill("/instances/")
    said = cli(command, table, "--out", tmp_path / "out", expect=1).err
    assert f"used up, at the output {tmp_path / 'out'}. Free some space there, or choose" in said
