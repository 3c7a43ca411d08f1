"""What is checked of a cluster before its first task: the software, and the storage."""

import asyncio
import importlib.metadata
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client

from tami_dask.data.errors import InputError, JobError, StorageError, notify
from tami_dask.engine.software import ARITHMETIC, DISTRIBUTION, require_code, versions
from tami_dask.store.places import Place, missing_folders, remove_if_empty

_SCHEDULER = "the scheduler"


def check_software(client: Client) -> None:
    """Raise if any host has other code or another Python, and warn of other numeric libraries."""
    _check_installed(client)
    ours, found = (
        versions(),
        {**client.run(versions), _SCHEDULER: client.run_on_scheduler(versions)},
    )
    for host, theirs in found.items():
        if theirs["python"].split(".")[:2] != ours["python"].split(".")[:2]:
            raise JobError(
                f"This is Python {ours['python']}, but {host} has {theirs['python']}. Tasks cannot "
                "pass between them: install the same version."
            )
        require_code(ours["code"], theirs["code"], host)
    del found[_SCHEDULER]
    for name in ARITHMETIC:
        if others := {theirs[name] for theirs in found.values()} - {ours[name]}:
            notify(
                f"This is {name} {ours[name]}, but a worker has {min(others)}. The result may "
                "depend on which worker gets a task."
            )


def check_workers_read(client: Client, place: Place, remedy: str) -> None:
    for worker, problem in client.run(_error_of, _read, place).items():
        if problem:
            raise InputError(f"The worker {worker} cannot read {place}. {remedy} ({problem})")


def check_workers_share(client: Client, folder: Place, remedy: str) -> None:
    with _probe_in(folder) as probe:
        for worker, problem in client.run(_error_of, _read_and_write, probe).items():
            if problem:
                raise InputError(
                    f"The worker {worker} cannot read and write in {folder}. {remedy} ({problem})"
                )


def scheduler_trouble(client: Client, place: Place, *, writes: bool) -> str | None:
    """A message if the scheduler's host cannot use ``place``, or else None."""
    if writes:
        with _probe_in(place) as probe:
            problem = client.run_on_scheduler(_error_of, _read_and_write, probe)
    else:
        problem = client.run_on_scheduler(_error_of, _read, place)
    verb = "read and write in" if writes else "read"
    return f"The scheduler cannot {verb} {place} ({problem})." if problem else None


def _check_installed(client: Client) -> None:
    """It sends no code of ours: one task for a worker without the package shuts all down."""
    version = importlib.metadata.version
    found = client.run(version, DISTRIBUTION, on_error="return")
    try:
        found[_SCHEDULER] = client.run_on_scheduler(version, DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError as error:
        found[_SCHEDULER] = error
    ours = version(DISTRIBUTION)
    for host, theirs in found.items():
        if not isinstance(theirs, str | importlib.metadata.PackageNotFoundError):
            raise theirs  # It died as it was asked, say, and that tells nothing of its packages.
        if theirs != ours:
            has = f"version {theirs}" if isinstance(theirs, str) else "none"
            raise JobError(
                f"The scheduler and every worker need {DISTRIBUTION} {ours}, but {host} has "
                f"{has}. Install it there."
            )


@contextmanager
def _probe_in(folder: Place) -> Iterator[Place]:
    """A new file, so that a folder that only has the same name is not taken for ours."""
    probe, new_folders = folder / f".probe-{secrets.token_hex(8)}", missing_folders(folder)
    try:
        probe.write_whole(b"")
        yield probe
    finally:
        probe.unlink(missing_ok=True)
        remove_if_empty(new_folders)


async def _error_of(attempt: Callable[[Place], Any], place: Place) -> str | None:
    try:
        await asyncio.to_thread(attempt, place)  # Or its event loop would stand still.
    except FileNotFoundError:
        return "it is not there"
    except (OSError, StorageError) as error:
        return str(error)
    return None


def _read(place: Place) -> None:
    if not place.exists():
        raise FileNotFoundError
    if not place.is_readable():
        raise PermissionError("permission denied")


def _read_and_write(probe: Place) -> None:
    probe.read_bytes()
    answer = probe.with_name(f"{probe.name}-{secrets.token_hex(4)}")
    answer.write_whole(b"here")
    answer.remove()
