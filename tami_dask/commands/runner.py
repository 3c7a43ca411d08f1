"""The runner of jobs: one run at a time, recorded, and resumed where an earlier one stopped.

A command such as ``fit`` is a job of one step.
"""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from tami_dask.commands.base import Step
from tami_dask.commands.display import LogDisplay
from tami_dask.commands.records import SUFFIX, Record, Recorder, RecordFile, recording
from tami_dask.commands.workspace import Cluster, Workspace
from tami_dask.data.errors import DamagedDataError, InputError, JobError, OccupiedError, inform
from tami_dask.engine.checkpoints import forget_damaged, holds_checkpoints
from tami_dask.engine.clusters import Resources
from tami_dask.engine.progress import Progress
from tami_dask.engine.scratch import WORK_PREFIX, mode_in, naming_other_users, restrict, work_folder
from tami_dask.store.claims import Claim, claimed
from tami_dask.store.digests import json_digest
from tami_dask.store.metadata import drafts_folder, work_dir_beside
from tami_dask.store.places import Place, place_of, remove_if_empty
from tami_dask.store.publishing import check_parent

_MOST_REPAIRS = 3
_RECORDED_RESOURCES = "scheduler", "workers", "memory_limit"


@dataclass(frozen=True)
class Job:
    """Steps that run in turn on one cluster."""

    steps: Sequence[Step]
    resources: Resources = field(default_factory=Resources)
    name: str | None = None
    """The job file's name without its suffix. None for a command."""
    replaces: bool = False
    """Whether other results in its way are replaced. Its own are kept, so that it resumes."""

    @property
    def key(self) -> str:
        """Names its record and its folder in the work dir."""
        return key_of_job(self.name, self.outputs) if self.name else _key_of_step(self.steps[0])

    @property
    def outputs(self) -> list[Place]:
        return [output for step in self.steps for output in step.outputs]

    @property
    def work_dir(self) -> Place | None:
        """The one that was chosen, or else one beside the first output. None without either."""
        if self.resources.work_dir is not None or not self.outputs:
            return self.resources.work_dir
        first = self.outputs[0]
        return work_dir_of_job(self.name, first) if self.name else work_dir_beside(first)

    @property
    def keeps_record(self) -> bool:
        """Whether the record stays after success. A plain command leaves only its result."""
        return self.name is not None or self.resources.work_dir is not None


def key_of_job(name: str, outputs: Sequence[Place]) -> str:
    """The name of a job's record. It includes the outputs, since job files may share a name."""
    return f"{name}-{json_digest(list(map(str, outputs)))[:8]}"


def work_dir_of_job(name: str, first_output: Place) -> Place:
    return first_output.with_name(f"{name}.run")


def run_and_report(job: Job, display: LogDisplay) -> None:
    """Run the job, and then say how long it took and what it wrote."""
    wrote_by_step = run_job(job, display)
    display.say_times()
    for step, wrote in zip(job.steps, wrote_by_step, strict=True):
        for output in step.outputs if job.name else step.given_outputs:
            display.name_result(output, wrote=wrote)


def run_job(job: Job, progress: Progress, started: Callable[[], None] = lambda: None) -> list[bool]:
    """Returns whether each step wrote anything. ``started`` is called once the record exists."""
    check_job(job)
    with _naming_shortages(job), naming_other_users(job.work_dir), ExitStack() as cleanup:
        work_dir = job.work_dir or cleanup.enter_context(work_folder(None))
        if not job.keeps_record:  # Also if a run that was interrupted made it.
            cleanup.callback(remove_if_empty, [work_dir])
        mode = mode_in(job.resources.work_dir)
        claim = cleanup.enter_context(_run_folder(job, work_dir, mode))
        recorder = Recorder(
            RecordFile(work_dir / f"{job.key}{SUFFIX}", mode & 0o666),
            list(map(_describe, job.steps)),
            {option: getattr(job.resources, option) for option in _RECORDED_RESOURCES},
            progress,
            is_kept=job.keeps_record,
        )
        cleanup.enter_context(recording(recorder, progress, claim))
        cleanup.enter_context(_naming_shortages(job))  # In here too, for the record.
        cleanup.enter_context(_keeping_unfinished_work(job, claim, recorder))
        cluster = Cluster(job.resources, progress, claim.folder, cleanup)
        started()
        wrote = []
        for index, step in enumerate(job.steps):
            if job.name is not None:
                inform(f"Step {index + 1} of {len(job.steps)}: {step.name()}")
            workspace = Workspace(
                cluster,
                progress,
                claim.folder / _key_of_step(step),
                # Printed rows cannot be taken back if a work file proves damaged.
                keeps_work=job.work_dir is not None and not step.prints_rows,
                is_job_file=job.name is not None,
            )
            with recorder.step(index, workspace.input_digests) as entry:
                try:
                    entry.wrote = _run_step(step, workspace)
                except OccupiedError:
                    if not job.replaces:
                        raise
                    entry.wrote = _run_step(replace(step, overwrite=True), workspace)
            claim.confirm()
            workspace.folder.remove()
            wrote.append(entry.wrote)
        return wrote


