import itertools
import os

import numpy as np
import pytest
import zarr

from tami_dask import BagClassifier, InputError, ingest, open_store
from tami_dask.store.publishing import Destination
from tests.helpers import contents, labelled_bags

BAGS, Y = labelled_bags(12)


def a_file(path):
    path.write_text("thesis")


def a_folder(path):
    (path / "shards").mkdir(parents=True)
    a_file(path / "shards/thesis.txt")


def a_foreign_zarr_group(path):
    zarr.create_group(path).create_array("shards", data=np.arange(3))


def a_model(path):
    BagClassifier().fit(BAGS, Y).save(path)


def a_store_with_notes_in_it(path):
    ingest(BAGS, path)
    a_file(path / "notes.txt")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "occupy", [a_file, a_folder, a_foreign_zarr_group, a_model, a_store_with_notes_in_it]
)
def test_nothing_else_is_ever_replaced(tmp_path, occupy, overwrite):
    occupy(tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="another path"):
        ingest(BAGS, tmp_path / "out", overwrite=overwrite)
    assert contents(tmp_path) == before


def test_a_failed_overwrite_leaves_the_old_store_and_no_litter(tmp_path):
    ingest(BAGS, tmp_path / "store")
    before = contents(tmp_path)
    large = [np.ones((3000, 1000), dtype=np.float32)] * 3
    with pytest.raises(InputError, match="NaN"):
        ingest([*large, large[0] * np.nan], tmp_path / "store", overwrite=True, shard_size=1)
    assert contents(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.parametrize("is_empty", [False, True])
def test_an_interrupted_switch_leaves_the_folder_as_it_was(tmp_path, monkeypatch, is_empty):
    (tmp_path / "store").mkdir()
    if not is_empty:
        ingest(BAGS, tmp_path / "store")
    before, link, calls = contents(tmp_path), os.link, itertools.count()

    def interrupted_link(source, target):
        if next(calls) == 3:
            raise KeyboardInterrupt
        link(source, target)

    monkeypatch.setattr(os, "link", interrupted_link)
    with pytest.raises(KeyboardInterrupt):
        ingest(BAGS[:2], tmp_path / "store", overwrite=True)
    assert contents(tmp_path) == before


def test_a_store_being_written_cannot_be_opened(tmp_path):
    writing = Destination(tmp_path / "store", "store").draft()
    with pytest.raises(InputError, match="still running, or was stopped"), writing:
        open_store(tmp_path / "store")
    assert list(tmp_path.iterdir()) == []


def test_overwriting_through_a_link_replaces_its_target(tmp_path):
    ingest(BAGS, tmp_path / "store")
    (tmp_path / "link").symlink_to(tmp_path / "store")
    ingest(BAGS[:3], tmp_path / "link", overwrite=True)
    assert len(open_store(tmp_path / "store")) == 3
    assert (tmp_path / "link").is_symlink()


def test_a_result_is_not_put_inside_another(tmp_path):
    ingest(BAGS, tmp_path)
    with pytest.raises(InputError, match="inside a store"):
        ingest(BAGS, tmp_path / "shards/inner")
