"""``submit --detach``: handing a job to a process that outlives this one.

With a scheduler, that process runs on the scheduler's host. As a task it would start over with
each worker that it lost, count towards that worker's failures, and report nothing without one.
"""

import pickle
from functools import partial

from tami_dask.commands.running import check_job
from tami_dask.commands.runs import SHARING_REMEDY
from tami_dask.commands.steps import Job
from tami_dask.data.errors import InputError, JobError
from tami_dask.engine.clusters import open_executor
from tami_dask.engine.detaching import start_beside_scheduler, start_detached
from tami_dask.engine.progress import Progress
from tami_dask.store.places import Place, place_of

_DRIVER = "tami_dask.commands.driver"


def detach(job: Job, progress: Progress) -> None:
    """Returns once the run is on record."""
    check_job(job)
    if job.resources.scheduler is None:
        answer = start_detached(_DRIVER, pickle.dumps(job))
    else:
        answer = _start_on_cluster(job, progress)
    if not answer:
        raise JobError(
            "The process that was to drive the job ended as it started. Check that its host has "
            "600MB to spare, or submit without --detach to see the cause."
        )
    if (error := pickle.loads(answer)) is not None:
        raise error


def _start_on_cluster(job: Job, progress: Progress) -> bytes:
    from tami_dask.engine.dask_executor import DaskExecutor, talking_to
    from tami_dask.engine.preflight import check_workers_share, scheduler_trouble

    with open_executor(job.resources, 0, progress) as executor:
        assert isinstance(executor, DaskExecutor)
        assert job.work_dir
        client = executor.watch.client
        inputs = [place_of(name) for step in job.steps for name in step.inputs]
        uses: dict[Place, bool] = {place: False for place in inputs if place.exists()}
        uses |= dict.fromkeys([job.work_dir, *(output.parent for output in job.outputs)], True)
        executor.watch.ask(partial(check_workers_share, folder=job.work_dir, remedy=SHARING_REMEDY))
        with talking_to(client):
            for place, writes in uses.items():
                if trouble := scheduler_trouble(client, place, writes=writes):
                    raise InputError(
                        f"{trouble} It drives a detached job, so give it the same storage and "
                        "credentials, or submit without --detach."
                    )
            order = pickle.dumps(job)
            return bytes(client.run_on_scheduler(start_beside_scheduler, _DRIVER, order))
