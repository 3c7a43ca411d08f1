import itertools
import os
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

from tami_dask import BagClassifier, InputError, JobError, ingest, open_store
from tami_dask.store import buckets, claims, publishing
from tami_dask.store.publishing import Destination
from tests.helpers import (
    assert_same_bags,
    contents,
    labelled_bags,
)

BAGS, Y = labelled_bags(20)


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


def sorted_names(folder):
    return sorted(entry.name for entry in folder.entries())


@pytest.mark.slow
def test_only_a_result_is_replaced_and_only_on_request(s3):
    (s3 / "thesis/chapter.txt").write_bytes(b"Mine.")
    for place in "thesis", "thesis/chapter.txt":
        with pytest.raises(InputError, match="something else"):
            ingest(BAGS, s3 / place, overwrite=True)
    ingest(BAGS, s3 / "thes", shard_size=1500)
    with pytest.raises(InputError, match="--overwrite"):
        ingest(BAGS[:2], s3 / "thes")
    assert_same_bags(ingest(BAGS[:2], s3 / "thes", overwrite=True), BAGS[:2])
    assert sorted_names(s3 / "thes/shards") == ["000000.alt", "zarr.json"]
    assert sorted_names(s3) == ["thes", "thesis"]
    with pytest.raises(InputError, match="whole bucket"):
        ingest(BAGS, s3.bucket)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["tmp_path", "s3"])
def test_what_a_killed_writer_left_is_never_read_and_is_written_over(request, where):
    store = request.getfixturevalue(where) / "store"
    ingest(BAGS, store, shard_size=1500)
    (store / "zarr.json").unlink(missing_ok=True)
    (store / publishing.UNFINISHED_MARK / "begun").write_whole(b"")
    with pytest.raises(InputError, match="is unfinished"):
        open_store(store)
    assert_same_bags(ingest(BAGS[:2], store), BAGS[:2])
    assert sorted_names(store) == ["shards", "zarr.json"]


@pytest.mark.slow
@pytest.mark.parametrize(("where", "append"), [("s3", False), ("s3", True), ("tmp_path", True)])
def test_a_writer_that_wakes_up_spoils_nothing(request, monkeypatch, where, append):
    store, naps = request.getfixturevalue(where) / "store", []
    copy_from = type(store).copy_from
    if append:
        ingest(BAGS[:2], store)

    def copy_and_sleep(target, source):
        copy_from(target, source)
        if not naps:
            naps.append(target)
            ingest(BAGS[2:4], store, append=append)

    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 1e3)
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0)
    monkeypatch.setattr(publishing, "LATEST_SECONDS", 0)
    monkeypatch.setattr(type(store), "copy_from", copy_and_sleep)
    with pytest.raises(JobError, match="lost its claim"):
        ingest(BAGS[10:], store, append=append)
    assert_same_bags(open_store(store), BAGS[0 if append else 2 : 4])


@pytest.mark.slow
def test_a_silent_writer_is_waited_for_until_its_retries_have_ended(s3, monkeypatch):
    clock = itertools.count(step=10)
    fake = SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None, time=time.time)
    monkeypatch.setattr(claims, "time", fake)
    (s3 / ".out.unfinished/claims/elsewhere").write_bytes(b"{}")
    with publishing._drafting(s3 / "out"):
        assert next(clock) > claims.EXPIRY_SECONDS + buckets.RETRY_SECONDS + buckets.SILENCE_SECONDS
