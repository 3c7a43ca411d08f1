"""The process that drives a detached job.

Its input is the job. Its output is a pickle of None once the run is on record, or of the error
that came first. From then on it speaks through the record alone.
"""

import logging
import os
import pickle
import signal
import sys
import warnings
from dataclasses import replace

from tami_dask.commands.running import run_job
from tami_dask.data.errors import InputError, JobError, Notice
from tami_dask.engine.progress import Progress


def _drive() -> None:
    # Nothing else may write to the pipe, and no worker may inherit it.
    caller = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def answer(error: Exception | None = None) -> None:
        if not caller.closed:
            with caller:
                pickle.dump(error, caller)

    order, scheduler = pickle.load(sys.stdin.buffer)
    job = pickle.loads(order)
    if scheduler is not None:
        address, security = scheduler
        inside = {"scheduler": address, "security": security, "tls_files": (None,) * 3}
        job = replace(job, resources=replace(job.resources, **inside))
    logger = logging.getLogger("tami_dask")
    logger.setLevel(logging.INFO)
    warnings.simplefilter("always", Notice)
    warnings.showwarning = lambda message, *_, **__: logger.warning(f"Note: {message}")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        run_job(job, Progress(), started=answer)
    except (InputError, JobError, OSError) as error:
        answer(error)


if __name__ == "__main__":
    _drive()
