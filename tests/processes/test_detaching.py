"""A detached job, as other processes follow it, cancel it and find it dead."""

import json

import pytest

from tests.support.cluster_processes import HERE, Cluster, is_alive, wait_for

pytestmark = pytest.mark.slow


def detach(rig, job, *options):
    """The driver, once the command that started it has ended."""
    assert "state  running" in rig.command("submit", job.file, "--detach", *options).finish()
    return rig.adopt(job.record["process"]["pid"])


def await_checkpoints(job):
    wait_for(lambda: any(job.work_dir.glob("*/*/*/checkpoints/reading-*")), "checkpoints")


def await_end(*processes):
    wait_for(lambda: not any(map(is_alive, processes)), f"the end of {processes}")


def test_a_job_on_one_thread_is_cancelled_and_resumed(rig, job, cli, undisturbed):
    cluster = Cluster(rig, [HERE])
    driver = detach(rig, job, "--scheduler", cluster.address)
    await_checkpoints(job)
    assert "state    running" in cli("status", job.work_dir).out
    assert cli("cancel", job.file).out == "The run is cancelled.\n"
    await_end(driver)
    assert "state    cancelled" in rig.command("status", job.work_dir).finish()

    await_end(detach(rig, job, "--scheduler", cluster.address))
    record = json.loads(cli("status", job.work_dir, "--json").out)
    assert record["state"] == "done"
    assert any(message.startswith("Resuming the") for message in record["messages"])
    assert job.left() == undisturbed


def test_a_killed_driver_is_dead_and_takes_its_local_cluster_along(rig, job, cli, undisturbed):
    driver = detach(rig, job, "--workers", 1)
    await_checkpoints(job)
    workers = driver.children(recursive=True)
    rig.kill(driver)
    assert "state    dead" in cli("status", job.work_dir, expect=1).out
    assert "the run is dead" in cli("cancel", job.work_dir).out
    assert workers
    await_end(*workers)

    await_end(detach(rig, job, "--workers", 1))
    assert "state    done" in cli("status", job.work_dir).out
    assert job.left() == undisturbed
