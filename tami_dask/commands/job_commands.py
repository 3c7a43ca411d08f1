"""The commands for job files and their runs."""

import json
import shlex
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from tami_dask.commands.options import AsJson, Computing, with_option_groups
from tami_dask.commands.printing import print_line
from tami_dask.commands.reporting import JOB_FAILED, reporting
from tami_dask.data.errors import InputError

if TYPE_CHECKING:
    from tami_dask.store.places import Place

app = typer.Typer()

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's work dir, its job file, or a command's --out.")
]


@app.command()
@with_option_groups
def submit(
    job_file: Annotated[str, typer.Argument(metavar="JOB.toml", help="The job to run.")],
    *,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return at once, and let the job go on by itself.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the job and print its plan. Run nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results of other data or settings.")
    ] = False,
    computing: Computing,
) -> None:
    """Run a job file, or resume it. Options for computing win over its own."""
    with reporting() as display, nullcontext() if detach or dry_run else computing.head_start():
        from tami_dask.commands import planning, running
        from tami_dask.commands import submit as submitting
        from tami_dask.commands.job_files import read_job
        from tami_dask.commands.job_reports import plan_lines

        job = read_job(job_file, computing, overwrite=overwrite)
        plans = planning.plan_job(job)
        if dry_run:
            print_line("\n".join(plan_lines(job, plans)))
            return
        if detach and not all(step.outputs for step in job.steps):
            raise InputError(
                f"{job_file}: a detached [evaluate] prints to no one. Give it an out or a report."
            )
        if detach:
            submitting.detach(job, display)
            display.say(f"Follow it with: tami-dask status {shlex.quote(str(job.work_dir))}")
        else:
            wrote_by_step = running.run_job(job, display)
            display.summarise()
            for step, wrote in zip(job.steps, wrote_by_step, strict=True):
                for output in step.outputs:
                    display.name_result(output, wrote=wrote)
        if job.work_dir is not None:
            print_line(f"run    {job.work_dir}\nstate  {'running' if detach else 'done'}")


@app.command()
def status(run: RunArgument, *, as_json: AsJson = False) -> None:
    """Show how far a run is, and whether it is alive."""
    with reporting():
        from tami_dask.commands.job_reports import status_lines
        from tami_dask.commands.run_records import statuses

        records = list(statuses(_place_of_run(run)).values())
        reports = ("\n".join(status_lines(record)) for record in records)
        print_line(json.dumps(records[0], indent=2) if as_json else "\n\n".join(reports))
    if records[0]["state"] in ("failed", "dead"):
        raise typer.Exit(JOB_FAILED)


@app.command()
def cancel(run: RunArgument) -> None:
    """Stop a run. Its work so far is kept, so that it can be resumed."""
    with reporting():
        from tami_dask.commands import run_records

        was_live, state = run_records.cancel(_place_of_run(run))
        print_line(
            f"The run is {state}." if was_live else f"Nothing to cancel: the run is {state}."
        )


def _place_of_run(location: str) -> "Place":
    from tami_dask.store.manifests import work_dir_beside
    from tami_dask.store.places import place_of

    place = place_of(location)
    if place.suffix.lower() == ".toml":
        from tami_dask.commands.job_files import record_of_job

        return record_of_job(location)
    return beside if place.name and (beside := work_dir_beside(place)).exists() else place
