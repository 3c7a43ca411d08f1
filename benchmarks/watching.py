"""Run commands on two workers, and watch their processes."""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tami_dask.store.places import LocalPath


@contextmanager
def folder_with_room(gigabytes: float) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        if shutil.disk_usage(name).free < 1e9 * gigabytes:
            raise SystemExit(f"{name} has under {gigabytes:g} GB free. Set TMPDIR elsewhere.")
        yield LocalPath(name)


@dataclass(frozen=True)
class Usage:
    seconds: float
    worker_bytes: int
    client_bytes: int
    """With its scheduler. Both are peaks."""


def peak_bytes(pid: int) -> int:
    """The most resident memory that a running process has had. Only Linux can say."""
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def watch(memory_limit: str, *arguments: object) -> Usage | None:
    """Run a command. None unless it finished with the two workers that it started with."""
    workers = ["--workers", "2", "--memory-limit", memory_limit]
    start = time.perf_counter()
    command = psutil.Popen([sys.executable, "-m", "tami_dask", *map(str, arguments), *workers])
    peaks: dict[int, int] = {}
    while command.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            forked = [worker for server in command.children() for worker in server.children()]
            for process in command, *forked:
                peaks[process.pid] = peak_bytes(process.pid)
        time.sleep(0.1)
    client = peaks.pop(command.pid)
    usage = Usage(time.perf_counter() - start, max(peaks.values(), default=0), client)
    print(
        f"{arguments[0]}: {usage.seconds:.1f} s, {len(peaks)} worker processes in all; peak memory "
        f"{usage.worker_bytes / 1e6:.0f} MB in a worker, {client / 1e6:.0f} MB in the client and "
        "scheduler",
        flush=True,
    )
    return usage if command.returncode == 0 and len(peaks) == 2 else None
