"""A pytest plugin that shortens the run, and changes nothing that a test computes."""

import gc
import os
import shutil
from pathlib import Path

import pytest

IN_MEMORY, ROOM_NEEDED = Path("/dev/shm"), 4 * 2**30
# The longest, so that no worker is left alone with one at the end.
FIRST_IF_SLOW = "tests/commands/test_demo.py", "tests/processes/", "tests/test_docs.py"
# They need few kernels. Otherwise two workers begin by compiling the same ones.
FIRST_IF_QUICK = "tests/io/formats/", "tests/store/", "tests/io/"


def pytest_configure():
    # Idle threads of OpenBLAS and OpenMP spin, on a core that another test needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Every result is synced, and on a busy disk that takes longer than computing it.
    if os.access(IN_MEMORY, os.W_OK) and shutil.disk_usage(IN_MEMORY).free > ROOM_NEEDED:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(IN_MEMORY))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported lives for ever, so the garbage collector need not visit it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    def is_later(item):
        first = FIRST_IF_SLOW if item.get_closest_marker("slow") else FIRST_IF_QUICK
        return not item.nodeid.startswith(first)

    items.sort(key=is_later)


def pytest_collection_finish(session):
    """Where there is a worker for each core, each keeps to its own.

    Zarr passes every read between threads, which would queue behind another worker's. Slow tests
    need all cores for the processes that they start.
    """
    worker = getattr(session.config, "workerinput", None)
    has_slow = any(item.get_closest_marker("slow") for item in session.items)
    if worker and not has_slow and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == worker["workercount"]:
            number = int(worker["workerid"].removeprefix("gw"))
            os.sched_setaffinity(0, {cores[number % len(cores)]})
