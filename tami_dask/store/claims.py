"""One process at a time in a folder, on a file system or an object store alike.

A process writes a claim of its own and then lists all claims. Of two that do so at once, at least
one sees the other and withdraws, so this needs no lock and no conditional write. The holder renews
its claim. One that is no longer renewed, or whose process has ended, is removed by the next comer.
"""

import json
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tami_dask.data.errors import JobError, StorageError, inform
from tami_dask.store.places import Place, missing_folders, remove_if_empty

RENEWAL_SECONDS, EXPIRY_SECONDS = 1.0, 30.0
_CLAIMS, _MOST_TRIES = "claims", 100


Process = dict[str, Any]
"""What `this_process` returns, as claims and run records keep it."""


@contextmanager
def claimed(folder: Place, subject: object, grace_seconds: float = 0) -> Iterator["Claim"]:
    """Hold ``folder`` for this process, or raise JobError if another is using it.

    The folder is created, and removed again if it ends up empty. Messages call it ``subject``. A
    holder that has fallen silent is waited for ``grace_seconds`` longer than usual.
    """
    claim = Claim(folder, subject, grace_seconds)
    new_folders, done = missing_folders(folder), threading.Event()

    def keep_renewing() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError, StorageError):  # The holder will meet the same trouble.
                claim.renew()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    try:
        claim.acquire()
        renewer.start()
        yield claim
    finally:
        done.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(OSError, StorageError):  # Then it expires.
            claim.release()
        remove_if_empty(new_folders)


class Claim:
    """The right of one process to work in ``folder``. It is lost if it is not renewed in time."""

    def __init__(self, folder: Place, subject: object, grace_seconds: float) -> None:
        self.folder, self._subject = folder, subject
        self._expiry_seconds = EXPIRY_SECONDS + grace_seconds
        self._place = folder / _CLAIMS / secrets.token_hex(8)
        self.is_lost = False
        self._renewed = 0.0  # By the wall clock, the only one that runs while a laptop sleeps.
        self._lock = threading.Lock()

    def confirm(self) -> None:
        """Raise JobError if the claim is lost, as it may be after this process has been asleep.

        Call it before changing what others rely on.
        """
        with suppress(OSError):  # A full disk must not keep the holder from freeing some.
            self.renew()
        if self.is_lost or self._another_holds():
            self.is_lost = True
            raise self.loss()

    def guard(self) -> None:
        """Like `confirm`, but free while the claim is fresh. Call it before each of many writes."""
        if self.is_lost or time.time() - self._renewed > EXPIRY_SECONDS / 3:
            self.confirm()

    def loss(self) -> JobError:
        """The error that says that the claim is lost."""
        return JobError(
            f"This run has lost its claim to {self._subject}. Another took over after it had been "
            f"silent for {self._expiry_seconds:g} s, or {self.folder} was deleted."
        )

    def clear(self) -> None:
        """Remove all but the claims from the folder, unless another process holds it by now."""
        with suppress(JobError):
            self.confirm()
            for entry in self.folder.entries():
                if entry.name != _CLAIMS:
                    entry.remove()

    def acquire(self) -> None:
        for _ in range(_MOST_TRIES):
            self._await_rivals()
            # Either error comes if the last holder removes the folder just as it is made.
            with suppress(FileNotFoundError, FileExistsError):
                self._write(only_tries=True)
                if not self._rivals():
                    self._write()
                    if not self._another_holds():  # One that was asleep may just have woken.
                        return
            self._place.unlink(missing_ok=True)
            time.sleep(random.random() / 4)
        raise JobError(f"Cannot claim {self.folder}. Check that it can be written.")

    def renew(self) -> None:
        with self._lock:
            self.is_lost = self.is_lost or not self._place.is_file()
            if not self.is_lost:
                self._write()

    def release(self) -> None:
        self._place.unlink(missing_ok=True)
        remove_if_empty([self._place.parent, self.folder])

    def _write(self, *, only_tries: bool = False) -> None:
        content = {**this_process(), "renewed": time.time(), "only_tries": only_tries}
        self._place.write_whole(json.dumps(content).encode())
        self._renewed = content["renewed"]

    def _another_holds(self) -> bool:
        return any(not rival.only_tries for rival in self._rivals())

    def _rivals(self) -> list["_Rival"]:
        rivals = []
        for place in self._place.parent.entries():
            if place != self._place and not place.name.startswith("."):
                with suppress(FileNotFoundError):
                    rivals.append(_Rival(place, place.read_bytes()))
        return rivals

    def _await_rivals(self) -> None:
        """Remove the claims of the dead, and raise JobError if one turns out to be renewed.

        Only this process's clock is used, since the hosts' clocks may disagree.
        """
        start, first_seen = time.monotonic(), self._rivals()
        for rival in first_seen:
            has_told = False
            while (process := rival.process) is None or not has_ended(process):
                try:
                    if rival.place.read_bytes() != rival.content:
                        raise self._taken_by(process)
                except FileNotFoundError:
                    break
                if (waited := time.monotonic() - start) > self._expiry_seconds:
                    break
                if waited > 3 * RENEWAL_SECONDS and not has_told:
                    inform(f"Waiting to see whether another run on {self._subject} is alive.")
                    has_told = True
                time.sleep(RENEWAL_SECONDS / 10)
            rival.place.unlink(missing_ok=True)
            for unfinished in rival.place.parent.entries():
                if unfinished.name.startswith(f".{rival.place.name}"):
                    unfinished.unlink(missing_ok=True)

    def _taken_by(self, process: Process | None) -> JobError:
        who = f" (process {process['pid']} on {process['host']})" if process else ""
        return JobError(
            f"Another run is writing {self._subject}{who}. Wait until it ends, or cancel it."
        )


@dataclass(frozen=True)
class _Rival:
    """Another process's claim, as it was read."""

    place: Place
    content: bytes
    """It changes with each renewal."""

    @property
    def process(self) -> Process | None:
        with suppress(ValueError, KeyError, TypeError):
            found = json.loads(self.content)
            return {key: found[key] for key in this_process()}
        return None

    @property
    def only_tries(self) -> bool:
        """Whether it is only trying to acquire the folder, and will withdraw on seeing a holder."""
        with suppress(ValueError, KeyError, TypeError):
            return json.loads(self.content)["only_tries"] is True
        return False


def this_process() -> Process:
    """Name this process, so that `has_ended` can judge it in another."""
    return {"host": socket.gethostname(), "pid": os.getpid(), "system": _system()}


def has_ended(process: Process) -> bool:
    """Whether ``process`` is known to have ended. One on another host never is."""
    if (process["host"], process["system"]) != (socket.gethostname(), _system()):
        return False
    try:
        return bool(psutil.Process(process["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _system() -> str:
    """Name the boot and namespace of our process ids. Containers may share a host name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').stat().st_ino}"
    return str(round(psutil.boot_time()))
