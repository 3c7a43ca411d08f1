import pickle
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import get_task_stream
from hypothesis import given
from hypothesis import strategies as st

from tami_dask.engine import dask_executor
from tami_dask.engine.dask_executor import (
    MOST_BYTES,
    MOST_ITEMS,
    DaskExecutor,
    next_bundles,
    run_bundle,
)
from tests.support.cluster_processes import wait_for


def run(task, items, seconds=1e9):
    return run_bundle(pickle.dumps(task), list(map(pickle.dumps, items)), seconds, "a map")


def zeros(n_bytes):
    return np.zeros(n_bytes, dtype=np.uint8)


@given(st.integers(0, 60), st.integers(1, 6), st.integers(1, 6))
def test_bundles_hold_every_item_once_in_order_and_leave_no_worker_out(n_items, n_bundles, size):
    items = [bytes([number]) for number in range(n_items)]
    source, seen = iter(items), []
    while batch := next_bundles(source, n_bundles, size):
        assert len(batch) == min(n_bundles, n_items - len(seen))
        assert all(1 <= len(bundle) <= size for bundle in batch)
        seen += [item for bundle in batch for item in bundle]
    assert seen == items


def test_large_items_and_large_results_go_alone():
    assert list(map(len, next_bundles(iter([bytes(2 * MOST_BYTES)] * 9), 3, 8))) == [1, 1, 1]
    assert run(zeros, [MOST_BYTES]).fitting_size == 1
    assert run(zeros, [MOST_BYTES // 5]).fitting_size == 4
    assert run(zeros, [1]).fitting_size == MOST_ITEMS


def test_a_bundle_that_turns_out_slow_is_cut_short(monkeypatch):
    monkeypatch.setattr(dask_executor, "time", SimpleNamespace(perf_counter=count().__next__))
    outcome = run(abs, range(20), seconds=1)
    assert outcome.results == [0, 1, 2, 3, 4]
    assert outcome.fitting_size == 1


def test_items_share_tasks_and_come_in_order_even_if_bundles_are_cut(client, monkeypatch):
    monkeypatch.setattr(dask_executor, "planned_seconds", lambda _: 1e9)
    sizes = [5 * MOST_BYTES if number in (70, 71, 150) else number for number in range(200)]
    with get_task_stream() as stream:
        assert list(map(len, DaskExecutor(lambda: client).map(zeros, sizes))) == sizes
    assert 4 < len(stream.data) < 150


def test_the_results_before_an_error_are_read_first(client):
    results = DaskExecutor(lambda: client).map(int, [*range(101), "first", "second", 3])
    assert [next(results) for _ in range(101)] == list(range(101))
    with pytest.raises(ValueError, match="first"):
        next(results)


def touch_and_await_cancelling(file):
    if file is not None:
        file.touch()
        wait_for(lambda: dask_executor._cancelled_maps, "the map to be cancelled")


def test_a_cancelled_bundle_starts_no_further_item(client, tmp_path, monkeypatch):
    bundles = [[[None], [tmp_path / name for name in "abc"]]]
    monkeypatch.setattr(
        dask_executor,
        "next_bundles",
        lambda *_: [list(map(pickle.dumps, items)) for items in bundles.pop()] if bundles else [],
    )
    monkeypatch.setattr(dask_executor, "planned_seconds", lambda _: 1e9)
    client.run(lambda: dask_executor._cancelled_maps.clear())  # noqa: PLW0108  Theirs, not a copy.
    results = DaskExecutor(lambda: client).map(touch_and_await_cancelling, [])
    next(results)
    wait_for((tmp_path / "a").exists, "the first item")
    results.close()
    for address in client.nthreads():  # Each has one thread, so these come after it.
        client.submit(abs, 1, workers=address, pure=False).result()
    assert all(client.run(lambda: len(dask_executor._cancelled_maps)).values())
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
