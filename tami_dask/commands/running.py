"""Carrying out a job: one run at a time, recorded, and resumed where an earlier one stopped."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tami_dask.commands.recording import Recorder, recording
from tami_dask.commands.runs import Cluster, Run
from tami_dask.commands.steps import Job, Step
from tami_dask.data.errors import DamagedDataError, InputError, JobError, OccupiedError, inform
from tami_dask.engine.checkpoints import forget_damaged, holds_checkpoints
from tami_dask.engine.progress import Progress
from tami_dask.engine.scratch import WORK_PREFIX, mode_in, naming_other_users, restrict, work_folder
from tami_dask.store.claims import Claim, claimed
from tami_dask.store.manifests import drafts_folder
from tami_dask.store.places import Place, lies_in, place_of, remove, remove_if_empty
from tami_dask.store.publishing import check_parent

_MOST_REPAIRS = 3


def check_job(job: Job) -> None:
    for step in job.steps:
        for location in step.inputs:
            place_of(location)  # A URL with a password must not get as far as the record.
        step.check()
    if (work_dir := job.work_dir) is None:
        return
    for output in job.outputs:
        if lies_in(work_dir, output):
            raise InputError(f"--work-dir {work_dir} must lie outside the result, {output}.")
    with naming_other_users(work_dir):
        check_parent(work_dir / job.key)


def run_job(job: Job, progress: Progress, started: Callable[[], None] = lambda: None) -> list[bool]:
    """For each step, whether it wrote anything. ``started`` is called once the run is on record."""
    check_job(job)
    with _naming_shortages(job), naming_other_users(job.work_dir), ExitStack() as cleanup:
        work_dir = job.work_dir or cleanup.enter_context(work_folder(None))
        if not job.keeps_record:  # Also if a run that was interrupted made it.
            cleanup.callback(remove_if_empty, [work_dir])
        mode = mode_in(job.resources.work_dir)
        claim = cleanup.enter_context(_run_folder(job, work_dir, mode))
        recorder = cleanup.enter_context(recording(job, work_dir, progress, claim, mode))
        cleanup.enter_context(_naming_shortages(job))  # In here too, for the record.
        cleanup.enter_context(_keeping_unfinished_work(job, claim, recorder))
        cluster = Cluster(job.resources, progress, claim.folder, cleanup)
        started()
        return [
            _run_step(job, step, Run(cluster, progress, claim.folder / step.key), claim, recorder)
            for step in job.steps
        ]


@contextmanager
def _run_folder(job: Job, work_dir: Place, mode: int) -> Iterator[Claim]:
    """Claim the job's folder in the work dir, and close it to others before any data is in it."""
    subject = job.outputs[0] if job.name is None and job.outputs else work_dir
    # A folder of the user's, or one that is to hold results, keeps its permissions.
    keeps_mode = job.resources.work_dir is not None and (
        work_dir.exists() or any(lies_in(output, work_dir) for output in job.outputs)
    )
    with claimed(work_dir / f"{WORK_PREFIX}{job.key}", subject) as claim:
        if not keeps_mode:
            restrict(work_dir, mode)
        restrict(claim.folder, mode)
        yield claim


def _run_step(job: Job, step: Step, run: Run, claim: Claim, recorder: Recorder) -> bool:
    run = replace(run, keeps_work=step.resumes)
    if job.name is not None:
        inform(f"Step {job.steps.index(step) + 1} of {len(job.steps)}: {step.command}")
    with recorder.step(step, run.input_digests) as entry:
        try:
            entry.wrote = _repairing(step, run)
        except OccupiedError:
            if not job.replaces:
                raise
            entry.wrote = _repairing(replace(step, overwrite=True), run)
    claim.confirm()
    remove(run.folder)
    return entry.wrote


def _repairing(step: Step, run: Run) -> bool:
    """Work files are checked only as they are read. If one is damaged, all are, and it goes on."""
    for _ in range(_MOST_REPAIRS if run.keeps_work else 0):
        try:
            return step.carry_out(run)
        except DamagedDataError as error:
            if error.place is None or not lies_in(error.place, run.folder):
                raise
            inform(f"The work file {error.place} is damaged or lost, and is computed again.")
        with run.progress.stage("checking"):
            forget_damaged(run.folder, run.cluster.executor(0))
    return step.carry_out(run)


@contextmanager
def _keeping_unfinished_work(job: Job, claim: Claim, recorder: Recorder) -> Iterator[None]:
    def has_work() -> bool:
        return any(holds_checkpoints(claim.folder / step.key) for step in job.steps)

    had_work = has_work()
    try:
        yield
    except BaseException as error:
        with suppress(OSError, JobError):  # The first error is the one to tell.
            # Mending bad input changes it, and then the work is of no use.
            if (had_work or not isinstance(error, InputError)) and has_work():
                recorder.is_kept = True
                inform(f"The work so far is kept in {job.work_dir}. Run this again to resume.")
            else:
                claim.clear()
        raise
    claim.clear()


@contextmanager
def _naming_shortages(job: Job) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise JobError(
            "A process ran out of memory. Give it more, use fewer --workers, or ingest with a "
            "smaller --shard-size."
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and "OutOfDisk" not in repr(error):
            raise
        raise JobError(_full_disk_message(job, error.filename)) from error


def _full_disk_message(job: Job, file: str | None) -> str:
    """``file`` is the one that could not be written, if the error names it."""
    where, remedy = "", "Free some space"
    if file is not None:
        place, where = place_of(file), f", at {file}"
        if job.work_dir is not None and lies_in(place, job.work_dir):
            where = f", at the work dir {job.work_dir}"
            remedy += " there, or give a --work-dir with more room"
            if job.resources.work_dir is None and _shares_its_folders_disk(job.outputs[0]):
                place = job.outputs[0]  # The default work dir lies beside it.
        for output in job.outputs:
            if lies_in(place, output) or lies_in(place, drafts_folder(output)):
                where = f", at the output {output}"
                remedy = "Free some space there, or choose an output on another disk"
    return f"A disk is full, or its quota is used up{where}. {remedy}, and run this again."


def _shares_its_folders_disk(output: Place) -> bool:
    return isinstance(output, Path) and not output.is_mount()
