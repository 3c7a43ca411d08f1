"""Run commands on two workers, and watch their processes."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def folder_with_room(gigabytes: float) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        if shutil.disk_usage(name).free < 1e9 * gigabytes:
            raise SystemExit(f"{name} has under {gigabytes:g} GB free. Set TMPDIR elsewhere.")
        yield Path(name)


def watch(memory_limit: str, *arguments: object) -> bool:
    """Run a command. True if it finished with the two workers that it started with."""
    workers = ["--workers", "2", "--memory-limit", memory_limit]
    start = time.perf_counter()
    command = psutil.Popen([sys.executable, "-m", "tami_dask", *map(str, arguments), *workers])
    peaks: dict[int, int] = {}
    while command.poll() is None:
        with suppress(psutil.Error):
            children = [p for p in command.children() if "--multiprocessing-fork" in p.cmdline()]
            for process in command, *children:
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.1)
    client = peaks.pop(command.pid)
    print(
        f"{arguments[0]}: {time.perf_counter() - start:.1f} s, {len(peaks)} worker processes in "
        f"all; peak memory {max(peaks.values()) / 1e6:.0f} MB in a worker, "
        f"{client / 1e6:.0f} MB in the client and scheduler"
    )
    return command.returncode == 0 and len(peaks) == 2