def _run_step(step: Step, workspace: Workspace) -> bool:
    """Run the step. If it meets a damaged work file, check all of them and run it again."""
    for _ in range(_MOST_REPAIRS if workspace.keeps_work else 0):
        try:
            return step.run(workspace)
        except DamagedDataError as error:
            if error.place is None or not error.place.lies_in(workspace.folder):
                raise
            inform(f"The work file {error.place} is damaged or lost, and is computed again.")
        with workspace.progress.stage("checking"):
            forget_damaged(workspace.folder, workspace.cluster.executor(0))
    return step.run(workspace)


def check_job(job: Job) -> None:
    """Refuse bad options, outputs and work dirs before anything is written."""
    for step in job.steps:
        for location in step.inputs:
            place_of(location)  # A URL with a password must not get as far as the record.
        step.check()
    if (work_dir := job.work_dir) is None:
        return
    for output in job.outputs:
        if work_dir.lies_in(output):
            raise InputError(f"--work-dir {work_dir} must lie outside the result, {output}.")
    with naming_other_users(work_dir):
        check_parent(work_dir / job.key)


def _describe(step: Step) -> Record:
    paths = {"inputs": step.inputs, "outputs": list(map(str, step.outputs))}
    return {"command": step.name(), **paths, "settings": step.recorded_settings()}


def _key_of_step(step: Step) -> str:
    """Names the step's folder. Only its outputs count, so that other settings clear old work."""
    return f"{step.name()}-{json_digest(list(map(str, step.outputs)) or _describe(step))[:8]}"


@contextmanager
def _run_folder(job: Job, work_dir: Place, mode: int) -> Iterator[Claim]:
    """Claim the job's folder in the work dir, and close it to others before any data is in it."""
    subject = job.outputs[0] if job.name is None and job.outputs else work_dir
    # A folder of the user's, or one that is to hold results, keeps its permissions.
    keeps_mode = job.resources.work_dir is not None and (
        work_dir.exists() or any(output.lies_in(work_dir) for output in job.outputs)
    )
    with claimed(work_dir / f"{WORK_PREFIX}{job.key}", subject) as claim:
        if not keeps_mode:
            restrict(work_dir, mode)
        restrict(claim.folder, mode)
        yield claim


@contextmanager
def _keeping_unfinished_work(job: Job, claim: Claim, recorder: Recorder) -> Iterator[None]:
    """Remove the run's work files as it ends, unless it stops early with some to resume from."""

    def has_work() -> bool:
        return any(holds_checkpoints(claim.folder / _key_of_step(step)) for step in job.steps)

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
    """Turn a lack of memory or of disk into a message that says what to do."""
    try:
        yield
    except MemoryError as error:
        raise JobError(
            "A process ran out of memory. Give it more, use fewer --workers, or ingest with a "
            "smaller --shard-size."
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise JobError(_full_disk_message(job, error.filename)) from error


def _full_disk_message(job: Job, file: str | None) -> str:
    """``file`` is the one that could not be written, if the error names it."""
    where, remedy = "", "Free some space"
    if file is not None:
        place, where = place_of(file), f", at {file}"
        if job.work_dir is not None and place.lies_in(job.work_dir):
            where = f", at the work dir {job.work_dir}"
            remedy += " there, or give a --work-dir with more room"
            if job.resources.work_dir is None and _shares_its_folders_disk(job.outputs[0]):
                place = job.outputs[0]  # The default work dir lies beside it.
        for output in job.outputs:
            if place.lies_in(output) or place.lies_in(drafts_folder(output)):
                where = f", at the output {output}"
                remedy = "Free some space there, or choose an output on another disk"
    return f"A disk is full, or its quota is used up{where}. {remedy}, and run this again."


def _shares_its_folders_disk(output: Place) -> bool:
    return output.local is not None and not output.local.is_mount()
