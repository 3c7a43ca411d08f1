import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tami_dask import JobError
from tami_dask.store import claims
from tami_dask.store.claims import claimed, has_ended, this_process


@pytest.fixture(params=["tmp_path", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, monkeypatch):
    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 0.05)
    return request.getfixturevalue(request.param) / "held"


def leave_claim(folder, **process):
    (folder / "claims/left").write_whole(json.dumps(this_process() | process).encode())


def ended_process():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


def test_a_live_holder_is_named_and_keeps_its_claim(folder):
    with claimed(folder, "it") as first:
        refusal = f"Another run is writing it .process {this_process()['pid']} on"
        with pytest.raises(JobError, match=refusal), claimed(folder, "it"):
            pass
        first.confirm()
    assert not folder.exists()


def test_a_holder_is_not_put_off_by_one_that_tries_at_the_same_moment(folder):
    with claimed(folder, "it") as holder:
        leave_claim(folder, only_tries=True)
        holder.confirm()
        leave_claim(folder, only_tries=False)
        with pytest.raises(JobError, match="lost its claim"):
            holder.confirm()


def test_of_many_at_once_never_two_hold_it(folder):
    holders, most = [], []

    def contend(_):
        try:
            with claimed(folder, "it"):
                holders.append(1)
                time.sleep(0.01)
                most.append(len(holders))
                holders.pop()
        except JobError:
            pass

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(contend, range(18)))
    assert set(most) == {1}


def test_the_claim_of_a_process_that_has_ended_is_taken_at_once(folder, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 1e9)
    leave_claim(folder, pid=ended_process())
    with claimed(folder, "it"):
        assert "left" not in [entry.name for entry in (folder / "claims").entries()]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_claim_from_another_host_is_taken_only_once_it_expires(folder, monkeypatch, is_damaged):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.4)
    leave_claim(folder, host="elsewhere", pid=ended_process())
    if is_damaged:
        (folder / "claims/left").write_whole(b"{")
    start = time.monotonic()
    with claimed(folder, "it"):
        assert time.monotonic() - start > 0.4


def test_a_holder_that_was_taken_for_dead_changes_nothing_more(folder, monkeypatch):
    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 1e3)  # It sleeps.
    with claimed(folder, "it") as sleeper:
        (folder / "claims").remove()
        with claimed(folder, "it") as successor:
            (folder / "work").write_whole(b"")
            with pytest.raises(JobError, match="lost its claim to it"):
                sleeper.confirm()
            sleeper.clear()
            assert (folder / "work").exists()
            successor.confirm()


def test_an_id_means_nothing_in_another_container_of_the_same_name():
    ended = this_process() | {"pid": ended_process()}
    assert has_ended(ended)
    assert not has_ended(ended | {"system": "other"})
    assert not has_ended(this_process())
