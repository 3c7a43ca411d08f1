"""Two runs on one output, which no work dir keeps apart."""

import pytest

from tami_dask.store.results import BagStore
from tests.helpers import contents
from tests.support.cluster_processes import wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_two_runs_at_once_leave_the_result_of_one(storage, request, posts, tmp_path, cli):
    rig = request.getfixturevalue("s3_rig" if storage == "s3" else "rig")
    results = request.getfixturevalue("s3") if storage == "s3" else tmp_path / "results"
    sizes, runs = ["100kB", "150kB"], []
    for size in sizes:
        options = "--shard-size", size, "--work-dir", tmp_path / size, "--overwrite"
        runs.append(rig.command_with_stages("ingest", posts, "--out", results / "store", *options))
    # Each is held just before it saves, so that both do so at once.
    going = list(runs)

    def are_all_held():
        for run in [run for run in going if "writing:" in run.said or run.has_ended]:
            run.process.suspend()
            going.remove(run)
        return not going

    wait_for(are_all_held, "both runs", pause=0.001)
    for run in runs:
        run.process.resume()
    winners = []
    for size, run in zip(sizes, runs, strict=True):
        if run.process.wait():
            assert "Another run is writing" in run.finish(expect=1)
        else:
            winners.append(tmp_path / f"alone-{size}")
            cli("ingest", posts, "--out", winners[-1], "--shard-size", size)
    cli("verify", results / "store")
    # A store that replaces another has its shards under other names.
    assert BagStore.open(results / "store").digest in [BagStore.open(w).digest for w in winners]
    assert len(contents(results / "store")) in [len(contents(alone)) for alone in winners]
    assert [entry.name for entry in results.entries()] == ["store"]
