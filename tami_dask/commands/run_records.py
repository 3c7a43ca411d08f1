"""A run's record in its work dir, as others see it: ``status`` and ``cancel``."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tami_dask.data.errors import InputError, JobError
from tami_dask.engine.scratch import naming_other_users
from tami_dask.store import claims
from tami_dask.store.digests import json_digest
from tami_dask.store.places import Place, entries_of, write_whole
from tami_dask.store.processes import has_ended

SUFFIX = ".run.json"
RECORD_VERSION = 1
_CANCEL_WAIT_SECONDS = 120.0

Record = dict[str, Any]


@dataclass(frozen=True)
class RecordFile:
    place: Place
    mode: int = 0o600
    """Its messages quote the data."""

    @property
    def cancellation(self) -> Place:
        """Holds the id of the attempt that is to stop."""
        return self.place.with_name(f".{self.place.name}.cancel")

    def write(self, record: Record) -> None:
        fields = json.loads(json.dumps(record))
        sealed = {**fields, "digest": json_digest(fields)}
        write_whole(self.place, json.dumps(sealed, indent=2).encode(), mode=self.mode)

    def read(self) -> Record | None:
        """None if it is missing, damaged or of another version."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            record: Record = json.loads(self.place.read_bytes())
            is_whole = record.pop("digest") == json_digest(record)
            return record if is_whole and record["record_version"] == RECORD_VERSION else None
        return None

    def status(self) -> Record | None:
        """The record, with the state ``dead`` for a run that ended without a word."""
        record = self.read()
        if record is None or record["state"] != "running":
            return record
        if not has_ended(record["process"]):
            if time.time() - record["updated"] < claims.EXPIRY_SECONDS:
                return record
            time.sleep(4 * claims.RENEWAL_SECONDS)  # Its host's clock may only be behind ours.
        latest = self.read()
        return {**record, "state": "dead"} if latest == record else latest


def statuses(run: Place) -> dict[RecordFile, Record]:
    """Of a work dir's runs, or of one record. Live runs come first, and then the latest."""
    is_record = run.name.endswith(SUFFIX)
    with naming_other_users(run.parent if is_record else run):
        places = [run] if is_record else entries_of(run)
        files = [RecordFile(place) for place in places if place.name.endswith(SUFFIX)]
        # Other users' runs may share the work dir. If there are no others, reading gives the error.
        files = [file for file in files if _is_readable(file.place)] or files
        found = {file: record for file in files if (record := file.status()) is not None}
    if files and not found and files[0].place.exists():
        raise InputError(f"{files[0].place} is damaged, or from a later version of tami-dask.")
    if not found:
        raise InputError(
            f"{run} holds no record of a run. Give the work dir that submit printed, the job "
            "file, or the --out of a command that has not finished."
        )
    order = sorted(found, key=lambda f: (found[f]["state"] != "running", -found[f]["started"]))
    return {file: {"record": str(file.place), **found[file]} for file in order}


def _is_readable(place: Place) -> bool:
    return not isinstance(place, Path) or os.access(place, os.R_OK)


def cancel(run: Place) -> tuple[bool, str]:
    """Whether the run was live, and the state that it has ended in."""
    found = statuses(run)
    live = [file for file, record in found.items() if record["state"] == "running"]
    if not live:
        return False, next(iter(found.values()))["state"]
    if len(live) > 1:
        names = ", ".join(str(file.place) for file in live)
        raise InputError(f"Several runs are live in {run}. Name the record of one: {names}.")
    file, attempt = live[0], found[live[0]]["attempt"]
    write_whole(file.cancellation, attempt.encode())
    deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
    while (record := file.status()) and (record["state"], record["attempt"]) == (
        "running",
        attempt,
    ):
        if time.monotonic() > deadline:
            raise JobError("The run has been asked to stop, and will once its present task ends.")
        time.sleep(claims.RENEWAL_SECONDS / 4)
    file.cancellation.unlink(missing_ok=True)
    return True, record["state"] if record else "over"
