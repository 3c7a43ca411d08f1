import json

import pytest

from tami_dask import InputError, ingest, open_store
from tests.helpers import labelled_bags

BAGS, Y = labelled_bags(12)


@pytest.fixture
def path(tmp_path):
    return ingest(BAGS, tmp_path / "store", labels=Y, shard_size=500).store_path


def test_an_unfinished_store_is_refused_and_can_be_overwritten(path, cli):
    (path / "zarr.json").unlink()
    for command in ["info"], ["verify"], ["fit", "--out", path.parent / "model"]:
        assert "unfinished" in cli(*command, path, expect=2).err
    assert len(ingest(BAGS, path, overwrite=True)) == 12


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("format_version", 99, "format version 99"), ("shards", [], "does not match its checksum")],
)
def test_an_altered_manifest_is_refused(path, key, value, message):
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["tami_dask"][key] = value
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=message):
        open_store(path)


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_store(tmp_path / "typo")
    assert not list(tmp_path.iterdir())
