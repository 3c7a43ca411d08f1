"""``status`` and ``cancel``: following and stopping a run through its record."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tami_dask.commands.base import JOB_FAILED, Utility
from tami_dask.commands.options import AsJson

if TYPE_CHECKING:
    from tami_dask.commands.display import LogDisplay
    from tami_dask.store.places import Place

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's work dir, its job file, or a command's --out.")
]

_MESSAGES_SHOWN = 5
_RESUME = "Run it again to resume."
_ADVICE = {
    "dead": f"its process was killed, or has stopped answering. {_RESUME}",
    "cancelled": _RESUME,
    "interrupted": _RESUME,
}


@dataclass(kw_only=True)
class Status(Utility):
    """Show how far a run is, and whether it is alive.

    Exits with 1 if the run has failed or died.
    """

    location: RunArgument
    as_json: AsJson = False

    def run(self, display: LogDisplay) -> None:  # noqa: ARG002
        from tami_dask.commands.display import print_result
        from tami_dask.commands.records import statuses

        records = list(statuses(_place_of_run(self.location)).values())
        reports = ("\n".join(_status_lines(record)) for record in records)
        print_result(json.dumps(records[0], indent=2) if self.as_json else "\n\n".join(reports))
        if records[0]["state"] in ("failed", "dead"):
            raise typer.Exit(JOB_FAILED)


@dataclass(kw_only=True)
class Cancel(Utility):
    """Stop a run.

    Its work so far is kept, so running it again resumes it.
    """

    location: RunArgument

    def run(self, display: LogDisplay) -> None:  # noqa: ARG002
        from tami_dask.commands.display import print_result
        from tami_dask.commands.records import cancel

        was_live, state = cancel(_place_of_run(self.location))
        print_result(
            f"The run is {state}." if was_live else f"Nothing to cancel: the run is {state}."
        )


def _place_of_run(location: str) -> Place:
    """The work dir or the record that RUN stands for."""
    from tami_dask.store.metadata import work_dir_beside
    from tami_dask.store.places import place_of

    place = place_of(location)
    if place.suffix.lower() == ".toml":
        from tami_dask.commands.job_files import record_of_job

        return record_of_job(location)
    return beside if place.name and (beside := work_dir_beside(place)).exists() else place


def _status_lines(record: dict[str, Any]) -> Iterator[str]:
    state, process = record["state"], record["process"]
    yield f"record   {record['record']}"
    yield f"state    {state}" + (f": {_ADVICE[state]}" if state in _ADVICE else "")
    yield f"process  {process['pid']} on {process['host']}"
    yield f"started  {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(record['started']))}"
    yield f"updated  {_duration(time.time() - record['updated'])} ago"
    for step in record["steps"]:
        own = state if step["state"] == "running" else step["state"]
        yield f"{step['command']:<8} {own}  {', '.join(step['outputs'])}".rstrip()
        if step["seconds"]:
            times = (f"{name} {seconds:.1f} s" for name, seconds in step["seconds"].items())
            yield f"         {', '.join(times)}"
    for stage in record["stages"]:
        total = f" of {stage['total']:,}" if stage["total"] else ""
        count = f": {stage['done']:,}{total} {stage['unit']}" if total or stage["done"] else ""
        yield f"stage    {stage['name']}{count}"
    for message in record["messages"][-_MESSAGES_SHOWN:]:
        yield f"log      {message}"
    if record["error"]:
        yield f"error    {record['error']}"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=max(round(seconds), 0)))
