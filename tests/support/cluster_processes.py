"""Real ``dask scheduler``, ``dask worker`` and ``tami-dask`` processes, to start and to kill."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import psutil

from tests.support.s3_server import free_ports

PATIENCE_SECONDS = 300.0
# Without an address, Dask serves HTTP on every interface even if there is no dashboard.
_NO_DASHBOARD = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

Found = TypeVar("Found")


def wait_for(find: Callable[[], Found | None], what: str, pause: float = 0.02) -> Found:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE_SECONDS:g} s for {what}")
        time.sleep(pause)
    return found


def is_alive(process: psutil.Process) -> bool:
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Host:
    address: str = "127.0.0.1"
    prefix: Sequence[str] = ()
    """The command that runs another on this host."""
    environment: Mapping[str, str] = field(default_factory=dict)


HERE = Host()


class Started:
    """A process in a folder and a process group of its own, with all its output in a log."""

    def __init__(self, command: Sequence[object], folder: Path, environment: Mapping) -> None:
        folder.mkdir(parents=True)
        self.log = folder / "log"
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def said(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def await_saying(self, words: str) -> None:
        wait_for(lambda: self.has_ended or words in self.said, f"{words!r} in {self.log}")
        if words not in self.said:
            raise RuntimeError(f"It ended without saying {words!r}:\n{self.said}")

    def finish(self, expect: int = 0) -> str:
        """What it said. A traceback is never expected."""
        wait_for(lambda: self.has_ended, f"the end of {self.log}")
        if self.process.returncode != expect or "Traceback" in self.said:
            raise RuntimeError(f"It ended with {self.process.returncode}:\n{self.said}")
        return self.said


class Rig:
    """Ends every process that it started, and their descendants, when its block is left."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        # Nothing may lead a process to the user's own storage, cluster or proxy.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "DASK_")) and not name.upper().endswith("_PROXY")
        } | dict(environment or {})
        self.started: list[Started] = []
        self._adopted: list[psutil.Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in [*(each.process for each in self.started), *self._adopted]:
            self.kill(process)
        for process in self._adopted:  # Those that were found just now.
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def python(self, name: str, *arguments: object, host: Host = HERE) -> Started:
        command = [*host.prefix, sys.executable, *arguments]
        folder = self.folder / f"{len(self.started):03d}-{name}"
        self.started.append(Started(command, folder, self._environment | dict(host.environment)))
        return self.started[-1]

    def command(self, *arguments: object, host: Host = HERE) -> Started:
        return self.python(str(arguments[0]), "-m", "tami_dask", *arguments, host=host)

    def command_with_stages(self, *arguments: object) -> Started:
        """Like `command`, but it tells the end of even the shortest stage."""
        return self.python(str(arguments[0]), Path(__file__).with_name("stage_log.py"), *arguments)

    def adopt(self, pid: int) -> psutil.Process:
        """For a detached driver, which is no child of ours."""
        self._adopted.append(psutil.Process(pid))
        return self._adopted[-1]

    def kill(self, process: psutil.Process) -> None:
        """SIGKILL for it alone. Its descendants live on, as they would after a crash."""
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # At once: finding its descendants outlasts a short stage.
            descendants = process.children(recursive=True)
            process.kill()
            self._adopted += descendants
        wait_for(lambda: not is_alive(process), f"process {process.pid} to end")


class Cluster:
    """A scheduler, and a one-thread worker on each of the hosts ``workers``."""

    def __init__(
        self,
        rig: Rig,
        workers: Sequence[Host] = (HERE, HERE),
        scheduler: Host = HERE,
        protocol: str = "tcp",
    ) -> None:
        self._rig, self._worker_hosts, self._scheduler_host = rig, workers, scheduler
        self._protocol = protocol
        self.start()

    def start(self) -> None:
        """Also after the scheduler was killed. Its workers are left to end by themselves."""
        (self.port,), host = free_ports(1), self._scheduler_host
        self.address = f"{self._protocol}://{host.address}:{self.port}"
        self.scheduler = self._dask("scheduler", "--port", self.port, host=host)
        self.workers = [self.start_worker(host) for host in self._worker_hosts]
        self.scheduler.await_saying("Scheduler at")
        for worker in self.workers:
            worker.await_saying("Registered to")

    def start_worker(self, host: Host = HERE) -> Started:
        # Without a nanny the process that we hold is the worker, and it starts twice as fast.
        options = "--no-nanny", "--nthreads", 1, "--memory-limit", "2GB", "--local-directory", "."
        return self._dask("worker", self.address, *options, host=host)

    @property
    def joined(self) -> list[Started]:
        return [worker for worker in self.workers if "Registered to" in worker.said]

    def replace(self, worker: Started) -> None:
        """Kill it. The job does not wait for the new one."""
        number = self.workers.index(worker)
        self._rig.kill(worker.process)
        self.workers[number] = self.start_worker(self._worker_hosts[number])

    def _dask(self, role: str, *options: object, host: Host) -> Started:
        listening = "--host", host.address, "--protocol", self._protocol, *_NO_DASHBOARD
        return self._rig.python(role, "-m", "dask", role, *options, *listening, host=host)
